"""The `yunet` preprocessor, which detects a face once for all downstream crops."""

from collections.abc import Mapping
from typing import ClassVar

import cv2
import numpy as np
from pydantic import Field

from multibio import Array, Failure, InputError, Preprocessor, Reason, Sample
from multibio.toolkit.images import resize, scaling
from multibio_deep import geometry, sessions, tones
from multibio_deep.search import find_faces, is_negative
from multibio_deep.subject import select_subject
from multibio_deep.yunet import Detection

CONTEXT_MARGIN_FACE_WIDTHS = 0.4
"""The margin that is kept around a face. Every crop lies within it."""
MAX_FACE_WIDTH_PIXELS = 200
"""A wider face is downscaled, since no crop has a higher resolution."""
MIN_REPORTED_ROLL_DEGREES = 40
"""The roll from which a remark says that the face was rotated."""


class YuNet(Preprocessor):
    """Finds the subject's face and five landmarks in a photograph, at any size and rotation.

    It outputs the region around the face, with the note `landmarks` for a crop to use.
    """

    takes: ClassVar[str | None] = "image"
    instance_count: ClassVar[int | None] = 1

    threshold: float = Field(0.84, ge=0.5, lt=1)
    """The minimum confidence in a face. Clear faces have 0.92 to 0.95, and clutter up to 0.8."""
    fallback_threshold: float = Field(1, ge=0.5, le=1)
    """The minimum confidence if no face reaches `threshold`, as a full profile may not."""
    tolerance: float = Field(0, ge=0, le=1)
    """Refinement stops once the landmarks move by less than this, in face widths."""

    def prepare(self) -> None:
        sessions.get_session("yunet")

    def process(self, image: Sample) -> Sample:
        pixels = tones.validate_pixels(image.data)
        faces = find_faces(pixels, self.threshold, self.fallback_threshold, self.tolerance)
        if not faces:
            raise Failure(
                Reason.NOT_FOUND,
                "no face was detected with a confidence of at least "
                f"{min(self.threshold, self.fallback_threshold)}",
            )
        confidence, landmarks = select_subject(faces, pixels.shape)
        region, region_landmarks = _crop_face_region(pixels, landmarks)
        if is_negative(region, Detection(confidence, region_landmarks)):
            raise Failure(Reason.NOT_FOUND, "the image is a negative; invert its grey levels")
        notes = {
            "landmarks": region_landmarks,
            "image_landmarks": landmarks,
            "confidence": confidence,
            "width": geometry.compute_face_width(landmarks),
            "tight": geometry.is_tight_crop(landmarks, pixels.shape),
        }
        if remark := _format_remark(len(faces), geometry.compute_roll(landmarks)):
            notes["remark"] = remark
        return image.derive(region, mask=None, **notes)

    def illustrate(self, output: Sample, *images: Sample) -> Mapping[str, Array]:
        picture = tones.to_rgb_bytes(output.data).copy()
        for point in output.notes["landmarks"].round().astype(int).tolist():
            cv2.circle(picture, point, 2, (0, 255, 0), cv2.FILLED)
        return {"landmarks": picture}


def get_landmarks(face: Sample, note: str = "landmarks") -> Array:
    if note not in face.notes:
        raise InputError(f"its input has no note '{note}'; put the preprocessor 'yunet' before it")
    return np.asarray(face.notes[note])


def _crop_face_region(pixels: Array, landmarks: Array) -> tuple[Array, Array]:
    """Return the pixels around a face, and its landmarks in their coordinates."""
    unit_square_landmarks = geometry.compute_mean_landmarks(1, CONTEXT_MARGIN_FACE_WIDTHS)
    to_image = geometry.fit_similarity(unit_square_landmarks, landmarks)
    start, end = geometry.compute_window(to_image, (1, 1), pixels.shape)
    region = pixels[start[1] : end[1], start[0] : end[0]].copy()
    scale = min(1, MAX_FACE_WIDTH_PIXELS / geometry.compute_face_width(landmarks))
    shape = tuple(max(1, round(side * scale)) for side in region.shape[:2])
    to_resized = scaling(region.shape, shape)[:2]
    return resize(region, shape), geometry.transform_points(to_resized, landmarks - start)


def _format_remark(face_count: int, roll_degrees: float) -> str:
    """Return what the user should know about the detection, or an empty string."""
    clauses = []
    if face_count > 1:
        clauses.append(f"selected the most prominent of {face_count} faces")
    if abs(roll_degrees) >= MIN_REPORTED_ROLL_DEGREES:
        clauses.append(f"rotated the face upright by {abs(roll_degrees):.0f} degrees")
    return ", and ".join(clauses)
