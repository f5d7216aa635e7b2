"""Alignment of images to the mean of the training images, after Learned-Miller's congealing.

The visible and thermal detectors frame one face differently from capture to capture. A matcher's
shifts can then compensate for only one spectrum of a fused image. Alignment within a spectrum is
far more reliable than registration between two.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import cv2
import numpy as np

from multibio import Array, Examples, Preprocessor, Sample, State
from multibio.toolkit.images import apply_band_pass, grey, resize, warp
from multibio.toolkit.subsets import subsample_by_subject
from multibio_nmi.shrinkage import (
    COMPARISON_SHAPE,
    normalize_transform,
    select_transform_weight,
    shrink_transform,
    to_pixel_transform,
    warp_for_comparison,
)

MAX_TRAINING_IMAGES = 64
CONGEALING_ITERATIONS = 2
"""The number of times that the mean is computed and the training images are aligned to it."""
EDGE_SATURATION_RATIO = 2
"""Edges saturate from this multiple of the median contrast, so that glasses do not dominate."""
MAX_CORNER_SHIFT_FRACTION = 0.2
"""A transform that moves a corner by this fraction of the side, or more, has diverged."""
ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-3)
ECC_BLUR_KERNEL_PIXELS = 5
UNIT_CORNERS = np.array([[-0.5, -0.5, 1], [-0.5, 0.5, 1], [0.5, -0.5, 1], [0.5, 0.5, 1]]).T
"""A frame's corners in normalised, homogeneous coordinates."""


def _compute_edge_map(image: Sample) -> Array:
    """Return the band-passed image at `COMPARISON_SHAPE`, saturated to the range -1 to 1."""
    pixels = resize(grey(image.data), COMPARISON_SHAPE)
    pixels = np.sqrt(pixels - min(pixels.min(), 0))
    detail = apply_band_pass(pixels, 1, 3)
    return np.tanh(detail / (EDGE_SATURATION_RATIO * np.median(np.abs(detail)) + np.float32(1e-6)))


def _estimate_transform(mean_edge_map: Array, edge_map: Array) -> Array:
    """Return the normalised affine transform that maximises the two edge maps' correlation (ECC).

    Return the identity if the optimisation fails.
    """
    initial_matrix: Any = np.eye(2, 3, dtype=np.float32)
    try:
        _, matrix = cv2.findTransformECC(
            mean_edge_map,
            edge_map,
            initial_matrix,
            cv2.MOTION_AFFINE,
            ECC_CRITERIA,
            None,
            ECC_BLUR_KERNEL_PIXELS,
        )
    except cv2.error:  # it did not converge
        return np.eye(3)
    transform = normalize_transform(matrix, COMPARISON_SHAPE, COMPARISON_SHAPE)
    corner_shift = np.abs(transform @ UNIT_CORNERS - UNIT_CORNERS).max()
    return transform if corner_shift < MAX_CORNER_SHIFT_FRACTION else np.eye(3)


class Congeal(Preprocessor):
    """Aligns an image to the training mean, to the degree that makes genuine pairs most similar."""

    takes: ClassVar[str | None] = "image"
    supervised = False  # the identities only select one of three weights

    def fit(self, examples: Examples[tuple[Sample, ...]]) -> State:
        """Learn the `mean` edge map, and `share`: the weight of each image's own transform."""
        indices = subsample_by_subject(MAX_TRAINING_IMAGES, examples.subjects)
        images = [examples.items[index][0] for index in indices]
        edge_maps = [_compute_edge_map(image) for image in images]
        aligned_maps = edge_maps
        for _ in range(CONGEALING_ITERATIONS):
            mean = np.mean(aligned_maps, axis=0)
            transforms = np.array([_estimate_transform(mean, edge_map) for edge_map in edge_maps])
            aligned_maps = [
                warp_for_comparison(edge_map, transform)
                for edge_map, transform in zip(edge_maps, transforms, strict=True)
            ]
        weight = select_transform_weight(images, transforms, np.eye(3), examples.subjects[indices])
        return {"mean": mean, "share": weight}

    def process(self, image: Sample) -> Sample:
        weight = self.state["share"]
        if weight == 0:
            return image
        transform = _estimate_transform(self.state["mean"], _compute_edge_map(image))
        shape = image.data.shape[:2]
        matrix = to_pixel_transform(shrink_transform(transform, np.eye(3), weight), shape, shape)
        mask = None
        if image.mask is not None:
            mask = warp(image.mask.astype(np.float32), matrix, shape) > 0.5
        return image.derive(warp(image.data, matrix, shape), mask, matrix=matrix)

    def describe(self) -> Mapping[str, Any]:
        return {"share_followed": self.state["share"]}
