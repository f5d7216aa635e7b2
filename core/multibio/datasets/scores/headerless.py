"""The layouts without a header: the lists of bob, pyeer, Kaldi, SpeechBrain and VoxCeleb."""

from pathlib import Path

import numpy as np
import polars as pl

from multibio.contracts.errors import InputError
from multibio.datasets.delimited import LINE_COLUMN
from multibio.datasets.labels import LIVE_WORDS, is_label_column
from multibio.datasets.scores.cells import has_decimals, is_numeric
from multibio.datasets.scores.column_report import ColumnReport
from multibio.datasets.scores.matrices import MATRIX_ADVICE

VOXCELEB_LAYOUT = "genuine reference probe"


def infer_headers(
    path: Path,
    cells: pl.DataFrame,
    is_single_class: bool,
    is_trial_list: bool,
    report: ColumnReport,
) -> dict[str, str]:
    """Return a header for each column of `cells` to use.

    `is_single_class` is true for a file whose name gives the class of all its trials, as pyeer's.
    """
    columns = [column for column in cells.drop(LINE_COLUMN) if (column != "").any()]
    if is_single_class and len(columns) == 1 and _is_histogram(columns[0]):
        raise InputError(
            f"{path}: it looks like pyeer's histogram, in which line N counts the trials that "
            "scored N. Write one score a line; if these are scores, add the header 'score'"
        )
    has_labels = len(columns) == 2 and any(map(is_label_column, columns))
    if is_single_class and len(columns) != 3 and not has_labels:
        for number in range(1, len(columns)):
            report.mark_left_out(path, f"column {number}", "the score is the last column")
        return {columns[-1].name: "score"}
    layout = _detect_layout(columns, is_trial_list)
    if layout is None:
        raise InputError(
            f"{path}: {len(columns)} columns with no header are no known layout. Name them in a "
            "first line, such as 'reference,probe,genuine,face,iris'; or, if it is a matrix, "
            f"{MATRIX_ADVICE}"
        )
    return {column.name: header for column, header in zip(columns, layout.split(), strict=True)}


def _detect_layout(columns: list[pl.Series], is_trial_list: bool) -> str | None:
    """Return the first layout with this number of columns whose condition holds."""
    is_label = [is_label_column(column) for column in columns]
    ends_in_word = not is_numeric(columns[-1])
    starts_with_score = [has_decimals(column) for column in columns[:3]] == [True, False, False]
    match columns:
        case [_]:
            layouts = {"score": True}
        case [_, _]:
            layouts = {
                "reference probe": is_trial_list,
                "genuine score": is_label[0] and not (is_label[1] and ends_in_word),
                "score genuine": is_label[1],
            }
        case [first, second, _]:
            layouts = {
                "trial score genuine": is_label[2] and has_decimals(second),
                "reference probe genuine": is_label[2],
                VOXCELEB_LAYOUT: is_label[0] and (ends_in_word or is_trial_list),
                "score reference probe": starts_with_score or (ends_in_word and is_numeric(first)),
                "trial genuine score": is_label[1] and first.is_unique().all(),
                "reference probe score": True,
            }
        case [first, second, third, _]:
            # In bob's layout, the first two columns are equal in the genuine trials.
            is_bob = (first == second).any()
            layouts = {
                "trial attack genuine score": is_label[2] and third.is_in(LIVE_WORDS).any(),
                "score reference probe genuine": is_label[3] and starts_with_score,
                "reference probe score genuine": is_label[3] and ends_in_word,
                "reference probe genuine score": is_label[2] and not is_bob,
                "genuine reference probe score": is_label[0] and not is_bob,
                "reference_subject probe_subject probe score": True,
            }
        case _:
            layouts = {"reference_subject reference probe_subject probe score": len(columns) == 5}
    return next((layout for layout, applies in layouts.items() if applies), None)


def _is_histogram(cells: pl.Series) -> bool:
    """Whether these are counts that rise and fall smoothly. Scores are sorted, or jump about."""
    counts = cells.cast(pl.UInt32, strict=False).to_numpy().astype(float)
    steps = np.diff(counts)
    is_unsorted = (steps > 0).any() and (steps < 0).any()
    return bool(is_unsorted and np.abs(steps).mean() < np.abs(counts - counts.mean()).mean() / 2)
