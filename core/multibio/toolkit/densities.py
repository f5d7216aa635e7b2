"""The densities of one matcher's genuine and impostor scores, and their likelihood ratio."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.curves import build_curve, evaluate_curve, pool_adjacent_violators
from multibio.toolkit.scaling import (
    clip_extreme_scores,
    compute_quantile,
    drop_missing,
    moments,
    sum_class_weights,
)
from multibio.toolkit.subsets import subsample_trials

UNIFORM_KNOT_COUNT = 96
"""The evenly spaced knots of the log-likelihood ratio's (LLR's) curve."""
QUANTILE_KNOT_COUNT = 24
"""The further knots at each class's quantiles."""
FIRST_KNOT_IMPOSTOR_QUANTILE = 0.05
LAST_KNOT_GENUINE_QUANTILE = 0.8
"""The curve is tabulated up to this quantile, or to the highest impostor score if that is more."""
MIN_LLR_SLOPE_PER_SIGMA = 0.01
"""Above zero, so that scores keep their order."""
MAX_CREDIBLE_LLR = 10
"""Larger LLRs come from Gaussian tails, not from data, so they grow only logarithmically."""
MIN_WIDTH_SIGMAS = 1e-3
"""The narrowest component or curve, in standard deviations of the scores."""
MIN_ACCURACY = 1e-3
"""The floor of an accuracy, whose log is used as a prior."""
BANDWIDTH_FACTOR = 0.8
"""The factor in Silverman's rule for a kernel's bandwidth."""
IQR_PER_SIGMA = 1.35
"""A Gaussian's interquartile range over its σ."""


class Densities(NamedTuple):
    """One source's fitted score densities. It is valid state: `Densities(*stored)` restores it."""

    genuine: Array
    """A Gaussian mixture's weights, means and σs: (3, components)."""
    impostor: Array
    curve: Array
    """The log-likelihood ratio, made to increase with the score."""
    accuracy: Array
    """The fractions of genuine and of impostor trials that the ratio alone decides correctly."""

    def compute_llr(self, scores: Array, monotone: bool = True) -> Array:
        """Each score's log-likelihood ratio: by `curve` if `monotone`, else by the mixtures."""
        if monotone:
            return evaluate_curve(self.curve, scores)
        genuine_log_density = compute_log_density(self.genuine, scores)
        return genuine_log_density - compute_log_density(self.impostor, scores)


class _ClassScores(NamedTuple):
    """The training scores of one class."""

    scores: Array
    weight: Array

    def compute_quantile(self, level: float | Array) -> Array:
        return compute_quantile(self.scores, self.weight, level)


def compute_log_density(mixture: Array, scores: Array) -> Array:
    """The log density at `scores` of a Gaussian `mixture`: rows of weights, means and σs."""
    weights, means, sigmas = mixture[:, :, None]
    log_terms = np.log(weights / sigmas / np.sqrt(2 * np.pi)) - ((scores - means) / sigmas) ** 2 / 2
    largest = log_terms.max(axis=0)
    return largest + np.log(sum(np.exp(log_terms - largest)))


def fit_densities(scores: Array, genuine: Array, weight: Array, components: int) -> Densities:
    """Fit a mixture of up to `components` Gaussians to each class of one source's scores.

    NaN scores are left out.
    """
    scores, genuine, weight = drop_missing(scores, genuine, weight)
    scores = clip_extreme_scores(scores, genuine)
    score_column, genuine, weight = subsample_trials(scores[:, None], genuine, weight)
    scores = score_column[:, 0]
    _, score_sigma = moments(scores, weight / sum_class_weights(genuine, weight))

    # No component may be narrower than the steps of integer scores, or it would fit one value.
    steps = np.diff(np.unique(scores))
    half_step = steps.min() / 2 if len(steps) else 0
    class_masks = genuine, ~genuine
    classes = [_ClassScores(scores[mask], weight[mask]) for mask in class_masks]
    mixtures = []
    for class_scores in classes:
        sampling_limit = score_sigma / class_scores.weight.sum()
        min_sigma = max(half_step, MIN_WIDTH_SIGMAS * score_sigma, sampling_limit)
        mixtures.append(_fit_class_mixture(class_scores, components, min_sigma))

    curve = _fit_monotone_curve(mixtures, classes, score_sigma)
    is_correct = (evaluate_curve(curve, scores) > 0) == genuine
    accuracy = [np.average(is_correct[mask], weights=weight[mask]) for mask in class_masks]
    return Densities(mixtures[0], mixtures[1], curve, np.clip(accuracy, MIN_ACCURACY, 1))


