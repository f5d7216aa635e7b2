"""Reading delimited text into cells: separators, comments, titles and blank rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, takewhile
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.datasets.column_names import normalize_column_name as normalize_column_name
from multibio.io.files import wrap_read_errors

LINE_COLUMN = "#line"
"""The column that holds each row's line number."""
SEPARATORS = "\t;,|"
WHITESPACE = " "
"""As a separator, any run of spaces and tabs."""
LAYOUT_LINE_COUNT = 40
"""The number of leading lines from which a file's layout is detected."""
CHUNK_CHARACTERS = 1 << 19
MIN_ID_CHARACTERS = 16
"""Cells that are longer than this on average are ids, which are worth storing once each."""
DECIMAL_PATTERN = r"[-+]?\d*\.\d+([eE][-+]?\d+)?"
FORMULA_PATTERN = r"'*[=+\-@\t\r]"
"""A spreadsheet executes a cell that starts like this, unless an apostrophe precedes it."""
NO_BREAK_SPACES = ["\u00a0", "\u2007", "\u202f"]
PADDING_MARKS = ' \t\v\f"'
"""In ASCII text without any of these, no cell can begin or end with whitespace."""
COMMENT_PATTERN = re.compile(f"#(?![{SEPARATORS}])")

JSON_SUFFIXES = (".json", ".jsonl")
ARCHIVE_SUFFIXES = (".gz", ".tgz", ".bz2", ".xz", ".zip", ".tar")
OBJECT_SUFFIXES = (".mat", ".pkl", ".pickle", ".h5", ".hdf5", ".pt", *JSON_SUFFIXES)
UNSUPPORTED_FORMAT_MESSAGES = {
    **dict.fromkeys(ARCHIVE_SUFFIXES, "an archive; unpack it first"),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a workbook; export its sheet as CSV"),
    **dict.fromkeys(
        OBJECT_SUFFIXES,
        "not a table; save its columns as CSV, or load them and pass them in Python",
    ),
    ".npy": "one array without names; save named columns as .npz, or pass it in Python",
}


def normalize_names(text: pl.Series) -> pl.Series:
    """Unify what makes two names differ invisibly: no-break spaces, and decomposed accents."""
    return text.str.replace_many(dict.fromkeys(NO_BREAK_SPACES, " ")).str.normalize("NFC")


@contextmanager
def wrap_text_errors(path: Path) -> Iterator[None]:
    """Convert errors in opening or decoding `path` to `InputError`."""
    try:
        with wrap_read_errors(path):
            yield
    except UnicodeError as error:
        raise _create_format_error(path) from error


def _create_format_error(path: Path) -> InputError:
    default_message = "not UTF-8 text; save it as 'CSV UTF-8'"
    message = UNSUPPORTED_FORMAT_MESSAGES.get(path.suffix.lower(), default_message)
    return InputError(f"{path}: {message}")


def read_leading_lines(path: Path) -> list[str]:
    """Return no line unless `path` is a regular file, because a pipe can be read only once."""
    with wrap_read_errors(path):
        if not path.is_file():
            return []
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return list(islice(file, LAYOUT_LINE_COUNT))


def read_cells(path: Path, separator: str | None = None) -> pl.DataFrame:
    """Read the non-blank rows as trimmed text, from the header or the first record on."""
    return next(iter_cell_blocks(path, separator))


def iter_cell_blocks(
    path: Path, separator: str | None, chunks_per_block: int | None = None
) -> Iterator[pl.DataFrame]:
    """Yield `read_cells` in blocks. Columns that are empty in the first block are dropped."""
    first_line = 1
    used_columns: list[int] = []
    for cells in _iter_raw_blocks(path, separator, chunks_per_block):
        is_filled = np.array([(column != "").to_numpy() for column in cells])
        keep_mask = is_filled.any(axis=0)
        if not used_columns:
            used_columns = np.flatnonzero(is_filled.any(axis=1)).tolist()
            if not used_columns:
                raise InputError(f"{path}: not a table: it is empty")
            keep_mask[: _count_title_rows(is_filled)] = False
        is_too_long = np.delete(is_filled, used_columns, axis=0).any(axis=0)
        if is_too_long.any():
            line = first_line + is_too_long.argmax()
            raise InputError(f"{path}:{line}: it has more cells than the rows above")
        cells = cells[:, used_columns].with_row_index(LINE_COLUMN, first_line)
        first_line += len(cells)
        yield cells if keep_mask.all() else cells.filter(keep_mask)


def _iter_raw_blocks(
    path: Path, separator: str | None, chunks_per_block: int | None
) -> Iterator[pl.DataFrame]:
    """Yield blocks with one row for each record of the file, blank ones included."""
    try:
        with wrap_text_errors(path), path.open(encoding="utf-8-sig") as file:
            if path.suffix.lower() in JSON_SUFFIXES:
                raise _create_format_error(path)
            lines = _clear_comments(list(islice(file, LAYOUT_LINE_COUNT)))
            separator = separator or _detect_separator(lines)
            column_count = max([1, *map(len, _split_lines(lines, separator))])
            chunks = _iter_chunks("".join(lines), file)
            frames = (_parse_chunk(chunk, separator, column_count) for chunk in chunks)
            while block_frames := list(islice(frames, chunks_per_block)):
                yield pl.concat(block_frames)
    except (pl.exceptions.PolarsError, csv.Error) as error:
        raise InputError(f"{path}: not a table: {str(error).splitlines()[0]}") from error


