"""Phase codes from a bank of log-Gabor filters.

Each filter is a Gaussian in the log-polar coordinates of the frequency plane. A code has one 64-bit
word for every second pixel, with the signs of the real and imaginary part of each response.
"""

from functools import cache

import cv2
import numpy as np

from multibio import Array

WORD_BITS = 64
RADIAL_SIGMA_RATIO = 0.65
"""A filter's σ divided by its centre frequency, which gives a bandwidth of about 1.5 octaves."""
ORIENTATION_SPACING_SIGMAS = 1.3
"""The angle between adjacent orientations, in units of the angular σ."""
MIN_FILTER_GAIN = 1e-9
"""Smaller gains are set to 0. They change no sign, and as denormal floats they are very slow."""
POLAR_SHAPE = (48, 192)
"""The number of radii and of angles in the log-polar grid."""
INNER_RADIUS_FRACTION = 0.2
"""The radius of the grid's innermost ring, relative to that of its outermost."""


@cache
def _build_polar_grid(height: int, width: int) -> tuple[Array, Array]:
    """Return the x and y of log-spaced elliptical rings, from near the centre to the edge."""
    radii = np.geomspace(INNER_RADIUS_FRACTION, 1, POLAR_SHAPE[0])[:, None]
    angles = np.linspace(0, 2 * np.pi, POLAR_SHAPE[1], endpoint=False)
    x = (1 + radii * np.cos(angles)) * (width - 1) / 2
    y = (1 + radii * np.sin(angles)) * (height - 1) / 2
    return x.astype(np.float32), y.astype(np.float32)


def to_log_polar(pixels: Array) -> Array:
    return cv2.remap(pixels, *_build_polar_grid(*pixels.shape), cv2.INTER_LINEAR)


def build_filter_factors(
    height: int, width: int, wavelengths: tuple[float, ...], orientation_count: int
) -> tuple[list[Array], list[Array]]:
    """Return the radial gains of each wavelength, and the angular gains of each orientation.

    A filter's frequency response is the product of one of each, in the shape (height, width).
    """
    frequencies = np.fft.fftfreq(width) + 1j * np.fft.fftfreq(height)[:, None]
    frequencies[0, 0] = 1e-9  # avoids the logarithm of 0
    radii, directions = np.abs(frequencies), np.angle(frequencies)
    radial_gains = [
        _compute_gains(np.log(wavelength * radii) / np.log(RADIAL_SIGMA_RATIO))
        for wavelength in wavelengths
    ]
    spacing = np.pi / orientation_count
    angular_gains = []
    for orientation in range(orientation_count):
        angles = np.abs(directions - spacing * orientation)
        angles = np.minimum(angles, 2 * np.pi - angles)
        angular_gains.append(_compute_gains(angles * ORIENTATION_SPACING_SIGMAS / spacing))
    return radial_gains, angular_gains


def _compute_gains(sigmas: Array) -> Array:
    gains = np.exp(-(sigmas**2) / 2)
    return np.where(gains > MIN_FILTER_GAIN, gains, 0).astype(np.float32)


def compute_responses(
    pixels: Array, wavelengths: tuple[float, ...], orientation_count: int
) -> Array:
    """Return each filter's complex response at every second pixel of an image with even sides."""
    height, width = pixels.shape
    radial, angular = _build_factor_quadrants(height, width, wavelengths, orientation_count)
    centred_pixels = np.asarray(pixels - pixels.mean(), np.float32)
    # Scaling the one forward transform is cheaper than scaling every inverse one.
    spectrum = cv2.dft(centred_pixels, flags=cv2.DFT_COMPLEX_OUTPUT | cv2.DFT_SCALE)
    quadrants = _split_quadrants(spectrum)
    responses = np.empty((len(radial), len(angular), height // 2, width // 2, 2), np.float32)
    for radial_gains, band in zip(radial, responses, strict=True):
        # Summing the quadrants of a spectrum decimates its image by 2.
        np.einsum("qn,oqn->on", radial_gains * quadrants, angular, out=band.reshape(len(band), -1))
        for response in band:
            cv2.idft(response, response)
    return responses.view(np.complex64).reshape(-1, height // 2, width // 2)


@cache
def _build_factor_quadrants(
    height: int, width: int, wavelengths: tuple[float, ...], orientation_count: int
) -> list[Array]:
    """Each gain is there twice, for a spectrum's real and imaginary part."""
    factors = build_filter_factors(height, width, wavelengths, orientation_count)
    return [
        np.array([_split_quadrants(cv2.merge([gains, gains])) for gains in factor])
        for factor in factors
    ]


def _split_quadrants(spectrum: Array) -> Array:
    """Rearrange the shape (height, width, 2) to (4, values of a quadrant)."""
    return spectrum.reshape(2, len(spectrum) // 2, 2, -1).swapaxes(1, 2).reshape(4, -1)


def encode_phase(responses: Array) -> Array:
    """Return one uint64 word per position, with the phase quadrants of up to 32 filters.

    `responses` has the shape (filters, positions).
    """
    parts = np.ascontiguousarray(responses, np.complex64).view(np.float32)
    is_positive = np.zeros((WORD_BITS // 2, parts.shape[1]), bool)
    np.greater(parts, 0, out=is_positive[: len(parts)])
    # A uint16 holds the two booleans of one response.
    return pack_bits(cv2.transpose(is_positive.view(np.uint16)).view(bool))


def pack_bits(bits: Array) -> Array:
    """Pack a last axis of `WORD_BITS` booleans into uint64 words."""
    return np.packbits(bits.ravel(), bitorder="little").view("<u8").reshape(bits.shape[:-1])


def unpack_bits(words: Array) -> Array:
    """Unpack uint64 words along a new last axis of length `WORD_BITS`."""
    bits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), bitorder="little")
    return bits.reshape(*words.shape, WORD_BITS)
