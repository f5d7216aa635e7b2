"""What image fusers share: contrast matching, and weighted sums in the wavelet domain."""

from abc import abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np
import pywt
from pydantic import Field, field_validator

from multibio.contracts.components import ImageFuser
from multibio.contracts.errors import Failure, Reason
from multibio.contracts.sample import Array, Sample
from multibio.toolkit.images import compute_intensity_range, grey, is_flat

BOUNDARY_MODE = "periodization"
"""The signal extension of PyWavelets that halves an image's size at each level."""


def match_contrast(images: Sequence[Sample]) -> Array:
    """Bring `images` to their average brightness and contrast, and stack them as (image, y, x).

    A pixel that one image's mask excludes takes the mean of the other images. A flat image raises
    `Failure`, since the result would hold one spectrum, yet face the threshold for a fusion.
    """
    sizes = [f"{image.data.shape[1]}x{image.data.shape[0]}" for image in images]
    if len(set(sizes)) > 1:
        raise Failure(Reason.NOT_ALIGNED, f"images of {' and '.join(sizes)} cannot be fused")
    stack = np.stack([_require_signal(image) for image in images])
    means, sigmas = np.reshape([cv2.meanStdDev(pixels) for pixels in stack], (-1, 2)).T
    for pixels, mean, sigma in zip(stack, means.tolist(), sigmas.tolist(), strict=True):
        pixels -= mean
        pixels *= float(sigmas.mean() / sigma)
        pixels += float(means.mean())
    return _fill_masked_pixels(stack, [image.mask for image in images])


def _require_signal(image: Sample) -> Array:
    """The grey image. Raises `Failure` if its valid region is flat, apart from outlier pixels."""
    pixels = grey(image.data)
    valid_pixels = pixels if image.mask is None else pixels[image.mask.astype(bool)]
    if is_flat(*compute_intensity_range(valid_pixels)):
        raise Failure(Reason.NO_SIGNAL, "an image to be fused is flat, as from a dead camera")
    return pixels


def _fill_masked_pixels(stack: Array, masks: Sequence[Array | None]) -> Array:
    """Replace each invalid pixel by the mean of the images that are valid there, if any are."""
    if all(mask is None or mask.all() for mask in masks):
        return stack
    full_mask = np.ones(stack.shape[1:], bool)
    is_valid = np.stack([full_mask if mask is None else mask for mask in masks])
    valid_counts = is_valid.sum(axis=0, dtype=np.float32)
    valid_mean = (stack * is_valid).sum(axis=0) / np.maximum(valid_counts, 1)
    return np.where(is_valid | ~is_valid.any(axis=0), stack, valid_mean)


class WaveletFuser(ImageFuser):
    """Fuses two images as a weighted sum of their wavelet coefficients.

    A subclass writes `weights`. The second image gets 1 minus the first one's weight.
    """

    arity = (2, 2)

    wavelet: str = "db2"
    """A discrete wavelet of PyWavelets."""
    levels: int = Field(3, ge=1, le=8)
    """The depth of the transform."""

    @field_validator("wavelet")
    @classmethod
    def _validate_wavelet(cls, name: str) -> str:
        if name not in pywt.wavelist(kind="discrete"):
            raise ValueError("not a discrete wavelet; try haar, db2, sym4 or bior4.4")
        return name

    @abstractmethod
    def weights(self, images: Sequence[Sample], bands: list[Array]) -> Sequence[Array | float]:
        """The first image's weight in each of `bands`, broadcastable to (subbands, y, x).

        `bands` is the result of `decompose(images)`.
        """

    def decompose(self, images: Sequence[Sample]) -> list[Array]:
        """The wavelet bands of `images`: the approximation, then the details, coarse first.

        Each band is shaped (image, subbands, y, x).
        """
        approximation = match_contrast(images[:2])
        detail_bands = []
        for _ in range(self.levels):
            approximation, details = pywt.dwt2(approximation, self.wavelet, BOUNDARY_MODE)
            detail_bands.append(np.stack(details, axis=1))
        return [approximation[:, None], *reversed(detail_bands)]

    def fuse(self, images: Sequence[Sample]) -> Sample:
        bands = self.decompose(images)
        approximation, *detail_bands = (
            (second + weight * (first - second)).astype(np.float32)
            for weight, (first, second) in zip(self.weights(images, bands), bands, strict=True)
        )
        coefficients = [approximation[0], *map(tuple, detail_bands)]
        pixels = pywt.waverec2(coefficients, self.wavelet, BOUNDARY_MODE)
        height, width = images[0].data.shape[:2]
        return images[0].derive(pixels[:height, :width])