def _clear_comments(lines: list[str]) -> list[str]:
    """Blank the leading comments, except a header written as one, as `numpy.savetxt` does."""
    comment_count = len(list(takewhile(COMMENT_PATTERN.match, lines)))
    cleared_lines = ["\n"] * comment_count + lines[comment_count:]
    if not 0 < comment_count < len(lines):
        return cleared_lines
    separator = _detect_separator(cleared_lines)
    last_comment = lines[comment_count - 1].lstrip("# ")
    (names,) = _split_lines([last_comment or " "], separator)
    (record,) = _split_lines([lines[comment_count]], separator)
    has_number = any(re.fullmatch(rf"\d+|{DECIMAL_PATTERN}", cell.strip()) for cell in record)
    names_label = not {"label", "genuine"}.isdisjoint(map(normalize_column_name, names))
    is_prose = separator == WHITESPACE and not names_label
    if has_number and len(names) == len(record) and not is_prose:
        cleared_lines[comment_count - 1] = last_comment
    return cleared_lines


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that gives the most lines the same number of cells."""
    best_separator = WHITESPACE
    best_line_count = 0
    for separator in SEPARATORS:
        rows = _split_lines(lines, separator)
        width_counts = Counter(len(row) for row in rows if "".join(row).strip())
        if not width_counts:
            continue
        ((width, line_count),) = width_counts.most_common(1)
        if width > 1 and line_count > best_line_count:
            best_separator = separator
            best_line_count = line_count
    return best_separator


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    if separator == WHITESPACE:
        return [line.split() for line in lines]
    try:
        return list(csv.reader(lines, delimiter=separator))
    except csv.Error:
        return [line.split(separator) for line in lines]


def _count_title_rows(is_filled: Array) -> int:
    """Count the rows above the table. A title fills one cell, or at most half of a full row."""
    cell_counts = is_filled[:, :LAYOUT_LINE_COUNT].sum(axis=0)
    max_count = cell_counts.max()
    return int(np.argmax((cell_counts == max_count) | (cell_counts > max(1, max_count / 2))))


def _iter_chunks(text: str, file: TextIO) -> Iterator[str]:
    """Yield `text` and the rest of `file` in whole records, never cutting a quoted cell."""
    while next_text := file.read(CHUNK_CHARACTERS) + file.readline():
        text += next_text
        if '"' not in text or text.count('"') % 2 == 0:
            yield text
            text = ""
    yield text


def _parse_chunk(text: str, separator: str, column_count: int) -> pl.DataFrame:
    """Parse into `column_count` + 1 columns. The last is filled only in rows that are too long."""
    if "\0" in text:
        raise UnicodeError
    if separator == WHITESPACE and _has_irregular_spaces(text):
        single_spaced = pl.Series([text]).str.replace_all(r"[ \t]{2,}|\t", " ")
        text = single_spaced.str.replace_all("(?m)^ ", "").item()
    if '"' in text and _has_stray_quotes(text, separator):
        requoted = io.StringIO()
        rows = csv.reader(io.StringIO(text), delimiter=separator)
        csv.writer(requoted, delimiter=separator).writerows(rows)
        text = requoted.getvalue()
    width_row = separator * column_count
    frame = pl.read_csv(
        f"{width_row}\n{text}".encode(),
        has_header=False,
        separator=separator,
        infer_schema=False,
        truncate_ragged_lines=True,
    ).slice(1)
    # As one series, the many columns of a matrix cost no more than the few of a list.
    cells = pl.concat(frame.get_columns()).fill_null("")
    if not text.isascii() or any(mark in text for mark in PADDING_MARKS if mark != separator):
        cells = cells.str.strip_chars()
    if "'" in text:
        cells = cells.str.replace(f"^'({FORMULA_PATTERN})", "${1}")
    if len(text) > MIN_ID_CHARACTERS * len(cells):
        distinct_cells = cells.unique()
        cells = distinct_cells.gather(cells.cast(pl.Enum(distinct_cells)).to_physical())
    row_count = frame.height
    return pl.DataFrame(
        {
            name: cells.slice(index * row_count, row_count)
            for index, name in enumerate(frame.columns)
        }
    )


def _has_irregular_spaces(text: str) -> bool:
    """Whether `text` has a tab, or a space after another or at the start of a line."""
    codes = np.frombuffer(f"\n{text}".encode(), np.uint8)
    return "\t" in text or bool(((codes[1:] == ord(" ")) & (codes[:-1] <= ord(" "))).any())


def _has_stray_quotes(text: str, separator: str) -> bool:
    """Whether an unquoted cell holds a quote, as in 5ft 11", which polars cannot parse."""
    quoted_cell = f'(?m)(^|[{separator}])"([^"]|"")*"'
    unquoted_text = pl.Series([text]).str.replace_all(quoted_cell, "")
    return bool(unquoted_text.str.contains(f'[^\n{separator}]"').item())
