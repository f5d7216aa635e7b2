"""Contextual filtering: each pixel gets the Gabor filter for its ridge orientation and period.

The filters are complex, so the response has a phase, which grows by 2π from one ridge to the next.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from multibio import Array
from multibio.toolkit.kernels import kernel

ORIENTATION_STEP_COUNT = 32
"""The filter bank's steps of orientation over π."""
PERIODS_PIXELS = np.geomspace(3.6, 11, 14)
"""The filter bank's ridge periods."""
TAP_ALIGNMENT = 32
"""A filter is zero-padded to a multiple of this many taps, so that its whole loop is vectorised."""
EXTRA_ROW_COUNT = 3
"""Rows appended to the image, so that the padding taps read within its bounds."""


class FilterShape(NamedTuple):
    """The Gaussian envelope of a filter bank, in pixels."""

    sigma_across_ridges: float
    sigma_along_ridges: float
    radius: int


def apply_gabor_filters(
    pixels: Array, mask: Array, normal: Array, period: Array, shape: FilterShape
) -> Array:
    """Return the complex response, which is 0 outside `mask`.

    `normal` is the angle across the ridges, within ±π/2, and `period` is in pixels.
    """
    orientation_indices = np.rint((normal / np.pi + 0.5) * ORIENTATION_STEP_COUNT).astype(np.uint8)
    log_period_step = float(np.log(PERIODS_PIXELS[1] / PERIODS_PIXELS[0]))
    period_steps = np.log(period / np.float32(PERIODS_PIXELS[0])) / log_period_step
    period_indices = np.rint(period_steps).clip(0, len(PERIODS_PIXELS) - 1).astype(np.uint8)
    radius = shape.radius
    padded = np.pad(pixels, [(radius, radius + EXTRA_ROW_COUNT), (radius, radius)])
    response = np.zeros(mask.shape, np.complex64)
    filters = _build_filter_bank(shape)
    _filter_pixels(padded, mask, period_indices, orientation_indices, filters, response)
    return response


@cache
def _build_filter_bank(shape: FilterShape) -> Array:
    """Return zero-mean filters, shaped (periods, orientations, real and imaginary part, taps)."""
    offsets = slice(-shape.radius, shape.radius + 1)
    y, x = np.mgrid[offsets, offsets].reshape(2, -1)
    orientation_indices = np.arange(ORIENTATION_STEP_COUNT + 1)[:, None]
    normals = orientation_indices * np.pi / ORIENTATION_STEP_COUNT - np.pi / 2
    rotated = (x + 1j * y) * np.exp(-1j * normals)
    across = rotated.real / shape.sigma_across_ridges
    along = rotated.imag / shape.sigma_along_ridges
    envelopes = np.exp(-(across**2 + along**2) / 2)
    envelopes /= envelopes.sum(axis=1, keepdims=True)
    carriers = np.exp(-2j * np.pi * rotated.real / PERIODS_PIXELS[:, None, None])
    carrier_means = (envelopes * carriers).sum(axis=2, keepdims=True)
    filters = envelopes * (carriers - carrier_means)
    filters = np.pad(filters, [(0, 0), (0, 0), (0, -len(x) % TAP_ALIGNMENT)])
    return np.stack([filters.real, filters.imag], axis=2).astype(np.float32)


@kernel(fastmath={"reassoc", "contract"})
def _filter_pixels(
    padded: Array,
    mask: Array,
    period_indices: Array,
    orientation_indices: Array,
    filters: Array,
    response: Array,
) -> None:
    height, width = mask.shape
    filter_side = padded.shape[1] - width + 1
    # In a copy of one strip of columns, each pixel's neighbourhood is contiguous in memory.
    strip = np.empty(len(padded) * filter_side, np.float32)
    for x in range(width):
        for y in range(len(padded)):
            source = padded[y, x:]
            target = strip[y * filter_side :]
            for column in range(filter_side):
                target[column] = source[column]
        for y in range(height):
            if mask[y, x]:
                patch = strip[y * filter_side :]
                taps = filters[period_indices[y, x], orientation_indices[y, x]]
                real_taps, imaginary_taps = taps[0], taps[1]
                real = imaginary = np.float32(0)
                for tap in range(len(real_taps)):
                    real += patch[tap] * real_taps[tap]
                    imaginary += patch[tap] * imaginary_taps[tap]
                response[y, x] = complex(real, imaginary)
