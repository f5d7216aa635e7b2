"""Scoring and local refinement of a proposed pose, at any position, scale and roll."""

from collections.abc import Iterable
from itertools import product

import cv2
import numpy as np

from multibio import Array
from multibio_face.edge_template import WINDOW_POINTS, correlate_with_template
from multibio_face.geometry import Framing, Pose
from multibio_face.kernels import WINDOW_SIZE
from multibio_face.resampling import warp_to_grey
from multibio_face.window_score import (
    NO_CANDIDATE,
    WINDOW_POSE,
    Candidate,
    FeatureMap,
    score_windows,
)

OVERSAMPLING_FACTOR = 5
"""Edges are computed at this multiple of a window's resolution."""
PATCH_FRAMING = Framing(-2, -1.7, 2, 2.3)
"""The square patch that is cropped around a pose, in order to score the neighbouring poses."""
PATCH_SIDE_PIXELS = round(
    OVERSAMPLING_FACTOR * abs(WINDOW_POSE.axis) * (PATCH_FRAMING.right - PATCH_FRAMING.left)
)
PATCH_SHAPE = (PATCH_SIDE_PIXELS, PATCH_SIDE_PIXELS)
PATCH_POSE = PATCH_FRAMING.compute_pose(PATCH_SHAPE)
"""The pose of the face in the patch's pixel coordinates."""

NEIGHBOUR_OFFSETS = np.array(list(product((-1, 0, 1), repeat=4))) @ [
    [1, 0],
    [1j, 0],
    [0, 1],
    [0, 1j],
]
"""All 81 combinations of unit steps. The columns are x + iy and log(scale) + i·roll."""
STEP_SIZES = (0.1, 0.08, 0.06, 0.06, 0.06)
"""The step of each iteration: in inter-eye distances for x and y, log scale, and radians."""
SOFTMAX_TEMPERATURE = 6
"""The decrease in score that divides a pose's weight by e."""
PROPOSAL_SCALES = (0.9, 1, 1.1)
"""The relative scales at which `select_best_pose` scores each pose."""


def _score_relative_poses(pixels: Array, pose: Pose, origins: Array, axes: Array) -> Array:
    """Score the poses with `origins` and `axes`, which are in the face coordinates of `pose`."""
    patch = warp_to_grey(pixels, PATCH_FRAMING.compute_matrix(pose, PATCH_SHAPE), PATCH_SHAPE)
    patch_origins = (PATCH_POSE.origin + PATCH_POSE.axis * origins).astype(np.complex64)
    patch_axes = (PATCH_POSE.axis * axes).astype(np.complex64)
    window_points = WINDOW_POINTS.ravel().astype(np.complex64)
    points = patch_origins[:, None] + patch_axes[:, None] * window_points
    xy_map = points[..., None].view(np.float32)

    sampled_layers = []
    for layer in FeatureMap.from_image(patch, 1).layers:
        antialiased = cv2.blur(layer, (OVERSAMPLING_FACTOR, OVERSAMPLING_FACTOR))
        sampled_layers.append(
            cv2.remap(antialiased, xy_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        )
    intensities, *orientations = sampled_layers
    correlations = correlate_with_template(np.array(orientations), rolls=np.angle(axes))
    return score_windows(intensities.reshape(-1, WINDOW_SIZE, WINDOW_SIZE), correlations)


def select_best_pose(pixels: Array, poses: Iterable[Pose]) -> Candidate:
    """Return the best of `poses`. Each one's score is its maximum over `PROPOSAL_SCALES`."""
    axes = np.array(PROPOSAL_SCALES)
    origins = np.zeros_like(axes)
    best = NO_CANDIDATE
    for pose in poses:
        score = float(_score_relative_poses(pixels, pose, origins, axes).max())
        if score > best.score:
            best = Candidate(score, pose)
    return best


def refine_pose(pixels: Array, pose: Pose) -> Candidate:
    """Move `pose` iteratively to the softmax-weighted mean of its neighbours.

    The mean has far less variance than the best neighbour. The score is the last iteration's best.
    """
    for step_size in STEP_SIZES:
        shifts, log_axes = step_size * NEIGHBOUR_OFFSETS.T
        axes = np.exp(log_axes)
        # Scale and roll about the window's centre, so that they do not also translate the face.
        origins = shifts + WINDOW_POINTS.mean() * (1 - axes)
        scores = _score_relative_poses(pixels, pose, origins, axes)
        weights = np.exp((scores - scores.max()) / SOFTMAX_TEMPERATURE)
        mean_origin, mean_log_axis = np.average([origins, log_axes], axis=1, weights=weights)
        pose = Pose(mean_origin, np.exp(mean_log_axis)).transform(pose.matrix)
    return Candidate(float(scores.max()), pose)
