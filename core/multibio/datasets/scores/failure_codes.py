"""Values such as -1 or 999 that a matcher writes in place of a score when it fails."""

import numpy as np

from multibio.contracts.sample import Array
from multibio.datasets.scores.direction import is_distance

POWERS_OF_TEN = 10.0 ** np.arange(2, 16)
ROUND_VALUES = (*POWERS_OF_TEN, *(POWERS_OF_TEN - 1), *(2.0 ** np.array([8, 15, 16, 31, 32]) - 1))
MIN_HUGE_MAGNITUDE = 1e38
"""The largest float32 and float64 count as round, with any number of printed digits."""
SAMPLE_SIZE = 5000
MIN_DISTINCT_VALUES = 20
"""A column with fewer may hold classes or decisions, and has no failure codes."""
MAX_CODES_PER_END = 3
MIN_REPEAT_COUNT = 3
MIN_SATURATION_RATIO = 5
"""An outlier is a score if genuine trials have it this many times as often as impostor trials."""


def mask_detected_codes(
    name: str, scores: Array, genuine: Array | None, notes: list[str]
) -> list[float]:
    """Replace the failure codes of the source `name` by NaN, in place, and return them."""
    candidates = detect_failure_codes(scores)
    if not candidates:
        return []
    other_scores = np.where(np.isin(scores, candidates), np.nan, scores)
    codes = []
    for value in candidates:
        has_value = scores == value
        finding = f"'{name}' is {value:g} in {has_value.sum():,} trials, far from its other scores"
        if genuine is not None and _is_saturated_score(value, has_value, other_scores, genuine):
            notes.append(
                f"{finding}. They are mostly genuine, so it counts as its best score; if it is a "
                f"failure code, give --missing {value:g}."
            )
        else:
            notes.append(f"{finding}, so those count as missing.")
            scores[has_value] = np.nan
            codes.append(value)
    return codes


def detect_failure_codes(scores: Array) -> list[float]:
    """Return the extreme values that are failure codes by either of two rules.

    One is an outlier that is a negative integer, a round number or a repeated value. The other is
    a negative integer that is the only negative value.
    """
    scores = scores[~np.isnan(scores)]
    distinct_sample = np.unique(scores[:: len(scores) // SAMPLE_SIZE + 1])
    if len(distinct_sample) < MIN_DISTINCT_VALUES:
        return []
    inner_range = distinct_sample[[MAX_CODES_PER_END, -1 - MAX_CODES_PER_END]]
    is_extreme = (scores < inner_range[0]) | (scores > inner_range[1])
    values, counts = np.unique(scores[is_extreme], return_counts=True)
    is_repeated = (counts >= MIN_REPEAT_COUNT) & (values != 0)
    is_code = np.ones(len(values), bool)
    while True:  # each value that proves to be a score widens the range of the scores
        score_values = np.append(values[~is_code], inner_range)
        low, high = score_values.min(), score_values.max()
        is_outlier = _find_outliers(values, low, high)
        has_one_negative = low >= 0 and np.count_nonzero(~is_outlier & (values < 0)) == 1
        meets_rule = is_outlier & (_find_code_like(values) | is_repeated)
        if has_one_negative:
            meets_rule |= _find_negative_integers(values)
        if meets_rule[is_code].all():
            break
        is_code &= meets_rule
    return values[is_code].tolist() if 2 * counts[is_code].sum() < len(scores) else []


def find_unseen_codes(scores: Array, low: float, high: float) -> Array:
    """Apply the same rules to each new score alone, given the training range `low` to `high`."""
    is_code = _find_outliers(scores, low, high)
    is_code[is_code] = _find_code_like(scores[is_code])
    if low >= 0:
        is_code |= _find_negative_integers(scores)
    return is_code


def _find_code_like(values: Array) -> Array:
    is_round = np.isin(values, ROUND_VALUES) | (abs(values) >= MIN_HUGE_MAGNITUDE)
    return is_round | _find_negative_integers(values)


def _find_negative_integers(values: Array) -> Array:
    return (values < 0) & (values == np.round(values))


def _find_outliers(values: Array, low: float, high: float) -> Array:
    """Mark the values that lie outside a range by more than its width."""
    return np.maximum(low - values, values - high) > high - low


def _is_saturated_score(
    value: float, has_value: Array, other_scores: Array, genuine: Array
) -> bool:
    """Whether `value` lies at the genuine end of the scale, and mostly genuine trials have it."""
    if not (has_value & genuine).any() or genuine.all():
        return False
    if has_value[genuine].mean() <= MIN_SATURATION_RATIO * has_value[~genuine].mean():
        return False
    if np.isnan(other_scores[genuine]).all():
        return True
    is_lowest = bool(value < np.nanmin(other_scores))
    return is_lowest == is_distance(other_scores, genuine)
