"""Shrinkage of each sample's estimated transform towards a typical one, ahead of a matcher.

An estimated transform has its own error, and inherits that of the fixed image's crop. If the moving
images are already framed consistently, this jitter harms a matcher more than a small constant
misalignment does. Training therefore selects the weight that a sample's own transform gets.

Transforms are 3x3 matrices in normalised coordinates, in which a frame spans -½ to ½ on each axis.
"""

from collections.abc import Sequence

import numpy as np

from multibio import Array, Sample
from multibio.toolkit.images import apply_band_pass, grey, resize, scaling, warp

CANDIDATE_WEIGHTS = (1, 0.5, 0)
"""The weights that a sample's own transform may get. A tie selects the first."""
MIN_RELATIVE_GAIN = 0.1
"""The gain in agreement that a positive weight needs, since estimates fail on poor images."""
COMPARISON_SHAPE = (128, 96)
"""The size, in pixels, at which images are compared."""
UNIT_SHAPE = (1, 1)


def normalize_transform(
    matrix: Array, moving_shape: tuple[int, ...], fixed_shape: tuple[int, ...]
) -> Array:
    """Convert a 2x3 transform from fixed to moving pixels into normalised coordinates."""
    homogeneous = np.vstack([matrix, [0, 0, 1]])
    return scaling(moving_shape, UNIT_SHAPE) @ homogeneous @ scaling(UNIT_SHAPE, fixed_shape)


def to_pixel_transform(
    transform: Array, moving_shape: tuple[int, ...], fixed_shape: tuple[int, ...]
) -> Array:
    """Invert `normalize_transform`."""
    return (scaling(UNIT_SHAPE, moving_shape) @ transform @ scaling(fixed_shape, UNIT_SHAPE))[:2]


def shrink_transform(transform: Array, typical_transform: Array, weight: float) -> Array:
    """Interpolate from `typical_transform`, at a `weight` of 0, to `transform`, at 1."""
    return typical_transform + weight * (transform - typical_transform)


def warp_for_comparison(pixels: Array, transform: Array) -> Array:
    """Apply a normalised transform to an image of `COMPARISON_SHAPE`."""
    matrix = to_pixel_transform(transform, COMPARISON_SHAPE, COMPARISON_SHAPE)
    return warp(pixels, matrix, COMPARISON_SHAPE)


def select_transform_weight(
    images: Sequence[Sample], transforms: Array, typical_transform: Array, subjects: Array
) -> float:
    """Return the candidate weight at which each subject's warped `images` agree best."""
    is_genuine_pair = (subjects[:, None] == subjects) & ~np.eye(len(subjects), dtype=bool)
    grey_images = [resize(grey(image.data), COMPARISON_SHAPE) for image in images]
    agreements = {}
    for weight in CANDIDATE_WEIGHTS:
        textures = []
        for pixels, transform in zip(grey_images, transforms, strict=True):
            warped = warp_for_comparison(
                pixels, shrink_transform(transform, typical_transform, weight)
            )
            textures.append(apply_band_pass(warped, 2, 4)[::2, ::2].ravel())
        signs = np.sign(textures)
        agreements[weight] = float((signs @ signs.T)[is_genuine_pair].sum())
    agreements[0] *= 1 + MIN_RELATIVE_GAIN
    return max(agreements, key=agreements.__getitem__)
