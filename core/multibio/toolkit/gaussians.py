"""A Gaussian for each class's scores, with a mean and a log variance linear in any features."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.scaling import moments
from multibio.toolkit.subsets import require_both_classes, subsample_array

MAX_TRIALS_PER_CLASS = 20_000
SHRINKAGE_TRIALS = 2.0
"""The ridge penalty on a feature's coefficients, as the number of trials that it outweighs."""
FISHER_SCORING_ITERATIONS = 6
MIN_LLR_SLOPE_PER_SIGMA = 1e-3
"""Above zero, so that scores keep their order where the Gaussians' ratio would decrease."""


class Gaussians(NamedTuple):
    """One source's model. It is valid state: `Gaussians(*stored)` restores it."""

    centre: float
    spread: float
    """Scores are standardised by `centre` and `spread` first."""
    coefficients: Array
    """Shaped (genuine and impostor, mean and log variance, a constant and each feature)."""

    @classmethod
    def from_line(cls, slope: float, offset: float) -> Gaussians:
        """Two Gaussians of equal variance, whose log-likelihood ratio is slope · score + offset."""
        return cls(-offset / slope, 1 / slope, np.array([[[0.5], [0]], [[-0.5], [0]]]))

    def __call__(self, scores: Array, features: Array | None = None) -> Array:
        """The log-likelihood ratios, held constant beyond the score at which they turn."""
        standardized = (scores - self.centre) / self.spread
        means, log_variances = self._predict_parameters(_build_design(len(scores), features))
        precisions = np.exp(-log_variances)

        # The ratio is a parabola, whose derivative is curvature · score + slope.
        curvature = precisions[1] - precisions[0]
        slope = means[0] * precisions[0] - means[1] * precisions[1]
        is_increasing = curvature * standardized + slope >= 0
        vertex = -slope / np.where(curvature, curvature, np.inf)
        clamped = np.where(is_increasing, standardized, vertex)

        log_genuine, log_impostor = -(precisions * (clamped - means) ** 2 + log_variances) / 2
        return log_genuine - log_impostor + MIN_LLR_SLOPE_PER_SIGMA * standardized

    def _predict_parameters(self, design: Array) -> tuple[Array, Array]:
        """The means and the log variances, each shaped (genuine and impostor, trials)."""
        # Unlike a matrix product's, this sum's rounding does not depend on the number of trials.
        coefficients_by_feature = np.moveaxis(self.coefficients, 2, 0)
        terms = map(np.multiply.outer, coefficients_by_feature, design.T, strict=True)
        parameters = reduce(np.add, terms)
        return parameters[:, 0], parameters[:, 1]


def fit_gaussians(scores: Array, genuine: Array, features: Array | None = None) -> Gaussians:
    """Fit one source's labelled `scores`. `features` are shaped (trials, features)."""
    has_score = ~np.isnan(scores)
    require_both_classes(genuine[has_score])
    impostor_scores = scores[has_score & ~genuine]
    centre, spread = moments(impostor_scores, np.ones(len(impostor_scores)))
    design = _build_design(len(scores), features)
    coefficients = []
    for class_mask in (genuine, ~genuine):
        indices = subsample_array(MAX_TRIALS_PER_CLASS, np.flatnonzero(has_score & class_mask))
        standardized = (scores[indices] - centre) / spread
        coefficients.append(_fit_heteroscedastic_regression(standardized, design[indices]))
    return Gaussians(centre, spread, np.array(coefficients))


def _fit_heteroscedastic_regression(targets: Array, design: Array) -> Array:
    """The coefficients of the mean and of the log variance, by Fisher scoring."""
    feature_count = design.shape[1] - 1
    penalty = np.diag([1e-9] + [SHRINKAGE_TRIALS] * feature_count)
    variance_floor = 1e-3 * targets.var() + 1e-6
    variance_coefficients = np.zeros(1 + feature_count)
    variance_coefficients[0] = np.log(targets.var() + variance_floor)
    for _ in range(FISHER_SCORING_ITERATIONS):
        precisions = np.exp(-design @ variance_coefficients)
        weighted = design.T * (precisions / precisions.mean())
        mean_coefficients = np.linalg.solve(weighted @ design + penalty, weighted @ targets)

        residuals = targets - design @ mean_coefficients
        relative_errors = (residuals**2 + variance_floor) * precisions - 1
        gradient = design.T @ relative_errors - penalty @ variance_coefficients
        step = np.linalg.solve(design.T @ design + penalty, gradient)
        variance_coefficients += step.clip(-1, 1)
    return np.array([mean_coefficients, variance_coefficients])


def _build_design(trial_count: int, features: Array | None) -> Array:
    """The design matrix: a column of ones, and then any `features`."""
    constant = np.ones((trial_count, 1))
    return constant if features is None else np.column_stack([constant, features])