def _fit_class_mixture(class_scores: _ClassScores, components: int, min_sigma: float) -> Array:
    scores, weight = class_scores
    mean, sigma = moments(scores, weight)
    if not np.ptp(scores):
        return np.array([[1], [mean], [min_sigma]])
    if components == 1:
        return np.array([[1], [mean], [max(sigma, min_sigma)]])

    from multibio.toolkit.mixtures import fit_mixture  # only training needs numba

    # No component is narrower than a kernel estimate's bandwidth, so none fits a few outliers.
    lower_quartile, upper_quartile = compute_quantile(scores, weight, [0.25, 0.75])
    robust_sigma = min(sigma, (upper_quartile - lower_quartile) / IQR_PER_SIGMA)
    bandwidth = BANDWIDTH_FACTOR * robust_sigma * weight.sum() ** -0.2
    return fit_mixture(scores, weight, components, max(bandwidth, min_sigma))


def _fit_monotone_curve(
    mixtures: Sequence[Array], classes: Sequence[_ClassScores], score_sigma: float
) -> Array:
    """The LLR as an increasing curve, tabulated over the scores that decide trials.

    Above those scores it continues at its mean slope. Below them it levels off, since a failed
    capture gives a genuine trial an impostor's score, and one source must not veto the others for
    that.
    """
    genuine, impostor = classes
    low = impostor.compute_quantile(FIRST_KNOT_IMPOSTOR_QUANTILE)
    high = max(
        genuine.compute_quantile(LAST_KNOT_GENUINE_QUANTILE),
        impostor.scores.max(),
        low + MIN_WIDTH_SIGMAS * score_sigma,
    )
    knots = _choose_knots(classes, low, high)

    # Each knot stands for the probability between the midpoints on either side of it.
    bin_edges = np.concatenate([knots[:1], (knots[1:] + knots[:-1]) / 2, knots[-1:]])
    log_densities = np.array([compute_log_density(mixture, knots) for mixture in mixtures])
    log_probabilities = log_densities + np.log(np.diff(bin_edges))
    for class_row, (scores, weight) in zip(log_probabilities, classes, strict=True):
        fraction_below = np.average(scores < low, weights=weight)
        if fraction_below:  # the first knot stands for these scores too
            class_row[0] = np.logaddexp(class_row[0], np.log(fraction_below))

    llr = pool_adjacent_violators(*log_probabilities)
    excess_factor = np.maximum(np.abs(llr) / MAX_CREDIBLE_LLR, 1)
    llr *= (1 + np.log(excess_factor)) / excess_factor
    mean_slope = np.ptp(llr) / (high - low)
    min_slope = MIN_LLR_SLOPE_PER_SIGMA / score_sigma
    neutral_score = knots[np.abs(llr).argmin()]
    llr += min_slope * (knots - neutral_score)
    return build_curve(knots, llr, min_slope, min_slope + mean_slope)


def _choose_knots(classes: Sequence[_ClassScores], low: Array, high: Array) -> Array:
    """Knots from `low` to `high`: evenly spaced ones, and each class's quantiles."""
    levels = np.linspace(0, 1, QUANTILE_KNOT_COUNT)
    quantiles = [class_scores.compute_quantile(levels) for class_scores in classes]
    quantile_positions = (np.clip(quantiles, low, high) - low) / (high - low)
    positions = np.append(np.linspace(0, 1, UNIFORM_KNOT_COUNT), quantile_positions)
    return low + np.unique(positions.round(6)) * (high - low)
