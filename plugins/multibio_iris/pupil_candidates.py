"""A coarse search for the pupil: the best dark disc at each scale of an image pyramid."""

from operator import itemgetter

import cv2
import numpy as np

from multibio import Array
from multibio.toolkit.images import resize, scaling
from multibio_iris.geometry import Boundary

RELATIVE_RADII = np.geomspace(1 / 40, 1 / 3, 20)
"""The pupil radii that are tried, as fractions of the image's shorter side."""
FILTER_RADIUS_PIXELS = 4.0
"""For each radius, the image is resized so that the pupil would have this one."""
SCALES_PER_PYRAMID_LEVEL = 6
"""The number of scales that are resized from one copy of the image."""
FILTER_TOP_WEIGHT = 0.3
"""The weight of the top of the filter's ring, where the upper eyelid may cover the pupil."""
HALF_SATURATION_GRADIENT = 0.02
"""The gradient, in grey levels per pixel, at which an edge has half its full weight."""
DUPLICATE_DISTANCE_RADII = 0.4
"""Two discs are duplicates if their centres and radii differ by less than this in total."""


def find_dark_discs(pixels: Array, count: int) -> list[Boundary]:
    """Return up to `count` distinct candidates for the pupil, the best first."""
    pyramid_level = pixels
    scored_discs = []
    for index, radius in enumerate(RELATIVE_RADII * min(pixels.shape)):
        shape = tuple(round(side * FILTER_RADIUS_PIXELS / radius) for side in pixels.shape)
        resized = resize(pyramid_level, shape)
        if index % SCALES_PER_PYRAMID_LEVEL == 0 and resized.size < pyramid_level.size:
            pyramid_level = resized  # the next scales are faster to resize from this one
        _, score, _, location = cv2.minMaxLoc(_compute_disc_response(resized))
        x, y, _ = scaling(resized.shape, pixels.shape) @ [*location, 1]
        scored_discs.append((score, Boundary(complex(x, y), radius)))

    distinct_discs: list[Boundary] = []
    for _, disc in sorted(scored_discs, key=itemgetter(0), reverse=True):
        if not any(_is_duplicate(disc, other) for other in distinct_discs):
            distinct_discs.append(disc)
    return distinct_discs[:count]


def _compute_disc_response(pixels: Array) -> Array:
    """Return the gradient's outward flux through a ring around each pixel, minus its brightness."""
    y, x = np.mgrid[-5:6, -5:6].astype(np.float32)
    ring = np.maximum(1 - abs(np.hypot(x, y) - FILTER_RADIUS_PIXELS), 0)
    ring[y < -1] *= FILTER_TOP_WEIGHT
    ring /= FILTER_RADIUS_PIXELS * ring.sum()

    opened = cv2.morphologyEx(pixels, cv2.MORPH_OPEN, np.ones((3, 3)))  # removes highlights
    gradient_x = cv2.Sobel(opened, -1, 1, 0, scale=1 / 8)
    gradient_y = cv2.Sobel(opened, -1, 0, 1, scale=1 / 8)
    divisor = cv2.magnitude(gradient_x, gradient_y) + HALF_SATURATION_GRADIENT
    flux_x = cv2.filter2D(gradient_x / divisor, -1, ring * x)
    flux_y = cv2.filter2D(gradient_y / divisor, -1, ring * y)
    return flux_x + flux_y - cv2.blur(opened, (5, 5))


def _is_duplicate(first: Boundary, second: Boundary) -> bool:
    distance = abs(first.centre - second.centre) + abs(first.radius - second.radius)
    return distance < DUPLICATE_DISTANCE_RADII * max(first.radius, second.radius)
