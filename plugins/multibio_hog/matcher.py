"""Histograms of oriented gradients (HOG) on large, overlapping cells.

Coarse cells describe the shape of a head and its features. They tolerate changes of pose on which
the matchers of fine texture fail.
"""

from functools import lru_cache
from typing import ClassVar

import cv2
import numpy as np
from pydantic import Field

from multibio import Array, Sample
from multibio.toolkit.images import require_texture
from multibio.toolkit.whitening import WhitenedMatcher

NOISE_SIGMA_PIXELS = 1
"""The σ of the Gaussian that is applied first."""
POOLING_SIGMA_CELLS = 0.6
"""The σ of the Gaussian that pools pixels into a cell."""
ENERGY_FLOOR_FRACTION = 0.3
"""The fraction of the mean energy that is added to each cell's, so flat cells are not amplified."""


def compute_orientation_planes(pixels: Array, orientation_count: int) -> Array:
    """Return the square root of each gradient's magnitude, split between its two nearest bins.

    The result has the shape (orientation_count, height, width).
    """
    gradient_x = cv2.Sobel(pixels, cv2.CV_32F, 1, 0, ksize=1)
    gradient_y = cv2.Sobel(pixels, cv2.CV_32F, 0, 1, ksize=1)
    magnitudes, angles = cv2.cartToPolar(gradient_x, gradient_y)
    votes = np.sqrt(magnitudes.ravel())
    bin_positions = angles.ravel() * np.float32(orientation_count / (2 * np.pi))
    lower_bins = np.floor(bin_positions)
    fractions = bin_positions - lower_bins
    indices = lower_bins.astype(np.intp) * pixels.size + np.arange(pixels.size)
    planes = np.zeros(orientation_count * pixels.size, np.float32)
    planes.put(indices, votes * (1 - fractions), mode="wrap")
    planes.put(indices + pixels.size, votes * fractions, mode="wrap")
    return planes.reshape(orientation_count, *pixels.shape)


@lru_cache
def _build_pooling_matrix(cell_count: int, pixel_count: int) -> Array:
    """Return each cell's Gaussian weights for the pixels along one axis. Each row sums to 1."""
    pixel_centres = (np.arange(pixel_count) + 0.5) * cell_count / pixel_count
    cell_centres = np.arange(cell_count)[:, None] + 0.5
    weights = np.exp(-(((pixel_centres - cell_centres) / POOLING_SIGMA_CELLS) ** 2) / 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


class WhitenedHog(WhitenedMatcher):
    """Coarse gradient histograms, whitened by within-subject covariance, compared by cosine.

    It takes aligned crops of one size, which it does not resize, and ignores their masks.
    """

    takes: ClassVar[str | None] = "image"

    rows: int = Field(8, ge=1, le=64)
    """The number of rows of cells."""
    columns: int = Field(6, ge=1, le=64)
    """The number of columns of cells."""
    orientations: int = Field(16, ge=2, le=64)
    """The number of gradient direction bins, over 360°."""

    def extract(self, image: Sample) -> Array:
        pixels = cv2.GaussianBlur(require_texture(image.data), (0, 0), NOISE_SIGMA_PIXELS)
        planes = compute_orientation_planes(pixels, self.orientations)
        row_pooling = _build_pooling_matrix(self.rows, pixels.shape[0])
        column_pooling = _build_pooling_matrix(self.columns, pixels.shape[1])
        histograms = row_pooling @ planes @ column_pooling.T
        energies = histograms.sum(axis=0)
        return np.sqrt(histograms / (energies + ENERGY_FLOOR_FRACTION * energies.mean()))

    def excess(self, features: Array) -> float:
        """Return the mean relative cell energy that `features` imply, minus its expected value, 1.

        A cell with relative energy e has the squared norm e / (e + ENERGY_FLOOR_FRACTION).
        """
        squared_norms = np.square(features).reshape(self.orientations, -1).sum(axis=0)
        energies = ENERGY_FLOOR_FRACTION * squared_norms / np.maximum(1 - squared_norms, 1e-6)
        return float(np.mean(energies)) - 1
