"""Detection of the subject's face in a visible image.

Three hypotheses are tested in turn: the image is a pre-cropped face, a frame that contains a face,
or a portrait with a low-scoring face near its centre.

For frames, the paper uses Lin and Fan's triangle method, which needs colour and even illumination.
By default it is the fallback, after a sliding-window search in grey levels. The same score accepts
or rejects the proposals of both.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from multibio import Array, Failure, Reason
from multibio.toolkit.images import grey, to_float, warp
from multibio_face.cropper import (
    PRECROPPED_METHOD,
    WORKING_SIDE_PIXELS,
    has_crop_aspect_ratio,
    sanitize_image,
)
from multibio_face.geometry import INNER_FACE_FRAMING, INNER_FACE_SHAPE, Pose
from multibio_face.resampling import shrink_to_fit
from multibio_face.visible import search, triangle
from multibio_face.visible.refinement import refine_pose, select_best_pose
from multibio_face.visible.search import OctaveCache, compute_window_side
from multibio_face.window_score import NO_CANDIDATE

# A margin is a score above the detector's threshold.
LIKELY_MARGIN = 8
"""The margin of a pre-cropped face at which a fast scan for a smaller face replaces the search."""
CERTAIN_MARGIN = 35
"""The margin of a pre-cropped face at which that scan is skipped too."""
FRAME_MARGIN = 22
"""The margin that a face needs in a frame, which has a hundred times as many windows as a crop."""
PORTRAIT_MARGIN = 10
"""The margin that a face needs near the centre of a portrait."""

MAX_REFINEMENT_GAIN = 22
"""The increase in score that refining a pose is assumed not to exceed."""
CROP_SKIN_BONUS = 6
"""The score that is added to a pre-cropped colour face that is mostly smooth skin."""
PORTRAIT_SKIN_BONUS = 14
"""The score that is added to a portrait whose inner face is entirely skin-coloured."""

MIN_WINDOW_PIXELS = 28
"""The minimum side of a window in a frame."""
MIN_PORTRAIT_SIDE_PIXELS = 64
"""The minimum shorter side of a portrait."""
MIN_UPPER_BODY_FACE_FRACTION = 0.25
MAX_UPPER_BODY_FACE_FRACTION = 0.7
"""The limits of a face's window, relative to the width of an upper-body image that scores as a
pre-cropped face."""

SIMILAR_SIZE_RATIO = 0.7
"""Another face could be the subject if it has at least this fraction of the largest one's width."""
MAX_CENTRE_DISTANCE_RATIO = 0.4
"""Among such faces, the subject's maximum distance from the image centre, relative to the next."""
DOMINANT_FACE_FRACTION = 0.55
"""A window above this fraction of the frame's longer side leaves no space for a similar face."""


class Detection(NamedTuple):
    """A face, its score, and the method that detected it."""

    method: str
    """`PRECROPPED_METHOD`, "cascade", "triangle" or "portrait"."""
    score: float
    pose: Pose


