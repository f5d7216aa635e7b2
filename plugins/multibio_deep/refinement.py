"""Refinement of a detection: the face is aligned upright at a fixed size, and detected again.

The landmarks and the confidence then do not depend on the view in which the face was proposed.
"""

import math

import cv2
import numpy as np

from multibio import Array
from multibio_deep import geometry, tones
from multibio_deep.yunet import Detection, detect_faces

MIN_PROPOSAL_CONFIDENCE = 0.5
"""Detections below this confidence are ignored."""
SAME_FACE_DISTANCE_FACE_WIDTHS = 0.5
"""The distance within which two detections are of one face."""
ITERATION_COUNT = 2
VIEW_SIDE_PIXELS = 160
VIEW_MARGIN_FACE_WIDTHS = 0.3
VIEW_LANDMARKS = geometry.compute_mean_landmarks(VIEW_SIDE_PIXELS, VIEW_MARGIN_FACE_WIDTHS)
VIEW_FACE_WIDTH_PIXELS = geometry.compute_face_width(VIEW_LANDMARKS)
VIEW_FACE_BOX = slice(
    round((VIEW_SIDE_PIXELS - VIEW_FACE_WIDTH_PIXELS) / 2),
    round((VIEW_SIDE_PIXELS + VIEW_FACE_WIDTH_PIXELS) / 2),
)
"""The rows, and also the columns, of the face box in the view."""


def refine_face(
    pixels: Array,
    landmarks: Array,
    iteration_count: int = ITERATION_COUNT,
    fill: float = 0,
    tolerance: float = 0,
) -> Detection | None:
    """Return the face near `landmarks`, as the mean of its detections in a view and its mirror.

    `fill` is the level outside the image. The iteration stops early once the landmarks are within
    `tolerance` face widths of a frontal face's.
    """
    for _ in range(iteration_count):
        to_image = geometry.fit_similarity(VIEW_LANDMARKS, landmarks)
        view = geometry.warp_window(pixels, to_image, (VIEW_SIDE_PIXELS, VIEW_SIDE_PIXELS), fill)
        view = tones.stretch_levels(view, view[VIEW_FACE_BOX, VIEW_FACE_BOX])
        direct_face = _select_central_face(detect_faces(view, MIN_PROPOSAL_CONFIDENCE))
        mirrored_face = _select_central_face(_detect_in_mirror_image(view))
        faces = [face for face in (direct_face, mirrored_face) if face is not None]
        if not faces:
            return None
        view_landmarks = np.mean([face.landmarks for face in faces], axis=0)
        landmarks = geometry.transform_points(to_image, view_landmarks)
        mean_error = np.linalg.norm(view_landmarks - VIEW_LANDMARKS, axis=1).mean()
        if mean_error < tolerance * VIEW_FACE_WIDTH_PIXELS:
            break
    return Detection(sum(face.confidence for face in faces) / len(faces), landmarks)


def is_within_distance(
    first: Array, second: Array, face_widths: float = SAME_FACE_DISTANCE_FACE_WIDTHS
) -> bool:
    """Return whether two sets of landmarks are centred within `face_widths` of the wider face."""
    distance = math.dist(geometry.compute_centre(first), geometry.compute_centre(second))
    face_width = max(geometry.compute_face_width(first), geometry.compute_face_width(second))
    return distance < face_widths * face_width


def _detect_in_mirror_image(view: Array) -> list[Detection]:
    """Return the faces in the mirror image of `view`, in the coordinates of `view`."""
    faces = []
    for face in detect_faces(cv2.flip(view, 1), MIN_PROPOSAL_CONFIDENCE):
        landmarks = face.landmarks[geometry.MIRRORED_ORDER] * [-1, 1] + [view.shape[1] - 1, 0]
        faces.append(Detection(face.confidence, landmarks))
    return faces


def _select_central_face(faces: list[Detection]) -> Detection | None:
    """Return the face on which the view is centred, and never a neighbouring one."""
    central_faces = [face for face in faces if is_within_distance(face.landmarks, VIEW_LANDMARKS)]
    return min(central_faces, key=_compute_landmark_error, default=None)


def _compute_landmark_error(face: Detection) -> float:
    return float(np.abs(face.landmarks - VIEW_LANDMARKS).sum())
