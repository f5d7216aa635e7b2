"""A descriptor of an image's texture, grain and spectrum. It assumes no modality."""

import math

import cv2
import numpy as np

from multibio import Array
from multibio.toolkit.images import grey, resize

IMAGE_SHAPE = (128, 96)
CELL_GRID_SHAPE = (16, 12)
FREQUENCY_GRID_SHAPE = (16, 8)
SCALE_COUNT = 3
CURVATURE_FLOOR = 0.02
POWER_FLOOR = 0.01
"""For an image of variance 1. The floors keep the logs of flat regions finite."""
GRAIN_DECILES = np.array([1, 5, 9])
SECTION_BOUNDARIES = [6 * math.prod(CELL_GRID_SHAPE), -math.prod(FREQUENCY_GRID_SHAPE)]
"""The indices at which the texture ends and the spectrum begins."""

_BAND_PAIRS = np.triu_indices(2 * SCALE_COUNT, 1)
_WINDOW = np.outer(*map(np.hanning, IMAGE_SHAPE)).astype(np.float32)


def compute_image_statistics(image: Array) -> Array:
    pixels = resize(grey(image), IMAGE_SHAPE)
    mean, deviation = (value.item() for value in cv2.meanStdDev(pixels))
    pixels = (pixels - np.float32(mean)) / np.float32(deviation or 1)
    curvatures = _compute_curvatures(pixels)
    sections = _describe_texture(pixels, curvatures), _describe_grain(curvatures)
    return np.concatenate([*sections, _describe_spectrum(pixels)])


def _compute_curvatures(pixels: Array) -> Array:
    """Return each cell's mean horizontal and vertical curvature at each scale: (bands, cells)."""
    bands = []
    for _ in range(SCALE_COUNT):
        for x_order, y_order in ((2, 0), (0, 2)):
            curvature = cv2.Sobel(pixels, cv2.CV_32F, x_order, y_order, ksize=1)
            bands.append(_average_cells(np.abs(curvature)))
        pixels = resize(pixels, (len(pixels) // 2, pixels.shape[1] // 2))
    return np.array(bands)


def _describe_texture(pixels: Array, curvatures: Array) -> Array:
    """Return each cell's grey level, its mean log curvature, and each fine band's deviation."""
    log_curvatures = np.log(curvatures[:4] + CURVATURE_FLOOR)
    mean = log_curvatures.sum(axis=0) / len(log_curvatures)
    return np.concatenate([_average_cells(pixels), mean, log_curvatures - mean], axis=None)


def _describe_grain(curvatures: Array) -> Array:
    """Return how the curvature of smooth, median and detailed cells varies with the band."""
    ranks = GRAIN_DECILES * curvatures.shape[1] // 10
    levels = np.log(np.sort(curvatures)[:, ranks] + CURVATURE_FLOOR / 4)
    first_bands, second_bands = _BAND_PAIRS
    return np.concatenate([np.diff(levels), levels[first_bands] - levels[second_bands]], axis=None)


def _describe_spectrum(pixels: Array) -> Array:
    """Return the log power in each frequency band, which shows blur, noise and patterns."""
    spectrum = cv2.dft(pixels * _WINDOW, flags=cv2.DFT_COMPLEX_OUTPUT)
    power = resize(np.square(spectrum[:, : IMAGE_SHAPE[1] // 2]), FREQUENCY_GRID_SHAPE)
    return np.log(power[..., 0] + power[..., 1] + POWER_FLOOR).ravel()


def _average_cells(pixels: Array) -> Array:
    return cv2.resize(pixels, CELL_GRID_SHAPE[::-1], interpolation=cv2.INTER_AREA).ravel()
