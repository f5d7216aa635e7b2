"""Rows of units and of totals, which spreadsheets put around a table and which are no trials."""

import re
from collections import Counter
from math import isclose
from pathlib import Path

import polars as pl

from multibio.contracts.errors import InputError
from multibio.datasets.delimited import LINE_COLUMN
from multibio.datasets.labels import is_label_column
from multibio.datasets.scores.cells import BLANK_CELLS, MISSING_WORDS, parse_formatted_numbers
from multibio.datasets.scores.column_report import ColumnReport
from multibio.datasets.scores.schema import ID_COLUMNS, SUBJECT_COLUMNS, ColumnMapping, list_sources

SUMMARY_PATTERN = re.compile(r"(?i)((grand )?totals?|sum|mean|average|median|count|all)\W*")
MAX_SUMMARY_ROWS = 8
MIN_SUMMED_ROWS = 10
SUM_RELATIVE_TOLERANCE = 1e-4


def drop_units_row(
    path: Path, table: pl.DataFrame, mapping: ColumnMapping, report: ColumnReport
) -> pl.DataFrame:
    """Drop the first row if it has no score, label or known subject, and is no valid trial."""
    if len(table) < 2:
        return table
    row = table.row(0, named=True)
    score_cells = pl.Series([row[header] for header in mapping.sources.values()], dtype=pl.String)
    fields = {name: row[header] for name, header in mapping.fields.items() if name != "attack"}
    has_label = "genuine" in fields and is_label_column(pl.Series([fields["genuine"]]))
    is_listed_trial = not mapping.sources and all(fields.get(name) for name in ID_COLUMNS)
    if has_label or is_listed_trial or parse_formatted_numbers(score_cells).count():
        return table
    subject_names = [name for name in SUBJECT_COLUMNS if name in fields]
    subjects = [fields[name] for name in subject_names]
    if any(table[mapping.fields[name]][1:].is_in(subjects).any() for name in subject_names):
        return table
    has_text_for_score = not score_cells.str.to_lowercase().is_in(MISSING_WORDS).all()
    if has_text_for_score or any(cell in BLANK_CELLS for cell in fields.values()):
        report.mark_left_out(path, f"line {row[LINE_COLUMN]}", "a row of units")
        return table.slice(1)
    if subjects and len(score_cells) and score_cells.is_in(BLANK_CELLS).all():
        raise InputError(
            f"{path}:{row[LINE_COLUMN]}: it has no score, and the subject '{subjects[0]}' has no "
            "other trial. If it is a row of units, delete it; if it is a trial, write nan for its "
            "scores"
        )
    return table


def drop_summary_rows(path: Path, table: pl.DataFrame, report: ColumnReport) -> pl.DataFrame:
    """Drop leading and trailing rows that start with a word like Total, unique in its column."""
    summary_lines = []
    for row in pl.concat([table.head(1), table.tail(MAX_SUMMARY_ROWS)]).iter_rows(named=True):
        line = row.pop(LINE_COLUMN)
        header = next((header for header, cell in row.items() if cell), None)
        if header is None or not SUMMARY_PATTERN.fullmatch(str(row[header])):
            continue
        if (table[header] == row[header]).sum() == 1:
            report.mark_left_out(path, f"line {line}", "a summary row")
            summary_lines.append(line)
    return table.filter(~pl.col(LINE_COLUMN).is_in(summary_lines)) if summary_lines else table


class RunningTotals:
    """Each source's sum over the blocks of a file, which identifies totals under any label."""

    def __init__(self) -> None:
        self._sums = Counter[str]()

    def add_block(self, frame: pl.DataFrame) -> bool:
        """Return whether the last row holds, for every source, the sum of all rows above it."""
        matches = []
        for name in list_sources(frame):
            scores = frame[name].fill_nan(0)
            self._sums[name] += scores.sum()  # type: ignore[assignment]
            if len(scores) > MIN_SUMMED_ROWS:
                sum_above = self._sums[name] - scores[-1]
                is_sum = isclose(scores[-1], sum_above, rel_tol=SUM_RELATIVE_TOLERANCE)
                # A huge failure code that occurs twice is also the sum of the rows above it.
                matches.append(is_sum and (scores == scores[-1]).sum() == 1)
        return bool(matches) and all(matches)
