"""Greedy pairing of two sets of minutiae, under a Gaussian process model of skin distortion.

Starting from a seed pair, the pair with the highest log-likelihood ratio (LLR) is added until none
is positive. The process is conditioned on each pair, which narrows the predicted locations and
directions of the remaining minutiae. A pair's LLR measures how much nearer it lies to the
prediction than chance would put it, given the local density of minutiae.

`first` and `second` are `MinutiaSet.features`, in pixels at 500 dpi, and `i` and `j` index their
minutiae. For n minutiae in `first`, the process has 2n two-dimensional variables: their locations
in the second print, and then their headings (direction vectors) there. `mean` is shaped (2, 2n),
and x and y share one `variance` and one `covariance`.
"""

import numpy as np

from multibio import Array
from multibio.toolkit.kernels import inner_kernel, kernel

LOCATION_NOISE_VARIANCE = np.float32(4**2)
"""An extractor's error in a minutia's location, in pixels squared."""
DIRECTION_NOISE_VARIANCE = np.float32(0.15**2)
"""An extractor's error in a minutia's direction, in radians squared."""

SHIFT_SIGMA_PIXELS = 100
LINEAR_MAP_SIGMA = 0.13
WARP_SIGMA_PIXELS = 8
"""The distortion is the sum of a shift, a linear map and a smooth warp, with these three sigmas."""
WARP_LENGTH_SCALE_PIXELS = 70

EXACT_PAIR_LLR = np.float32(7.4)
"""The LLR of a pair that lies exactly at its prediction, with no other minutia near."""
SAME_TYPE_LLR = np.float32(0.5)
"""Added for two endings or two bifurcations, and subtracted for one of each."""
OVERLAP_PENALTY_LLR = 0.3
"""Subtracted for each minutia that lies within the other print, and so should be paired."""
ALREADY_PAIRED_COST = 1e9
OUTLINE_NORMALS = np.exp(2j * np.pi * np.arange(12) / 12)
"""The normals of the convex polygon that approximates a print's outline."""


def build_prior_covariance(locations: Array, headings: Array) -> Array:
    """Return the prior covariance of the distorted locations, followed by the headings."""
    count = len(locations)
    points = np.concatenate([locations, locations + headings]).astype(complex)
    distances = np.abs(points[:, None] - points)
    dot_products = (points[:, None] * points.conj()).real
    covariance = WARP_SIGMA_PIXELS**2 * np.exp(-((distances / WARP_LENGTH_SCALE_PIXELS) ** 2) / 2)
    covariance += SHIFT_SIGMA_PIXELS**2 + LINEAR_MAP_SIGMA**2 * dot_products
    # A heading is the difference between the point one pixel ahead and the minutia's location.
    covariance[count:] -= covariance[:count]
    covariance[:, count:] -= covariance[:, :count]
    return covariance.astype(np.float32)


@kernel(fastmath=True)
def score_best_pairing(
    first: Array,
    second: Array,
    covariance: Array,
    log_densities: Array,
    rotation_penalties: Array,
    seeds: Array,
) -> float:
    """Grow a pairing from each seed, and return the highest total LLR.

    `covariance` belongs to `first`, and `log_densities` to `second`. `rotation_penalties` has a
    value for each pair (i, j), and `seeds` holds flat indices into it.
    """
    count = first.shape[1]
    best_llr = -np.inf
    is_visited = np.zeros((count, second.shape[1]), np.bool_)
    factors = np.empty((2 * count, 2 * count), np.float32)
    for seed in seeds:
        i, j = divmod(seed, second.shape[1])
        if is_visited[i, j]:  # it would grow into the same pairing again
            continue
        mean = _align_at_pair(first, second, i, j)
        variance = np.diag(covariance).copy()
        is_unpaired = np.ones(count, np.bool_)
        costs = log_densities.copy()
        total_llr = -rotation_penalties[i, j]
        pair_count = 0
        while True:
            is_visited[i, j] = True
            is_unpaired[i] = False
            costs[j] = ALREADY_PAIRED_COST
            _condition_on_pair(mean, variance, covariance, factors, pair_count, second, i, j)
            pair_count += 1
            pair_llr, i, j = _find_best_pair(mean, variance, is_unpaired, first[4], second, costs)
            if pair_llr <= 0:
                break
            total_llr += pair_llr
        locations = mean[:, :count]
        overlap_count = _count_inside(locations, second) + _count_inside(second, locations)
        best_llr = max(best_llr, total_llr - OVERLAP_PENALTY_LLR * overlap_count)
    return best_llr


@inner_kernel(fastmath=True)
def _align_at_pair(first: Array, second: Array, i: int, j: int) -> Array:
    """Return the prior mean: `first` under the rigid motion that maps minutia `i` onto `j`."""
    count = first.shape[1]
    rotation = complex(second[2, j], second[3, j]) * complex(first[2, i], -first[3, i])
    shift = complex(second[0, j], second[1, j]) - rotation * complex(first[0, i], first[1, i])
    mean = np.empty((2, 2 * count), np.float32)
    for index in range(count):
        location = rotation * complex(first[0, index], first[1, index]) + shift
        heading = rotation * complex(first[2, index], first[3, index])
        mean[0, index], mean[1, index] = location.real, location.imag
        mean[0, count + index], mean[1, count + index] = heading.real, heading.imag
    return mean


