"""The search for faces of any size and rotation, with a detector of upright faces.

Views of the image, which are resized and rotated copies, propose faces. Each is then refined.
"""

import math

import cv2
import numpy as np

from multibio import Array
from multibio.toolkit.images import resize, scaling, to_float, warp
from multibio_deep import geometry, tones
from multibio_deep.refinement import MIN_PROPOSAL_CONFIDENCE, is_within_distance, refine_face
from multibio_deep.subject import MIN_SUBJECT_RATIO, compute_prominence
from multibio_deep.yunet import Detection, detect_faces

VIEW_SIDES_PIXELS = (112, 256, 640, 1280)
"""The image's longer side in each view. The first suits a tight crop."""
VIEW_ROTATIONS_DEGREES = (0, 180, 90, 270, 45, 135, 225, 315)
"""The detector tolerates a roll of about ±30 degrees."""
BORDER_PIXELS = 24
"""The black border around a view, without which a face that fills it is missed."""
MIN_FACE_WIDTH_PIXELS = 12
"""The width, in a view, from which a face is detected reliably."""
MAX_PROPOSALS_PER_VIEW = 12

MAX_CLUTTER_CONFIDENCE = 0.88
"""Background clutter stays below this confidence, so a face that reaches it can end the search."""
MAX_UPSIDE_DOWN_CONFIDENCE = 0.925
"""An upside-down face stays below this confidence, so a face that reaches it is upright."""
MAX_NEGATIVE_CONFIDENCE = 0.915
"""A face with inverted grey levels rarely reaches this confidence."""

MIN_TIGHT_CROP_CONFIDENCE = 0.62
"""The minimum confidence in a face that fills the image. Crops of other objects stay below 0.55."""
TIGHT_CROP_SHAPE = (128, 112)
TIGHT_CROP_SIGMA_PIXELS = 1.0

ROTATED_FROM_DEGREES = 45
"""The roll, or the difference between two rolls, above which a face counts as rotated."""
ROTATION_PENALTY = 0.025
"""Subtracted from the confidence of a rotated face, since most photographs are upright."""
ROTATED_DUPLICATE_DISTANCE_FACE_WIDTHS = 0.9
"""Two detections that are rotated against each other are duplicates within this distance. It is
wider than usual because a rotated view detects parts of a head as a face."""


def find_faces(
    pixels: Array, threshold: float, fallback_threshold: float, tolerance: float
) -> list[Detection]:
    """Return the first of these that exists, or an empty list.

    1. The faces whose confidence reaches `threshold`.
    2. A face that fills the image.
    3. The faces whose confidence reaches `fallback_threshold`.

    `tolerance` is that of `refine_face`.
    """
    faces = _ViewSearch(pixels, min(threshold, fallback_threshold), tolerance).search_views()
    confident_faces = [face for face in faces if face.confidence >= threshold]
    if confident_faces:
        return confident_faces
    tight_face = _find_tight_face(pixels)
    return faces if tight_face is None else [tight_face]


def is_negative(pixels: Array, face: Detection) -> bool:
    """Return whether `face` is confident only when inverted. Networks confuse negatives."""
    if face.confidence >= MAX_NEGATIVE_CONFIDENCE:
        return False
    inverted_face = refine_face(pixels.max() - pixels, face.landmarks, iteration_count=1)
    return inverted_face is not None and inverted_face.confidence >= MAX_NEGATIVE_CONFIDENCE


