"""Normalisation of an image's range, and rejection of an image with no structure to register."""

from math import ceil, prod, sqrt
from typing import NamedTuple

import cv2
import numpy as np

from multibio import Array, Failure, Reason, Sample
from multibio.toolkit.images import compute_intensity_range, grey, is_flat, resize

MAX_PIXEL_COUNT = 2_000_000
"""A larger image is shrunk first, which leaves it many times the size of the finest level."""
BLOCKS_PER_SIDE = 48
"""The approximate resolution of the autocorrelation. Block means average sensor noise away."""
MIN_AUTOCORRELATION = 0.15
"""The minimum correlation of neighbouring blocks in a usable image. That of white noise is 0."""
STANDARD_ERROR_COUNT = 3
"""The number of standard errors that are subtracted from the estimated autocorrelation."""


class MaskedImage(NamedTuple):
    """Grey levels from 0 to 1, which are 0 where `valid_mask` is False."""

    pixels: Array
    valid_mask: Array


def _estimate_autocorrelation(pixels: Array, valid_mask: Array) -> float:
    """Return a lower confidence bound on the correlation between neighbouring blocks."""
    block_side = max(1, min(pixels.shape) // BLOCKS_PER_SIDE)
    centred = np.where(valid_mask, pixels - pixels[valid_mask].mean(), 0)
    blocks = cv2.blur(centred, (block_side, block_side))[::block_side, ::block_side]
    horizontal_sum = (blocks[:, 1:] * blocks[:, :-1]).sum()
    vertical_sum = (blocks[1:] * blocks[:-1]).sum()
    correlation = (horizontal_sum + vertical_sum) / (2 * (blocks**2).sum() + 1e-20)
    pair_count = 2 * valid_mask.sum() / block_side**2
    return float(correlation - STANDARD_ERROR_COUNT / np.sqrt(pair_count))


def validate_image(image: Sample, role: str) -> MaskedImage:
    """Return the normalised image. If it is blank or noise, raise a `Failure` that names `role`."""
    factor = min(1, sqrt(MAX_PIXEL_COUNT / prod(image.data.shape[:2])))
    shape = tuple(ceil(factor * side) for side in image.data.shape[:2])
    pixels = grey(resize(image.data, shape))
    valid_mask = np.isfinite(pixels)
    if image.mask is not None:
        valid_mask &= resize(image.mask.astype(bool) * np.uint8(255), shape) == 255

    low, high = compute_intensity_range(pixels[valid_mask])
    if is_flat(low, high):
        raise Failure(Reason.NO_SIGNAL, f"the {role} image is blank")
    pixels = (np.where(valid_mask, pixels, low).clip(low, high) - low) / (high - low)
    autocorrelation = _estimate_autocorrelation(pixels, valid_mask)
    if autocorrelation < MIN_AUTOCORRELATION:
        raise Failure(
            Reason.NO_SIGNAL,
            f"the {role} image is indistinguishable from noise: its spatial autocorrelation is "
            f"{autocorrelation:.2f}, below the minimum of {MIN_AUTOCORRELATION}",
        )
    return MaskedImage(pixels, valid_mask)
