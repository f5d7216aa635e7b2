"""Yaw without landmarks: as a head turns, its features' axis of symmetry leaves the centre."""

import numpy as np

from multibio import Array
from multibio.toolkit.images import resize
from multibio.toolkit.kernels import inner_kernel, kernel

THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH = 32, 24
"""The size at which the axis is searched for. The lengths below are in its pixels."""
MAX_AXIS_OFFSET_PIXELS = 5
"""How far from the centre the axis may lie."""
HEAD_RADIUS_PIXELS = 12
"""The distance from the face to the axis that the head turns about."""
MIN_COLUMN_GAP_PIXELS = 4
"""The least distance between compared columns. Closer ones are similar in any image."""
BORDER_ROWS = 4
"""The rows that are left out at the top and at the bottom."""
LOG_OFFSET_FRACTION = 0.05
"""What is added to grey levels before their log, as a fraction of their range."""
SOFTMAX_GAIN = 2
"""The log weight of a candidate axis, per unit of its symmetry."""


def estimate_yaw(pixels: Array) -> float:
    """θ in degrees, positive for a face that is turned to the image's right."""
    return _estimate_thumbnail_yaw(resize(pixels, (THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH)))


@kernel()
def _estimate_thumbnail_yaw(thumbnail: Array) -> float:
    columns = _compute_column_gradients(thumbnail)
    half_pixel_offsets = np.arange(-2 * MAX_AXIS_OFFSET_PIXELS, 2 * MAX_AXIS_OFFSET_PIXELS + 1)
    symmetries = np.zeros(len(half_pixel_offsets))
    for index in range(len(half_pixel_offsets)):
        # The x coordinates of two columns that mirror each other about this axis have this sum.
        x_sum = THUMBNAIL_WIDTH - 1 + index - 2 * MAX_AXIS_OFFSET_PIXELS
        first_left = max(0, x_sum - THUMBNAIL_WIDTH + 1)
        last_left = (x_sum - MIN_COLUMN_GAP_PIXELS) // 2
        for left in range(first_left, last_left + 1):
            for y in range(columns.shape[1]):
                symmetries[index] += columns[left, y] * columns[x_sum - left, y]
    weights = np.exp(SOFTMAX_GAIN * symmetries)
    axis_offset = (weights * half_pixel_offsets).sum() / weights.sum() / 2
    return np.degrees(np.arcsin(axis_offset / HEAD_RADIUS_PIXELS))


@inner_kernel()
def _compute_column_gradients(thumbnail: Array) -> Array:
    """Sobel's vertical gradient of the log image, as (x, y), with each column of length 1.

    Unlike a horizontal gradient, it is hardly changed by light from one side.
    """
    logs = np.log(thumbnail - thumbnail.min() + LOG_OFFSET_FRACTION * np.ptp(thumbnail) + 1e-12)
    rows_below = logs[BORDER_ROWS + 1 : 1 - BORDER_ROWS]
    rows_above = logs[BORDER_ROWS - 1 : -1 - BORDER_ROWS]
    differences = rows_below - rows_above
    columns = np.empty((THUMBNAIL_WIDTH, len(differences)))
    for x in range(THUMBNAIL_WIDTH):
        left = abs(x - 1)  # the borders are mirrored
        right = x + 1 if x + 1 < THUMBNAIL_WIDTH else x - 1
        column = differences[:, left] + 2 * differences[:, x] + differences[:, right]
        columns[x] = column / np.sqrt((column**2).sum() + 1e-12)
    return columns
