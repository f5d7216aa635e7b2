"""Spatially correlated random fields."""

import cv2
import numpy as np

from multibio import Array


def generate_blurred_noise(rng: np.random.Generator, sigma: float, shape: tuple[int, int]) -> Array:
    """Return white noise, blurred by a Gaussian of `sigma` pixels and scaled to unit variance."""
    noise = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), sigma)
    return noise / noise.std()


def generate_upsampled_noise(rng: np.random.Generator, scale: int, shape: tuple[int, int]) -> Array:
    """Return smooth noise of about unit variance, whose features are `scale` pixels wide."""
    coarse = rng.standard_normal((shape[0] // scale + 2, shape[1] // scale + 2), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)
