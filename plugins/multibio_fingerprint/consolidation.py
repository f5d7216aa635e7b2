"""Consolidation: a score from the geometric compatibility of candidate pairs of landmarks.

Candidate pairs are tested against each other, never against one global alignment, so the skin may
stretch and rotate by different amounts in different regions.

Poses are float32 rows of x, y and direction. Row p of `first_poses` and row p of `second_poses`
form candidate pair p.
"""

import numpy as np

from multibio import Array
from multibio.toolkit.kernels import inner_kernel, kernel

LOCATION_TOLERANCE_PIXELS = np.float32(6)
"""The maximum disagreement in location between two adjacent pairs."""
ROTATION_TOLERANCE_RADIANS = np.float32(0.5)
"""The maximum disagreement in rotation between two pairs."""


@kernel()
def find_best_matches(
    even_products: Array, odd_products: Array, poses: Array
) -> tuple[Array, Array]:
    """For each row of the products, return the pose of the best column, and its product.

    A column's product is the larger of even + odd and even - odd. In the second case its pose is
    rotated by π.
    """
    best_poses = np.empty((len(even_products), 3), np.float32)
    best_products = np.empty(len(even_products), np.float32)
    for row in range(len(even_products)):
        # The products are integers, and an integer maximum is faster than a floating-point one.
        maximum = np.int32(0)
        for column in range(len(poses)):
            product = even_products[row, column] + abs(odd_products[row, column])
            maximum = max(maximum, np.int32(product))
        best = 0
        while maximum and even_products[row, best] + abs(odd_products[row, best]) < maximum:
            best += 1
        rotation = np.pi if odd_products[row, best] < 0 else 0.0
        best_poses[row, 0] = poses[best, 0]
        best_poses[row, 1] = poses[best, 1]
        best_poses[row, 2] = poses[best, 2] + rotation
        best_products[row] = maximum
    return best_poses, best_products


@kernel()
def consolidate_pairs(
    first_poses: Array, second_poses: Array, similarities: Array, stretch: float, pair_count: int
) -> float:
    """Score candidate pairs from 0 to 1, given their descriptors' `similarities`.

    It selects the `pair_count` pairs with the most support from the others, using each landmark at
    most once. The score is the square root of their mean weighted compatibility.
    """
    compatibilities = compute_compatibilities(first_poses, second_poses, stretch)
    support = np.zeros(len(similarities), np.float32)
    for p in range(len(similarities)):
        for q in range(len(similarities)):
            compatibilities[p, q] *= similarities[p] * similarities[q]
            support[q] += compatibilities[p, q]

    selected = np.empty(pair_count, np.int64)
    selected_count = 0
    total = 0.0
    for _ in range(len(support)):
        best = _find_maximum_index(support)
        support[best] = -np.inf
        if _has_shared_landmark(first_poses, second_poses, best, selected[:selected_count]):
            continue
        for other in selected[:selected_count]:
            total += compatibilities[best, other]
        selected[selected_count] = best
        selected_count += 1
        if selected_count == pair_count:
            break
    return np.sqrt(2 * total / (pair_count * (pair_count - 1)))


@inner_kernel(error_model="numpy")
def compute_compatibilities(first_poses: Array, second_poses: Array, stretch: float) -> Array:
    """For every two candidate pairs, rate from 0 to 1 how well one rigid motion explains both.

    The tolerance in location grows by `stretch` for each pixel between the pairs.
    """
    count = len(first_poses)
    buffer = np.empty((6, count), np.float32)
    x, y = buffer[0], buffer[1]  # the location in the first print
    u, v = buffer[2], buffer[3]  # the location in the second print
    cos, sin = buffer[4], buffer[5]  # of the rotation from the first to the second
    for p in range(count):
        x[p], y[p] = first_poses[p, 0], first_poses[p, 1]
        u[p], v[p] = second_poses[p, 0], second_poses[p, 1]
        rotation = second_poses[p, 2] - first_poses[p, 2]
        cos[p], sin[p] = np.cos(rotation), np.sin(rotation)

    compatibilities = np.empty((count, count), np.float32)
    # Whole rows in float32, without a branch, so that the compiler vectorises the inner loop.
    for p in range(count):
        row = compatibilities[p]
        for q in range(count):
            dx, dy = x[q] - x[p], y[q] - y[p]
            du, dv = u[q] - u[p], v[q] - v[p]
            # Divided by its norm, this sum is the mean of the two pairs' rotations.
            cos_sum, sin_sum = cos[p] + cos[q], sin[p] + sin[q]
            norm = np.sqrt(cos_sum * cos_sum + sin_sum * sin_sum) + np.float32(1e-9)
            error_u = (cos_sum * dx - sin_sum * dy) / norm - du
            error_v = (sin_sum * dx + cos_sum * dy) / norm - dv
            squared_distance = min(dx * dx + dy * dy, du * du + dv * dv)
            tolerance = LOCATION_TOLERANCE_PIXELS + np.float32(stretch) * np.sqrt(squared_distance)
            location_loss = (error_u**2 + error_v**2) / tolerance**2
            squared_rotation_error = (cos[p] - cos[q]) ** 2 + (sin[p] - sin[q]) ** 2
            rotation_loss = squared_rotation_error / ROTATION_TOLERANCE_RADIANS**2
            fit = max(np.float32(1) - location_loss - rotation_loss, np.float32(0))
            row[q] = fit * fit * np.float32(squared_distance > 0)
    return compatibilities


@inner_kernel()
def _find_maximum_index(values: Array) -> int:
    best = 0
    for index in range(len(values)):
        if values[index] > values[best]:
            best = index
    return best


@inner_kernel()
def _has_shared_landmark(first_poses: Array, second_poses: Array, pair: int, others: Array) -> bool:
    for other in others:
        if _is_same_location(first_poses, pair, other):
            return True
        if _is_same_location(second_poses, pair, other):
            return True
    return False


@inner_kernel()
def _is_same_location(poses: Array, row: int, other_row: int) -> bool:
    return poses[row, 0] == poses[other_row, 0] and poses[row, 1] == poses[other_row, 1]
