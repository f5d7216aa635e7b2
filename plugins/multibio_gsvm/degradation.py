"""Seeded degradations of training images, whose grey levels run from 0 to 1.

Each affects some windows or all of them.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from multibio import Array
from multibio.toolkit.images import resize

MAX_SENSOR_LEVEL = 255
"""The highest grey level of the simulated sensor."""


def _simulate_sensor(pixels: Array, rng: Generator, noise_sigma: float) -> Array:
    """Add Gaussian noise, clip and quantise."""
    noisy = rng.normal(pixels, noise_sigma).clip(0, 1)
    return np.rint(MAX_SENSOR_LEVEL * noisy).astype(np.float32) / MAX_SENSOR_LEVEL


def simulate_underexposure(pixels: Array, rng: Generator) -> Array:
    exposure = rng.uniform(0.03, 0.3)
    return _simulate_sensor(pixels * exposure, rng, noise_sigma=rng.uniform(0.003, 0.015))


def simulate_shadow(pixels: Array, rng: Generator) -> Array:
    """Darken about half of the image, where a smooth random field is below its median."""
    field = resize(rng.normal(size=(4, 3)), pixels.shape)
    min_illumination = rng.uniform(0.01, 0.1)
    illumination = (0.5 + 4 * (field - np.median(field))).clip(min_illumination, 1)
    return _simulate_sensor(pixels * illumination, rng, noise_sigma=rng.uniform(0.003, 0.012))


def simulate_blur(pixels: Array, rng: Generator) -> Array:
    blur_sigma = rng.uniform(0.015, 0.045) * min(pixels.shape)
    noise_sigma = rng.uniform(0, 0.04) ** 2 * 25  # up to 0.04, and usually much less
    return _simulate_sensor(cv2.GaussianBlur(pixels, (0, 0), blur_sigma), rng, noise_sigma)


def simulate_noise(pixels: Array, rng: Generator) -> Array:
    """Add grain of one or two pixels, as from a thermal sensor whose image is enlarged."""
    grain_size = rng.uniform(1, 2)
    grain = rng.normal(size=np.ceil(np.divide(pixels.shape, grain_size)).astype(int))
    amplitude = rng.uniform(0.03, 0.25)
    return _simulate_sensor(pixels + amplitude * resize(grain, pixels.shape), rng, noise_sigma=0)


def simulate_occlusion(pixels: Array, rng: Generator) -> Array:
    """Draw two flat ellipses, as glasses appear to a thermal camera."""
    occluded = pixels.copy()
    image_size = np.array(pixels.shape[::-1])
    grey_level = rng.uniform() ** 2
    for _ in range(2):
        centre = image_size * rng.uniform(0.15, 0.85, 2)
        radii = image_size * rng.uniform(0.1, 0.3, 2)
        cv2.ellipse(occluded, (centre, 2 * radii, 0), grey_level, cv2.FILLED)
    return occluded


DEGRADATIONS = (
    simulate_underexposure,
    simulate_shadow,
    simulate_blur,
    simulate_noise,
    simulate_occlusion,
)


def generate_variants(images: Sequence[Array], seed: int) -> Array:
    """Each image, and then its degraded copies: (images, variants, y, x)."""
    rng = np.random.default_rng(seed)
    variants = []
    for pixels in images:
        degraded_copies = [degrade(pixels, rng) for degrade in DEGRADATIONS]
        variants.append([pixels, *degraded_copies])
    return np.array(variants)
