"""Aligned crops of a detected face, each framed as its matchers expect."""

from typing import Annotated, ClassVar

import cv2
import numpy as np
from pydantic import Field

from multibio import Array, Preprocessor, Sample
from multibio.toolkit.images import grey, resize, scaling
from multibio_deep import geometry, tones
from multibio_deep.detector import get_landmarks

DLIB_CHIP_SIDE_PIXELS = 150
DLIB_CHIP_MARGIN_FACE_WIDTHS = 0.2
"""dlib uses 0.25, but its own landmarks lie closer together than YuNet's."""
DLIB_CHIP_LANDMARKS = geometry.compute_mean_landmarks(
    DLIB_CHIP_SIDE_PIXELS, DLIB_CHIP_MARGIN_FACE_WIDTHS
)

ARCFACE_SIDE_PIXELS = 112
ARCFACE_LANDMARKS = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)
"""ArcFace's standard landmarks, in pixels."""
PROFILE_NOSE_OFFSET_PIXELS = 10
"""The distance in the crop between YuNet's nose landmark in a profile and in a frontal face."""

# The correction for a profile that faces right. It maximised SFace's genuine scores on the training
# subjects of CFP.
PROFILE_SCALE = 0.93
PROFILE_ROLL_DEGREES = -5
PROFILE_SHIFT_PIXELS = -1.5

# YuNet's own box, from its medians over training subjects of LFW and London.
DETECTOR_BOX_CENTRE = np.array([0.5, 0.41])
"""As fractions of the face box."""
DETECTOR_BOX_SIDE_FACE_WIDTHS = 1.48
"""The longer side."""

Side = Annotated[int, Field(ge=16, le=2048)]


class DlibChip(Preprocessor):
    """The 150x150 colour crop that dlib's network takes, from `yunet`'s face."""

    takes: ClassVar[str | None] = "image"

    def process(self, image: Sample) -> Sample:
        return _align_face(image, DLIB_CHIP_LANDMARKS, DLIB_CHIP_SIDE_PIXELS)


class ArcFaceCrop(Preprocessor):
    """The standard 112x112 colour crop of ArcFace, SFace and AdaFace, from `yunet`'s face."""

    takes: ClassVar[str | None] = "image"

    adapt_to_yaw: bool = False
    """Whether to reframe a profile, for which the frontal landmarks give too close a crop."""

    def process(self, image: Sample) -> Sample:
        target_landmarks = ARCFACE_LANDMARKS
        if self.adapt_to_yaw:
            target_landmarks = compute_yaw_target(get_landmarks(image))
        return _align_face(image, target_landmarks, ARCFACE_SIDE_PIXELS)


class GreyCrop(Preprocessor):
    """A tight grey crop of `yunet`'s face, for the classical matchers.

    An image that is already a tight crop keeps its framing, since landmarks in shadow are less
    accurate.
    """

    takes: ClassVar[str | None] = "image"

    shape: tuple[Side, Side] = (128, 96)
    """The height and width of the crop, in pixels."""

    def process(self, image: Sample) -> Sample:
        landmarks = get_landmarks(image)
        pixels = grey(image.data)
        if image.notes.get("tight"):
            return image.derive(resize(pixels, self.shape))
        # The face is aligned at its natural aspect ratio, and then stretched to `shape`.
        height = self.shape[0]
        width = round(height * geometry.TIGHT_CROP_ASPECT_RATIO)
        to_image = geometry.fit_similarity(
            geometry.compute_tight_crop_landmarks((height, width)), landmarks
        )
        matrix = to_image @ scaling(self.shape, (height, width))
        return image.derive(geometry.warp_window(pixels, matrix, self.shape))


class BoxCrop(Preprocessor):
    """A square of a photograph around the detector's box, as spoof detectors take.

    It takes the photograph, then `yunet`'s face, which has too little of the background. It rotates
    only by quarter turns, and fills what lies outside the photograph by reflection.
    """

    arity = (2, 2)
    takes: ClassVar[str | None] = "image"

    scale: float = Field(1.5, ge=0.5, le=8)
    """The square's side, over the longer side of the detector's box."""
    size: Side = 128
    """The side of the output, in pixels."""

    def process(self, image: Sample, face: Sample) -> Sample:  # type: ignore[override]
        landmarks = get_landmarks(face, "image_landmarks")
        pixels = tones.validate_pixels(image.data)
        to_image = geometry.fit_similarity(geometry.MEAN_LANDMARKS, landmarks)
        centre = geometry.transform_points(to_image, DETECTOR_BOX_CENTRE)
        box_side = DETECTOR_BOX_SIDE_FACE_WIDTHS * geometry.compute_face_width(landmarks)
        side = max(1, round(self.scale * box_side))
        for axis, position in enumerate(centre[::-1]):
            start = round(position - side / 2)
            indices = [
                cv2.borderInterpolate(index, pixels.shape[axis], cv2.BORDER_REFLECT_101)
                for index in range(start, start + side)
            ]
            pixels = pixels.take(indices, axis)
        square = tones.to_rgb_bytes(resize(pixels, (self.size, self.size)))
        quarter_turns = round(geometry.compute_roll(landmarks) / 90)
        return image.derive(np.rot90(square, quarter_turns).copy())


def compute_yaw_target(landmarks: Array) -> Array:
    """Return ArcFace's landmarks, with the profile correction in proportion to the squared yaw."""
    to_crop = geometry.fit_similarity(landmarks, ARCFACE_LANDMARKS)
    frontal_nose = ARCFACE_LANDMARKS[geometry.NOSE_INDEX]
    nose = geometry.transform_points(to_crop, landmarks)[geometry.NOSE_INDEX]
    yaw = float(np.clip((nose[0] - frontal_nose[0]) / PROFILE_NOSE_OFFSET_PIXELS, -1, 1))
    strength = yaw * abs(yaw)
    correction = geometry.build_rotation(
        degrees=strength * PROFILE_ROLL_DEGREES,
        source=frontal_nose,
        target=frontal_nose + np.array([strength * PROFILE_SHIFT_PIXELS, 0]),
        scale=PROFILE_SCALE ** abs(strength),
    )
    return geometry.transform_points(correction, ARCFACE_LANDMARKS)


def _align_face(face: Sample, target_landmarks: Array, side: int) -> Sample:
    """Return the 8-bit RGB square that best fits `target_landmarks`, masked outside the image."""
    landmarks = get_landmarks(face)
    to_crop = geometry.fit_similarity(landmarks, target_landmarks)
    to_image = cv2.invertAffineTransform(to_crop)
    crop = geometry.warp_window(face.data, to_image, (side, side), fill=0)
    image_mask = np.ones(face.data.shape[:2], np.uint8)
    crop_mask = geometry.warp_window(image_mask, to_image, (side, side), fill=0) > 0
    return face.derive(
        tones.to_rgb_bytes(crop),
        crop_mask,
        landmarks=geometry.transform_points(to_crop, landmarks),
        width=face.notes.get("width", geometry.compute_face_width(landmarks)),
    )
