"""The quality score Q of Vatsa, Singh, Noore and Ross (2010), Eq. 6-9.

Eq. 8-9 take logarithms and roots of values that can be negative, so only their idea is kept: each
subband of a redundant wavelet transform gets a quality, and those are weighted by gradient.
"""

import cv2
import numpy as np

from multibio import Array
from multibio.toolkit.kernels import kernel

WAVELET_LEVELS = 3
ORIENTATION_COUNT = 3
"""The detail subbands of a level: horizontal, vertical and diagonal."""
WINDOW_SIDE_PIXELS = 16
HALF_QUALITY_VARIANCE_FRACTION = 0.02
"""Without noise, the edge energy that gives a quality of ½, as a fraction of the image variance."""
HALF_QUALITY_SNR = 8.0
"""Where noise dominates, the ratio of signal to noise power that gives a quality of ½."""


def compute_edge_quality(pixels: Array) -> float:
    """The edge quality Q of Eq. 7, from 0 to 1. Blur, shadow and noise all lower it.

    A face has smooth regions, so a subband's window of least energy measures its noise, even where
    enlarging the image has coloured that noise. Edge energy is what exceeds twice that floor.
    """
    _, sigma = cv2.meanStdDev(pixels)
    return _combine_subband_qualities(compute_subband_energies(pixels), sigma.item() ** 2)


@kernel()
def _combine_subband_qualities(energies: Array, image_variance: float) -> float:
    qualities = np.zeros(ORIENTATION_COUNT)
    gradients = np.full(ORIENTATION_COUNT, 1e-12)
    finest_noise = sum([subband.min() for subband in energies[0]]) / ORIENTATION_COUNT
    for level, orientation in np.ndindex(WAVELET_LEVELS, ORIENTATION_COUNT):
        gain = 4.0 ** (level + 1)  # by which this level's filters amplify white noise's power
        subband = energies[level, orientation]
        edge_energies = np.maximum(subband - 2 * subband.min(), 0)
        noise_term = HALF_QUALITY_SNR * finest_noise * gain / 4
        variance_term = HALF_QUALITY_VARIANCE_FRACTION * gain**2 * image_variance
        half_quality_energy = noise_term + variance_term
        window_qualities = edge_energies / (edge_energies + half_quality_energy)
        qualities[orientation] += window_qualities.mean() / WAVELET_LEVELS
        gradients[orientation] += np.sqrt(edge_energies.sum()) / gain
    return (qualities * gradients).sum() / gradients.sum()


@kernel()
def compute_subband_energies(pixels: Array) -> Array:
    """Eq. 6 with Haar's wavelet: the details' mean squares, as (level, orientation, window)."""
    height, width = pixels.shape
    row_count = (height - 2**WAVELET_LEVELS) // WINDOW_SIDE_PIXELS
    column_count = (width - 2**WAVELET_LEVELS) // WINDOW_SIDE_PIXELS
    energies = np.zeros((WAVELET_LEVELS, ORIENTATION_COUNT, row_count, column_count))
    approximation = pixels
    for level in range(WAVELET_LEVELS):
        approximation, square_sums = _decompose_haar_level(approximation, 2**level)
        for orientation, row, column in np.ndindex(ORIENTATION_COUNT, row_count, column_count):
            for x in range(column * WINDOW_SIDE_PIXELS, (column + 1) * WINDOW_SIDE_PIXELS):
                energies[level, orientation, row, column] += square_sums[orientation, row, x]
    return energies.reshape(WAVELET_LEVELS, ORIENTATION_COUNT, -1) / WINDOW_SIDE_PIXELS**2


@kernel()
def _decompose_haar_level(pixels: Array, step: int) -> tuple[Array, Array]:
    """One level: the approximation, and the details' squares summed down each row of windows."""
    height, width = pixels.shape[0] - step, pixels.shape[1] - step
    approximation = np.empty((height, width), np.float32)
    square_sums = np.zeros((ORIENTATION_COUNT, height // WINDOW_SIDE_PIXELS + 1, width), np.float32)
    for y in range(height):
        row = y // WINDOW_SIDE_PIXELS
        top_left, top_right = pixels[y], pixels[y, step:]
        bottom_left, bottom_right = pixels[y + step], pixels[y + step, step:]
        for x in range(width):
            a, b, c, d = top_left[x], top_right[x], bottom_left[x], bottom_right[x]
            approximation[y, x] = a + b + c + d
            square_sums[0, row, x] += (a + b - c - d) ** 2
            square_sums[1, row, x] += (a - b + c - d) ** 2
            square_sums[2, row, x] += (a - b - c + d) ** 2
    return approximation, square_sums
