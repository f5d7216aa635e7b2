"""Conversion of pixels to what the networks expect: 8-bit RGB that is not underexposed."""

from collections.abc import Callable

import cv2
import numpy as np

from multibio import Array, Failure, Reason
from multibio.toolkit.images import compute_intensity_range, grey, is_flat, to_float

MIN_SIDE_PIXELS = 16
TARGET_MEDIAN_LEVEL = 0.5
"""`stretch_levels` raises a dark image's median to this level."""
SHADOW_QUANTILE = 0.25
HIGHLIGHT_QUANTILE = 0.99
TARGET_HIGHLIGHT_LEVEL = 0.5
"""`relight_face` raises an underexposed face's highlights to this level."""
TARGET_SHADOW_RATIO = 0.25
"""`relight_face` raises a face's shadows to this fraction of its highlights."""
MIN_GAMMA = 0.35
"""A lower exponent would amplify mostly noise."""
BYTE_LEVELS = to_float(np.arange(256, dtype=np.uint8)[None])
"""The level from 0 to 1 of each byte, as an image of one row."""


def validate_pixels(data: Array) -> Array:
    """Return grey or RGB pixels, as uint8 or as floats from 0 to 1, or raise `Failure`."""
    if data.ndim < 2 or data.shape[2:] not in ((), (3,)) or min(data.shape[:2]) < MIN_SIDE_PIXELS:
        raise Failure(
            Reason.NO_SIGNAL,
            f"an array of shape {data.shape} is not a grey or RGB image with sides of at least "
            f"{MIN_SIDE_PIXELS} pixels",
        )
    pixels = data if data.dtype == np.uint8 else to_float(data)
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite(high - low):
        raise Failure(Reason.UNREADABLE, "the image has values that are not finite")
    if is_flat(low, high):
        raise Failure(Reason.NO_SIGNAL, "the image is blank")
    is_unit_range_float = data.dtype.kind == "f" and low >= 0 and high <= 1
    if data.dtype == np.uint8 or is_unit_range_float:
        return np.ascontiguousarray(pixels)
    # A sensor may use few of its file's bits, so the image's maximum is taken as white.
    black_level = min(low, 0)
    return (pixels - black_level) / (high - black_level)


def to_rgb_bytes(pixels: Array) -> Array:
    """Convert the output of `validate_pixels` to 8-bit RGB."""
    if pixels.dtype != np.uint8:
        pixels = cv2.convertScaleAbs(pixels, alpha=255)
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def stretch_levels(pixels: Array, region: Array | None = None) -> Array:
    """Return 8-bit RGB stretched from black to white, with gamma correction if it is dark.

    The levels are measured on `region`, a part of the image, or by default on all of it.
    """
    levels = grey(pixels if region is None else region)[::2, ::2]
    low, high = compute_intensity_range(levels)
    if is_flat(low, high):
        return to_rgb_bytes(pixels)
    gamma = _compute_gamma(float(np.median(levels) - low) / (high - low), TARGET_MEDIAN_LEVEL)
    return _apply_curve(pixels, lambda values: ((values - low) / (high - low)).clip(0, 1) ** gamma)


def relight_face(pixels: Array, region: Array) -> Array:
    """Return 8-bit RGB, corrected for any underexposure and deep shadows in the face's `region`."""
    quantiles = np.quantile(grey(region), [SHADOW_QUANTILE, HIGHLIGHT_QUANTILE])
    shadow_level, highlight_level = np.maximum(quantiles, 1e-4).tolist()
    gain = max(1, TARGET_HIGHLIGHT_LEVEL / highlight_level)
    gamma = _compute_gamma(shadow_level / highlight_level, TARGET_SHADOW_RATIO)
    return _apply_curve(pixels, lambda values: (values * gain).clip(0, 1) ** gamma)


def _apply_curve(pixels: Array, curve: Callable[[Array], Array]) -> Array:
    """Apply a tone curve on levels from 0 to 1, and return 8-bit RGB."""
    if pixels.dtype != np.uint8:
        return to_rgb_bytes(curve(to_float(pixels)))
    lookup_table = cv2.convertScaleAbs(curve(BYTE_LEVELS), alpha=255)
    return to_rgb_bytes(cv2.LUT(pixels, lookup_table))


def _compute_gamma(level: float, target_level: float) -> float:
    """Return the exponent that raises `level` to `target_level`, or 1 if it is not below that."""
    gamma = np.log(target_level) / np.log(np.clip(level, 1e-3, target_level))
    return max(float(gamma), MIN_GAMMA)
