"""Affine registration by normalised mutual information (NMI).

Singh, Vatsa and Noore, "Integrated multilevel image fusion and match score fusion of visible and
infrared face images for robust face recognition" (2008), section 3.1.

The paper maximises NMI alone, which drifts wherever the spectra disagree, as on glasses. The
default also rewards parallel edges, starts with a grid search, applies a prior around the initial
transform, and keeps that transform unless the optimum is a distinct peak. The initial transform
stretches one frame onto the other. `edges: 0` with `reach: null` is the paper's setting.
"""

from collections.abc import Mapping
from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from multibio import Array, Examples, Failure, Registrar, Sample, State, TrainingError
from multibio.toolkit.images import scaling
from multibio.toolkit.subsets import subsample_by_subject
from multibio_nmi.pyramid import Shape, apply_border_taper, build_pyramid, sample_points
from multibio_nmi.search import (
    AFFINE_PARAMETER_COUNT,
    build_affine_matrices,
    build_pose_grid,
    build_translations,
    compute_squared_distances,
    optimize_pose,
)
from multibio_nmi.shrinkage import (
    normalize_transform,
    select_transform_weight,
    shrink_transform,
    to_pixel_transform,
)
from multibio_nmi.similarity import compute_similarities
from multibio_nmi.validation import validate_image

GRID_SPACING_FRACTION = 0.04
"""The spacing of the initial poses, relative to the side: about the width of a coarse peak."""
PRIOR_WEIGHT = 0.004
"""The fraction of its score that a pose loses at a distance of `reach` from the initial one."""
TAPER_WIDTH_REACHES = 2
"""The width, in units of `reach`, of the border whose edges are tapered: it may overlap padding."""
PROMINENCE_SHIFT_FRACTION = 0.035
"""The translation, relative to the side, at which a face's thin edges no longer overlap."""
MIN_PROMINENCE_TIMES_REACH = 0.0012
"""The minimum prominence of a peak is this divided by `reach`, so a stronger prior needs more."""
MIN_ASPECT_MISMATCH = 1.03
MAX_ASPECT_MISMATCH = 4
"""Unstretched extents are tried too if the frames' aspect ratios differ by a factor in between."""
MAX_TRAINING_PAIRS = 48


class SearchResult(NamedTuple):
    """The best pose for one extent of the moving frame, and its score."""

    score: float
    pose: Array
    moving_level: Array
    """The moving image's finest level, into which the pose maps."""


def _build_centring_matrix(frame_shape: Shape, level_shape: Shape) -> Array:
    """Return the 3x3 transform from a frame's pixels to offsets from the centre of its level."""
    matrix = scaling(frame_shape, level_shape)
    matrix[:2, 2] -= (np.array(level_shape[::-1]) - 1) / 2
    return matrix


def _list_moving_extents(moving_shape: Shape, fixed_shape: Shape) -> list[tuple[float, float]]:
    """Return the heights and widths that the moving frame may have, in pixels of the fixed one.

    Frames of unequal aspect ratio may show one view stretched, or share only a height or a width.
    """
    height, width = fixed_shape
    ratio = (moving_shape[1] / moving_shape[0]) / (width / height)
    if MIN_ASPECT_MISMATCH < max(ratio, 1 / ratio) < MAX_ASPECT_MISMATCH:
        return [fixed_shape, (height, width * ratio), (height / ratio, width)]
    return [fixed_shape]


