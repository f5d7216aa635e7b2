"""Daugman's iris code: the phase quadrants of log-Gabor wavelets along rings around the pupil.

Fragile bits, whose response is near a change of sign, are masked.
"""

import numpy as np

from multibio import Array
from multibio_iris.geometry import blur_image, blur_polar_image, subtract_local_mean

SHEET_SHAPE = (64, 512)
"""Rows from the pupil to the limbus, and columns clockwise from the positive x axis."""
RING_ROWS = slice(2, None, 4)
CELL_GRID = (RING_ROWS, slice(None, None, 2))
"""The sheet's pixels that are encoded: 16 rings at 256 angles."""
ANGLE_COUNT = 256
BITS_PER_ANGLE = 64
"""Two bits for each of two wavelets in each ring, which fill one uint64."""

LOCAL_MEAN_SIGMAS_PIXELS = (1, 16)
"""The radial and the angular sigma of the local mean that is subtracted from the sheet."""
RING_SIGMA_PIXELS = 2
"""The radial blur that averages the sheet's rows into rings."""
NEGLIGIBLE_SIGMA = 0.01
"""Leaves an axis unblurred. OpenCV would replace a sigma of 0 by another value."""
POWER_SIGMA_CYCLES = 3
"""The blur of the power spectrum that is used for whitening."""
POWER_FLOOR_FRACTION = 1e-4
"""The fraction of that spectrum's peak that is added to it."""
WAVELET_SIGMA_LOG_FREQUENCY = 0.55
MIN_VISIBLE_SUPPORT_FRACTION = 0.7
"""The fraction of a wavelet's support that must be visible for its bits to be valid."""


def encode_sheet(
    sheet: Array, mask: Array, wavelet_cycles: tuple[float, float], fragile_fraction: float
) -> Array:
    """Return the bits and their validity mask, as uint64 shaped (2, `ANGLE_COUNT`).

    A bit is fragile if its response is at most `fragile_fraction` of the mean in its ring.
    """
    spectra = _whiten_spectra(compute_ring_spectra(sheet, mask))
    responses = compute_wavelet_responses(spectra, wavelet_cycles)
    parts = np.concatenate([responses.real, responses.imag])
    wavelet_masks = [_find_visible_cells(mask, cycles) for cycles in wavelet_cycles]
    is_visible = np.array([*wavelet_masks, *wavelet_masks])  # for the real and imaginary parts

    magnitudes = abs(parts)
    ring_means = (magnitudes * is_visible).sum(axis=2) / np.maximum(is_visible.sum(axis=2), 1)
    is_valid = is_visible & (magnitudes > fragile_fraction * ring_means[..., None])
    return np.array([_pack_bits(parts > 0), _pack_bits(is_valid)])


def compute_ring_spectra(sheet: Array, mask: Array) -> Array:
    """Return each ring's Fourier coefficients, from 1 cycle around the pupil upwards."""
    detail = subtract_local_mean(sheet, mask, *LOCAL_MEAN_SIGMAS_PIXELS) * mask
    rings = blur_image(detail, RING_SIGMA_PIXELS, NEGLIGIBLE_SIGMA)[RING_ROWS]
    return np.fft.rfft(rings)[:, 1:ANGLE_COUNT]


def compute_wavelet_responses(spectra: Array, wavelet_cycles: tuple[float, ...]) -> Array:
    """Return the complex responses, shaped (wavelets, rings, angles)."""
    log_frequencies = np.log(np.arange(1, ANGLE_COUNT) / np.reshape(wavelet_cycles, (-1, 1, 1)))
    filtered = spectra * np.exp(-0.5 * (log_frequencies / WAVELET_SIGMA_LOG_FREQUENCY) ** 2)
    with_zero_mean = np.pad(filtered, ((0, 0), (0, 0), (1, 0)))
    return np.fft.ifft(with_zero_mean)


def unpack_bits(words: Array) -> Array:
    """Return one row of a code as booleans, shaped (`BITS_PER_ANGLE`, angles)."""
    return np.unpackbits(words.view(np.uint8)).reshape(-1, BITS_PER_ANGLE).T > 0


def _pack_bits(bits: Array) -> Array:
    """Return one uint64 for each angle, which is the last axis of `bits`."""
    return np.packbits(bits.reshape(BITS_PER_ANGLE, -1).T.copy()).view(np.uint64)


def _whiten_spectra(spectra: Array) -> Array:
    """Flatten the spectra, so that blur barely reduces the number of independent bits.

    Otherwise two blurred irises would agree by chance more often than the threshold assumes.
    """
    mean_power = (abs(spectra) ** 2).mean(axis=0, keepdims=True)
    power = blur_image(mean_power, NEGLIGIBLE_SIGMA, POWER_SIGMA_CYCLES)
    return spectra / np.sqrt(power + POWER_FLOOR_FRACTION * power.max() + 1e-6)


def _find_visible_cells(mask: Array, cycles: float) -> Array:
    """Return the cells at which enough of the support of a wavelet of `cycles` is visible."""
    quarter_wavelength = SHEET_SHAPE[1] / cycles / 4
    fractions = blur_polar_image(mask.astype(np.float32), RING_SIGMA_PIXELS, quarter_wavelength)
    return fractions[CELL_GRID] > MIN_VISIBLE_SUPPORT_FRACTION
