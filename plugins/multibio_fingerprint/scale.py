"""Resampling of prints to one working resolution. The package's lengths are in its pixels."""

import cv2
import numpy as np

from multibio import Array, Failure, Reason, Sample
from multibio.toolkit.images import require_texture, resize

CM_PER_INCH = 2.54
WORKING_DPI = 333
TYPICAL_PERIOD_PIXELS = 6.2
"""The typical distance between an adult's ridges: 0.47 mm."""
MIN_SIDE_PIXELS = 32
"""2.4 mm at the working resolution."""
MAX_SIDE_PIXELS = 2048
"""16 cm at the working resolution."""

MAX_SPECTRUM_SIDE_PIXELS = 1536
"""A larger image is downscaled before its ridge period is estimated."""
MIN_CYCLES_PER_SIDE = 6
"""The lowest ridge frequency that is considered, relative to the image's shorter side."""
MAX_CYCLES_PER_PIXEL = 0.35
"""The highest ridge frequency that is considered."""
SPECTRUM_BIN_COUNT = 256
SPECTRUM_SIGMA_LOG_FREQUENCY = 0.15
"""The Gaussian that smooths the radial power spectrum."""


def resample_print(image: Sample) -> Array:
    """Return grey levels from 0 to 1 at `WORKING_DPI`.

    The image's resolution is its metadata `dpi`, or else is estimated from the ridge period.
    """
    pixels = require_texture(image.data)
    _require_min_side(min(pixels.shape), "its own resolution")
    if dpi_text := image.meta.get("dpi"):
        scale = WORKING_DPI / _parse_dpi(dpi_text)
    else:
        scale = TYPICAL_PERIOD_PIXELS / estimate_dominant_period(pixels)
    shape = np.rint(scale * np.array(pixels.shape))
    _require_min_side(min(shape), f"{WORKING_DPI} dpi")
    _require_max_side(max(shape))
    pixels = resize(pixels, tuple(shape.astype(int)))
    return cv2.normalize(pixels, None, 0, 1, cv2.NORM_MINMAX)


def estimate_dominant_period(pixels: Array) -> float:
    """Return the wavelength, in pixels, at the peak of the radial power spectrum."""
    scale = min(1, MAX_SPECTRUM_SIDE_PIXELS / max(pixels.shape))
    height, width = (max(MIN_SIDE_PIXELS, round(scale * side)) for side in pixels.shape)
    pixels = resize(pixels, (height, width))
    standardized = (pixels - pixels.mean()) / np.ptp(pixels).clip(1e-30)
    power = np.abs(np.fft.rfft2(standardized)) ** 2
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    min_frequency = MIN_CYCLES_PER_SIDE / min(height, width)
    in_band = (frequency > min_frequency) & (frequency < MAX_CYCLES_PER_PIXEL)

    # The weight keeps a print's outline, whose power falls with frequency, below its ridges.
    weighted_power = power * np.sqrt(frequency)
    energy, bin_edges = np.histogram(
        np.log(frequency[in_band]), SPECTRUM_BIN_COUNT, weights=weighted_power[in_band]
    )
    log_frequencies = (bin_edges[1:] + bin_edges[:-1]) / 2
    bin_distances = (log_frequencies[:, None] - log_frequencies) / SPECTRUM_SIGMA_LOG_FREQUENCY
    smoothed_energy = np.exp(-(bin_distances**2) / 2) @ energy
    return float(np.exp(-log_frequencies[smoothed_energy.argmax()]) / scale)


def _parse_dpi(text: str) -> float:
    try:
        dpi = float(text)
    except ValueError:
        dpi = np.nan
    if not 1 <= dpi < np.inf:
        raise Failure(
            Reason.UNREADABLE, f"the metadata dpi is '{text}'; it must be a number of at least 1"
        )
    return dpi


def _require_min_side(side_pixels: float, resolution: str) -> None:
    if side_pixels < MIN_SIDE_PIXELS:
        raise Failure(
            Reason.NOT_FOUND,
            f"the image is too small for a fingerprint; its shorter side is {side_pixels:.0f} "
            f"pixels at {resolution}, below the minimum of {MIN_SIDE_PIXELS}",
        )


def _require_max_side(side_pixels: float) -> None:
    if side_pixels > MAX_SIDE_PIXELS:
        cm_per_pixel = CM_PER_INCH / WORKING_DPI
        raise Failure(
            Reason.NOT_FOUND,
            f"the image spans {side_pixels * cm_per_pixel:.1f} cm, above the maximum of "
            f"{MAX_SIDE_PIXELS * cm_per_pixel:.1f} cm; crop it, or check its dpi",
        )
