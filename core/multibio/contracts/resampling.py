"""Resizing and warping. Shapes are (height, width) and points are (x, y)."""

from collections.abc import Callable

import cv2
import numpy as np

from multibio.contracts.sample import Array

MAX_SOURCE_PIXELS_PER_PIXEL = 1.5
"""The sampling step above which `warp` shrinks the image first."""


def resize(pixels: Array, shape: tuple[int, ...]) -> Array:
    """Resample `pixels` to `shape`, without aliasing where that shrinks the image."""
    if pixels.shape[:2] == shape[:2]:
        return pixels
    is_reduction = shape[0] <= pixels.shape[0] and shape[1] <= pixels.shape[1]
    method = cv2.INTER_AREA if is_reduction else cv2.INTER_LINEAR
    return cv2.resize(pixels, (shape[1], shape[0]), interpolation=method)


def scaling(source: tuple[int, ...], target: tuple[int, ...]) -> Array:
    """Return the 3x3 map of pixel coordinates when a `source` shape is resized to `target`."""
    x_scale = target[1] / source[1]
    y_scale = target[0] / source[0]
    return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])


def warp(
    pixels: Array,
    matrix: Array,
    shape: tuple[int, ...],
    fill: float | None = None,
    shrink: Callable[[Array, tuple[int, ...]], Array] = resize,
) -> Array:
    """Warp affinely, to an image of `shape` whose point p is `pixels` at `matrix` @ p.

    Outside `pixels` it holds `fill`, or else the nearest edge's value. Where the map reduces the
    image enough to alias, `shrink` resizes it first.
    """
    (a, b, x), (c, d, y) = matrix[:2].tolist()
    matrix = np.array([[a, b, x], [c, d, y], [0, 0, 1]])
    step = abs(a * d - b * c) ** 0.5
    if step > MAX_SOURCE_PIXELS_PER_PIXEL:  # bilinear sampling alone would alias
        reduced_shape = tuple(max(1, round(length / step)) for length in pixels.shape[:2])
        matrix = scaling(pixels.shape, reduced_shape) @ matrix
        pixels = shrink(pixels, reduced_shape)
    return cv2.warpAffine(
        pixels,
        matrix[:2],
        (shape[1], shape[0]),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT,
        borderValue=(fill or 0,) * 4,
    )
