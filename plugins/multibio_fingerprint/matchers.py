"""Two matchers of landmarks with local descriptors: minutiae, and grid points for ridge texture."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from multibio import Array, Matcher, Sample, Templates
from multibio_fingerprint import drawing
from multibio_fingerprint.consolidation import consolidate_pairs, find_best_matches
from multibio_fingerprint.descriptors import (
    DESCRIPTOR_NORM,
    build_minutiae_template,
    build_texture_template,
    unpack_template,
)
from multibio_fingerprint.ridges import get_ridge_analysis

CANDIDATE_COUNT = 48
"""The number of one print's landmarks that are paired with their best match in the other."""
CACHED_TEMPLATE_COUNT = 128
"""The number of templates that stay unpacked during a block of comparisons."""


class Landmarks(NamedTuple):
    """An unpacked template."""

    poses: Array
    descriptors: Array
    sort_key: tuple[int, bytes]
    """Orders templates by their number of landmarks, and breaks ties by content."""


class LandmarkMatcher(Matcher):
    """Pairs landmarks with similar descriptors, and scores the pairs' geometric compatibility."""

    takes: ClassVar[str | None] = "image"
    direction = "similarity"

    stretch: float = Field(0.24, ge=0, le=1)
    """The maximum distortion of the skin, as a fraction of the distance between two landmarks."""
    pairs: int = Field(12, ge=2, le=CANDIDATE_COUNT)
    """The number of pairs of landmarks that a full score needs."""

    def compare(self, reference: Array, probe: Array) -> float:
        return float(self.compare_pairs([reference], [probe], np.zeros((1, 2), int))[0])

    def compare_pairs(self, references: Templates, probes: Templates, pairs: Array) -> Array:
        @lru_cache(CACHED_TEMPLATE_COUNT)
        def get_landmarks(index: int, is_probe: bool) -> Landmarks:
            template = probes[index] if is_probe else references[index]
            sort_key = (len(template), template[:2].tobytes())
            return Landmarks(*unpack_template(template), sort_key)

        scores = np.empty(len(pairs))
        for trial, (reference_index, probe_index) in enumerate(pairs.tolist()):
            reference = get_landmarks(reference_index, is_probe=False)
            probe = get_landmarks(probe_index, is_probe=True)
            scores[trial] = self._compare_landmarks(reference, probe)
        return scores

    def _compare_landmarks(self, first: Landmarks, second: Landmarks) -> float:
        # The smaller print's landmarks are more likely to lie in the overlap. A fixed order also
        # makes scores symmetric.
        if second.sort_key < first.sort_key:
            first, second = second, first
        even_products, odd_products = self._compute_products(
            first.descriptors[:CANDIDATE_COUNT], second.descriptors
        )
        matched_poses, products = find_best_matches(even_products, odd_products, second.poses)
        similarities = products / DESCRIPTOR_NORM**2
        return consolidate_pairs(
            first.poses[:CANDIDATE_COUNT], matched_poses, similarities, self.stretch, self.pairs
        )

    @abstractmethod
    def _compute_products(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Return the dot products of two sets of descriptors, as an even and an odd part.

        Rotating a landmark by π leaves the even part unchanged, and negates the odd part.
        """


class Minutiae(LandmarkMatcher):
    """Ridge endings and bifurcations, under any rotation, shift and moderate skin distortion."""

    def extract(self, image: Sample) -> Array:
        return build_minutiae_template(get_ridge_analysis(image))

    def _compute_products(self, first: Array, second: Array) -> tuple[Array, Array]:
        products = first @ second.T
        return products, np.zeros_like(products)  # a minutia's direction is unambiguous

    def illustrate(self, output: Array, *images: Sample) -> Mapping[str, Array]:
        return {"minutiae": drawing.draw_print_minutiae(get_ridge_analysis(images[0]))}


class RidgeTexture(LandmarkMatcher):
    """Local variations of ridge frequency and orientation, on a grid. It uses no minutiae."""

    def extract(self, image: Sample) -> Array:
        return build_texture_template(get_ridge_analysis(image))

    def _compute_products(self, first: Array, second: Array) -> tuple[Array, Array]:
        half = first.shape[1] // 2
        even_products = first[:, :half] @ second[:, :half].T
        odd_products = first[:, half:] @ second[:, half:].T
        return even_products, odd_products

    def illustrate(self, output: Array, *images: Sample) -> Mapping[str, Array]:
        return {"texture": drawing.draw_texture(get_ridge_analysis(images[0]))}
