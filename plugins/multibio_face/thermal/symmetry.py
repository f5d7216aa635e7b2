"""The bilateral symmetry of a thermal face: a measure of it, and alignment to its axis."""

import numpy as np

from multibio import Array
from multibio.toolkit.images import apply_band_pass
from multibio_face.geometry import Framing
from multibio_face.percentiles import compute_median
from multibio_face.resampling import warp_to_grey
from multibio_face.thermal.head import Head

HALF_WIDTH_FRACTION = 0.42
HALF_HEIGHT_FRACTION = 0.36
"""Half the size of the region that alignment compares, relative to the head's width and height."""
HALF_WIDTH_PIXELS = 20
HEIGHT_PIXELS = 48
"""The resolution at which that region is sampled."""
MAX_SHIFT_PIXELS = 6
ROLL_OFFSETS_DEGREES = np.arange(-15, 16, 2.5)
"""The horizontal shifts, at that resolution, and the changes of roll that alignment tries."""
INNER_SIGMA_PIXELS = 0.8
OUTER_SIGMA_PIXELS = 2.5
"""The difference of Gaussians on which alignment measures symmetry."""
SOFTMAX_TEMPERATURE = 0.04
"""The decrease in symmetry that divides an axis's weight by e."""
MAX_AXIS_OFFSET_PIXELS = 4
"""The maximum distance from a patch's centre of the axes that `measure_symmetry` tries."""


def _compute_mirror_products(
    patches: Array, axis_columns: Array, half_width: int
) -> tuple[Array, Array, Array]:
    """Compare the `half_width` columns on either side of each vertical axis in each patch.

    Return the dot product of the left side with the mirrored right side, the energy of the left
    side, and that of the right side. Each has the shape (patches, axes).
    """
    column_products = np.einsum("pyl,pyr->plr", patches, patches)
    left = axis_columns[:, None] - 1 - np.arange(half_width)
    right = axis_columns[:, None] + np.arange(half_width)
    return (
        column_products[:, left, right].sum(axis=2),
        column_products[:, left, left].sum(axis=2),
        column_products[:, right, right].sum(axis=2),
    )


def measure_symmetry(patch: Array) -> float:
    """Return the best left-right correlation about a vertical axis near the centre, or else 0."""
    width = patch.shape[1]
    axis_columns = width // 2 + np.arange(-MAX_AXIS_OFFSET_PIXELS, MAX_AXIS_OFFSET_PIXELS + 1)
    centred = patch - patch.mean(axis=0)
    products, left_energies, right_energies = _compute_mirror_products(
        centred[None], axis_columns, half_width=width // 3
    )
    correlations = products / (np.sqrt(left_energies * right_energies) + 1e-9)
    return max(0, float(correlations.max()))


def align_to_symmetry_axis(temperatures: Array, head: Head) -> Head:
    """Roll and shift `head` onto the face's axis of symmetry, which hair does not bias."""
    centre_column = HALF_WIDTH_PIXELS + MAX_SHIFT_PIXELS
    shape = (HEIGHT_PIXELS, 2 * centre_column)
    half_width = HALF_WIDTH_FRACTION * centre_column / HALF_WIDTH_PIXELS
    half_height = HALF_HEIGHT_FRACTION * head.aspect_ratio
    framing = Framing(-half_width, -half_height, half_width, half_height)

    rolls = head.roll + np.radians(ROLL_OFFSETS_DEGREES)
    patches = np.empty((len(rolls), *shape), np.float32)
    for index, roll in enumerate(rolls):
        matrix = framing.compute_matrix(head._replace(roll=roll).pose, shape)
        patch = warp_to_grey(temperatures, matrix, shape)
        detail = apply_band_pass(patch, INNER_SIGMA_PIXELS, OUTER_SIGMA_PIXELS)
        magnitude = np.abs(detail)
        patches[index] = detail / (magnitude + (compute_median(magnitude) + 1e-6))

    shifts = np.arange(-MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS + 1)
    products, left_energies, right_energies = _compute_mirror_products(
        patches, centre_column + shifts, HALF_WIDTH_PIXELS
    )
    symmetries = 2 * products / (left_energies + right_energies + 1e-6)
    weights = np.exp((symmetries - symmetries.max()) / SOFTMAX_TEMPERATURE)
    mean_roll = np.average(rolls, weights=weights.sum(axis=1))
    mean_shift = np.average(shifts, weights=weights.sum(axis=0))
    image_shift = mean_shift * HALF_WIDTH_FRACTION / HALF_WIDTH_PIXELS * head.width
    centre = complex(head.centre + image_shift * np.exp(1j * mean_roll))
    return head._replace(centre=centre, roll=float(mean_roll))
