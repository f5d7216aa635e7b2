"""The features that registration compares, at several resolutions.

A pyramid level has four channels: the grey level, the two components of the edge orientation, and
the valid fraction of the pixel.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from multibio import Array
from multibio.toolkit.images import resize
from multibio_nmi.validation import MaskedImage

type Shape = tuple[int, int]

LEVEL_SIGMA_PIXELS = 0.7
"""The σ of the Gaussian that smooths a level, in that level's pixels."""
EDGE_HALF_SATURATION_RATIO = 5.0
"""The squared gradient at which an edge has weight ½, relative to the image's median."""
BASE_POINT_COUNT = 3000
PIXELS_PER_POINT = 4
"""A level is sampled at up to `BASE_POINT_COUNT` points, or at this density if that gives more."""


def _resample_level(pixels: Array, shape: Shape) -> Array:
    return cv2.GaussianBlur(resize(pixels, shape), (0, 0), LEVEL_SIGMA_PIXELS)


def _compute_orientation(pixels: Array, valid_mask: Array) -> tuple[Array, Array]:
    """Return the gradient with its angle doubled, since an edge may change sign between spectra.

    Its length saturates at 1, so that a strong edge in only one spectrum cannot dominate.
    """
    gradient_x = cv2.Scharr(pixels, -1, 1, 0)
    gradient_y = cv2.Scharr(pixels, -1, 0, 1)
    energy_x = gradient_x * gradient_x
    energy_y = gradient_y * gradient_y
    energy = energy_x + energy_y
    typical_energy = np.median(energy[valid_mask]) + 1e-4 * energy.mean() + 1e-20
    weights = valid_mask / (energy + EDGE_HALF_SATURATION_RATIO * typical_energy)
    return (energy_x - energy_y) * weights, 2 * gradient_x * gradient_y * weights


def build_pyramid(image: MaskedImage, shapes: Sequence[Shape]) -> list[Array]:
    """Return one level for each of `shapes`, which run from coarse to fine.

    Orientations are computed on the finest level and then downsampled. At a low resolution, thin
    edges, which the spectra share, would vanish, and shading, which differs, would dominate.
    """
    coverage = _resample_level(image.valid_mask.astype(np.float32), shapes[-1])
    pixels = _resample_level(image.pixels, shapes[-1]) / np.maximum(coverage, 1e-6)
    valid_mask = coverage > coverage.max() / 2
    orientation = _compute_orientation(pixels, valid_mask)
    features = cv2.merge([pixels.clip(0, 1), *orientation, np.float32(valid_mask)])
    return [_resample_level(features, shape) for shape in shapes]


def sample_points(level: Array) -> Array:
    """Return a sample of the valid pixels of a level of the fixed image, one per row.

    The columns are x and y from the centre, the grey level, and the two orientation components.
    """
    height, width = level.shape[:2]
    indices = np.flatnonzero(level[..., 3] > 0.5)
    max_count = max(BASE_POINT_COUNT, height * width // PIXELS_PER_POINT)
    if len(indices) > max_count:
        # Unlike a constant stride, a golden-ratio sequence cannot alias with the row length.
        fractions, _ = np.modf(np.arange(max_count) * (5**0.5 - 1) / 2)
        indices = indices[np.sort(fractions * len(indices)).astype(int)]
    y, x = np.divmod(indices, width)
    features = level.reshape(-1, 4).take(indices, axis=0)[:, :3]
    return np.column_stack([x - (width - 1) / 2, y - (height - 1) / 2, features]).astype(np.float32)


def apply_border_taper(points: Array, shape: Shape, margin_fraction: float) -> Array:
    """Return `points` with their orientation tapered to 0 over `margin_fraction` of each side."""
    border_distances = 0.5 - abs(points[:, :2]) / shape[::-1]
    taper_x, taper_y = np.sin(np.pi / 2 * np.minimum(border_distances / margin_fraction, 1)).T ** 2
    tapered_points = points.copy()
    tapered_points[:, 3:] *= (taper_x * taper_y)[:, np.newaxis]
    return tapered_points
