"""The grey versions of an image in which an eye is searched."""

from collections.abc import Iterator

import cv2
import numpy as np

from multibio import Array, Failure, Reason
from multibio.toolkit.images import require_texture, resize

MIN_SIDE_PIXELS = 32
MAX_ASPECT_RATIO = 8
WORKING_SIDE_PIXELS = 720
"""An image whose shorter side exceeds this is downscaled to it."""
STRETCH_PERCENTILES = (0.1, 98)
"""The grey levels that are mapped to 0 and 1."""
MAX_GREY_LEVEL = 1.5
"""The level at which highlights are clipped."""

MIN_GLARE_GREY_LEVELS = 0.6
"""Glare is this much brighter than its surroundings."""
MAX_GLARE_SIDE_FRACTION = 0.15
"""Glare is smaller than this fraction of the image's shorter side."""
GLARE_DILATION_SIDE_PIXELS = 7


def iter_image_variants(data: Array) -> Iterator[Array]:
    """Yield the luminance, then the red channel, then the last of those without its glare.

    A brown iris reflects mostly red light. A variant that does not apply is skipped.
    """
    pixels = normalize_image(data)
    yield pixels

    has_colour = data.ndim == 3 and (data[..., 0] != data[..., 2]).any()
    if has_colour:
        pixels = normalize_image(np.sqrt(data[..., 0].clip(0), dtype=np.float32))
        yield pixels

    odd_side = int(MAX_GLARE_SIDE_FRACTION * min(pixels.shape)) | 1
    background = cv2.morphologyEx(pixels, cv2.MORPH_OPEN, np.ones((odd_side, odd_side), np.uint8))
    is_bright = pixels - background > MIN_GLARE_GREY_LEVELS
    element = np.ones((GLARE_DILATION_SIDE_PIXELS, GLARE_DILATION_SIDE_PIXELS), np.uint8)
    is_glare = cv2.dilate(is_bright.astype(np.uint8), element) > 0
    if is_glare.any():
        yield np.where(is_glare, background, pixels)


def normalize_image(data: Array) -> Array:
    """Return the grey image at the working size, with all but its highlights from 0 to 1."""
    sides = data.shape[:2]
    if data.ndim < 2 or min(sides) < MIN_SIDE_PIXELS or max(sides) > MAX_ASPECT_RATIO * min(sides):
        raise Failure(
            Reason.LOW_QUALITY,
            f"an image of shape {data.shape} is too small or too narrow for an eye; it needs sides "
            f"of at least {MIN_SIDE_PIXELS} pixels, in a ratio of at most {MAX_ASPECT_RATIO}",
        )
    scale = min(WORKING_SIDE_PIXELS / min(sides), 1)
    pixels = require_texture(resize(data, tuple(round(side * scale) for side in sides)))
    low, high = np.percentile(pixels[::3, ::3], STRETCH_PERCENTILES).tolist()
    if high <= low:
        raise Failure(Reason.NO_SIGNAL, "nearly all pixels of the image have one grey level")
    return np.clip((pixels - low) / (high - low), 0, MAX_GREY_LEVEL)
