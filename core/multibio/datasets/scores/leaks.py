"""Numeric columns that are no scores: constants, copies of the labels, counters and clocks.

In a table that lists the genuine trials first, they would make any fusion rule perfect.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from multibio.contracts.sample import Array
from multibio.datasets.scores.table import extract_labels

MIN_ROW_COUNT = 10
SAMPLE_SIZE = 5000
MIN_UNIX_TIME_SECONDS = 1e9
MAX_TIMESTAMP_RATIO = 1.1
"""Of the latest timestamp to the earliest, which is a few years in any unit."""
MIN_EXPECTED_TIES = 10
MAX_LABEL_CHANGES = 5
"""From one row to the next, in a table that is written class by class."""
MIN_RANK_CORRELATION = 0.9
MAX_OVERLAP_SHARE = 0.01


def find_leaks(frame: pl.DataFrame, matchers: Sequence[str]) -> dict[str, str]:
    """Return the reason for each of `matchers` that is no score, unless that is all of them."""
    genuine = extract_labels(frame)
    if genuine is None or genuine.all() or not genuine.any():
        return {}
    reasons = {name: _find_reason(frame[name].to_numpy(), genuine) for name in matchers}
    leaks = {name: reason for name, reason in reasons.items() if reason}
    return leaks if len(leaks) < len(matchers) else {}


def _find_reason(values: Array, genuine: Array) -> str | None:
    is_present = ~np.isnan(values)
    classes = values[is_present & genuine], values[is_present & ~genuine]
    minority, majority = sorted(classes, key=len)
    if not len(minority):
        return None
    if all(scores.min() == scores.max() for scores in classes):
        return "never varies" if minority[0] == majority[0] else "only repeats the labels"
    if len(minority) + len(majority) < MIN_ROW_COUNT:
        return None
    is_by_class = np.count_nonzero(np.diff(genuine[is_present])) <= MAX_LABEL_CHANGES
    is_clock = _is_timestamp(values) or (is_by_class and _follows_rows(minority, majority))
    return "looks like a counter or a clock" if is_clock or _is_counter(majority) else None


def _is_timestamp(values: Array) -> bool:
    earliest, latest = np.nanmin(values), np.nanmax(values)
    return bool(earliest > MIN_UNIX_TIME_SECONDS and latest / earliest < MAX_TIMESTAMP_RATIO)


def _is_counter(values: Array) -> bool:
    """Whether they are integers that never repeat, although scores of their range would."""
    width = float(values.max()) - float(values.min())  # NumPy would warn of an overflow
    expects_ties = len(values) ** 2 / 2 > MIN_EXPECTED_TIES * width
    if not expects_ties or (values != np.round(values)).any():
        return False
    return len(np.unique(values)) == len(values)


def _follows_rows(minority: Array, majority: Array) -> bool:
    """Whether the values rise or fall with the row number, on from one class into the other.

    Scores that are sorted within each class do not, because their classes overlap.
    """
    sample = majority[:: len(majority) // SAMPLE_SIZE + 1]
    if sample.min() == sample.max():
        return False
    sorted_sample = np.sort(sample)
    correlation = np.corrcoef(np.arange(len(sample)), sorted_sample.searchsorted(sample))[0, 1]
    share_below = sorted_sample.searchsorted(minority).mean() / len(sample)
    overlap = min(share_below, 1 - share_below) * len(majority) / len(minority)
    return bool(abs(correlation) > MIN_RANK_CORRELATION and overlap < MAX_OVERLAP_SHARE)
