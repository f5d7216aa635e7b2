"""Numba kernels for image pyramids and sliding-window template matching.

Layers are float32 arrays of shape (layers, height, width). Inner loops run over slices that start
at index 0, which lets the compiler vectorise them. Kernels that call each other share this module,
because numba invalidates a cached kernel only when its own source file changes.
"""

import numpy as np

from multibio import Array
from multibio.toolkit import kernels

WINDOW_SIZE = 20
"""The side of a detection window, in pixels."""
INVALID_CORRELATION = -2
"""A value below every correlation coefficient, which marks a position that holds no window."""
MIN_WINDOW_ENERGY = 1e-3
"""The lower bound on a window's sum of squared deviations, so that a flat window scores 0."""

# No fastmath: kernels that call each other would round differently when compiled and when cached.
kernel = kernels.kernel(error_model="numpy")
inner_kernel = kernels.inner_kernel(error_model="numpy")


@inner_kernel
def _pool_rows(source: Array, target: Array) -> None:
    """Add to each row of `target` the area-weighted mean of the `source` rows that it covers."""
    step = len(source) / len(target)
    for target_y in range(len(target)):
        start = target_y * step
        end = (target_y + 1) * step
        target_row = target[target_y]
        for source_y in range(int(start), min(int(end) + 1, len(source))):
            overlap = min(source_y + 1, end) - max(source_y, start)
            weight = np.float32(overlap / step)
            source_row = source[source_y]
            for x in range(len(target_row)):
                target_row[x] += weight * source_row[x]


@inner_kernel
def _transpose_image(source: Array) -> Array:
    target = np.zeros((source.shape[1], source.shape[0]), np.float32)
    for y in range(source.shape[0]):
        for x in range(source.shape[1]):
            target[x, y] = source[y, x]
    return target


@kernel
def shrink_by_area(pixels: Array, height: int, width: int) -> Array:
    """Downsample by area averaging. It equals OpenCV's INTER_AREA, and is faster."""
    pooled_rows = np.zeros((height, pixels.shape[1]), np.float32)
    _pool_rows(pixels, pooled_rows)
    pooled_columns = np.zeros((width, height), np.float32)
    _pool_rows(_transpose_image(pooled_rows), pooled_columns)
    return _transpose_image(pooled_columns)


@inner_kernel
def _build_pyramid_level(layers: Array, height: int, width: int, pad_y: int, pad_x: int) -> Array:
    """Shrink and pad `layers`. Layer 0 is padded with its edge values, and the others with 0."""
    level = np.zeros((len(layers), height + 2 * pad_y, width + 2 * pad_x), np.float32)
    for layer_index in range(len(layers)):
        small_layer = shrink_by_area(layers[layer_index], height, width)
        replicates_edge = layer_index == 0
        rows = range(level.shape[1]) if replicates_edge else range(pad_y, pad_y + height)
        for y in rows:
            source_row = small_layer[min(max(y - pad_y, 0), height - 1)]
            target_row = level[layer_index, y]
            interior = target_row[pad_x:]
            for x in range(width):
                interior[x] = source_row[x]
            if replicates_edge:
                for x in range(pad_x):
                    target_row[x] = source_row[0]
                    interior[width + x] = source_row[-1]
    return level


@inner_kernel
def _sum_windows(flat_pixels: Array, width: int, position_count: int) -> Array:
    """Sum the windows whose top left corners are the first `position_count` of `flat_pixels`."""
    column_sums = np.zeros(position_count + WINDOW_SIZE - 1, np.float32)
    window_sums = np.zeros(position_count, np.float32)
    for y in range(WINDOW_SIZE):
        row = flat_pixels[y * width :]
        for position in range(len(column_sums)):
            column_sums[position] += row[position]
    for position in range(position_count):
        for x in range(WINDOW_SIZE):
            window_sums[position] += column_sums[position + x]
    return window_sums


