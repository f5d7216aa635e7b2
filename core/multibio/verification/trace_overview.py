"""The overview image of a trace: a grid of every node's illustration, with a row per side."""

from collections.abc import Mapping
from itertools import batched
from textwrap import wrap
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from multibio.verification.decision import Decision

CELL_PIXELS = 180
CAPTION_PIXELS = 22
GAP_PIXELS = 10
MIN_COLUMNS = 3
MAX_COLUMNS = 11
FONT_SIZE = 13
TITLE_FONT_SIZE = 16
MAX_CAPTION_LENGTH = 30
MESSAGE_LINE_LENGTH = 27


class Tile(NamedTuple):
    caption: str
    image: Image.Image


def draw_message(text: str) -> Image.Image:
    """Return a cell with `text`, in place of the image of a node that failed."""
    image = Image.new("RGB", (CELL_PIXELS, CELL_PIXELS), "#fff6e0")
    lines = "\n".join(wrap(text, MESSAGE_LINE_LENGTH))
    font = ImageFont.load_default(FONT_SIZE)
    ImageDraw.Draw(image).text((GAP_PIXELS, GAP_PIXELS), lines, "black", font)
    return image


def draw_overview(tiles_by_side: Mapping[str, list[Tile]], decision: Decision) -> Image.Image:
    column_count = min(MAX_COLUMNS, max(MIN_COLUMNS, *map(len, tiles_by_side.values())))
    rows = [
        (side, row_tiles)
        for side, tiles in tiles_by_side.items()
        for row_tiles in batched(tiles, column_count, strict=False)
    ]
    column_width = CELL_PIXELS + GAP_PIXELS
    row_height = CELL_PIXELS + 2 * CAPTION_PIXELS + GAP_PIXELS
    header_height = CAPTION_PIXELS + 2 * GAP_PIXELS
    size = column_count * column_width + GAP_PIXELS, len(rows) * row_height + header_height
    overview = Image.new("RGB", size, "white")
    canvas = ImageDraw.Draw(overview)

    title = f"Decision: {decision.decision}"
    if decision.threshold is not None and decision.score is not None:
        title += f": score {decision.score:.2f}, threshold {decision.threshold:.2f}"
    canvas.text((GAP_PIXELS, GAP_PIXELS), title, "black", ImageFont.load_default(TITLE_FONT_SIZE))

    font = ImageFont.load_default(FONT_SIZE)
    for row_index, (side, row_tiles) in enumerate(rows):
        top = header_height + row_index * row_height
        canvas.text((GAP_PIXELS, top), side.title(), "#0072b2", font)
        for column_index, (caption, image) in enumerate(row_tiles):
            left = GAP_PIXELS + column_index * column_width
            canvas.text(
                (left, top + CAPTION_PIXELS - 4), caption[-MAX_CAPTION_LENGTH:], "black", font
            )
            overview.paste(_fit_into_cell(image), (left, top + 2 * CAPTION_PIXELS - 6))
    return overview


def _fit_into_cell(image: Image.Image) -> Image.Image:
    width, height = (max(1, round(length * CELL_PIXELS / max(image.size))) for length in image.size)
    return image.resize((width, height))
