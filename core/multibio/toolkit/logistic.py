"""Linear classifiers with positive slopes: logistic regression, and the linear SVM."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.scaling import sum_class_weights
from multibio.toolkit.subsets import subsample_trials

MIN_SLOPE_PER_SIGMA = 1e-3
"""Above zero, so that even an uninformative source's scores keep their order."""
INITIAL_SLOPE_SUM = 3
"""Typical of standardised scores. Starting there saves up to a quarter of the steps."""
MAX_NEWTON_STEPS = 100
NEWTON_DECREMENT_TOLERANCE = 1e-13
"""The squared Newton decrement below which the fit has converged."""


class _Loss(NamedTuple):
    """Each trial's loss at its decision value, and the loss's derivatives by that value."""

    value: Array
    first_derivative: Array
    second_derivative: Array


type _LossFunction = Callable[[Array], _Loss]


def fit_logistic(
    scores: Array,
    genuine: Array,
    weight: Array | None = None,
    ridge: float = 1e-6,
    prior: float = 0.5,
) -> tuple[Array, float]:
    """Logistic regression from `scores`, shaped (trials, sources), to a log-likelihood ratio.

    It returns positive slopes and the offset. `ridge` penalises the slopes of standardised scores.

    The genuine class gets the fraction `prior` of the weight, and the prior's log odds are taken
    out of the offset. A low `prior` concentrates the fit on low false match rates.
    """
    if weight is None:
        weight = np.ones(len(scores))
    prior_odds = prior / (1 - prior)
    # Platt's soft targets keep the slopes finite where the classes do not overlap.
    smoothing = np.where(genuine, 1, prior_odds) / (sum_class_weights(genuine, weight) + 2)
    targets = np.where(genuine, 1 - smoothing, smoothing)

    def compute_cross_entropy(log_odds: Array) -> _Loss:
        smaller_odds = np.exp(-np.abs(log_odds))  # at most 1, so nothing below overflows
        probability = np.where(log_odds > 0, 1, smaller_odds) / (1 + smaller_odds)
        softplus = np.maximum(log_odds, 0) + np.log1p(smaller_odds)
        variance = smaller_odds / (1 + smaller_odds) ** 2
        return _Loss(softplus - targets * log_odds, probability - targets, variance)

    prior_log_odds = float(np.log(prior_odds))
    slopes, offset = _fit_on_standardized_scores(
        compute_cross_entropy, scores, genuine, weight, ridge, prior, initial_offset=prior_log_odds
    )
    return slopes, offset - prior_log_odds


def fit_line(scores: Array, genuine: Array) -> tuple[float, float] | None:
    """The slope and the offset from one source's `scores` to log-likelihood ratios.

    It returns None unless both classes have scores.
    """
    has_score = ~np.isnan(scores)
    genuine = genuine[has_score]
    if genuine.all() or not genuine.any():
        return None
    (slope,), offset = fit_logistic(*subsample_trials(scores[has_score, None], genuine))
    return float(slope), offset


def fit_linear_svm(
    scores: Array, genuine: Array, weight: Array, ridge: float, prior: float
) -> tuple[Array, float]:
    """The positive slopes and the offset of a linear SVM with the squared hinge loss.

    The parameters are those of `fit_logistic`.
    """
    signs = np.where(genuine, 1, -1)

    def compute_squared_hinge(decision_values: Array) -> _Loss:
        slack = np.maximum(1 - signs * decision_values, 0)
        curvature = (slack > 0) + 1e-9  # above 0, so that the Hessian is never singular
        return _Loss(slack**2 / 2, -signs * slack, curvature)

    return _fit_on_standardized_scores(
        compute_squared_hinge, scores, genuine, weight, ridge, prior, initial_offset=0
    )


def _fit_on_standardized_scores(
    compute_loss: _LossFunction,
    scores: Array,
    genuine: Array,
    weight: Array,
    ridge: float,
    prior: float,
    initial_offset: float,
) -> tuple[Array, float]:
    """Minimise the loss on standardised scores. Return the slopes and the offset for raw ones."""
    balanced_weight = weight / (2 * sum_class_weights(genuine, weight))
    means = balanced_weight @ scores
    sigmas = np.sqrt(balanced_weight @ (scores - means) ** 2)
    is_constant = sigmas <= 1e-12 * np.abs(means)
    sigmas[is_constant] = 1
    features = np.vstack([((scores - means) / sigmas).T, np.ones(len(scores))])
    prior_weight = balanced_weight * np.where(genuine, 1, 1 / prior - 1)
    coefficients = _minimize_loss(compute_loss, features, prior_weight, ridge, initial_offset)
    slopes = coefficients[:-1] / sigmas
    return slopes, float(coefficients[-1] - slopes @ means)


def _minimize_loss(
    compute_loss: _LossFunction, features: Array, weight: Array, ridge: float, initial_offset: float
) -> Array:
    """The projected Newton method. It returns the slopes, and then the offset."""
    slope_count = len(features) - 1
    penalty = np.append(np.full(slope_count, ridge), 1e-12)
    lower_bounds = np.append(np.full(slope_count, MIN_SLOPE_PER_SIGMA), -np.inf)

    def evaluate_objective(coefficients: Array) -> tuple[float, _Loss]:
        loss = compute_loss(coefficients @ features)
        return weight @ loss.value + penalty @ coefficients**2 / 2, loss

    initial_slopes = np.maximum(lower_bounds[:-1], INITIAL_SLOPE_SUM / slope_count)
    coefficients = np.append(initial_slopes, initial_offset)
    objective, loss = evaluate_objective(coefficients)
    for _ in range(MAX_NEWTON_STEPS):
        gradient = features @ (weight * loss.first_derivative) + penalty * coefficients
        hessian = (features * (weight * loss.second_derivative)) @ features.T + np.diag(penalty)
        step = _solve_newton_step(gradient, hessian, is_at_bound=coefficients <= lower_bounds)
        if gradient @ step < NEWTON_DECREMENT_TOLERANCE:
            break

        # Backtracking line search: halve the step while it increases the objective.
        while True:
            candidate = np.maximum(coefficients - step, lower_bounds)
            candidate_objective, loss = evaluate_objective(candidate)
            is_worse = candidate_objective > objective
            if not is_worse:
                break
            step /= 2
        coefficients = candidate
        objective = candidate_objective
    return coefficients


def _solve_newton_step(gradient: Array, hessian: Array, is_at_bound: Array) -> Array:
    """The step to subtract. A coefficient that it would move below its bound is held fixed."""
    is_free = ~(is_at_bound & (gradient > 0))
    while True:
        step = np.zeros(len(gradient))
        step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        is_blocked = is_at_bound & (step > 0)
        if not is_blocked.any():
            return step
        is_free &= ~is_blocked
