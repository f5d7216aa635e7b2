"""Tables with one column of genuine scores and one of impostor scores, of any two lengths."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import polars as pl

from multibio.datasets.delimited import SEPARATORS, normalize_column_name, read_leading_lines
from multibio.datasets.labels import CLASS_WORDS
from multibio.datasets.scores.cells import BLANK_CELLS
from multibio.datasets.tables import raise_on_invalid_cell


def find_class_headers(headers: Iterable[str]) -> dict[bool, str]:
    """Return the genuine scores' header under True and the impostor scores', or an empty dict."""
    headers_by_word = {re.sub("(_score)?s?$", "", normalize_column_name(h)): h for h in headers}
    words = [word for word in headers_by_word if word in CLASS_WORDS]
    class_headers = {CLASS_WORDS[word]: headers_by_word[word] for word in words}
    return class_headers if len(words) == len(class_headers) == 2 else {}


def stack_class_columns(
    path: Path, table: pl.DataFrame, scores: pl.DataFrame, class_headers: Mapping[bool, str]
) -> pl.DataFrame:
    """Convert the parsed `scores` of `table` to a trial frame. A blank cell is no trial."""
    frames = []
    for is_genuine, header in class_headers.items():
        is_empty = table[header].cast(pl.String).fill_null("").is_in(BLANK_CELLS)
        if is_empty.any() and _is_space_delimited(path):
            requirement = "spaces do not show which cell is empty; separate the cells by commas"
            raise_on_invalid_cell(path, table, is_empty, header, requirement)
        frames.append(
            scores.filter(~is_empty).select(score=header).with_columns(genuine=is_genuine)
        )
    return pl.concat(frames)


def _is_space_delimited(path: Path) -> bool:
    text = "".join(read_leading_lines(path))
    return bool(text) and set(SEPARATORS).isdisjoint(text)
