"""Reading and writing tables that have a header."""

import io
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from multibio.contracts.errors import InputError, suggest_name
from multibio.contracts.sample import Array
from multibio.datasets.delimited import (
    FORMULA_PATTERN,
    LAYOUT_LINE_COUNT,
    LINE_COLUMN,
    normalize_column_name,
    normalize_names,
    read_cells,
)
from multibio.io.files import replace_atomically

TRIAL_COLUMNS = ("reference", "probe", "reference_subject", "probe_subject", "genuine")
"""The leading columns of scores.csv."""


def read_table(path: Path, required: tuple[str, ...] = ()) -> pl.DataFrame:
    """Read a delimited file with a header as text, so that `010` and `NA` stay as they are."""
    cells = read_cells(path)
    header_index = 0
    for index, (_, *row) in enumerate(cells.head(LAYOUT_LINE_COUNT).iter_rows()):
        if set(map(normalize_column_name, row)) >= set(required):
            header_index = index
            break
    headers = get_headers(path, cells, header_index)
    for name in required:
        require_column(path, name, list(map(normalize_column_name, headers.values())))
    table = apply_headers(path, cells.slice(header_index + 1), headers)
    return table.rename(normalize_column_name)


def require_column(location: Path | str, name: str, columns: list[str]) -> None:
    """Raise `InputError` unless `name` is among the normalised `columns`."""
    if normalize_column_name(name) not in columns:
        raise InputError(f"{location}: no column is named '{name}'; {suggest_name(name, columns)}")


def get_headers(path: Path, cells: pl.DataFrame, header_index: int) -> dict[str, str]:
    """Return the header of each column of `cells` that has one in the row `header_index`."""
    row = cells.drop(LINE_COLUMN).row(header_index, named=True)
    names = normalize_names(pl.Series(list(row.values())))
    headers = {column: header for column, header in zip(row, names, strict=True) if header}
    name_counts = Counter(map(normalize_column_name, [LINE_COLUMN, *headers.values()]))
    for name, count in name_counts.items():
        if count > 1:
            raise InputError(f"{path}: two columns are named '{name}'")
    return headers


def apply_headers(path: Path, cells: pl.DataFrame, headers: dict[str, str]) -> pl.DataFrame:
    """Rename the columns that have `headers`, and drop the others."""
    last_named_index = cells.columns.index(list(headers)[-1])
    has_extra_cell = [pl.col(column) != "" for column in cells.columns[last_named_index + 1 :]]
    long_rows = cells.filter(pl.any_horizontal(False, *has_extra_cell))
    if len(long_rows):
        raise InputError(
            f"{path}:{long_rows[LINE_COLUMN][0]}: it has more cells than the header; "
            "quote any that hold separators"
        )
    return cells.select(LINE_COLUMN, *headers).rename(headers)


def raise_on_invalid_cell(
    path: Path, table: pl.DataFrame, is_invalid: pl.Expr | pl.Series, name: str, requirement: str
) -> None:
    """Raise `InputError` with the line and value of the first invalid cell in the column `name`."""
    invalid_rows = table.filter(is_invalid)
    if len(invalid_rows):
        row = invalid_rows.row(0, named=True)
        raise InputError(f"{path}:{row[LINE_COLUMN]}: {name} is '{row[name]}', and {requirement}")


def to_csv(table: pl.DataFrame, header: bool = True) -> bytes:
    """Encode as CSV in which no text is a spreadsheet formula. `read_table` restores the text."""
    names = _escape_formulas(pl.Series(table.columns))
    columns = [_escape_formulas(c) if c.dtype == pl.String else c for c in table]
    stream = io.BytesIO()
    pl.DataFrame(dict(zip(names, columns, strict=True))).write_csv(stream, include_header=header)
    return stream.getvalue()


def _escape_formulas(text: pl.Series) -> pl.Series:
    """Also replace empty text by null, which polars writes without quotes."""
    if not text.unique().str.contains(f"^({FORMULA_PATTERN}|$)").any():
        return text
    return text.str.replace(f"^({FORMULA_PATTERN})", "'${1}").replace("", None)


def write_tables(path: Path, iter_tables: Callable[[], Iterator[pl.DataFrame]]) -> None:
    """Write blocks of rows as one CSV or Parquet file, holding one block at a time."""
    with replace_atomically(path) as staged_path, staged_path.open("wb") as file:
        if path.suffix == ".csv":
            for index, table in enumerate(iter_tables()):
                file.write(to_csv(table, header=index == 0))
        else:
            schema = next(iter_tables()).schema
            register_io_source(lambda *_: iter_tables(), schema=schema).sink_parquet(file)


def to_score_column(scores: Array) -> pl.Series:
    """Convert scores to a column in which a missing score is null."""
    return pl.Series(scores).fill_nan(None)
