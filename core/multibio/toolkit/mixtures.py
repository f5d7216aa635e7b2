"""A Gaussian mixture for one matcher's scores, by a recursive estimator that prunes components.

It is the estimator of Zivkovic and van der Heijden, which Vatsa et al. (2010) use. Its *memory* is
1 / its learning rate, in scores. This module imports numba, so import it only to fit.
"""

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.kernels import inner_kernel, kernel

MAX_UPDATES = 30_000
"""The most updates of the estimate, each by one score."""
UPDATES_PER_MEMORY_SCORE = 200
"""The updates for each score of the memory, up to `MAX_UPDATES`."""
MIN_MEMORY_SCORES = 20
MAX_MEMORY_SCORES = 2000
"""A component survives if it owns more than one score of the memory."""
MEMORY_SCORES_PER_COMPONENT = 10
"""The memory that each initial component needs."""
MAX_VARIANCE_GAIN = 0.5
MAX_VARIANCE_GAIN_PER_RATE = 20
"""A second cap on the gain of a variance's update, as a multiple of the learning rate."""
BURN_IN_FRACTION = 0.75
"""The fraction of the updates after which the estimates are averaged, to reduce their noise."""


def fit_mixture(scores: Array, weight: Array, components: int, min_sigma: float) -> Array:
    """Fit up to `components` Gaussians, none narrower than `min_sigma`, to weighted `scores`.

    The result holds their weights, means and σs: (3, remaining components).
    """
    order = np.argsort(scores)
    sorted_scores = scores[order]
    cdf = np.cumsum(weight[order]) / weight.sum()
    memory = int(np.clip(max(weight.sum(), len(weight)), MIN_MEMORY_SCORES, MAX_MEMORY_SCORES))

    # Quantile levels in steps of the golden ratio make every run of the stream a fair sample.
    stream_levels = np.arange(0.5, MAX_UPDATES) * (5**0.5 - 1) / 2 % 1
    stream = sorted_scores[np.searchsorted(cdf[:-1], stream_levels)]

    max_count = min(components, max(memory // MEMORY_SCORES_PER_COMPONENT, 1))
    mean_levels = (np.arange(max_count) + 0.5) / max_count
    initial_means = np.unique(sorted_scores[np.searchsorted(cdf, mean_levels)])
    count = len(initial_means)
    initial_variance = max(stream.var() / count, min_sigma**2)
    mixture = np.array([np.full(count, 1 / count), initial_means, np.full(count, initial_variance)])

    weights, means, variances = _estimate_recursively(
        stream[: UPDATES_PER_MEMORY_SCORE * memory], mixture, 1 / memory, min_sigma**2
    )
    return np.array([weights / weights.sum(), means, np.sqrt(variances)])[:, weights > 0]


@kernel()
def _estimate_recursively(stream: Array, mixture: Array, rate: float, min_variance: float) -> Array:
    """Update `mixture` by each score of `stream`, and average the estimates after the burn-in.

    A pruned component keeps its column, with a weight of 0.
    """
    weights, means, variances = mixture[0], mixture[1], mixture[2]
    bias = rate  # c = rate · N / 2, and a component has N = 2 parameters
    max_variance_gain = min(MAX_VARIANCE_GAIN_PER_RATE * rate, MAX_VARIANCE_GAIN)
    ownership = np.empty(len(weights))
    estimate_sum = np.zeros_like(mixture)
    estimate_count = 0
    for step, score in enumerate(stream):
        active_count = _compute_ownership(score, weights, means, variances, ownership)
        for index in range(len(weights)):
            if not weights[index]:
                continue
            target_weight = (ownership[index] - bias) / (1 - active_count * bias)
            weights[index] += rate * (target_weight - weights[index])
            if weights[index] <= 0:  # prune it, and restart the average
                weights[index] = 0
                estimate_sum[:] = 0
                estimate_count = 0
                continue
            gain = min(rate * ownership[index] / weights[index], 1)
            error = score - means[index]
            means[index] += gain * error
            variances[index] += min(gain, max_variance_gain) * (error**2 - variances[index])
            variances[index] = max(variances[index], min_variance)
        if step >= BURN_IN_FRACTION * len(stream):
            estimate_sum += mixture
            estimate_count += 1
    return estimate_sum / estimate_count if estimate_count else mixture


@inner_kernel(inline="always")  # a call for each score would slow the fit
def _compute_ownership(
    score: float, weights: Array, means: Array, variances: Array, ownership: Array
) -> int:
    """Write each component's posterior probability for `score` to `ownership`.

    It returns the number of components that are not pruned.
    """
    active_count = 0
    max_exponent = -np.inf
    for index in range(len(weights)):
        exponent = -np.inf
        if weights[index]:
            exponent = -((score - means[index]) ** 2) / (2 * variances[index])
            active_count += 1
        ownership[index] = exponent
        max_exponent = max(max_exponent, exponent)
    for index in range(len(weights)):
        height = weights[index] / np.sqrt(variances[index])
        ownership[index] = height * np.exp(ownership[index] - max_exponent)
    ownership /= ownership.sum()
    return active_count
