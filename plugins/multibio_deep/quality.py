"""Quality measures of a face, from its landmarks and its aligned crop."""

from typing import ClassVar

import cv2
import numpy as np

from multibio import Array, InputError, Quality, Sample
from multibio.toolkit.images import require_texture, resize, to_float
from multibio_deep import geometry
from multibio_deep.detector import get_landmarks

FACE_SIDE_PIXELS = 96
"""The size at which the face box is measured. A larger face is no easier to recognise."""
INNER_REGION = np.s_[6:-6, 12:-12]
"""The part of the face box that shows the face in most poses."""
CELL_GRID_SHAPE = (7, 6)
SHARPNESS_SIGMA_PIXELS = 1.5
EVENNESS_QUANTILES = (0.2, 0.8)
"""The quantiles of the cells that stand for the dark and the bright regions."""
GREY_LEVEL_FLOOR = 0.01
"""Added to grey levels from 0 to 1, to keep their ratios finite."""
HALF_VISIBLE_DETAIL_FRACTION = 0.15
"""A cell with this fraction of the mean detail counts as half occluded."""
FULL_COLOUR_CHROMA = 0.04
"""The mean range of the channels, on levels from 0 to 1, that even pale skin has in colour."""


class PhotoQuality(Quality):
    """Size, pose, sharpness, exposure, even light, visibility, coverage and colour of a face.

    Each goes from 0 to 1, and higher is better. It takes a `dlib-chip` or an `arcface-crop`.
    """

    takes: ClassVar[str | None] = "image"
    measures: ClassVar[tuple[str, ...]] = (
        "size",
        "frontality",
        "sharpness",
        "exposure",
        "evenness",
        "visibility",
        "coverage",
        "colour",
    )

    def measure(self, image: Sample) -> Array:
        landmarks = get_landmarks(image)
        box_landmarks = geometry.compute_mean_landmarks(FACE_SIDE_PIXELS, margin_face_widths=0)
        to_image = geometry.fit_similarity(box_landmarks, landmarks)
        box_shape = (FACE_SIDE_PIXELS, FACE_SIDE_PIXELS)
        face = geometry.warp_window(to_float(image.data), to_image, box_shape)[INNER_REGION]
        grey_face = require_texture(face)
        size = min(image.notes.get("width", FACE_SIDE_PIXELS) / FACE_SIDE_PIXELS, 1)
        coverage = 1 if image.mask is None else image.mask.mean()
        return np.array(
            [
                size,
                _measure_frontality(landmarks),
                _measure_sharpness(grey_face),
                _measure_exposure(grey_face),
                _measure_evenness(grey_face),
                _measure_visibility(grey_face),
                coverage,
                _measure_colour(face),
            ]
        )


class DetectionConfidence(Quality):
    """`yunet`'s confidence in a face, which falls with heavy blur, noise and occlusion."""

    takes: ClassVar[str | None] = "image"
    measures: ClassVar[tuple[str, ...]] = ("confidence",)

    def measure(self, image: Sample) -> Array:
        if "confidence" not in image.notes:
            raise InputError(
                "its input has no note 'confidence'; connect it to the preprocessor 'yunet'"
            )
        return np.array([image.notes["confidence"]])


def _measure_frontality(landmarks: Array) -> float:
    """Return 1 minus the nose's offset from its frontal position, in half inter-eye distances."""
    to_mean = geometry.fit_similarity(landmarks, geometry.MEAN_LANDMARKS)
    aligned = geometry.transform_points(to_mean, landmarks)
    errors = aligned - geometry.MEAN_LANDMARKS
    other_errors = np.delete(errors, geometry.NOSE_INDEX, axis=0)
    nose_offset = np.linalg.norm(errors[geometry.NOSE_INDEX] - other_errors.mean(axis=0))
    eye_distance = np.linalg.norm(aligned[1] - aligned[0])
    return max(0.0, 1 - float(2 * nose_offset / eye_distance))


def _measure_sharpness(face: Array) -> float:
    """Return the fraction of the gradient's magnitude that a slight blur removes."""
    blurred = cv2.GaussianBlur(face, (0, 0), SHARPNESS_SIGMA_PIXELS)
    remaining_fraction = _compute_gradient(blurred).sum() / _compute_gradient(face).sum()
    return max(0.0, 1 - float(remaining_fraction))


def _measure_exposure(face: Array) -> float:
    """Return the entropy of the grey levels, as a fraction of 8 bits. It is low in a dark face."""
    frequencies = np.bincount(cv2.convertScaleAbs(face, alpha=255).ravel()) / face.size
    frequencies = frequencies[frequencies > 0]
    return float(-(frequencies * np.log2(frequencies)).sum() / 8)


def _measure_evenness(face: Array) -> float:
    """Return the dark regions' grey level over the bright regions'. Shadows lower it."""
    cell_levels = resize(face, CELL_GRID_SHAPE)
    dark_level, bright_level = np.quantile(cell_levels, EVENNESS_QUANTILES) + GREY_LEVEL_FLOOR
    return float(dark_level / bright_level)


def _measure_visibility(face: Array) -> float:
    """Return the fraction of the face that has detail. A mask, a hand or a bar has little."""
    cell_gradients = resize(_compute_gradient(face), CELL_GRID_SHAPE)
    cell_details = cell_gradients / (resize(face, CELL_GRID_SHAPE) + face.mean())
    full_detail = 2 * HALF_VISIBLE_DETAIL_FRACTION * cell_details.mean()
    return float(np.minimum(cell_details / full_detail, 1).mean())


def _measure_colour(face: Array) -> float:
    """Return 0 for a grey image, in which impostors score higher, up to 1 for one in colour."""
    channels = cv2.split(face)
    chroma = np.mean(np.maximum.reduce(channels) - np.minimum.reduce(channels))
    return min(float(chroma) / FULL_COLOUR_CHROMA, 1)


def _compute_gradient(face: Array) -> Array:
    """Return the gradient's magnitude."""
    return np.hypot(*np.gradient(face))
