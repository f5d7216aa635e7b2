"""The similarity of a moving and a fixed pyramid level under each of many affine transforms."""

import numpy as np

from multibio import Array
from multibio.toolkit.kernels import kernel


def compute_similarities(
    moving_level: Array, fixed_points: Array, matrices: Array, bin_count: int
) -> tuple[Array, Array]:
    """Return the NMI and the edge correlation under each of the 2x3 `matrices`.

    `fixed_points` has the layout of `sample_points`, and `matrices` map them into `moving_level`.
    """
    histograms = np.zeros((len(matrices), bin_count, bin_count), np.float32)
    edge_sums = np.zeros((len(matrices), 3), np.float32)
    _accumulate_statistics(
        moving_level, fixed_points, matrices.astype(np.float32), histograms, edge_sums
    )
    return _compute_nmi(histograms), _compute_edge_correlations(edge_sums, matrices)


def _compute_entropies(distributions: Array) -> Array:
    """Return the entropy of each distribution along the first axis."""
    terms = distributions * np.log(distributions + 1e-12)
    return -terms.reshape(len(distributions), -1).sum(axis=1)


def _compute_nmi(histograms: Array) -> Array:
    """Eq. 11 for each joint histogram: 1 for independent images, and 2 for identical ones."""
    joint = histograms / (histograms.sum(axis=(1, 2), keepdims=True) + 1e-12)
    moving_entropies = _compute_entropies(joint.sum(axis=1))
    fixed_entropies = _compute_entropies(joint.sum(axis=2))
    return np.maximum((moving_entropies + fixed_entropies) / (_compute_entropies(joint) + 1e-12), 1)


def _compute_edge_correlations(edge_sums: Array, matrices: Array) -> Array:
    """Return the correlation of the edge orientations, compensated for each matrix's rotation."""
    dot_sums, cross_sums, energy_products = edge_sums.T
    rotations = np.arctan2(
        matrices[:, 1, 0] - matrices[:, 0, 1], matrices[:, 0, 0] + matrices[:, 1, 1]
    )
    doubled_angles = 2 * rotations
    products = dot_sums * np.cos(doubled_angles) + cross_sums * np.sin(doubled_angles)
    return products / np.sqrt(energy_products + 1e-12)


@kernel(fastmath=True)
def _interpolate_bilinear(level: Array, x: np.float32, y: np.float32, channel: int) -> np.float32:
    left, top = np.uint32(x), np.uint32(y)
    right, bottom = np.uint32(left + 1), np.uint32(top + 1)
    fraction_x, fraction_y = x - np.float32(left), y - np.float32(top)
    upper = level[top, left, channel]
    upper += fraction_x * (level[top, right, channel] - upper)
    lower = level[bottom, left, channel]
    lower += fraction_x * (level[bottom, right, channel] - lower)
    return upper + fraction_y * (lower - upper)


@kernel(fastmath=True)
def _accumulate_statistics(
    moving_level: Array, fixed_points: Array, matrices: Array, histograms: Array, edge_sums: Array
) -> None:
    """Fill each matrix's joint histogram and its row of `edge_sums`.

    The row holds the summed dot and cross products of the two orientation fields, and the product
    of their energies.
    """
    max_y, max_x = np.float32(moving_level.shape[0] - 1), np.float32(moving_level.shape[1] - 1)
    max_bin = np.float32(histograms.shape[1] - 1.001)  # leaves room for the next bin
    for index in range(len(matrices)):
        xx, xy, shift_x = matrices[index, 0, 0], matrices[index, 0, 1], matrices[index, 0, 2]
        yx, yy, shift_y = matrices[index, 1, 0], matrices[index, 1, 1], matrices[index, 1, 2]
        dot_sum = cross_sum = fixed_energy = moving_energy = np.float32(0)
        for point in range(len(fixed_points)):
            x = xx * fixed_points[point, 0] + xy * fixed_points[point, 1] + shift_x
            y = yx * fixed_points[point, 0] + yy * fixed_points[point, 1] + shift_y
            fixed_cos, fixed_sin = fixed_points[point, 3], fixed_points[point, 4]
            fixed_energy += fixed_cos * fixed_cos + fixed_sin * fixed_sin
            if not (0 <= x < max_x and 0 <= y < max_y):
                continue
            moving_cos = _interpolate_bilinear(moving_level, x, y, 1)
            moving_sin = _interpolate_bilinear(moving_level, x, y, 2)
            dot_sum += moving_cos * fixed_cos + moving_sin * fixed_sin
            cross_sum += moving_sin * fixed_cos - moving_cos * fixed_sin
            moving_energy += moving_cos * moving_cos + moving_sin * moving_sin

            # Splitting a point between two bins makes the histogram continuous in the transform.
            bin_position = _interpolate_bilinear(moving_level, x, y, 0) * max_bin
            weight = _interpolate_bilinear(moving_level, x, y, 3)
            fixed_bin = np.uint32(fixed_points[point, 2] * max_bin + np.float32(0.5))
            moving_bin = np.uint32(bin_position)
            upper_weight = weight * (bin_position - np.float32(moving_bin))
            histograms[index, fixed_bin, moving_bin] += weight - upper_weight
            histograms[index, fixed_bin, np.uint32(moving_bin + 1)] += upper_weight
        edge_sums[index, 0] = dot_sum
        edge_sums[index, 1] = cross_sum
        edge_sums[index, 2] = fixed_energy * moving_energy
