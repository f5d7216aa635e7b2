"""A weighted sum of scores, any of which may be missing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.logistic import fit_logistic
from multibio.toolkit.scaling import drop_missing, sum_present
from multibio.toolkit.subsets import require_both_classes


class LinearFusion(NamedTuple):
    """A fitted weighted sum of scores. It is valid state: `LinearFusion(*stored)` restores it."""

    neutral_scores: Array
    """For each source, the score that a missing one stands for."""
    slopes: Array
    offset: float

    def __call__(self, scores: Array) -> Array:
        """Each trial's sum, from `scores` shaped (trials, sources); NaN if all are missing."""
        return sum_present(self.compute_terms(scores).T) + self.offset

    def compute_terms(self, scores: Array) -> Array:
        """What each source adds to the sum, shaped like `scores`."""
        return (scores - self.neutral_scores) * self.slopes


def fit_linear(
    scores: Array,
    genuine: Array,
    weight: Array,
    fit: Callable[[Array, Array, Array], tuple[Array, float]],
) -> LinearFusion:
    """Fit a weighted sum to `scores` shaped (trials, sources), any of which may be NaN.

    `fit` returns the slopes and the offset for scores without NaN, their labels and their weights.
    """
    neutral_scores = np.array([fit_neutral_score(column, genuine, weight) for column in scores.T])
    has_score = ~np.isnan(scores).all(axis=1)
    centred = np.nan_to_num(scores[has_score] - neutral_scores)
    slopes, offset = fit(centred, genuine[has_score], weight[has_score])
    return LinearFusion(neutral_scores, slopes, offset)


def fit_neutral_score(scores: Array, genuine: Array, weight: Array) -> float:
    """The score at which one source's log-likelihood ratio is 0, within the range of `scores`."""
    scores, genuine, weight = drop_missing(scores, genuine, weight)
    require_both_classes(genuine)
    (slope,), offset = fit_logistic(scores[:, None], genuine, weight)
    return float(np.clip(-offset / slope, scores.min(), scores.max()))
