"""Image matching on regional histograms of local binary patterns (LBP).

It is the first matcher of Vatsa, Singh, Noore and Ross (2010).
"""

import math
from functools import cached_property
from typing import Annotated, ClassVar, Literal

import cv2
import numpy as np
from pydantic import Field

from multibio import Array, Examples, Failure, InputError, Matcher, Reason, Sample, State, Templates
from multibio.toolkit.images import require_texture
from multibio.toolkit.subsets import subsample_by_class
from multibio.toolkit.whitening import WhitenedMatcher
from multibio_lbp.kernels import compute_chi_square, compute_codes, compute_histograms

QUANTIZATION_STEP = 1 / 65535
"""The resolution of a histogram stored as uint16. A search is limited by memory bandwidth."""
MAX_TRIALS_PER_CLASS = 500
"""The number of genuine, and of impostor, training trials from which the weights are learned."""

Count = Annotated[int, Field(ge=1, le=64)]


class LbpHistogramMatcher(Matcher):
    """The feature extraction that both LBP matchers share."""

    takes: ClassVar[str | None] = "image"

    radius: Count = 2
    """The distance, in pixels, from a pixel to its 8 neighbours."""
    regions: tuple[Count, Count] = (7, 7)
    """The rows and columns of regions, each with its own histogram."""
    blur: float = Field(0.0, ge=0, le=16)
    """The σ, in pixels, of a Gaussian that is applied first."""

    @property
    def region_count(self) -> int:
        return math.prod(self.regions)

    def extract(self, image: Sample) -> Array:
        pixels = require_texture(image.data)
        height, width = pixels.shape
        min_height, min_width = (count + 2 * self.radius for count in self.regions)
        if height < min_height or width < min_width:
            raise Failure(
                Reason.LOW_QUALITY,
                f"the image of {height}x{width} pixels is too small: regions={list(self.regions)} "
                f"with radius={self.radius} needs {min_height}x{min_width}",
            )
        if self.blur:
            pixels = cv2.GaussianBlur(pixels, (0, 0), self.blur)
        codes = compute_codes(np.array(pixels, order="C"), self.radius)
        return compute_histograms(codes, *self.regions)


class Lbp(LbpHistogramMatcher):
    """Uniform local binary patterns on a grid of regions, compared by weighted χ².

    It takes aligned crops of one size, which it does not resize, and ignores their masks.
    """

    direction = "distance"

    weights: Literal["learned", "equal"] = "learned"
    """Whether each region is weighted by how well it discriminates between training subjects."""

    @property
    def learns(self) -> bool:
        return self.weights == "learned"

    def fit(self, examples: Examples[Array]) -> State:
        trial_indices = subsample_by_class(MAX_TRIALS_PER_CLASS, examples.genuine)
        item_indices, pairs = np.unique(examples.pairs[trial_indices], return_inverse=True)
        pairs = pairs.reshape(-1, 2)
        templates = [
            _quantize_histograms(examples.items[index], QUANTIZATION_STEP) for index in item_indices
        ]
        histograms_by_region = np.stack(templates, axis=1)
        distances = QUANTIZATION_STEP * np.array(
            [compute_chi_square(region, region, pairs) for region in histograms_by_region]
        )
        return {"weights": _compute_region_weights(distances, examples.genuine[trial_indices])}

    def project(self, template: Array) -> Array:
        if self.learns:
            # χ² is linear in a factor common to both histograms, so templates can hold the weights.
            template = template * self.state["weights"][:, None]
        return _quantize_histograms(template.ravel(), self._quantization_step)

    def search_vectors(self, templates: Array) -> Array:
        """Their dot product rises as the Hellinger distance, which approximates χ², falls."""
        return np.sqrt(templates, dtype=np.float32)

    def unproject(self, template: Array) -> Array:
        return template.reshape(self.region_count, -1)

    def compare(self, reference: Array, probe: Array) -> float:
        return self.compare_pairs([reference.ravel()], [probe.ravel()], np.zeros((1, 2), int))[0]

    def compare_pairs(self, references: Templates, probes: Templates, pairs: Array) -> Array:
        references, probes = np.asarray(references), np.asarray(probes)
        if references.dtype != np.uint16 or probes.dtype != np.uint16:
            raise InputError(
                "LBP templates must pass through `project` before they are compared: expected "
                f"uint16, got {references.dtype} references and {probes.dtype} probes"
            )
        return compute_chi_square(references, probes, pairs) * self._quantization_step

    @cached_property
    def _quantization_step(self) -> float:
        """The step at which the histogram with the largest weight fills the range of uint16."""
        max_weight = float(self.state["weights"].max()) if self.learns else 1
        return max_weight * QUANTIZATION_STEP


class WhitenedLbp(LbpHistogramMatcher, WhitenedMatcher):
    """Square roots of LBP histograms, whitened by within-subject covariance, compared by cosine.

    It takes aligned crops of one size, which it does not resize, and ignores their masks.
    """

    def extract(self, image: Sample) -> Array:
        return np.sqrt(super().extract(image))

    def unproject(self, template: Array) -> Array | None:
        features = super().unproject(template)
        return None if features is None else features.reshape(self.region_count, -1)

    def excess(self, features: Array) -> float:
        """Return the squared norm of `features` minus its expected value, which is 1 per region."""
        return float(features @ features) - self.region_count


def _quantize_histograms(histograms: Array, step: float) -> Array:
    return np.rint(histograms / step).astype(np.uint16)


def _compute_region_weights(distances: Array, genuine: Array) -> Array:
    """Return Fisher's weight for each region, scaled to a mean of 1.

    `distances` has the shape (regions, trials), and `genuine` labels the trials.
    """
    genuine_distances, impostor_distances = distances[:, genuine], distances[:, ~genuine]
    separations = impostor_distances.mean(axis=1) - genuine_distances.mean(axis=1)
    variances = genuine_distances.var(axis=1) + impostor_distances.var(axis=1)
    # Adding the mean variance prevents a region with almost no training variance from dominating.
    weights = separations / (variances + variances.mean() + 1e-12)
    weights = np.maximum(weights, 0) + 1e-9
    return (weights / weights.mean()).astype(np.float32)
