"""Local estimates of the ridges' orientation, frequency and periodicity.

The orientation is that of the mean squared gradient. No step depends on whether ridges are dark or
light, so a print and its negative give the same fields.

A `normal` is the angle across the ridges, in radians within ±π/2.
"""

import cv2
import numpy as np

from multibio import Array

EPSILON = np.float32(1e-9)
"""Added to divisors, which are 0 in empty regions."""
HALF_RESOLUTION_SIGMA_PIXELS = 4.5
"""A blur with at least this sigma is computed at half resolution, for speed."""

LOCAL_MEAN_SIGMA_PIXELS = 2.5
LOCAL_POWER_SIGMA_PIXELS = 5
CONTRAST_FLOOR_FRACTION = 0.05
"""The fraction of the peak contrast that is added to the local contrast before dividing by it."""

GRADIENT_SIGMA_PIXELS = 0.8
"""The blur before gradients are computed."""
SURROUND_WEIGHT = 0.5
"""The weight of the surrounding region in a pixel's orientation."""
SURROUND_SIGMA_PIXELS = 12

FREQUENCY_RANGE_RADIANS_PER_PIXEL = (0.3, 2)

ALONG_RIDGE_OFFSETS_PIXELS = range(-6, 7, 3)
"""The offsets along a ridge that are summed before periodicity is measured."""
PERIODICITY_SIGMA_PIXELS = 8

HALF_GRID = np.s_[::2, ::2]
"""Every second row and column, which suffices for a smooth field."""


def blur_field(field: Array, sigma: float) -> Array:
    """Return the Gaussian mean of a float32 or complex64 field."""
    if field.dtype.kind == "c":
        channels = np.ascontiguousarray(field)[..., None].view(np.float32)
        return blur_field(channels, sigma).view(np.complex64)[..., 0]
    height, width = field.shape[:2]
    if sigma < HALF_RESOLUTION_SIGMA_PIXELS or min(height, width) <= 1:
        kernel_side = 2 * int(2.5 * sigma) + 1
        return cv2.GaussianBlur(field, (kernel_side, kernel_side), sigma)
    half_field = cv2.resize(field, (width // 2, height // 2))
    kernel_side = 2 * int(1.25 * sigma) + 1
    half_sigma = np.sqrt(sigma**2 - 1) / 2  # the resizing accounts for a variance of 1
    blurred = cv2.GaussianBlur(half_field, (kernel_side, kernel_side), half_sigma)
    return cv2.resize(blurred, (width, height))


def compute_weighted_mean(field: Array, weights: Array, sigma: float) -> Array:
    """Return the Gaussian mean of `field`, with each pixel weighted by `weights`."""
    return blur_field(field * weights, sigma) / (blur_field(weights, sigma) + EPSILON)


def normalize_magnitude(field: Array) -> Array:
    """Scale each value of a complex field to magnitude 1."""
    return field * (1 / (np.abs(field) + EPSILON))


def normalize_contrast(pixels: Array, peak_contrast: float) -> Array:
    """Give the ridges a local mean of 0 and a local power near 1, on both dry and wet skin."""
    detail = pixels - blur_field(pixels, LOCAL_MEAN_SIGMA_PIXELS)
    local_contrast = np.sqrt(blur_field(detail**2, LOCAL_POWER_SIGMA_PIXELS))
    return detail / (local_contrast + CONTRAST_FLOOR_FRACTION * peak_contrast)


def estimate_orientation(pixels: Array, sigma: float) -> tuple[Array, Array]:
    """Return the ridges' normal, and the gradients' coherence from 0 to 1."""
    smoothed = blur_field(pixels, GRADIENT_SIGMA_PIXELS)
    gradient = cv2.Scharr(smoothed, -1, 1, 0) + 1j * cv2.Scharr(smoothed, -1, 0, 1)
    squared_gradient = gradient**2
    mean_energy = blur_field(np.abs(squared_gradient), sigma)
    local_mean = blur_field(squared_gradient, sigma) * (1 / (mean_energy + EPSILON))
    coherence = np.abs(local_mean)
    # Where a crease or a smudge lowers the coherence, the surrounding region dominates.
    weighted_mean = local_mean * coherence
    surround_mean = blur_field(weighted_mean, SURROUND_SIGMA_PIXELS)
    normal = np.angle(weighted_mean + SURROUND_WEIGHT * surround_mean) / 2
    return normal, coherence


def estimate_frequency(phase_gradient: Array, normal: Array, weights: Array, sigma: float) -> Array:
    """Return the mean slope of the phase across the ridges, in radians per pixel."""
    slope = phase_gradient.real * np.cos(normal) + phase_gradient.imag * np.sin(normal)
    return compute_weighted_mean(slope, weights, sigma).clip(*FREQUENCY_RANGE_RADIANS_PER_PIXEL)


def measure_periodicity(pixels: Array, normal: Array, period: Array) -> Array:
    """Return a field on `HALF_GRID` that is 1 on periodic stripes and 0 on isolated edges.

    It is half the difference between the autocorrelations at lags of 2 and of 1.5 periods.
    """
    coordinates: Array = np.indices(pixels.shape, np.float32)
    y, x = coordinates
    cos, sin = np.cos(normal), np.sin(normal)
    # Summing along the ridges fills the gaps in dry and creased skin, and creates no period.
    smoothed = sum(
        cv2.remap(pixels, x - offset * sin, y + offset * cos, cv2.INTER_LINEAR)
        for offset in ALONG_RIDGE_OFFSETS_PIXELS
    )
    grid_x, grid_y = x[HALF_GRID], y[HALF_GRID]
    grid_sigma = PERIODICITY_SIGMA_PIXELS / 2

    def compute_autocorrelation(lag_periods: float) -> Array:
        half_lag = lag_periods / 2 * period[HALF_GRID]
        dx, dy = half_lag * cos[HALF_GRID], half_lag * sin[HALF_GRID]
        forward = cv2.remap(smoothed, grid_x + dx, grid_y + dy, cv2.INTER_LINEAR)
        backward = cv2.remap(smoothed, grid_x - dx, grid_y - dy, cv2.INTER_LINEAR)
        energy = blur_field(forward**2 + backward**2, grid_sigma)
        return blur_field(2 * forward * backward, grid_sigma) / (energy + EPSILON)

    return (compute_autocorrelation(2) - compute_autocorrelation(1.5)) / 2
