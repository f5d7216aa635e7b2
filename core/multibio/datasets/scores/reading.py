"""Reading one score file or trial list, in any layout, as a trial frame."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path

import polars as pl

from multibio.contracts.errors import InputError
from multibio.datasets.delimited import (
    DECIMAL_PATTERN,
    LAYOUT_LINE_COUNT,
    LINE_COLUMN,
    WHITESPACE,
    iter_cell_blocks,
    normalize_column_name,
)
from multibio.datasets.frames import Columns, read_arrays, read_parquet, split_columns
from multibio.datasets.labels import LABELS
from multibio.datasets.scores.cells import is_numeric, parse_formatted_numbers
from multibio.datasets.scores.class_columns import find_class_headers, stack_class_columns
from multibio.datasets.scores.column_report import ColumnReport
from multibio.datasets.scores.extra_rows import RunningTotals, drop_summary_rows, drop_units_row
from multibio.datasets.scores.headerless import infer_headers
from multibio.datasets.scores.inputs import ScoreFile, ScoreOptions
from multibio.datasets.scores.lfw import LFW_LAYOUT, is_lfw_list, read_lfw_list
from multibio.datasets.scores.matrices import (
    convert_matrix,
    convert_unlabelled_matrix,
    is_matrix,
    is_unlabelled_matrix,
)
from multibio.datasets.scores.schema import FIELD_HEADERS, UNNAMED_SOURCE, ColumnMapping
from multibio.datasets.tables import apply_headers, get_headers, raise_on_invalid_cell

PARQUET_BLOCK_ROWS = 1 << 20
TEXT_BLOCK_CHUNKS = 128


class ScoreReader:
    """Reads a file in blocks. The first block determines the layout and the columns' roles."""

    def __init__(self, file: ScoreFile, options: ScoreOptions, is_single_class: bool = False):
        """`is_single_class` is true if the file's name gives the class of all its trials."""
        self._file = file
        self._path = file.path
        self._options = options
        self._is_single_class = is_single_class
        self.report = ColumnReport()
        """Has every column but the sources, once the file has been read."""
        self.notes: list[str] = []
        self.layout: str | None = None
        """For a file without a header, the headers that it was given, separated by spaces."""

    def read_frame(self) -> pl.DataFrame:
        frame = pl.concat(list(self.iter_frames()), how="diagonal", rechunk=False)
        return frame.with_columns(pl.col("attack").fill_null("")) if "attack" in frame else frame

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        suffix = self._path.suffix.lower()
        if self._file.columns is not None:
            return self._convert_typed_blocks([self._file.columns])
        if suffix == ".npz":
            return self._convert_typed_blocks([read_arrays(self._path)])
        if suffix in (".parquet", ".pq"):
            return self._convert_typed_blocks(_iter_parquet_blocks(self._path))
        if is_lfw_list(self._path):
            self.layout = LFW_LAYOUT
            return self._convert_text_tables([read_lfw_list(self._path)])
        return self._iter_text_frames(separator=None)

    def _convert_typed_blocks(self, blocks: Iterable[Columns]) -> Iterator[pl.DataFrame]:
        mapping = None
        first_line = 1
        for block in blocks:
            table, object_columns = split_columns(block, str(self._path))
            for name in object_columns:
                if name in FIELD_HEADERS | self._options.numeric_headers:
                    raise InputError(f"{self._path}: the column '{name}' must hold single values")
                self.report.mark_left_out(self._path, name, "not single values")
            table = table.with_columns(pl.selectors.string().fill_null("").str.strip_chars())
            table = table.with_row_index(LINE_COLUMN, first_line)
            first_line += len(table)
            table = drop_summary_rows(self._path, table, self.report)
            mapping = mapping or ColumnMapping.detect(self._path, table, self._options, self.report)
            yield self._complete_frame(mapping.convert(self._path, table), table, mapping)

    def _iter_text_frames(self, separator: str | None) -> Iterator[pl.DataFrame]:
        blocks = iter_cell_blocks(self._path, separator, TEXT_BLOCK_CHUNKS)
        cells = next(blocks)
        header_index = _find_header_row(cells, self._options.numeric_headers)
        first_row = cells.row(0)[1:]
        may_be_matrix = header_index is None and not self._options.is_trial_list
        if may_be_matrix and is_matrix(cells):
            yield convert_matrix(self._path, pl.concat([cells, *blocks]), self.report)
            return
        is_headerless = header_index is None and (not may_be_matrix or _is_record(first_row))
        if (
            is_headerless
            and may_be_matrix
            and not self._is_single_class
            and is_unlabelled_matrix(cells)
        ):
            yield convert_unlabelled_matrix(self._path, pl.concat([cells, *blocks]), self.notes)
            return
        if not is_headerless:
            tables = self._apply_header_row(cells, blocks, header_index or 0)
        elif separator is None and len(first_row) < min(3, len(" ".join(first_row).split())):
            yield from self._iter_text_frames(WHITESPACE)  # both tabs and spaces separate
            return
        else:
            tables = self._apply_inferred_headers(cells, blocks)
        del cells  # a block of text is large
        yield from self._convert_text_tables(tables)

    def _apply_header_row(
        self, cells: pl.DataFrame, blocks: Iterator[pl.DataFrame], header_index: int
    ) -> Iterator[pl.DataFrame]:
        headers = get_headers(self._path, cells, header_index)
        cells = cells.slice(header_index + 1)
        for number, name in enumerate(cells.columns[1:], 1):
            if name not in headers and (cells[name] != "").any():
                self.report.mark_left_out(self._path, f"column {number}", "no header")
        yield apply_headers(self._path, cells, headers)
        for cells in blocks:
            yield apply_headers(self._path, cells, headers)

    def _apply_inferred_headers(
        self, first_cells: pl.DataFrame, blocks: Iterator[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        headers = infer_headers(
            self._path, first_cells, self._is_single_class, self._options.is_trial_list, self.report
        )
        self.layout = " ".join(headers.values())
        last_header = list(headers.values())[-1]
        for cells in chain([first_cells], blocks):
            table = apply_headers(self._path, cells, headers)
            if UNNAMED_SOURCE in table and len(headers) > 2:
                # In a record that lacks a field, the following fields have shifted.
                is_short = pl.col(last_header) == ""
                requirement = "must be given; write nan for none"
                raise_on_invalid_cell(self._path, table, is_short, last_header, requirement)
            if "reference_subject" in table and "reference" not in table:
                table = table.with_columns(reference="reference_subject")
            yield table

    def _convert_text_tables(self, tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        mapping = None
        totals = RunningTotals()
        for table in tables:
            table = drop_summary_rows(self._path, table, self.report)
            if mapping is None:
                mapping = ColumnMapping.detect(self._path, table, self._options, self.report)
                table = drop_units_row(self._path, table, mapping, self.report)
            frame = mapping.convert(self._path, table)
            if totals.add_block(frame):
                line = table[LINE_COLUMN][-1]
                self.report.mark_left_out(self._path, f"line {line}", "a summary row")
                frame, table = frame.head(-1), table.head(-1)
            yield self._complete_frame(frame, table, mapping)

    def _complete_frame(
        self, frame: pl.DataFrame, table: pl.DataFrame, mapping: ColumnMapping
    ) -> pl.DataFrame:
        if mapping.class_headers:
            return stack_class_columns(self._path, table, frame, mapping.class_headers)
        return frame.with_columns(table[LINE_COLUMN]) if self._options.is_trial_list else frame


def _iter_parquet_blocks(path: Path) -> Iterator[pl.DataFrame]:
    for first_row in count(0, PARQUET_BLOCK_ROWS):
        block = read_parquet(path, first_row, PARQUET_BLOCK_ROWS)
        if first_row and block.is_empty():
            return
        yield block


def _find_header_row(cells: pl.DataFrame, numeric_headers: set[str]) -> int | None:
    """Return the index of the first row with a known header. A matrix's corner does not count."""
    field_headers = FIELD_HEADERS - {"attack"}  # bob writes that in place of a subject
    if not any(map(is_numeric, cells.head(LAYOUT_LINE_COUNT).drop(LINE_COLUMN))):
        field_headers.remove("genuine")  # in a trial list, it may be the first trial's label
    matrix_labels = set(map(normalize_column_name, cells[:LAYOUT_LINE_COUNT, 1]))
    known_headers = field_headers | (numeric_headers - matrix_labels)
    for index, (_, *row) in enumerate(cells.head(LAYOUT_LINE_COUNT).iter_rows()):
        if any(re.fullmatch(DECIMAL_PATTERN, cell) for cell in row):
            continue  # a record, which may have the label 'genuine'
        corner, *other_cells = map(normalize_column_name, row)
        if known_headers.intersection(other_cells) or find_class_headers(row):
            return index
        if index == 0 and corner in field_headers and not is_matrix(cells):
            return index
    return None


def _is_record(row: tuple[str, ...]) -> bool:
    """Whether a row starts or ends with a number or a label, and so is no header."""
    words = " ".join(row).split()
    first_field, last_field = (words[0], words[-1]) if len(row) < 3 else (row[0], row[-1])
    ends_in_value = is_numeric(pl.Series([last_field])) or last_field.lower() in LABELS
    starts_with_label = len(row) == 3 and first_field.lower() in LABELS
    return (
        ends_in_value
        or starts_with_label
        or parse_formatted_numbers(pl.Series([first_field])).count() > 0
    )