class Nmi(Registrar):
    """Affine registration by normalised mutual information and edge orientation, coarse to fine."""

    supervised = False  # the identities only select one of three weights

    edges: float = Field(0.4, ge=0, le=4)
    """The weight of edge orientation: the score is NMI times (1 + correlation) to this power."""
    reach: float | None = Field(0.05, gt=0, le=0.1)
    """The expected misalignment, as a fraction of the image's side. 0.05 covers about 15° and 10%
    of scale; 0.02 suits crops that are already aligned. Null disables the grid search and prior."""
    size: int = Field(112, ge=64, le=512)
    """The side, in pixels, of the finest pyramid level: the square root of its area."""
    levels: int = Field(3, ge=1, le=4)
    """The number of pyramid levels, each with half the side of the next."""
    bins: int = Field(16, ge=4, le=128)
    """The number of grey-level bins for each image in the joint histogram."""
    steady: bool = False
    """Whether training learns a typical transform, and how far to shrink each pair's towards it."""

    @property
    def learns(self) -> bool:
        return self.steady

    def fit(self, examples: Examples[tuple[Sample, ...]]) -> State:
        """Learn the `typical` transform, and `share`: the weight of each pair's own transform."""
        indices, transforms = [], []
        for index in subsample_by_subject(MAX_TRAINING_PAIRS, examples.subjects):
            try:
                transforms.append(self._estimate_normalized_transform(*examples.items[index]))
            except Failure:
                continue
            indices.append(index)
        if not indices:
            raise TrainingError(
                "no training pair could be registered: each has an image that is blank or noise"
            )
        typical_transform = np.median(transforms, axis=0)
        moving_images = [examples.items[index][0] for index in indices]
        weight = select_transform_weight(
            moving_images, np.array(transforms), typical_transform, examples.subjects[indices]
        )
        return {"typical": typical_transform, "share": weight}

    def register(self, moving: Sample, fixed: Sample) -> Array:
        if not self.steady:
            return self._estimate_transform(moving, fixed)
        transform = self.state["typical"]
        weight = self.state["share"]
        if weight == 0:
            # Nothing is estimated, but an unusable image must still fail.
            validate_image(moving, "moving")
            validate_image(fixed, "fixed")
        else:
            estimate = self._estimate_normalized_transform(moving, fixed)
            transform = shrink_transform(estimate, transform, weight)
        return to_pixel_transform(transform, moving.data.shape, fixed.data.shape)

    def describe(self) -> Mapping[str, Any]:
        if not self.steady:
            return {}
        description = {"share_followed": self.state["share"]}
        if self.state["share"] == 0:
            description["note"] = "every pair gets the typical transform"
        return description

    def _estimate_normalized_transform(self, moving: Sample, fixed: Sample) -> Array:
        matrix = self._estimate_transform(moving, fixed)
        return normalize_transform(matrix, moving.data.shape, fixed.data.shape)

    def _estimate_transform(self, moving: Sample, fixed: Sample) -> Array:
        """Return the 2x3 transform from the fixed image's pixels to the moving image's."""
        moving_image = validate_image(moving, "moving")
        fixed_image = validate_image(fixed, "fixed")
        moving_shape, fixed_shape = moving.data.shape[:2], fixed.data.shape[:2]

        level_shapes = self._compute_level_shapes(fixed_shape, fixed_shape)
        fixed_points = [sample_points(level) for level in build_pyramid(fixed_image, level_shapes)]
        search_points = fixed_points
        if self.reach is not None:
            search_points = [
                apply_border_taper(points, shape, TAPER_WIDTH_REACHES * self.reach)
                for points, shape in zip(fixed_points, level_shapes, strict=True)
            ]

        results = []
        for extent in _list_moving_extents(moving_shape, fixed_shape):
            pyramid = build_pyramid(moving_image, self._compute_level_shapes(extent, fixed_shape))
            results.append(self._search_pose(pyramid, search_points))
        _, pose, moving_level = max(results, key=lambda result: result.score)

        if self.reach is not None:
            prominence = self._measure_prominence(moving_level, fixed_points[-1], pose)
            if prominence < MIN_PROMINENCE_TIMES_REACH / self.reach:
                return scaling(fixed_shape, moving_shape)[:2]
        (level_matrix,) = build_affine_matrices(pose[np.newaxis], self.size, moving_level.shape)
        centring = _build_centring_matrix(fixed_shape, level_shapes[-1])
        fixed_to_level = np.vstack([level_matrix, [0, 0, 1]]) @ centring
        return (scaling(moving_level.shape, moving_shape) @ fixed_to_level)[:2]

    @property
    def _level_sides(self) -> list[float]:
        """The side of each pyramid level, from coarse to fine."""
        return [self.size / 2**octave for octave in reversed(range(self.levels))]

    def _compute_level_shapes(self, extent: tuple[float, float], fixed_shape: Shape) -> list[Shape]:
        """Return the shape, on each level, of a frame that covers `extent` fixed-image pixels."""
        height, width = np.divide(extent, sqrt(fixed_shape[0] * fixed_shape[1]))
        return [
            (max(3, round(height * side)), max(3, round(width * side)))
            for side in self._level_sides
        ]

    def _search_pose(self, moving_levels: list[Array], fixed_points: list[Array]) -> SearchResult:
        """Eq. 13: return the pose with the highest score."""
        sides = self._level_sides
        objectives = [
            partial(self._score_poses, level, points, side)
            for level, points, side in zip(moving_levels, fixed_points, sides, strict=True)
        ]
        if self.reach is None:
            initial_poses = np.zeros((1, AFFINE_PARAMETER_COUNT))
        else:
            initial_poses = build_pose_grid(self.reach, GRID_SPACING_FRACTION)
        pose = optimize_pose(objectives, sides, initial_poses)
        (score,) = objectives[-1](pose[np.newaxis])
        return SearchResult(score, pose, moving_levels[-1])

    def _score_poses(
        self, moving_level: Array, fixed_points: Array, side: float, poses: Array
    ) -> Array:
        """Return each pose's NMI on one level, weighted by the edge correlation and the prior."""
        matrices = build_affine_matrices(poses, side, moving_level.shape)
        nmi, correlations = compute_similarities(moving_level, fixed_points, matrices, self.bins)
        scores = nmi * np.maximum(1 + correlations, 0) ** self.edges
        if self.reach is None:
            return scores
        return scores * np.exp(-PRIOR_WEIGHT * compute_squared_distances(poses, self.reach))

    def _measure_prominence(self, moving_level: Array, fixed_points: Array, pose: Array) -> float:
        """Return the mean drop in edge correlation under small translations of `pose`.

        Unrelated faces correlate too, but with a broad peak.
        """
        poses = np.vstack([pose, pose + build_translations(PROMINENCE_SHIFT_FRACTION)])
        matrices = build_affine_matrices(poses, self.size, moving_level.shape)
        _, correlations = compute_similarities(moving_level, fixed_points, matrices, self.bins)
        return correlations[0] - correlations[1:].mean()
