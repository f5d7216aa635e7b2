"""Location, spread and outlier bounds of weighted scores, any of which may be NaN."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from multibio.contracts.errors import TrainingError
from multibio.contracts.sample import Array
from multibio.toolkit.subsets import require_both_classes, subsample_array

Scale = tuple[float, float]
"""A location and a positive spread."""

MAX_TRIALS_PER_CLASS = 4000
"""The most trials from which outlier bounds are estimated."""
MAD_TO_SIGMA = 1.4826
"""A Gaussian's σ over its median absolute deviation."""
OUTLIER_BOUND_SIGMAS = 5
"""The distance from the impostor median down to the outlier bound, in robust σ."""
OUTLIER_SLOPE = 1e-3
"""The slope below the outlier bound. Above zero, so that scores there keep their order."""
CENTRAL_QUANTILES = (0.1, 0.9)
"""The quantiles that bound a class's central range."""
CLIP_MARGIN_WIDTHS = 3
"""How far beyond both classes' central ranges a score may lie, in their joint width."""


def drop_missing(scores: Array, *others: Array) -> tuple[Array, ...]:
    """Drop the NaN `scores`, and the same rows of `others`. Raises if all scores are NaN."""
    has_score = ~np.isnan(scores)
    if not has_score.any():
        raise TrainingError("one of its sources has no training scores")
    return tuple(values[has_score] for values in (scores, *others))


def sum_present(terms: Iterable[Array]) -> Array:
    """For each trial, the sum of the `terms` that are not NaN, or NaN if all are."""
    return reduce(_add_present, terms)


def _add_present(first: Array, second: Array) -> Array:
    total = first + second
    return np.where(np.isnan(total), np.fmax(first, second), total)


def sum_class_weights(genuine: Array, weight: Array) -> Array:
    """For each trial, the total weight of its class. Divide by it to balance the classes."""
    return np.where(genuine, weight[genuine].sum(), weight[~genuine].sum())


def compute_min_max_scale(scores: Array) -> Scale:
    """The minimum and the range of `scores`. A range of 0 is returned as 1."""
    (scores,) = drop_missing(scores)
    return float(scores.min()), float(np.ptp(scores)) or 1.0


def moments(scores: Array, weight: Array) -> Scale:
    """The weighted mean and standard deviation of `scores`. A deviation of 0 is returned as 1."""
    scores, weight = drop_missing(scores, weight)
    mean = np.average(scores, weights=weight)
    if not np.ptp(scores):
        return float(mean), 1.0
    variance = np.average((scores - mean) ** 2, weights=weight)
    return float(mean), float(np.sqrt(variance))


def compute_quantile(scores: Array, weight: Array, level: ArrayLike) -> Array:
    """The weighted quantiles of `scores` at `level`, from 0 to 1. No score may be NaN."""
    return np.quantile(scores, np.asarray(level), weights=weight, method="inverted_cdf")


def compute_robust_scale(scores: Array, weight: Array) -> Scale:
    """The weighted median, and the median absolute deviation scaled to match a Gaussian's σ.

    If that deviation is 0, the standard deviation replaces it.
    """
    scores, weight = drop_missing(scores, weight)
    median = compute_quantile(scores, weight, 0.5)
    sigma = float(MAD_TO_SIGMA * compute_quantile(np.abs(scores - median), weight, 0.5))
    if not sigma:
        _, sigma = moments(scores, weight)
    return float(median), sigma


def compute_outlier_bound(scores: Array, genuine: Array, weight: Array) -> float:
    """The lower outlier bound of one source. Lower scores are mostly failure codes, such as -1."""
    scores, genuine, weight = drop_missing(scores, genuine, weight)
    require_both_classes(genuine)
    impostor_indices = subsample_array(MAX_TRIALS_PER_CLASS, np.flatnonzero(~genuine))
    median, sigma = compute_robust_scale(scores[impostor_indices], weight[impostor_indices])
    return median - OUTLIER_BOUND_SIGMAS * sigma


def compute_outlier_bounds(scores: Array, genuine: Array, weight: Array) -> Array:
    """`compute_outlier_bound` for each column of `scores`, shaped (trials, sources)."""
    return np.array([compute_outlier_bound(column, genuine, weight) for column in scores.T])


def compress_low_outliers(scores: Array, bounds: Array | float) -> Array:
    """Compress the `scores` that are below their outlier `bounds` to just under those bounds.

    They keep their order, but cannot veto the other sources.
    """
    return np.maximum(scores, bounds + OUTLIER_SLOPE * (scores - bounds))


def clip_extreme_scores(scores: Array, genuine: Array) -> Array:
    """Winsorise one source's training `scores` that lie far outside both classes' central ranges.

    Otherwise a single 1e9 would set the source's scale.
    """
    has_score = ~np.isnan(scores)
    central_ranges = []
    for class_mask in (genuine, ~genuine):
        indices = subsample_array(MAX_TRIALS_PER_CLASS, np.flatnonzero(has_score & class_mask))
        if len(indices):
            central_ranges.append(np.quantile(scores[indices], CENTRAL_QUANTILES))
    if not central_ranges:
        return scores
    low, high = np.min(central_ranges), np.max(central_ranges)
    margin = CLIP_MARGIN_WIDTHS * (high - low)
    return np.clip(scores, low - margin, high + margin) if margin else scores


def clip_outliers(scores: Array, genuine: Array, weight: Array) -> tuple[Array, Array]:
    """Limit the outliers in training `scores` shaped (trials, sources).

    It returns the sources' outlier bounds, and the scores after `compress_low_outliers` and
    `clip_extreme_scores`.
    """
    bounds = compute_outlier_bounds(scores, genuine, weight)
    compressed = compress_low_outliers(scores, bounds)
    return bounds, np.array([clip_extreme_scores(column, genuine) for column in compressed.T]).T
