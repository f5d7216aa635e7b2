"""Image fusion with constant weights."""

from collections.abc import Sequence

from pydantic import Field

from multibio import Array, ImageFuser, Sample
from multibio.toolkit.fusion import WaveletFuser, match_contrast


class Average(ImageFuser):
    """The mean of the images, once they have a common contrast."""

    def fuse(self, images: Sequence[Sample]) -> Sample:
        return images[0].derive(match_contrast(images).mean(axis=0))


class Kong(WaveletFuser):
    """Wavelet fusion with one constant weight for the approximation and one for the details.

    It stands for the method of Kong et al., a baseline in Singh, Vatsa and Noore (2008). The
    weights are our own; 0.5 for both is the plain average.
    """

    approximation: float = Field(0.3, ge=0, le=1)
    """The first image's weight in the approximation."""
    detail: float = Field(0.4, ge=0, le=1)
    """The first image's weight in the details."""

    def weights(self, images: Sequence[Sample], bands: list[Array]) -> list[float]:
        return [self.approximation] + [self.detail] * self.levels
