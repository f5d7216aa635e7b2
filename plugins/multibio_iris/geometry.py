"""Closed curves in an image, and sampling and filtering along them. A point is x + iy."""

from typing import NamedTuple

import cv2
import numpy as np

from multibio import Array

BORDER_DIVISOR = 60
"""The image's shorter side divided by this is the width of the border that is ignored."""


class Boundary(NamedTuple):
    """A circle whose radius is modulated by a Fourier series in the angle."""

    centre: complex
    radius: float
    harmonics: tuple[complex, ...] = ()
    """The coefficients of order 2 (an ellipse), 3 and so on, in pixels."""

    def compute_radii(self, directions: Array) -> Array:
        """Return the distance from the centre to the boundary, along each unit vector."""
        radii = np.full(directions.shape, self.radius)
        for order, coefficient in enumerate(self.harmonics, 2):
            radii = radii + (coefficient * directions**order).real
        return radii

    def compute_points(self, directions: Array, scale: Array | float = 1.0) -> Array:
        """Return the boundary's point along each unit vector, at `scale` times its radius."""
        return self.centre + scale * self.compute_radii(directions) * directions


def build_directions(count: int) -> Array:
    """Return unit vectors around the circle, clockwise on the screen from the positive x axis."""
    return np.exp(2j * np.pi * np.arange(count) / count)


def sample_image(pixels: Array, points: Array) -> Array:
    """Interpolate the image at a grid of points. Its border is replicated outwards."""
    x, y = points.real.astype(np.float32), points.imag.astype(np.float32)
    return cv2.remap(pixels, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def is_inside_image(points: Array, shape: tuple[int, ...]) -> Array:
    """Return whether each point is inside the image's border, in which sensors leave lines."""
    x, y = points.real, points.imag
    margin = min(shape) / BORDER_DIVISOR
    return (x > margin) & (x < shape[1] - margin) & (y > margin) & (y < shape[0] - margin)


def blur_image(pixels: Array, vertical_sigma: float, horizontal_sigma: float) -> Array:
    return cv2.GaussianBlur(pixels, (0, 0), sigmaX=horizontal_sigma, sigmaY=vertical_sigma)


def blur_polar_image(pixels: Array, radial_sigma: float, angular_sigma: float) -> Array:
    """Blur an image whose rows are radii and whose columns are angles, which wrap around."""
    padding = int(4 * angular_sigma) + 1
    padded = np.pad(pixels, ((0, 0), (padding, padding)), "wrap")
    return blur_image(padded, radial_sigma, angular_sigma)[:, padding:-padding]


def subtract_local_mean(
    pixels: Array, mask: Array, radial_sigma: float, angular_sigma: float
) -> Array:
    """Subtract from a polar image the Gaussian mean of its pixels within `mask`."""
    weights = mask.astype(np.float32)
    weighted_sum = blur_polar_image(pixels * weights, radial_sigma, angular_sigma)
    total_weight = blur_polar_image(weights, radial_sigma, angular_sigma)
    return pixels - weighted_sum / (total_weight + 1e-6)
