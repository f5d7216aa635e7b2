"""Non-decreasing, piecewise linear functions of one score.

A curve is an array shaped (2, knots): the knots, and the values at them.
"""

import numpy as np

from multibio.contracts.sample import Array


def evaluate_curve(curve: Array, scores: Array) -> Array:
    """Evaluate `curve` at `scores`, extrapolating its first and last segments. NaN stays NaN."""
    knots, values = curve
    left_slope = (values[1] - values[0]) / (knots[1] - knots[0])
    right_slope = (values[-1] - values[-2]) / (knots[-1] - knots[-2])
    left_extension = left_slope * np.minimum(scores - knots[0], 0)
    right_extension = right_slope * np.maximum(scores - knots[-1], 0)
    return np.interp(scores, knots, values) + (left_extension + right_extension)


def build_curve(knots: Array, values: Array, left_slope: float, right_slope: float) -> Array:
    """A curve through `knots` and `values`, with an extra segment of given slope at each end."""
    span = np.ptp(knots) or max(abs(knots[0]), 1)
    first_point = knots[0] - span, values[0] - left_slope * span
    last_point = knots[-1] + span, values[-1] + right_slope * span
    return np.column_stack([first_point, [knots, values], last_point])


def pool_adjacent_violators(log_numerators: Array, log_denominators: Array) -> Array:
    """The non-decreasing log ratio at each knot, by isotonic regression (PAV)."""
    pools: list[tuple[float, float, int]] = []
    for numerator, denominator in zip(log_numerators, log_denominators, strict=True):
        size = 1
        while pools:
            previous_numerator, previous_denominator, previous_size = pools[-1]
            is_violation = previous_numerator - previous_denominator > numerator - denominator
            if not is_violation:
                break
            pools.pop()
            numerator = np.logaddexp(numerator, previous_numerator)
            denominator = np.logaddexp(denominator, previous_denominator)
            size += previous_size
        pools.append((numerator, denominator, size))
    numerators, denominators, sizes = zip(*pools, strict=True)
    return np.repeat(np.subtract(numerators, denominators), sizes)
