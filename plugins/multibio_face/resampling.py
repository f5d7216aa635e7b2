"""Resizing and warping for the face detectors. Shapes are (height, width)."""

import numpy as np

from multibio import Array
from multibio.toolkit.images import grey, resize, warp
from multibio_face.kernels import shrink_by_area


def resize_image(pixels: Array, shape: tuple[int, ...]) -> Array:
    """Resize like the toolkit's `resize`, with a faster kernel to shrink a float32 grey image."""
    if pixels.ndim == 2 and pixels.dtype == np.float32 and pixels.shape != shape:
        height, width = shape
        if height <= pixels.shape[0] and width <= pixels.shape[1]:
            # One array layout, so that numba compiles one signature.
            return shrink_by_area(np.require(pixels, requirements=["C", "W"]), height, width)
    return resize(pixels, shape)


def rescale_image(pixels: Array, factor: float) -> Array:
    shape = tuple(max(1, round(side * factor)) for side in pixels.shape[:2])
    return resize_image(pixels, shape)


def shrink_to_fit(pixels: Array, max_side: float) -> Array:
    """Shrink an image, if necessary, so that no side exceeds `max_side` pixels."""
    return rescale_image(pixels, min(1, max_side / max(pixels.shape[:2])))


def warp_to_grey(pixels: Array, matrix: Array, shape: tuple[int, int]) -> Array:
    """Warp like the toolkit's `warp`, to grey. Only the region around the crop is converted."""
    (xx, xy, shift_x), (yx, yy, shift_y) = matrix[:2].tolist()
    left, right = _compute_source_range(shift_x, xx, xy, shape, pixels.shape[1])
    top, bottom = _compute_source_range(shift_y, yx, yy, shape, pixels.shape[0])
    region = grey(pixels[top:bottom, left:right])
    crop_to_region = np.array([[xx, xy, shift_x - left], [yx, yy, shift_y - top]])
    return warp(region, crop_to_region, shape, shrink=resize_image)


def _compute_source_range(
    offset: float, column_step: float, row_step: float, shape: tuple[int, int], axis_length: int
) -> tuple[int, int]:
    """Return the range of a source axis that holds a crop of `shape`, plus half its size each side.

    The crop's pixel (row, column) lies at `offset + column * column_step + row * row_step`.
    """
    centre = offset + (column_step * (shape[1] - 1) + row_step * (shape[0] - 1)) / 2
    extent = abs(column_step) * shape[1] + abs(row_step) * shape[0]
    start = min(max(centre - extent, 0), axis_length - 1)
    stop = min(max(centre + extent + 1, 1), axis_length)
    return int(start), int(stop)
