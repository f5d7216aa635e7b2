"""Pixel conversions and resampling. Shapes are (height, width) and points are (x, y)."""

import cv2
import numpy as np

from multibio.contracts.errors import Failure, Reason
from multibio.contracts.resampling import resize, scaling, warp
from multibio.contracts.sample import Array

# `help` lists an imported function only if it is named here.
__all__ = [
    "apply_band_pass",
    "compute_intensity_range",
    "grey",
    "is_flat",
    "require_texture",
    "resize",
    "scaling",
    "to_float",
    "warp",
]

PIXELS_PER_OUTLIER = 1000
"""`compute_intensity_range` leaves out one pixel in this many at each end."""
FLAT_RELATIVE_TOLERANCE = 1e-5
"""The relative difference between grey levels that counts as rounding error."""


def to_float(pixels: Array) -> Array:
    """Convert pixels to float32. Integer types are scaled to 0-1, and floats keep their values."""
    if pixels.dtype.kind in "ui":
        return np.multiply(pixels, 1 / np.iinfo(pixels.dtype).max, dtype=np.float32)
    return pixels.astype(np.float32, copy=False)


def grey(pixels: Array) -> Array:
    """The luminance of a grey or RGB image, as `to_float` scales it."""
    pixels = to_float(pixels)
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def compute_intensity_range(pixels: Array) -> tuple[float, float]:
    """The lowest and the highest grey level, leaving out dead pixels and specular highlights."""
    if not pixels.size:
        return 0, 0
    sorted_levels = np.sort(pixels, axis=None)
    outlier_count = len(sorted_levels) // PIXELS_PER_OUTLIER
    return float(sorted_levels[outlier_count]), float(sorted_levels[-1 - outlier_count])


def is_flat(low: float, high: float) -> bool:
    """Whether two grey levels differ by no more than rounding error."""
    return high - low <= FLAT_RELATIVE_TOLERANCE * max(abs(low), abs(high))


def require_texture(pixels: Array) -> Array:
    """The grey image. Raises `Failure` if it is flat, since two flat images match perfectly."""
    pixels = grey(pixels)
    if is_flat(pixels.min(), pixels.max()):
        raise Failure(Reason.NO_SIGNAL, "the image is flat")
    return pixels


def apply_band_pass(pixels: Array, inner_sigma: float, outer_sigma: float) -> Array:
    """A difference of Gaussians, which removes both noise and shading. The σs are in pixels."""
    denoised = cv2.GaussianBlur(pixels, (0, 0), inner_sigma)
    return denoised - cv2.GaussianBlur(pixels, (0, 0), outer_sigma)
