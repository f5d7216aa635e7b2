"""Uniform local binary patterns with 8 neighbours, their histograms, and the χ² distance."""

from functools import cache

import numpy as np

from multibio import Array
from multibio.toolkit.kernels import kernel

NEIGHBOUR_COUNT = 8
"""The number of points on the circle around a pixel."""
BIN_COUNT = 59
"""One bin for each of the 58 uniform patterns, and one for all other patterns."""
RELATIVE_TOLERANCE = 4e-6
"""A difference below this fraction of the brightest pixel is rounding error, and counts as 0."""


def _build_bin_table() -> Array:
    """Return each 8-bit code's bin. A uniform code has at most two circular transitions."""
    codes = np.arange(256, dtype=np.uint8)
    rotated_codes = codes >> 1 | codes << 7
    is_uniform = np.bitwise_count(codes ^ rotated_codes) <= 2
    return np.where(is_uniform, np.cumsum(is_uniform) - 1, BIN_COUNT - 1).astype(np.uint8)


BIN_OF_CODE = _build_bin_table()


def compute_codes(pixels: Array, radius: int) -> Array:
    """Return the LBP code of each float32 pixel that is at least `radius` from the image's edge.

    Bit k is set if neighbour k, anticlockwise from the right, is not darker than the centre.
    """
    height, width = pixels.shape
    flat_pixels = pixels.ravel()
    tolerance = np.float32(RELATIVE_TOLERANCE * float(np.abs(flat_pixels).max()))
    corner_offsets, fractions = _locate_neighbours(radius, width)
    first_centre = radius * width + radius
    codes = np.zeros((height - 2 * radius, width), np.uint8)
    flat_codes = codes.ravel()[: -2 * radius]
    _set_code_bits(flat_pixels, corner_offsets, fractions, tolerance, first_centre, flat_codes)
    return codes[:, : width - 2 * radius]


@cache
def _locate_neighbours(radius: int, width: int) -> tuple[Array, Array]:
    """Return the bilinear interpolation data of each neighbour, for an image of `width`.

    These are the flat offsets of the four surrounding pixels in row order, and the fractional parts
    of the neighbour's y and x.
    """
    angles = 2 * np.pi * np.arange(NEIGHBOUR_COUNT) / NEIGHBOUR_COUNT
    y, x = np.round([-radius * np.sin(angles), radius * np.cos(angles)], 5)
    top, bottom = np.floor(y) * width, np.ceil(y) * width
    left, right = np.floor(x), np.ceil(x)
    corner_offsets = np.column_stack([top + left, top + right, bottom + left, bottom + right])
    return corner_offsets.astype(np.int64), np.column_stack([y % 1, x % 1]).astype(np.float32)


@kernel()
def _set_code_bits(
    flat_pixels: Array,
    corner_offsets: Array,
    fractions: Array,
    tolerance: float,
    first_centre: int,
    codes: Array,
) -> None:
    """Fill `codes` for whole rows, margins included: one long loop that the compiler vectorises."""
    centres = flat_pixels[first_centre:]
    for neighbour in range(NEIGHBOUR_COUNT):
        top_left = flat_pixels[first_centre + corner_offsets[neighbour, 0] :]
        top_right = flat_pixels[first_centre + corner_offsets[neighbour, 1] :]
        bottom_left = flat_pixels[first_centre + corner_offsets[neighbour, 2] :]
        bottom_right = flat_pixels[first_centre + corner_offsets[neighbour, 3] :]
        fraction_y, fraction_x = fractions[neighbour, 0], fractions[neighbour, 1]
        bit = np.uint8(1 << neighbour)
        for index in range(len(codes)):
            upper = top_left[index] + fraction_x * (top_right[index] - top_left[index])
            lower = bottom_left[index] + fraction_x * (bottom_right[index] - bottom_left[index])
            value = upper + fraction_y * (lower - upper)
            codes[index] |= bit if value >= centres[index] - tolerance else np.uint8(0)


@kernel()
def compute_histograms(codes: Array, row_count: int, column_count: int) -> Array:
    """Return the normalised histogram of each region of a grid, in the shape (regions, bins)."""
    height, width = codes.shape
    histograms = np.zeros((row_count * column_count, BIN_COUNT), np.float32)
    for region_index in range(row_count * column_count):
        row, column = divmod(region_index, column_count)
        region = codes[
            row * height // row_count : (row + 1) * height // row_count,
            column * width // column_count : (column + 1) * width // column_count,
        ]
        histogram = histograms[region_index]
        for y in range(region.shape[0]):
            for x in range(region.shape[1]):
                histogram[BIN_OF_CODE[region[y, x]]] += 1
        for bin_index in range(BIN_COUNT):
            histogram[bin_index] /= region.size
    return histograms


@kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def compute_chi_square(references: Array, probes: Array, pairs: Array) -> Array:
    """Return Σ (r - p)² / (r + p) for each pair of a uint16 reference row r and probe row p."""
    distances = np.empty(len(pairs))
    for trial in range(len(pairs)):
        reference, probe = references[pairs[trial, 0]], probes[pairs[trial, 1]]
        distance = np.float32(0)
        for index in range(len(reference)):
            # Every intermediate value is cast to 32 bits, or the loop would not be vectorised.
            r, p = np.int32(reference[index]), np.int32(probe[index])
            difference = np.float32(np.int32(r - p))
            distance += difference * difference / np.float32(max(np.int32(r + p), np.int32(1)))
        distances[trial] = distance
    return distances