@inner_kernel
def _match_template(layers: Array, template: Array) -> Array:
    """Return each window's normalised cross-correlation with a template of mean 0 and norm 1.

    The result is indexed by the flat position of the window's top left corner. A window that would
    wrap around to the next row gets `INVALID_CORRELATION`.
    """
    _, height, width = layers.shape
    position_count = (height - WINDOW_SIZE) * width + width - WINDOW_SIZE + 1
    window_area = np.float32(WINDOW_SIZE * WINDOW_SIZE)
    correlations = np.zeros(position_count, np.float32)
    energies = np.zeros(position_count, np.float32)
    squared_pixels = np.zeros(height * width, np.float32)
    for layer_index in range(len(layers)):
        flat_pixels = layers[layer_index].ravel()
        for y in range(WINDOW_SIZE):
            row = flat_pixels[y * width :]
            weights = template[layer_index, y]
            for position in range(position_count):
                dot_product = np.float32(0)
                for x in range(WINDOW_SIZE):
                    dot_product += weights[x] * row[position + x]
                correlations[position] += dot_product
        for position in range(len(flat_pixels)):
            squared_pixels[position] = flat_pixels[position] * flat_pixels[position]
        sums = _sum_windows(flat_pixels, width, position_count)
        square_sums = _sum_windows(squared_pixels, width, position_count)
        for position in range(position_count):
            mean_energy = sums[position] * sums[position] / window_area
            energies[position] += square_sums[position] - mean_energy
    for position in range(position_count):
        correlations[position] /= np.sqrt(max(energies[position], np.float32(MIN_WINDOW_ENERGY)))
    for first_wrapped in range(width - WINDOW_SIZE + 1, position_count, width):
        for position in range(first_wrapped, first_wrapped + WINDOW_SIZE - 1):
            correlations[position] = INVALID_CORRELATION
    return correlations


@inner_kernel
def _find_top_indices(correlations: Array, count: int) -> Array:
    """Return the indices of the `count` highest `correlations`, in descending order."""
    # Insertion sort. The extra last element receives whatever drops out of the top `count`.
    top_indices = np.zeros(count + 1, np.int64)
    top_values = np.zeros(count + 1, np.float32)
    for rank in range(count):
        top_values[rank] = INVALID_CORRELATION
    for index in range(len(correlations)):
        rank = count
        while rank > 0 and correlations[index] > top_values[rank - 1]:
            top_indices[rank] = top_indices[rank - 1]
            top_values[rank] = top_values[rank - 1]
            rank -= 1
        top_indices[rank] = index
        top_values[rank] = correlations[index]
    return top_indices[:count]


@kernel
def select_windows(
    layers: Array, level_sizes: Array, template: Array, count_per_level: int
) -> tuple[Array, Array]:
    """Select, on each pyramid level, the windows that correlate best with `template`.

    Args:
        layers: The image. Windows are copied from layer 0, and matched on the other layers.
        level_sizes: One row per level: its height, width, vertical and horizontal padding.
        template: One window for each matched layer, with mean 0 and norm 1.
        count_per_level: The maximum number of windows from each level.

    Returns:
        The windows, and one row of five values per window: its correlation, then the x, y, width
        and height of its top left pixel in the coordinates of `layers`.
    """
    windows = np.zeros((count_per_level * len(level_sizes), WINDOW_SIZE, WINDOW_SIZE), np.float32)
    matches = np.empty((len(windows), 5))
    window_count = 0
    for level_index in range(len(level_sizes)):
        height, width, pad_y, pad_x = level_sizes[level_index]
        level = _build_pyramid_level(layers, height, width, pad_y, pad_x)
        correlations = _match_template(level[1:], template)
        pixel_width = layers.shape[2] / width
        pixel_height = layers.shape[1] / height
        valid_count = (level.shape[1] - WINDOW_SIZE + 1) * (level.shape[2] - WINDOW_SIZE + 1)
        for position in _find_top_indices(correlations, min(count_per_level, valid_count)):
            top, left = divmod(position, level.shape[2])
            for y in range(WINDOW_SIZE):
                for x in range(WINDOW_SIZE):
                    windows[window_count, y, x] = level[0, top + y, left + x]
            matches[window_count, 0] = correlations[position]
            matches[window_count, 1] = (left - pad_x + 0.5) * pixel_width - 0.5
            matches[window_count, 2] = (top - pad_y + 0.5) * pixel_height - 0.5
            matches[window_count, 3] = pixel_width
            matches[window_count, 4] = pixel_height
            window_count += 1
    return windows[:window_count], matches[:window_count]
