"""Paper A's covariates and others, as seeded alterations of one probe's 8-bit grey pixels.

`SEEN_COVARIATES` resemble the degradations that `gsvm` generates for its training, and
`UNSEEN_COVARIATES` do not.
"""

from collections.abc import Callable

import cv2
import numpy as np
from artefacts import apply_jpeg_compression, blur_image, fill_box, scale_intensity
from numpy.random import Generator

from multibio import Array

type Covariate = Callable[[Array, Generator], Array]


def add_noise(pixels: Array, rng: Generator, sigma: float, gain: Array | float = 1.0) -> Array:
    return scale_intensity(pixels, gain, rng.normal(0, sigma, pixels.shape))


def add_strong_noise(pixels: Array, rng: Generator) -> Array:
    return add_noise(pixels, rng, sigma=rng.uniform(8, 20))


def apply_low_light(pixels: Array, rng: Generator) -> Array:
    return add_noise(pixels, rng, sigma=rng.uniform(1.5, 3), gain=rng.uniform(0.08, 0.2))


def apply_defocus(pixels: Array, rng: Generator) -> Array:
    return add_noise(blur_image(pixels, sigma=rng.uniform(2, 3.5)), rng, sigma=2)


def add_shadow(pixels: Array, rng: Generator) -> Array:
    direction = rng.choice([-1, 1])
    illumination = 1 / (1 + np.exp(np.linspace(-12, 12, pixels.shape[1]) * direction))
    return add_noise(pixels, rng, sigma=2, gain=0.03 + 0.97 * illumination)


def draw_lenses(pixels: Array, rng: Generator, get_level: Callable[[Array], float]) -> Array:
    height, width = pixels.shape
    pixels = pixels.copy()
    centre_y = int(rng.uniform(0.27, 0.33) * height)
    axes = (int(0.2 * width), height // 10)
    for x_fraction in (0.26, 0.74):
        centre = (int(x_fraction * width), centre_y)
        cv2.ellipse(pixels, centre, axes, 0, 0, 360, get_level(pixels), cv2.FILLED)
    return pixels


def draw_sunglasses(pixels: Array, rng: Generator) -> Array:
    return draw_lenses(pixels, rng, lambda _: 15)


def draw_thermal_glasses(pixels: Array, rng: Generator) -> Array:
    return draw_lenses(pixels, rng, lambda image: 0.75 * np.median(image))


def draw_scarf(pixels: Array, rng: Generator) -> Array:
    """Cover the mouth and the chin with the texture of woven cloth."""
    texture = blur_image(rng.normal(size=pixels.shape), 1.5)
    cloth = scale_intensity(texture, gain=90, offset=0.8 * pixels.mean())
    is_covered = fill_box(np.zeros_like(pixels), (rng.uniform(0.6, 0.7), 1, 0, 1), level=1)
    return np.where(is_covered, cloth, pixels)


def add_column_offsets(pixels: Array, rng: Generator) -> Array:
    """Add the fixed-pattern noise of a sensor that is not calibrated."""
    offsets = rng.normal(0, rng.uniform(6, 14), pixels.shape[1])
    return scale_intensity(pixels, gain=1, offset=offsets)


def add_impulse_noise(pixels: Array, rng: Generator) -> Array:
    is_corrupted = rng.random(pixels.shape) < rng.uniform(0.02, 0.05)
    return np.where(is_corrupted, rng.choice([0, 255], pixels.shape), pixels).astype(np.uint8)


def add_glare(pixels: Array, rng: Generator) -> Array:
    return scale_intensity(pixels, gain=rng.uniform(300, 400) / np.quantile(pixels, 0.6).clip(1))


def apply_strong_compression(pixels: Array, rng: Generator) -> Array:
    return apply_jpeg_compression(pixels, quality=int(rng.integers(5, 10)))


SEEN_COVARIATES: dict[str, dict[str, Covariate]] = {
    "visible": {
        "dark": apply_low_light,
        "shadow": add_shadow,
        "blur": apply_defocus,
        "sunglasses": draw_sunglasses,
    },
    "thermal": {"noise": add_strong_noise, "blur": apply_defocus, "glasses": draw_thermal_glasses},
}
UNSEEN_COVARIATES: dict[str, dict[str, Covariate]] = {
    "visible": {
        "scarf": draw_scarf,
        "glare": add_glare,
        "specks": add_impulse_noise,
        "JPEG": apply_strong_compression,
    },
    "thermal": {"scarf": draw_scarf, "columns": add_column_offsets},
}
