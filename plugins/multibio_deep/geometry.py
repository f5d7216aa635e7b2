"""Similarity transforms between a face's five landmarks and their positions in a crop.

Points are rows of (x, y), and transforms are 2x3 matrices. The face box reaches from the eyebrows
to the chin, and its side is the face width. A tight crop shows no hair and no background.
"""

import math

import numpy as np

from multibio import Array
from multibio.toolkit.images import warp

MEAN_LANDMARKS = np.array(
    [(0.2273, 0.2214), (0.7528, 0.2212), (0.4901, 0.5156), (0.2541, 0.7802), (0.7262, 0.7802)]
)
"""dlib's mean landmarks, as fractions of the face box."""
NOSE_INDEX = 2
MIRRORED_ORDER = [1, 0, 2, 4, 3]
"""The order of the landmarks in a mirror image."""

TIGHT_CROP_ORIGIN_FACE_WIDTHS = (0.03, -0.04)
TIGHT_CROP_SIZE_FACE_WIDTHS = (0.94, 1.08)
TIGHT_CROP_ASPECT_RATIO = TIGHT_CROP_SIZE_FACE_WIDTHS[0] / TIGHT_CROP_SIZE_FACE_WIDTHS[1]
TIGHT_CROP_TOLERANCE_FACE_WIDTHS = 0.12
"""The maximum mean distance of a tight crop's landmarks from the mean landmarks."""


def fit_similarity(source: Array, target: Array) -> Array:
    """Return the rotation, scaling and shift that maps `source` to `target` by least squares."""
    source_points, target_points = source @ [1, 1j], target @ [1, 1j]
    source_mean = source_points.sum() / len(source_points)
    target_mean = target_points.sum() / len(target_points)
    centred = source_points - source_mean
    factor = np.vdot(centred, target_points) / np.vdot(centred, centred)
    return _build_matrix(factor, target_mean - factor * source_mean)


def build_rotation(degrees: float, source: Array, target: Array, scale: float = 1) -> Array:
    """Return the map that rotates and scales about the point `source`, and moves it to `target`."""
    factor = scale * np.exp(1j * np.radians(degrees))
    return _build_matrix(factor, complex(*target) - factor * complex(*source))


def transform_points(matrix: Array, points: Array) -> Array:
    return points @ matrix[:, :2].T + matrix[:, 2]


def compute_window(
    matrix: Array, shape: tuple[int, int], image_shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return the start and the end (x, y) of the image's pixels that a crop of `shape` reads.

    `matrix` maps the crop to the image. The window is never empty.
    """
    height, width = shape
    corners = transform_points(matrix, np.array([(0, 0), (0, height), (width, 0), (width, height)]))
    image_size = np.array(image_shape[1::-1])
    start = corners.min(axis=0).astype(int) - 1
    end = corners.max(axis=0).astype(int) + 2
    start = np.minimum(np.maximum(start, 0), image_size - 1)
    end = np.minimum(np.maximum(end, start + 1), image_size)
    return start, end


def warp_window(
    pixels: Array, matrix: Array, shape: tuple[int, int], fill: float | None = None
) -> Array:
    """Call `warp` on the window that it reads, so that the cost is independent of the rest."""
    start, end = compute_window(matrix, shape, pixels.shape)
    window_matrix = matrix.copy()
    window_matrix[:, 2] -= start
    return warp(pixels[start[1] : end[1], start[0] : end[0]], window_matrix, shape, fill)


def compute_mean_landmarks(side: int, margin_face_widths: float) -> Array:
    """Return the mean landmarks in a square that has a margin around the face box."""
    return (MEAN_LANDMARKS + margin_face_widths) / (1 + 2 * margin_face_widths) * side


def compute_tight_crop_landmarks(shape: tuple[int, ...]) -> Array:
    """Return the mean landmarks in a tight crop of `shape`."""
    height, width = shape[:2]
    fractions = (MEAN_LANDMARKS - TIGHT_CROP_ORIGIN_FACE_WIDTHS) / TIGHT_CROP_SIZE_FACE_WIDTHS
    return fractions * (width, height)


def is_tight_crop(landmarks: Array, shape: tuple[int, ...]) -> bool:
    """Return whether an image of `shape` is an upright tight crop of the face at `landmarks`."""
    errors = np.linalg.norm(landmarks - compute_tight_crop_landmarks(shape), axis=1)
    return bool(errors.mean() < TIGHT_CROP_TOLERANCE_FACE_WIDTHS * compute_face_width(landmarks))


def compute_centre(landmarks: Array) -> tuple[float, float]:
    xs, ys = landmarks.T.tolist()
    return sum(xs) / len(xs), sum(ys) / len(ys)


def compute_face_width(landmarks: Array) -> float:
    """Return the face width in pixels. It comes from the landmarks' spread, so any roll will do."""
    return _compute_spread(landmarks) / _MEAN_LANDMARKS_SPREAD


def compute_roll(landmarks: Array) -> float:
    """Return the face's clockwise rotation in the image, in degrees."""
    cosine, sine = fit_similarity(MEAN_LANDMARKS, landmarks)[:, 0]
    return math.degrees(math.atan2(sine, cosine))


def _compute_spread(points: Array) -> float:
    """Return the root of the summed squared distances from the points' centre."""
    centre = compute_centre(points)
    return math.hypot(*(math.dist(point, centre) for point in points.tolist()))


def _build_matrix(factor: complex, shift: complex) -> Array:
    """Return the matrix of the complex map z -> `factor` * z + `shift`."""
    return np.array(
        [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]]
    )


_MEAN_LANDMARKS_SPREAD = _compute_spread(MEAN_LANDMARKS)
