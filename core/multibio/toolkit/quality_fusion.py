"""Score fusion in which each trial's qualities set the slope and the offset of each source.

It is a logistic regression whose coefficients are functions of the qualities. Slopes are positive,
so the result increases with each score at any quality.

Scores are shaped (trials, sources) and qualities (trials, measures). A NaN score is no evidence,
and a NaN quality counts as the training mean.
"""

from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.linear import fit_neutral_score
from multibio.toolkit.logs import softplus
from multibio.toolkit.quality_features import (
    apply_coefficients,
    compute_features,
    fit_quality_scale,
)
from multibio.toolkit.scaling import moments, sum_present
from multibio.toolkit.subsets import select_hard_examples, subsample_by_class

MAX_TRIALS_PER_CLASS = 8_000
CONSTANT_TERM_RIDGE = 1e-5
"""It keeps the slopes finite where the classes do not overlap."""
MAX_ITERATIONS = 300


class QualityFusion(NamedTuple):
    """A fitted rule. Its fields are arrays, and their names are keys of stored state."""

    quality_scale: Array
    """The lowest value, the highest, the mean and the spread of each measure: (4, measures)."""
    score_scale: Array
    """Each source's neutral score, and the σ of its impostor scores: (2, sources)."""
    slope: Array
    """Before a softplus: a constant, then a coefficient of each measure, for each source."""
    offset: Array
    """Shaped like `slope`."""

    def __call__(self, scores: Array, qualities: Array) -> Array:
        """The log-likelihood ratio of each trial, or NaN if it has no score."""
        return sum_present(self.compute_terms(scores, qualities))

    def compute_terms(self, scores: Array, qualities: Array) -> Array:
        """What each source adds to the log-likelihood ratio: (sources, trials)."""
        features = compute_features(qualities, self.quality_scale)
        slopes = softplus(apply_coefficients(self.slope, features))
        offsets = apply_coefficients(self.offset, features)
        return slopes * _standardize_scores(scores, self.score_scale) + offsets

    @property
    def slopes_at_mean_quality(self) -> Array:
        """Each source's slope, per standard deviation of its impostor scores."""
        return softplus(self.slope[:, 0])


def fit_quality_fusion(
    scores: Array,
    qualities: Array,
    genuine: Array,
    weight: Array | None = None,
    ties: Array | None = None,
    ridge: float = 1e-3,
    prior: float = 0.1,
) -> QualityFusion:
    """Fit the rule to labelled trials.

    `ties`, shaped (sources, measures), is True where a measure may act on a source; by default all
    do. `ridge` penalises their effects, and `prior` is the genuine class's share of the weight.
    """
    if weight is None:
        weight = np.ones(len(scores))
    has_score = ~np.isnan(scores).all(axis=1)
    scores, qualities = scores[has_score], qualities[has_score]
    genuine, weight = genuine[has_score], weight[has_score]
    quality_scale = fit_quality_scale(qualities[subsample_by_class(MAX_TRIALS_PER_CLASS, genuine)])

    indices, weight = select_hard_examples(scores, genuine, weight, MAX_TRIALS_PER_CLASS)
    scores, qualities, genuine = scores[indices], qualities[indices], genuine[indices]
    score_scale = np.array([_fit_score_scale(column, genuine, weight) for column in scores.T]).T

    is_free = np.ones((scores.shape[1], 1 + qualities.shape[1]), bool)
    if ties is not None:
        is_free[:, 1:] = ties
    standardized = _standardize_scores(scores, score_scale)
    features = compute_features(qualities, quality_scale)
    slope, offset = _fit_coefficients(
        standardized, features, genuine, weight, is_free, ridge, prior
    )
    return QualityFusion(quality_scale, score_scale, slope, offset)


def _fit_score_scale(scores: Array, genuine: Array, weight: Array) -> tuple[float, float]:
    neutral_score = fit_neutral_score(scores, genuine, weight)
    _, impostor_sigma = moments(scores[~genuine], weight[~genuine])
    return neutral_score, impostor_sigma


def _standardize_scores(scores: Array, score_scale: Array) -> Array:
    """The result is transposed, to (sources, trials)."""
    neutral_scores, impostor_sigmas = score_scale
    return ((scores - neutral_scores) / impostor_sigmas).T


def _fit_coefficients(
    standardized: Array,
    features: Array,
    genuine: Array,
    weight: Array,
    is_free: Array,
    ridge: float,
    prior: float,
) -> Array:
    """The coefficients of the slopes and of the offsets, by prior-weighted logistic regression.

    Those that `is_free` excludes stay at 0.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    has_score = ~np.isnan(standardized)
    standardized = np.nan_to_num(standardized)
    class_factors = np.where(
        genuine, prior / weight[genuine].sum(), (1 - prior) / weight[~genuine].sum()
    )
    prior_weight = weight * class_factors / (2 * min(prior, 1 - prior))
    prior_log_odds = np.log(prior / (1 - prior))
    error_signs = np.where(genuine, -1, 1)
    penalty = np.append(CONSTANT_TERM_RIDGE, np.full(len(features) - 1, ridge))

    def compute_loss_and_gradient(flat_coefficients: Array) -> tuple[float, Array]:
        coefficients = flat_coefficients.reshape(2, *is_free.shape)
        raw_slopes, offsets = coefficients @ features
        terms = softplus(raw_slopes) * standardized + offsets * has_score
        error_log_odds = error_signs * (terms.sum(axis=0) + prior_log_odds)
        loss = prior_weight @ softplus(error_log_odds) + (penalty * coefficients**2).sum() / 2

        loss_derivatives = prior_weight * error_signs * expit(error_log_odds)
        term_derivatives = np.array([expit(raw_slopes) * standardized, has_score])
        gradient = (term_derivatives * loss_derivatives) @ features.T
        return loss, (gradient * is_free + penalty * coefficients).ravel()

    result = minimize(
        compute_loss_and_gradient,
        np.zeros(2 * is_free.size),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": MAX_ITERATIONS, "ftol": 1e-8},
    )
    return result.x.reshape(2, *is_free.shape)
