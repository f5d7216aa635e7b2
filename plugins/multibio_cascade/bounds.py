"""The cascade's stopping bounds, from the tails of each class's training evidence."""

import numpy as np

from multibio import Array
from multibio.toolkit.scaling import drop_missing

MIN_TAIL_SIZE = 3
"""The fewest values from which a tail is estimated."""
UNREACHABLE_BOUND = 1e9
"""A bound that no evidence exceeds. It is finite, since state is stored as JSON."""


def estimate_upper_bound(terms: Array, weight: Array, rate: float) -> float:
    """The level that a trial's sum exceeds at `rate`, whichever terms before the last are missing.

    `terms` is shaped (trials, sources). The highest sum leaves out the negative terms. Its tail can
    hide a source with a steep slope that is seldom positive, so each term is also put back in turn.
    """
    earlier_terms = np.nan_to_num(terms[:, :-1])
    highest_sums = np.maximum(earlier_terms, 0).sum(axis=1) + terms[:, -1]
    bound = estimate_tail_quantile(highest_sums, weight, rate)
    for term in earlier_terms.T:
        sums = highest_sums + np.minimum(term, 0)
        bound = max(bound, estimate_tail_quantile(sums, weight, rate))
    return bound


def estimate_tail_quantile(values: Array, weight: Array, rate: float) -> float:
    """The level that new values exceed at `rate`, which may be far lower than the data can measure.

    The top √n values are modelled as an exponential tail, which is heavier than a Gaussian's. The
    level is its predictive quantile, which allows for the uncertainty of the tail's scale: the
    fewer the values, the higher it is.
    """
    values, weight = drop_missing(values, weight)
    tail_size = int(np.sqrt(len(values)))
    if tail_size < MIN_TAIL_SIZE:
        return UNREACHABLE_BOUND
    order = np.argpartition(values, -tail_size - 1)
    tail_start = values[order[-tail_size - 1]]
    tail = order[-tail_size:]
    mean_excess = np.average(values[tail] - tail_start, weights=weight[tail])
    tail_fraction = weight[tail].sum() / weight.sum()
    growth = (tail_fraction / rate) ** (1 / tail_size) - 1
    return float(tail_start + mean_excess * tail_size * growth)