@dataclass(frozen=True)
class VisibleDetector:
    """Detects a face in the output of `make_working_copy`. `VisibleFace` documents the fields."""

    method: Literal["auto", "cascade", "triangle"]
    threshold: float
    min_face_fraction: float

    def detect(self, pixels: Array) -> Detection:
        """Return the subject's face. Raise `Failure` if there is none, or if it is ambiguous."""
        crop, is_certain = self.detect_precropped(pixels)
        if is_certain:
            return crop
        if crop.score >= self.threshold:
            return self._detect_in_upper_body(pixels) or crop

        octave_cache: OctaveCache = {}
        largest_face = next(self._iter_faces(pixels, self.min_face_fraction, octave_cache), None)
        if largest_face is not None:
            return self._select_subject(largest_face, pixels, octave_cache)

        portrait = self._detect_in_portrait(pixels)
        if portrait.score >= self.threshold + PORTRAIT_MARGIN:
            return portrait
        raise Failure(Reason.NOT_FOUND, self._explain_rejection(crop.score, portrait.score))

    def detect_precropped(self, pixels: Array) -> tuple[Detection, bool]:
        """Score the image as a pre-cropped face. Also return whether it certainly is one.

        Skin colour adds to the score, which helps a non-frontal face. A score just above the
        threshold is not certain, because an upper-body image can reach it.
        """
        if not has_crop_aspect_ratio(pixels.shape):
            return Detection(PRECROPPED_METHOD, *NO_CANDIDATE), False
        luminance = grey(pixels)
        upright_features = search.compute_crop_features(luminance)
        score, pose = search.search_crop(
            luminance, upright_features, sufficient_score=self.threshold + LIKELY_MARGIN
        )
        if pixels.ndim == 3 and triangle.is_mostly_skin(pixels):
            score += CROP_SKIN_BONUS

        margin = score - self.threshold
        is_certain = margin >= CERTAIN_MARGIN
        if not is_certain and margin >= LIKELY_MARGIN:
            is_certain = search.score_upper_body(upright_features) < score
        return Detection(PRECROPPED_METHOD, score, pose), is_certain

    def _detect_in_upper_body(self, pixels: Array) -> Detection | None:
        """Return a face that is clear and small enough to prove the image is not pre-cropped."""
        if self.method != "triangle":
            pixels = grey(pixels)  # a clear face needs no fallback to the triangle method
        min_face_fraction = max(self.min_face_fraction, MIN_UPPER_BODY_FACE_FRACTION)
        face = next(self._iter_faces(pixels, min_face_fraction, octave_cache={}), None)
        if face is None:
            return None
        is_clear = face.score >= self.threshold + CERTAIN_MARGIN
        is_small = compute_window_side(face.pose) < MAX_UPPER_BODY_FACE_FRACTION * pixels.shape[1]
        return face if is_clear and is_small else None

    def _iter_faces(
        self,
        pixels: Array,
        min_face_fraction: float,
        octave_cache: OctaveCache,
        excluded_pose: Pose | None = None,
    ) -> Iterator[Detection]:
        """Yield a frame's faces, largest first, down to `min_face_fraction` of its shorter side."""
        luminance = grey(pixels)
        min_score = self.threshold + FRAME_MARGIN
        min_side = max(MIN_WINDOW_PIXELS, min_face_fraction * min(luminance.shape))
        proposals = self._iter_proposals(
            pixels, luminance, min_side, min_score - MAX_REFINEMENT_GAIN, octave_cache
        )
        for method, proposal in proposals:
            if excluded_pose is not None:
                distance = abs(proposal.origin - excluded_pose.origin)
                if distance < abs(excluded_pose.axis) / 2:
                    continue
            score, pose = refine_pose(luminance, proposal)
            if score >= min_score:
                yield Detection(method, score, pose)

    def _iter_proposals(
        self,
        pixels: Array,
        luminance: Array,
        min_side: float,
        min_score: float,
        octave_cache: OctaveCache,
    ) -> Iterator[tuple[str, Pose]]:
        """Yield unrefined poses, each with the name of the method that proposed it."""
        if self.method != "triangle":
            for pose in search.search_frame(luminance, min_side, min_score, octave_cache):
                yield "cascade", pose
        if self.method != "cascade" and pixels.ndim == 3:
            for poses in triangle.iter_pose_groups(pixels):
                score, pose = select_best_pose(luminance, poses)
                if score >= min_score - MAX_REFINEMENT_GAIN:
                    yield "triangle", pose

    def _select_subject(
        self, largest_face: Detection, pixels: Array, octave_cache: OctaveCache
    ) -> Detection:
        """Return the only face of about the largest size, or else the only central one."""
        height, width = pixels.shape[:2]
        side = compute_window_side(largest_face.pose)
        if side > DOMINANT_FACE_FRACTION * max(height, width):
            return largest_face

        faces = [largest_face]
        min_face_fraction = SIMILAR_SIZE_RATIO * side / min(height, width)
        for face in self._iter_faces(
            grey(pixels), min_face_fraction, octave_cache, excluded_pose=largest_face.pose
        ):
            if abs(face.pose.origin - largest_face.pose.origin) > side / 2:
                faces.append(face)
        if len(faces) == 1:
            return largest_face

        centre = complex(width, height) / 2
        faces.sort(key=lambda face: abs(face.pose.origin - centre))
        nearest_distance, next_distance = (abs(face.pose.origin - centre) for face in faces[:2])
        if nearest_distance > MAX_CENTRE_DISTANCE_RATIO * next_distance:
            raise Failure(
                Reason.NOT_FOUND,
                "the subject is ambiguous among several faces of like size: the most central "
                f"one's distance from the image centre is {nearest_distance / next_distance:.2f} "
                f"times the next one's, above the limit of {MAX_CENTRE_DISTANCE_RATIO}",
            )
        return faces[0]

    def _detect_in_portrait(self, pixels: Array) -> Detection:
        """Return the best large, central face, with a bonus for skin colour."""
        if self.method == "triangle" or min(pixels.shape[:2]) < MIN_PORTRAIT_SIDE_PIXELS:
            return Detection("portrait", *NO_CANDIDATE)
        luminance = grey(pixels)
        proposal = search.search_portrait(luminance)
        if proposal.score < self.threshold - MAX_REFINEMENT_GAIN:
            return Detection("portrait", *proposal)

        refined = refine_pose(luminance, proposal.pose)
        score = max(proposal.score, refined.score)
        if pixels.ndim == 3:
            matrix = INNER_FACE_FRAMING.compute_matrix(refined.pose, INNER_FACE_SHAPE)
            inner_face = warp(pixels, matrix[:2], INNER_FACE_SHAPE)
            score += PORTRAIT_SKIN_BONUS * float(triangle.segment_skin(inner_face).mean())
        return Detection("portrait", score, refined.pose)

    def _explain_rejection(self, crop_score: float, portrait_score: float) -> str:
        """Return the failure message, with the score and the limit of each tested hypothesis."""
        clauses = [f"no window of the frame scores {self.threshold + FRAME_MARGIN:g}"]
        if np.isfinite(crop_score):
            clauses.append(f"the score as a crop is {crop_score:.1f}, below {self.threshold:g}")
        if np.isfinite(portrait_score):
            min_score = self.threshold + PORTRAIT_MARGIN
            clauses.append(f"the score as a portrait is {portrait_score:.1f}, below {min_score:g}")
        return f"no face found at threshold={self.threshold:g}: {'; '.join(clauses)}"


def normalize_intensities(pixels: Array) -> Array:
    """Return sanitised pixels that `to_float` maps to 0-1. Unsigned integers are not copied."""
    pixels = sanitize_image(pixels)
    if pixels.dtype.kind == "u":
        return pixels
    low = min(float(pixels.min()), 0)
    high = max(float(pixels.max()), 1)
    return (pixels.astype(np.float32) - low) / (high - low)


def make_working_copy(pixels: Array) -> Array:
    """Shrink an image, and scale its maximum to 1, since a sensor may use few of a file's bits."""
    working_copy = to_float(shrink_to_fit(pixels, WORKING_SIDE_PIXELS))
    return working_copy / max(float(working_copy.max()), 1e-12)
