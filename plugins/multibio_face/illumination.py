"""Illumination normalisation by the method of Tan and Triggs.

Its stages are gamma correction, a difference of Gaussians, and contrast equalisation.
"""

from typing import ClassVar

import cv2
import numpy as np
from pydantic import Field

from multibio import Array, Preprocessor, Sample
from multibio.toolkit.images import apply_band_pass, grey

ALPHA = 0.1
"""The exponent α of the contrast's power mean, which reduces the influence of large values."""
TAU = 10.0
"""The threshold τ at which large values are truncated, in multiples of the mean contrast."""
EPSILON = 1e-6
"""Prevents division by zero on a flat image."""


def raise_to_power(values: Array, exponent: float) -> Array:
    """Compute `values ** exponent` for non-negative values, several times faster than `**`."""
    with np.errstate(divide="ignore"):
        return np.exp(exponent * np.log(values))


def normalize_contrast(pixels: Array) -> Array:
    """Divide by a two-stage robust mean of the contrast, then compress to the range -1 to 1."""
    powers = raise_to_power(np.abs(pixels), ALPHA)
    mean_contrast = cv2.mean(powers)[0] ** (1 / ALPHA) + EPSILON
    truncated_powers = np.minimum(powers, (TAU * mean_contrast) ** ALPHA)
    truncated_mean = cv2.mean(truncated_powers)[0] ** (1 / ALPHA) + EPSILON * mean_contrast
    return np.tanh(pixels / (TAU * truncated_mean))


class Illumination(Preprocessor):
    """Removes shading and shadows (Tan and Triggs), leaving texture around mid-grey."""

    takes: ClassVar[str | None] = "image"

    gamma: float = Field(0.2, gt=0, le=4)
    """The exponent of the gamma correction, which brightens dark regions; 1 disables it."""
    inner: float = Field(1.0, gt=0, le=32)
    """The σ, in pixels, of the Gaussian that removes noise."""
    outer: float = Field(2.0, gt=0, le=64)
    """The σ, in pixels, of the Gaussian that estimates the shading."""

    def process(self, image: Sample) -> Sample:
        pixels = grey(image.data)
        black_level = min(pixels.min(), 0)  # a signed image's minimum is its black
        corrected = raise_to_power(pixels - black_level, self.gamma)
        texture = normalize_contrast(apply_band_pass(corrected, self.inner, self.outer))
        return image.derive((texture + 1) / 2, image.mask)
