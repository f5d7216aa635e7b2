"""Quality measures as the features of a linear model.

Qualities are shaped (trials, measures). A NaN quality counts as the training mean.
"""

from functools import reduce

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.scaling import moments

CLIPPED_FRACTION = 0.002
"""The fraction of training qualities at each end, beyond which nothing is extrapolated."""
MAX_RANGE_SIGMAS = 6
"""A measure that is nearly constant must not give its few exceptions great leverage."""


def sort_side_qualities(references: Array, probes: Array) -> Array:
    """The lower and then the higher of the two sides' qualities: (trials, 2 · measures).

    So swapping the reference and the probe changes nothing.
    """
    return np.hstack([np.fmin(references, probes), np.fmax(references, probes)])


def fit_quality_scale(qualities: Array) -> Array:
    """The lowest value, the highest, the mean and the spread of each measure: (4, measures)."""
    return np.reshape([_fit_measure_scale(measure) for measure in qualities.T], (-1, 4)).T


def compute_features(qualities: Array, scale: Array) -> Array:
    """A row of ones, then a row for each standardised measure: (1 + measures, trials)."""
    lowest, highest, mean, spread = scale
    standardized = (qualities.clip(lowest, highest) - mean) / spread
    return np.vstack([np.ones(len(qualities)), np.nan_to_num(standardized).T])


def apply_coefficients(coefficients: Array, features: Array) -> Array:
    """`coefficients @ features`, with rounding that does not depend on the number of trials."""
    return reduce(np.add, map(np.outer, coefficients.T, features, strict=True))


def _fit_measure_scale(measure: Array) -> tuple[float, ...]:
    values = measure[np.isfinite(measure)]
    if not len(values):
        values = np.zeros(1)
    lowest, highest = np.quantile(values, [CLIPPED_FRACTION, 1 - CLIPPED_FRACTION])
    mean, spread = moments(values.clip(lowest, highest), np.ones(len(values)))
    return lowest, highest, mean, max(spread, (highest - lowest) / MAX_RANGE_SIGMAS)