class _ViewSearch:
    """The search of one image. `faces` holds its distinct faces so far, most prominent first."""

    def __init__(self, pixels: Array, min_confidence: float, tolerance: float) -> None:
        self.pixels = pixels
        self.min_confidence = min_confidence
        self.tolerance = tolerance
        self.longer_side = max(pixels.shape[:2])
        max_side = max(2 * self.longer_side, VIEW_SIDES_PIXELS[0])
        self.view_sides = [side for side in VIEW_SIDES_PIXELS if side <= max_side]
        self.resized_images: dict[int, Array] = {}
        self.faces: list[Detection] = []

    def search_views(self) -> list[Detection]:
        """Try each rotation from the smallest view up, until no other can change the subject."""
        for degrees in VIEW_ROTATIONS_DEGREES:
            for side in self.view_sides:
                self._search_view(side, degrees)
                if self._has_dominant_face(side):
                    break
            if self.faces and self.faces[0].confidence >= MAX_UPSIDE_DOWN_CONFIDENCE:
                break
        return self.faces

    def _search_view(self, side: int, degrees: float) -> None:
        proposals = _propose_faces(self._get_resized_image(side), degrees, self.pixels.shape)
        proposals.sort(key=self._compute_prominence, reverse=True)
        for landmarks in proposals[:MAX_PROPOSALS_PER_VIEW]:
            if self._has_upright_face_near(landmarks):
                continue
            face = refine_face(self.pixels, landmarks, tolerance=self.tolerance)
            if face is not None and face.confidence >= self.min_confidence:
                self.faces = _remove_duplicates([*self.faces, face])
        self.faces.sort(key=lambda face: self._compute_prominence(face.landmarks), reverse=True)

    def _has_upright_face_near(self, landmarks: Array) -> bool:
        return any(
            face.confidence >= MAX_UPSIDE_DOWN_CONFIDENCE
            and is_within_distance(landmarks, face.landmarks)
            for face in self.faces
        )

    def _has_dominant_face(self, side: int) -> bool:
        """Return whether the best face would be selected over any that is too small for a view."""
        if not self.faces or self.faces[0].confidence < MAX_CLUTTER_CONFIDENCE:
            return False
        undetectable_width = MIN_FACE_WIDTH_PIXELS * self.longer_side / side
        prominence = self._compute_prominence(self.faces[0].landmarks)
        return prominence > MIN_SUBJECT_RATIO * undetectable_width

    def _get_resized_image(self, side: int) -> Array:
        if side not in self.resized_images:
            source = self.pixels
            largest_side = self.view_sides[-1]
            if side != largest_side and self.longer_side >= 2 * largest_side:
                source = self._get_resized_image(largest_side)  # faster than a large original
            lengths = self.pixels.shape[:2]
            shape = tuple(max(1, round(length * side / self.longer_side)) for length in lengths)
            self.resized_images[side] = resize(source, shape)
        return self.resized_images[side]

    def _compute_prominence(self, landmarks: Array) -> float:
        return compute_prominence(landmarks, self.pixels.shape)


def _propose_faces(resized: Array, degrees: float, image_shape: tuple[int, ...]) -> list[Array]:
    """Detect faces in `resized` rotated by `degrees`, and return their landmarks in the image."""
    size = np.array(resized.shape[1::-1])
    rotation = geometry.build_rotation(degrees, np.zeros(2), np.zeros(2))[:, :2]
    view_size = (np.abs(rotation) @ size).round().astype(int) + 2 * BORDER_PIXELS
    to_resized = geometry.build_rotation(degrees, (view_size - 1) / 2, (size - 1) / 2)
    to_image = scaling(resized.shape, image_shape)[:2]
    view = warp(tones.stretch_levels(resized), to_resized, tuple(view_size[::-1]), fill=0)
    proposals = []
    for face in detect_faces(view, MIN_PROPOSAL_CONFIDENCE):
        resized_landmarks = geometry.transform_points(to_resized, face.landmarks)
        proposals.append(geometry.transform_points(to_image, resized_landmarks))
    return proposals


def _find_tight_face(pixels: Array) -> Detection | None:
    """Return the face that fills the image, if there is one.

    A single hypothesis gives fewer false detections than a search, so it needs less confidence.
    """
    resized = to_float(resize(pixels, TIGHT_CROP_SHAPE))
    # The second attempt is for hard shadows and noise.
    smoothed = cv2.GaussianBlur(np.sqrt(resized), (0, 0), TIGHT_CROP_SIGMA_PIXELS)
    expected_landmarks = geometry.compute_tight_crop_landmarks(TIGHT_CROP_SHAPE)
    for view in (resized, smoothed):
        face = refine_face(view, expected_landmarks, iteration_count=1, fill=float(np.median(view)))
        if face is None or face.confidence < MIN_TIGHT_CROP_CONFIDENCE:
            continue
        if geometry.is_tight_crop(face.landmarks, TIGHT_CROP_SHAPE):
            return Detection(face.confidence, geometry.compute_tight_crop_landmarks(pixels.shape))
    return None


def _remove_duplicates(faces: list[Detection]) -> list[Detection]:
    """Keep the most confident detection of each face."""
    distinct_faces: list[Detection] = []
    for face in sorted(faces, key=_compute_penalised_confidence, reverse=True):
        if not any(_is_same_face(face.landmarks, other.landmarks) for other in distinct_faces):
            distinct_faces.append(face)
    return distinct_faces


def _is_same_face(first: Array, second: Array) -> bool:
    roll_difference = geometry.compute_roll(first) - geometry.compute_roll(second)
    if abs(math.remainder(roll_difference, 360)) > ROTATED_FROM_DEGREES:
        return is_within_distance(first, second, ROTATED_DUPLICATE_DISTANCE_FACE_WIDTHS)
    return is_within_distance(first, second)


def _compute_penalised_confidence(face: Detection) -> float:
    if abs(geometry.compute_roll(face.landmarks)) > ROTATED_FROM_DEGREES:
        return face.confidence - ROTATION_PENALTY
    return face.confidence
