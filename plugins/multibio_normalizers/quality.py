"""Z-normalisation whose mean and spread depend on the qualities of both samples.

Two poor samples score higher against each other than two good ones, whoever they show. A likelihood
ratio offsets that with their lower genuine scores, so its false match rate varies with quality.
This normaliser models the impostor scores alone, so one threshold has one rate at every quality.
"""

import numpy as np
from pydantic import Field

from multibio import Array, Normalizer, State, Trials
from multibio.toolkit.quality_features import (
    apply_coefficients,
    compute_features,
    fit_quality_scale,
    sort_side_qualities,
)
from multibio.toolkit.scaling import drop_missing
from multibio.toolkit.subsets import subsample_array

MAX_IMPOSTOR_TRIALS = 50_000
"""The most trials that it is fitted on."""
MEAN_DEVIATION_TO_SIGMA = np.sqrt(np.pi / 2)
"""A Gaussian's σ over its mean absolute deviation."""
MIN_SPREAD_FRACTION = 0.5
"""The minimum spread, as a fraction of the mean spread, since a linear model could reach 0."""


class QualityNormalizer(Normalizer):
    """Gives impostor scores a mean of 0 and a standard deviation of 1 at every quality."""

    ridge: float = Field(0.003, gt=0)
    """The penalty on the qualities' effects; a high one makes the mean and the spread constant."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        indices = subsample_array(MAX_IMPOSTOR_TRIALS, np.flatnonzero(~genuine))
        impostors = trials[indices]
        scores, qualities, weight = drop_missing(
            impostors.score(0), sort_side_qualities(*impostors.qualities()), weight[indices]
        )
        quality_scale = fit_quality_scale(qualities)
        features = compute_features(qualities, quality_scale)
        mean_coefficients = self._fit_regression(features, scores, weight)
        deviations = MEAN_DEVIATION_TO_SIGMA * np.abs(scores - mean_coefficients @ features)
        spread_coefficients = self._fit_regression(features, deviations, weight)
        min_spread = MIN_SPREAD_FRACTION * float(np.average(deviations, weights=weight))
        return {
            "quality_scale": quality_scale,
            "coefficients": np.array([mean_coefficients, spread_coefficients]),
            "min_spread": min_spread or 1,
        }

    def normalize(self, trials: Trials) -> Array:
        qualities = sort_side_qualities(*trials.qualities())
        features = compute_features(qualities, self.state["quality_scale"])
        mean, spread = apply_coefficients(self.state["coefficients"], features)
        return (trials.score(0) - mean) / np.maximum(spread, self.state["min_spread"])

    def _fit_regression(self, features: Array, targets: Array, weight: Array) -> Array:
        """Weighted ridge regression. The first feature is the constant, which has no penalty."""
        weighted = features * weight / weight.sum()
        penalty = np.diag([0] + [self.ridge] * (len(features) - 1))
        return np.linalg.solve(weighted @ features.T + penalty, weighted @ targets)
