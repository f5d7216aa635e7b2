"""Curves from a source's score to -log of its false match rate (FMR). See `curves`."""

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.curves import build_curve
from multibio.toolkit.scaling import compute_quantile

IMPOSTORS_ABOVE_LAST_KNOT = 10
TAIL_SPAN_NEG_LOG_FMR = 2
"""The last stretch of the curve, whose slope is extrapolated."""
LOW_SLOPE_FRACTION = 1e-3
"""The slope below the first knot, as a fraction of the slope above the last."""


def compute_max_neg_log_fmr(weight: Array) -> float:
    """The highest -log FMR that impostor trials of `weight` can measure."""
    return float(np.log(max(weight.sum() / IMPOSTORS_ABOVE_LAST_KNOT, 2)))


def fit_neg_log_fmr_curve(impostor_scores: Array, weight: Array, levels: Array) -> Array:
    """The curve that is empirical at the increasing -log FMR `levels`, and linear above them.

    Tied scores get the lowest of their levels. No score may be NaN.
    """
    thresholds = compute_quantile(impostor_scores, weight, 1 - np.exp(-levels))
    knots, first_indices = np.unique(thresholds, return_index=True)
    values = levels[first_indices]

    tail_start = int(np.searchsorted(values, values[-1] - TAIL_SPAN_NEG_LOG_FMR))
    tail_start = min(tail_start, max(len(knots) - 2, 0))
    tail_width = knots[-1] - knots[tail_start]
    if tail_width:
        tail_slope = (values[-1] - values[tail_start]) / tail_width
    else:  # nearly all impostors have one score, so a higher one is as rare as can be measured
        tail_slope = levels[-1] / (np.ptp(impostor_scores) or 1)
    return build_curve(knots, values, LOW_SLOPE_FRACTION * tail_slope, tail_slope)
