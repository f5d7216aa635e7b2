"""Synthetic fingerprints at 500 dpi.

Ridges are grown from noise by Gabor filters that follow an orientation field, and minutiae arise
where the growing regions meet. Cores and deltas define the field. A capture shows part of the
finger, rotated and elastically distorted, with regions that are too dry or too wet.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from multibio import Array
from multibio_synthetic.noise import generate_upsampled_noise

CAPTURE_SHAPE = (320, 272)
"""The height and width of a capture, in pixels."""
MASTER_SIDE_PIXELS = 192
MASTER_SHAPE = (MASTER_SIDE_PIXELS, MASTER_SIDE_PIXELS)
"""The size of a finger's master pattern, which has about half the resolution of a capture."""
MASTER_RIDGE_PERIOD_PIXELS = 4.7
ORIENTATION_COUNT = 12
"""The number of Gabor filters that grow the ridges."""
GROWTH_ITERATIONS = 7
"""The number of times that the noise is filtered."""


@dataclass(frozen=True)
class Finger:
    """The traits that all captures of one finger share."""

    master_pattern: Array
    """From -1 in the valleys to 1 on the ridges."""
    ridge_period: float
    """In pixels of a capture."""


def generate_finger(rng: np.random.Generator) -> Finger:
    """Return a finger with a random ridge pattern."""
    doubled_angles = _generate_orientation_field(rng)
    filter_angles = 2 * np.pi * np.arange(ORIENTATION_COUNT)[:, None, None] / ORIENTATION_COUNT
    filter_weights = np.exp(12 * np.cos(doubled_angles - filter_angles)).astype(np.float32)
    filter_weights /= filter_weights.sum(axis=0)
    pattern = rng.standard_normal(MASTER_SHAPE, np.float32) ** 5  # sparse seeds
    for _ in range(GROWTH_ITERATIONS):
        responses = [cv2.filter2D(pattern, -1, kernel) for kernel in _build_gabor_kernels()]
        pattern = (filter_weights * responses).sum(axis=0)
        pattern = np.tanh(1.5 * pattern / pattern.std())
    return Finger(pattern, ridge_period=rng.uniform(8.5, 10.2))


def render_fingerprint(finger: Finger, rng: np.random.Generator) -> Array:
    """Return one impression, as a uint8 image with dark ridges."""

    def generate_field(scale: int) -> Array:
        return generate_upsampled_noise(rng, scale, CAPTURE_SHAPE)

    y, x = np.indices(CAPTURE_SHAPE, np.float32)
    points = x - CAPTURE_SHAPE[1] / 2 + 1j * (y - CAPTURE_SHAPE[0] / 2)
    distortion = 3 * (generate_field(120) + 1j * generate_field(120))
    translation = complex(*rng.normal(0, 33, 2))
    rotation = np.exp(1j * rng.normal(0, 0.2))
    skin_points = (points + distortion + translation) * rotation
    master_centre = MASTER_SIDE_PIXELS / 2 * (1 + 1j)
    master_points = skin_points * MASTER_RIDGE_PERIOD_PIXELS / finger.ridge_period + master_centre
    master_x = master_points.real.astype(np.float32)
    master_y = master_points.imag.astype(np.float32)
    ridges = cv2.remap(finger.master_pattern, master_x, master_y, cv2.INTER_CUBIC)

    half_width = rng.uniform(75, 130)
    radii = np.hypot(points.real / half_width, points.imag / half_width / 1.25)
    radii += 0.04 * generate_field(40)
    is_on_finger = ridges != 0
    contact = np.clip(8 * (1 - radii), 0, 1) * is_on_finger
    pressure = rng.normal(0, 0.3) + rng.uniform(0.2, 0.7) * generate_field(40)
    grain = rng.uniform(0.4, 1.2) * generate_field(4)
    darkness = contact * (1 + np.tanh(1.5 * (ridges + pressure + grain))) / 2
    pixels = 235 - rng.uniform(130, 210) * darkness + rng.normal(0, 4, CAPTURE_SHAPE)
    return pixels.clip(0, 255).astype(np.uint8)


def _generate_orientation_field(rng: np.random.Generator) -> Array:
    """Return twice the ridge angle, for a loop or, with probability 1/3, a whorl."""
    y, x = np.indices(MASTER_SHAPE) - MASTER_SIDE_PIXELS / 2
    points = x + 1j * y
    delta_sides = rng.permutation([-1, 1])
    core_count = rng.choice([1, 1, 2])
    doubled_angles = np.zeros(MASTER_SHAPE)
    for side in delta_sides[:core_count]:
        core = complex(rng.normal(0, 5), rng.normal(-10, 10))
        delta = complex(side * rng.uniform(25, 60), rng.uniform(35, 70))
        doubled_angles += np.angle(points - core) - np.angle(points - delta)
    return doubled_angles + 0.15 * generate_upsampled_noise(rng, 50, MASTER_SHAPE)


@cache
def _build_gabor_kernels() -> list[Array]:
    return [
        cv2.getGaborKernel(
            ksize=(9, 9),
            sigma=2,
            theta=np.pi * (index / ORIENTATION_COUNT + 0.5),
            lambd=MASTER_RIDGE_PERIOD_PIXELS,
            gamma=1,
            psi=0,
            ktype=cv2.CV_32F,
        )
        for index in range(ORIENTATION_COUNT)
    ]
