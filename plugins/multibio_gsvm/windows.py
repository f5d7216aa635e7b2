"""The features of each window of an image, measured before its lighting is normalised."""

import numpy as np
import pywt

from multibio import Array
from multibio.toolkit.activity import compute_activity, sum_windows
from multibio.toolkit.images import apply_band_pass, grey, resize

IMAGE_SHAPE = (128, 96)
"""The height and the width, in pixels, at which an image's windows are classified."""
WINDOW_SIDE_PIXELS = 16
"""It spans 8 of the finest wavelet coefficients."""
GRID_SHAPE = IMAGE_SHAPE[0] // WINDOW_SIDE_PIXELS, IMAGE_SHAPE[1] // WINDOW_SIDE_PIXELS
WINDOW_COUNT = GRID_SHAPE[0] * GRID_SHAPE[1]
WAVELET_LEVELS = 3
LOG_OFFSET = 1e-3
"""It keeps the log of a flat window's activity finite."""
BLACK_LEVEL_OFFSET = 0.01
"""Added before a square root, which would otherwise amplify the darkest noise without limit."""


def _build_neighbourhood_mean() -> Array:
    positions = np.indices(GRID_SHAPE).reshape(2, -1)
    is_neighbour = np.abs(positions[:, None] - positions[..., None]).max(axis=0) <= 1
    return is_neighbour / is_neighbour.sum(axis=1, keepdims=True)


NEIGHBOURHOOD_MEAN = _build_neighbourhood_mean()
"""The matrix that averages each window with its neighbours."""


def standardize_image(pixels: Array) -> Array:
    """The grey image at `IMAGE_SHAPE`, within 0 to 1."""
    pixels = resize(grey(pixels), IMAGE_SHAPE)
    low = min(float(pixels.min()), 0)
    return (pixels - low) / max(float(pixels.max()) - low, 1)


def extract_texture(pixels: Array) -> Array:
    """The band of frequencies that matchers use, after a gamma that brightens the dark regions."""
    return apply_band_pass(np.sqrt(pixels + np.float32(BLACK_LEVEL_OFFSET)), 1, 2.5)


def compute_window_features(pixels: Array) -> Array:
    """The logs of each window's activities and, last, of its brightness: (windows, features)."""
    feature_maps = []
    approximation = pixels
    for level in range(1, WAVELET_LEVELS + 1):
        approximation, details = pywt.dwt2(approximation, "db2", "symmetric")
        # The symmetric extension adds a row and a column.
        approximation = approximation[1:, 1:]
        details = np.stack(details)[:, 1:, 1:]
        window_side = WINDOW_SIDE_PIXELS // 2**level
        activities = compute_activity(details, window_side)
        if level == 1:
            # Noise lies in the finest subbands, so each is a feature. The median magnitude of the
            # diagonal one is the standard estimate of the noise itself.
            rows, columns = GRID_SHAPE
            diagonal = np.abs(details[2]).reshape(rows, window_side, columns, window_side)
            feature_maps += [*activities, np.median(diagonal, axis=(1, 3))]
        else:
            feature_maps.append(np.sqrt(np.square(activities).mean(axis=0)))
    feature_maps.append(compute_activity(extract_texture(pixels), WINDOW_SIDE_PIXELS))
    feature_maps.append(sum_windows(pixels, WINDOW_SIDE_PIXELS) / WINDOW_SIDE_PIXELS**2)
    return np.log(np.reshape(feature_maps, (len(feature_maps), -1)).T + LOG_OFFSET)


def compute_relative_features(features: Array, median_features: Array) -> Array:
    """`features` minus the training median at each position: a window's, then its neighbourhood's.

    Each half holds the mean activity, each activity's difference from it, and the brightness.
    """
    activities, brightness = np.split(features - median_features, [-1], axis=-1)
    mean_activity = activities.mean(axis=-1, keepdims=True)
    relative = np.concatenate([mean_activity, activities - mean_activity, brightness], axis=-1)
    return np.concatenate([relative, NEIGHBOURHOOD_MEAN @ relative], axis=-1)


def correlate_windows(first: Array, second: Array) -> Array:
    """The correlation of two images' textures in each window."""
    first, second = extract_texture(first), extract_texture(second)
    cross_energy = sum_windows(first * second, WINDOW_SIDE_PIXELS)
    first_energy = sum_windows(first * first, WINDOW_SIDE_PIXELS)
    second_energy = sum_windows(second * second, WINDOW_SIDE_PIXELS)
    return ((cross_energy + 1e-9) / (np.sqrt(first_energy * second_energy) + 1e-9)).ravel()
