"""Similarity matrices. Rows are references, columns are probes, and both are named by subject."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.datasets.delimited import LINE_COLUMN, normalize_names
from multibio.datasets.scores.cells import BLANK_CELLS, has_decimals, is_numeric, parse_scores
from multibio.datasets.scores.column_report import ColumnReport
from multibio.datasets.scores.extra_rows import MAX_SUMMARY_ROWS, SUMMARY_PATTERN
from multibio.datasets.scores.schema import UNNAMED_SOURCE
from multibio.datasets.tables import raise_on_invalid_cell

MAX_MATRIX_ROWS = 100_000
AGGREGATES = (np.sum, np.mean, np.median, np.max, np.min, np.std, partial(np.std, ddof=1))
AGGREGATE_TOLERANCE_SD = 0.05
MIN_AGGREGATED_SIZE = 3
MAX_CHECKED_COLUMNS = 100
MAX_LIST_COLUMNS = 5
"""The widest list without a header has this many columns."""
MATRIX_ADVICE = (
    "start each row with its reference's subject, and add a first line with an empty cell and then "
    "each column's subject, such as ',ann,ann,bob'"
)


def is_matrix(cells: pl.DataFrame) -> bool:
    """Whether the corner is blank, or the first row and the first column have the same labels."""
    corner, *column_labels = cells.row(0)[1:]
    if len(column_labels) < 2 or not 1 < len(cells) < MAX_MATRIX_ROWS:
        return False
    if not corner:
        return True
    row_labels = set(cells[1:, 1])
    shared_count = len(row_labels.intersection(column_labels))
    if shared_count < max(2, min(len(row_labels), len(set(column_labels))) / 2):
        return False
    is_corner_title = corner not in row_labels and not is_numeric(pl.Series([corner]))
    return is_corner_title or not column_labels[-1]  # R writes no corner


def is_unlabelled_matrix(cells: pl.DataFrame) -> bool:
    """Whether all columns hold numbers, and no layout of a list has that many."""
    columns = cells.drop(LINE_COLUMN).get_columns()[:MAX_CHECKED_COLUMNS]
    if len(columns) > MAX_LIST_COLUMNS:
        return all(map(is_numeric, columns))
    return len(columns) > 2 and all(map(has_decimals, columns))


def convert_unlabelled_matrix(path: Path, cells: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """Convert a square matrix to a trial frame in which the diagonal has the genuine trials."""
    lines, *columns = cells.get_columns()
    # If the first row equals the first column, they are numeric labels or the matrix is symmetric.
    if len(cells) != len(columns) or list(cells.row(0)[1:]) == columns[0].to_list():
        raise InputError(
            f"{path}: its {len(cells):,} rows of {len(columns):,} numbers do not show which trials "
            f"are genuine. If it is a matrix, {MATRIX_ADVICE}. If each row is a trial, name the "
            "columns in a first line, such as 'genuine,face,iris'"
        )
    notes.append(
        f"{path} is a matrix with no labels, so only its diagonal counts as genuine. If that is "
        f"wrong, {MATRIX_ADVICE}."
    )
    labels = pl.Series(range(1, len(cells) + 1)).cast(pl.String)
    return _to_trial_frame(path, _parse_score_columns(path, lines, columns), labels, labels)


def convert_matrix(path: Path, cells: pl.DataFrame, report: ColumnReport) -> pl.DataFrame:
    """Convert a matrix to a trial frame, without any last rows and columns of summaries."""
    cells = _drop_scoreless_edge_rows(path, cells, report)
    scores, row_labels, column_labels = _parse_matrix(path, cells)
    row_count = _count_score_rows(scores, row_labels, column_labels)
    column_count = _count_score_rows(scores[:row_count].T, column_labels, row_labels[:row_count])
    for label in row_labels[row_count:]:
        report.mark_left_out(path, label, "a summary row of the matrix")
    for label in column_labels[column_count:]:
        report.mark_left_out(path, label, "a summary column of the matrix")
    scores = scores[:row_count, :column_count]
    return _to_trial_frame(path, scores, row_labels[:row_count], column_labels[:column_count])


def _to_trial_frame(
    path: Path, scores: Array, row_labels: pl.Series, column_labels: pl.Series
) -> pl.DataFrame:
    is_trial = np.ones(scores.shape, bool)
    if row_labels.equals(column_labels) and _is_symmetric(scores):
        if row_labels.is_unique().all():
            raise InputError(
                f"{path}: the matrix is symmetric, so its only genuine scores compare a sample "
                "with itself; label rows and columns by subject, with several samples of each"
            )
        is_trial = np.triu(is_trial, 1)
    rows, columns = np.nonzero(is_trial)
    return pl.DataFrame(
        {
            "reference": _create_sample_ids(row_labels)[rows],
            "probe": _create_sample_ids(column_labels)[columns],
            "reference_subject": row_labels.cast(pl.Categorical)[rows],
            "probe_subject": column_labels.cast(pl.Categorical)[columns],
            UNNAMED_SOURCE: scores[is_trial],
        }
    )


def _drop_scoreless_edge_rows(
    path: Path, cells: pl.DataFrame, report: ColumnReport
) -> pl.DataFrame:
    """Drop a first or last row of units or notes: it has no score, and no column has its label."""
    column_labels = cells.row(0)[2:]
    for line, label, *scores in (cells.row(1), cells.row(-1)):
        if len(cells) > 2 and label not in column_labels and set(scores).issubset(BLANK_CELLS):
            report.mark_left_out(path, f"line {line}", "a row without scores")
            cells = cells.filter(pl.col(LINE_COLUMN) != line)
    return cells


def _parse_matrix(path: Path, cells: pl.DataFrame) -> tuple[Array, pl.Series, pl.Series]:
    """Return the scores, the row labels and the column labels."""
    header = cells.row(0)[1:]
    has_no_corner = header[0] and not header[-1]
    column_labels = pl.Series(header[:-1] if has_no_corner else header[1:])
    body = cells.slice(1).rename({cells.columns[1]: "its label"})
    lines, row_labels, *score_columns = body.get_columns()
    raise_on_invalid_cell(path, body, row_labels == "", "its label", "must be given")
    if (column_labels == "").any():
        raise InputError(f"{path}:{cells[LINE_COLUMN][0]}: a column of the matrix has no label")
    scores = _parse_score_columns(path, lines, score_columns)
    return scores, normalize_names(row_labels), normalize_names(column_labels)


def _parse_score_columns(path: Path, lines: pl.Series, columns: list[pl.Series]) -> Array:
    stacked_cells = pl.DataFrame(
        {
            LINE_COLUMN: np.tile(lines.to_numpy(), len(columns)),
            UNNAMED_SOURCE: pl.concat(columns, rechunk=True),
        }
    )
    scores = parse_scores(path, stacked_cells, UNNAMED_SOURCE).to_numpy()
    return scores.reshape(len(columns), len(lines)).T


def _count_score_rows(scores: Array, row_labels: pl.Series, column_labels: pl.Series) -> int:
    """Count the rows above the last ones that are labelled like totals, or hold `AGGREGATES`."""
    row_count = len(row_labels)
    while row_count > 1 and SUMMARY_PATTERN.fullmatch(row_labels[row_count - 1]):
        row_count -= 1
    row_labels = row_labels[:row_count]
    scores = scores[:row_count, column_labels.is_in(row_labels.to_list()).to_numpy()]
    scores = scores[:, ~np.isnan(scores).any(axis=0)][:, :MAX_CHECKED_COLUMNS]
    if scores.shape[1] < MIN_AGGREGATED_SIZE:
        return row_count
    subjects = set(column_labels)
    for count in range(max(MIN_AGGREGATED_SIZE, row_count - MAX_SUMMARY_ROWS), row_count):
        if not subjects.isdisjoint(row_labels[count:]):
            continue
        aggregates = np.array([aggregate(scores[:count], axis=0) for aggregate in AGGREGATES])
        tolerance = AGGREGATE_TOLERANCE_SD * scores[:count].std()
        is_close = abs(scores[count:, None] - aggregates) <= tolerance  # (row, aggregate, column)
        if is_close.all(axis=2).any(axis=1).all():
            return count
    return row_count


def _is_symmetric(scores: Array) -> bool:
    """A matrix of two values, such as decisions, can be symmetric by chance and does not count."""
    value_count = len(np.unique(scores[np.triu_indices(len(scores), 1)]))
    return value_count > 2 and np.allclose(scores, scores.T, rtol=1e-6, atol=0, equal_nan=True)


def _create_sample_ids(labels: pl.Series) -> pl.Series:
    """Number the labels that repeat, as ann#1 and ann#2."""
    label = pl.col("label")
    numbered_label = pl.format("{}#{}", label, label.cum_count().over(label))
    sample_id = pl.when(label.is_unique()).then(label).otherwise(numbered_label)
    return labels.to_frame("label").select(sample_id).to_series().cast(pl.Categorical)
