"""The parameterisation of affine transforms (Eq. 12), and the search for the best one (Eq. 13).

A pose is a vector of six parameters, all 0 for the initial transform: translation in x and y,
rotation, log scale, stretch and shear. The first four describe a similarity transform. One unit of
any parameter moves a typical point by the image's side, so one step size suits them all.
"""

from collections.abc import Callable, Sequence
from itertools import product
from math import ceil

import numpy as np

from multibio import Array

type Objective = Callable[[Array], Array]
"""A function from poses, one per row, to their scores."""

SIMILARITY_PARAMETER_COUNT = 4
AFFINE_PARAMETER_COUNT = 6
TYPICAL_RADIUS_FRACTION = 1 / 3
"""A typical point's distance from the centre, relative to the image's side."""
PRIOR_SCALES = np.array([1, 1, 1, 2 / 3, 1 / 6, 1 / 6])
"""The expected magnitude of each parameter, relative to a translation's. Stretch and shear are
small, because two views of a face barely differ in shape."""
GRID_RADIUS = 2.2
"""The radius of the grid of initial poses, in units of `reach`."""
STEP_PIXELS = 0.7
"""The step size of hill climbing, in pixels of the current level."""
MAX_ITERATIONS = 15
"""The maximum number of hill-climbing steps from one pose on one level."""
GRID_POSES_PER_CANDIDATE = 32
MAX_CANDIDATE_COUNT = 8
"""The best initial poses are optimised: one in `GRID_POSES_PER_CANDIDATE`, up to this count."""
CANDIDATE_REDUCTION_FACTOR = 3
"""The number of candidates is divided by this on each finer level."""


def build_affine_matrices(poses: Array, side: float, moving_shape: tuple[int, ...]) -> Array:
    """Return each pose's 2x3 transform from centred fixed coordinates to moving pixels."""
    shift_x, shift_y = poses[:, :2].T * side
    angle, log_scale, stretch, shear = poses[:, 2:].T / TYPICAL_RADIUS_FRACTION
    scale = np.exp(log_scale)
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    x_row = [cos + stretch, shear - sin, shift_x + (moving_shape[1] - 1) / 2]
    y_row = [shear + sin, cos - stretch, shift_y + (moving_shape[0] - 1) / 2]
    return np.array([x_row, y_row]).transpose(2, 0, 1).copy()


def compute_squared_distances(poses: Array, reach: float) -> Array:
    """Return each pose's squared Mahalanobis distance from the initial pose, under the prior."""
    return ((poses / (reach * PRIOR_SCALES)) ** 2).sum(axis=1)


def build_pose_grid(reach: float, spacing: float) -> Array:
    """Return the similarity poses on a grid of `spacing` that lie within `GRID_RADIUS`."""
    limits = GRID_RADIUS * reach * PRIOR_SCALES[:SIMILARITY_PARAMETER_COUNT]
    index_ranges = [range(-count, count + 1) for count in (limits // spacing).astype(int)]
    poses = spacing * np.array(list(product(*index_ranges, [0], [0])))
    return poses[compute_squared_distances(poses, reach) <= GRID_RADIUS**2]


def build_translations(distance: float) -> Array:
    """Return the poses of eight translations by `distance`, 45° apart."""
    angles = np.arange(8) * np.pi / 4
    return distance * np.column_stack([np.cos(angles), np.sin(angles), np.zeros((8, 4))])


def _find_local_maximum(
    objective: Objective, pose: Array, step_size: float, parameter_count: int
) -> Array:
    """Climb from `pose` by fitting a parabola along each of its first `parameter_count` axes."""
    axes = step_size * np.eye(AFFINE_PARAMETER_COUNT)[:parameter_count]
    stencil = np.vstack([np.zeros(AFFINE_PARAMETER_COUNT), axes, -axes])
    for _ in range(MAX_ITERATIONS):
        stencil_scores = objective(pose + stencil)
        forward, backward = stencil_scores[1:].reshape(2, parameter_count)
        slopes = (forward - backward) / 2
        curvatures = 2 * stencil_scores[0] - forward - backward
        # The lower bound on the curvature limits the move to one step along each axis.
        newton_step = (slopes / np.maximum(curvatures, abs(slopes) + 1e-12)) @ axes

        best_stencil_move = stencil[stencil_scores.argmax()]
        moves = np.array([best_stencil_move, newton_step / 2, newton_step, 2 * newton_step])
        move_scores = [stencil_scores.max(), *objective(pose + moves[1:])]
        move = moves[np.argmax(move_scores)]
        pose = pose + move
        if abs(move).max() < step_size / 4:
            break
    return pose


def _select_best_poses(objective: Objective, poses: Array, count: int) -> Array:
    if len(poses) <= count:
        return poses
    return poses[np.argsort(-objective(poses), kind="stable")[:count]]


def optimize_pose(objectives: Sequence[Objective], sides: Sequence[float], poses: Array) -> Array:
    """Return the best pose near the initial `poses`, by a coarse-to-fine search.

    `objectives` and `sides` have one entry per pyramid level. Fewer candidates survive on each
    level, and only the finest level optimises stretch and shear.
    """
    count = min(ceil(len(poses) / GRID_POSES_PER_CANDIDATE), MAX_CANDIDATE_COUNT)
    for objective, side in zip(objectives[:-1], sides[:-1], strict=True):
        maxima = [
            _find_local_maximum(objective, pose, STEP_PIXELS / side, SIMILARITY_PARAMETER_COUNT)
            for pose in _select_best_poses(objective, poses, count)
        ]
        poses = np.array(maxima)
        count = ceil(count / CANDIDATE_REDUCTION_FACTOR)
    (pose,) = _select_best_poses(objectives[-1], poses, 1)
    return _find_local_maximum(
        objectives[-1], pose, STEP_PIXELS / sides[-1], AFFINE_PARAMETER_COUNT
    )
