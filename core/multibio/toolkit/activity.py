"""The activity level of Singh, Vatsa and Noore (2008), Eq. 14, and operations on its windows."""

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.kernels import kernel


def sum_windows(values: Array, window: int) -> Array:
    """Sum the last two axes over squares of side `window`, which are cropped at the far edges."""
    for axis in (-2, -1):
        starts = np.arange(0, values.shape[axis], window)
        values = np.add.reduceat(values, starts, axis=axis)
    return values


def expand_windows(values: Array, window: int, shape: tuple[int, ...]) -> Array:
    """Expand one value per window to one per pixel, for an image of `shape`."""
    expanded = values.repeat(window, axis=-2).repeat(window, axis=-1)
    return expanded[..., : shape[-2], : shape[-1]]


def compute_activity(pixels: Array, window: int) -> Array:
    """The activity level of each square of side `window` in `pixels`, shaped (..., y, x).

    It is the root mean square of the differences between neighbours within the square. The result
    is shaped (..., rows of windows, columns of windows).
    """
    images = np.array(pixels, np.float32).reshape(-1, *pixels.shape[-2:])
    activities = _compute_stack_activity(images, window)
    return activities.reshape(*pixels.shape[:-2], *activities.shape[1:])


@kernel()
def _compute_stack_activity(images: Array, window: int) -> Array:
    image_count, height, width = images.shape
    row_count = (height + window - 1) // window
    column_count = (width + window - 1) // window
    activities = np.empty((image_count, row_count, column_count))
    for image, row, column in np.ndindex(activities.shape):
        top, left = row * window, column * window
        block = images[image, top : top + window, left : left + window]
        square_sum = 0.0
        for y in range(len(block)):
            line = block[y]
            line_above = block[max(y - 1, 0)]
            square_sum += (line[0] - line_above[0]) ** 2
            for x in range(1, len(line)):
                square_sum += (line[x] - line[x - 1]) ** 2 + (line[x] - line_above[x]) ** 2
        activities[image, row, column] = np.sqrt(square_sum / block.size)
    return activities