@inner_kernel(fastmath=True)
def _condition_on_pair(
    mean: Array,
    variance: Array,
    covariance: Array,
    factors: Array,
    pair_count: int,
    second: Array,
    i: int,
    j: int,
) -> None:
    """Observe minutia `i` at the location and direction of `j`, after `pair_count` other pairs."""
    step = 2 * pair_count
    condition_process(
        mean, variance, covariance, factors, step, i, second[:2, j], LOCATION_NOISE_VARIANCE
    )
    # Only the direction is observed, so the heading keeps its predicted length.
    variable = len(variance) // 2 + i
    heading = second[2:4, j] * np.hypot(mean[0, variable], mean[1, variable])
    condition_process(
        mean, variance, covariance, factors, step + 1, variable, heading, DIRECTION_NOISE_VARIANCE
    )


@inner_kernel(fastmath=True)
def condition_process(
    mean: Array,
    variance: Array,
    covariance: Array,
    factors: Array,
    step: int,
    variable: int,
    value: Array,
    noise_variance: float,
) -> None:
    """Update `mean` and `variance` in place, for the observation that `variable` equals `value`.

    This is one step of a Cholesky factorisation. `factors` holds a row for each of the `step`
    earlier observations, and this call writes the next row.
    """
    factor = factors[step]
    sigma = np.sqrt(max(variance[variable], np.float32(0)) + noise_variance)
    for index in range(len(factor)):
        factor[index] = covariance[variable, index]
    for earlier_step in range(step):
        earlier_factor = factors[earlier_step]
        weight = factors[earlier_step, variable]
        for index in range(len(factor)):
            factor[index] -= weight * earlier_factor[index]
    residual_x = (value[0] - mean[0, variable]) / sigma
    residual_y = (value[1] - mean[1, variable]) / sigma
    for index in range(len(factor)):
        factor[index] /= sigma
        variance[index] -= factor[index] ** 2
        mean[0, index] += factor[index] * residual_x
        mean[1, index] += factor[index] * residual_y


@inner_kernel(fastmath=True, error_model="numpy")
def _find_best_pair(
    mean: Array, variance: Array, is_unpaired: Array, type_signs: Array, second: Array, costs: Array
) -> tuple[float, int, int]:
    """Return the LLR, i and j of the best remaining pair. The LLR is 0 if none is positive."""
    best_llr = np.float32(0)
    best_i = best_j = 0
    count = len(is_unpaired)
    losses = np.empty(len(costs), np.float32)
    for i in range(count):
        if not is_unpaired[i]:
            continue
        location_variance = max(variance[i], np.float32(0)) + LOCATION_NOISE_VARIANCE
        direction_variance = max(variance[count + i], np.float32(0)) + DIRECTION_NOISE_VARIANCE
        x, y = mean[0, i], mean[1, i]
        cos, sin = mean[0, count + i], mean[1, count + i]
        length = np.sqrt(cos * cos + sin * sin) + np.float32(1e-6)
        type_sign = type_signs[i]
        cos, sin = cos / length, sin / length
        location_weight = np.float32(0.5) / location_variance
        direction_weight = np.float32(0.5) / direction_variance

        # This loop is vectorised, and its count lets most minutiae skip the logarithm below.
        candidate_count = 0
        for j in range(len(costs)):
            location_error = (x - second[0, j]) ** 2 + (y - second[1, j]) ** 2
            direction_error = (cos - second[2, j]) ** 2 + (sin - second[3, j]) ** 2
            pose_loss = location_weight * location_error + direction_weight * direction_error
            losses[j] = pose_loss + costs[j] - SAME_TYPE_LLR * type_sign * second[4, j]
            candidate_count += losses[j] < EXACT_PAIR_LLR - best_llr
        if not candidate_count:
            continue

        location_ratio = location_variance / LOCATION_NOISE_VARIANCE
        direction_ratio = np.sqrt(direction_variance / DIRECTION_NOISE_VARIANCE)
        max_llr = EXACT_PAIR_LLR - np.log(location_ratio * direction_ratio)
        for j in range(len(costs)):
            if max_llr - losses[j] > best_llr:
                best_llr = max_llr - losses[j]
                best_i, best_j = i, j
    return float(best_llr), best_i, best_j


@inner_kernel(fastmath=True)
def _count_inside(points: Array, outline_points: Array) -> int:
    """Count the `points` within the polygon around `outline_points`. Rows 0 and 1 are x and y."""
    is_inside = np.ones(points.shape[1], np.bool_)
    for normal in OUTLINE_NORMALS:
        cos, sin = np.float32(normal.real), np.float32(normal.imag)
        extent = np.float32(-1e9)
        for index in range(outline_points.shape[1]):
            extent = max(extent, cos * outline_points[0, index] + sin * outline_points[1, index])
        for index in range(len(is_inside)):
            is_inside[index] &= cos * points[0, index] + sin * points[1, index] <= extent
    return int(is_inside.sum())
