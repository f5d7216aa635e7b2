"""Detection of the face in a thermal image whose polarity and temperature range are unknown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from multibio import Array, Failure, Reason
from multibio.toolkit.images import scaling
from multibio_face.cropper import WORKING_SIDE_PIXELS, has_crop_aspect_ratio, sanitize_image
from multibio_face.percentiles import compute_percentile
from multibio_face.resampling import shrink_to_fit, warp_to_grey
from multibio_face.thermal.contrast import clip_to_percentiles, clip_to_range, normalize_range
from multibio_face.thermal.face_score import score_head, score_precropped
from multibio_face.thermal.head import Head
from multibio_face.thermal.palettes import convert_to_temperatures, is_false_colour
from multibio_face.thermal.silhouette import is_filled_by_foreground, iter_heads

SEARCH_SIDE_PIXELS = 400
"""The maximum side of the copy on which heads are searched."""
FALSE_COLOUR_BONUS = 24
"""The score that is added to a pre-cropped face in false colour, which implies a thermal camera."""

CLIPPING_PERCENTILES = ((15, 99.5), (1, 96), (10, 85))
"""The ranges that are searched in turn after the full range. They clip cold objects, hot objects,
and both."""
MIN_FACE_RANGE_FRACTION = 0.7
"""A frame is rescaled if the face and its background span less than this fraction of its range."""
SURROUNDINGS_MARGIN = 0.7
SURROUNDINGS_SHAPE = (48, 36)
"""The margin of the crop that holds a head's surroundings, and its size in pixels."""
AMBIENT_PERCENTILE = 30
SKIN_PERCENTILE = 99.5
"""The percentiles of the surroundings and of the face that estimate the two temperatures."""
COLD_OUTLIER_RATIO = 0.7
"""A pixel is a cold object if it is below ambient by more than this times (skin - ambient)."""

# A margin is a score above the detector's threshold.
WHITE_HOT_CERTAIN_MARGIN = 25
"""The margin from which a grey image is not searched as black-hot too."""
BLACK_HOT_FRAME_MARGIN = 5
BLACK_HOT_CROP_MARGIN = 30
"""The margins that a black-hot face needs. An inverted bright disc resembles a pre-cropped face."""


class Detection(NamedTuple):
    """The result of a search. If `score` is below the threshold, there is no face."""

    score: float
    temperatures: Array
    """The image, scaled to the temperature range in which it was searched."""
    search_image: Array
    """The copy of `temperatures` in whose pixel coordinates `head` is given."""
    head: Head | None
    """None for a pre-cropped face, and if there is no face."""


@dataclass(frozen=True)
class ThermalDetector:
    """Detects a face in a thermal image. `ThermalFace` documents the fields."""

    threshold: float
    palette: str | None

    def detect(self, pixels: Array) -> Detection:
        """Return the face in a white-hot, black-hot or false-colour image, or raise `Failure`."""
        detection = self.search(pixels)
        if self.palette is None and detection.score < self.threshold + WHITE_HOT_CERTAIN_MARGIN:
            inverted = self.search(pixels, black_hot=True)
            margin = BLACK_HOT_CROP_MARGIN if inverted.head is None else BLACK_HOT_FRAME_MARGIN
            if inverted.score > max(detection.score, self.threshold + margin):
                return inverted
        if detection.score >= self.threshold:
            return detection

        cause = "no warm region has the shape of a head"
        if np.isfinite(detection.score):
            cause = f"best score {detection.score:.1f} is below threshold={self.threshold:g}"
        raise Failure(Reason.NOT_FOUND, f"no thermal face found: {cause}")

    def search(self, pixels: Array, black_hot: bool = False) -> Detection:
        """Search an image in one polarity. Raise `Failure` if it is not a usable thermal image."""
        pixels = shrink_to_fit(sanitize_image(pixels), WORKING_SIDE_PIXELS)
        temperatures = normalize_range(convert_to_temperatures(pixels, self.palette))
        if not is_false_colour(pixels):
            return self._search_ranges(1 - temperatures if black_hot else temperatures, 0)
        if black_hot:  # the palette has already fixed the polarity
            return Detection(-np.inf, temperatures, temperatures, None)
        return self._search_ranges(temperatures, FALSE_COLOUR_BONUS)

    def find_faces(self, temperatures: Array) -> Iterator[Head]:
        """Yield the heads in a frame that reach the threshold, largest first."""
        for head in iter_heads(temperatures):
            if score_head(temperatures, head) >= self.threshold:
                yield head

    def _search_ranges(self, temperatures: Array, crop_bonus: float) -> Detection:
        """Search the full temperature range, then ranges that exclude hot and cold objects."""
        unclipped = self._search_image(temperatures, crop_bonus)
        if unclipped.head is not None:
            return self._rescale_to_face(unclipped)

        is_precropped = unclipped.score >= self.threshold
        if is_precropped:
            # Next to a cold object, a frame's background looks like skin that fills the image.
            without_cold = clip_to_percentiles(unclipped.search_image, *CLIPPING_PERCENTILES[0])
            if is_filled_by_foreground(without_cold):
                return unclipped

        best_score = unclipped.score
        for ranks in CLIPPING_PERCENTILES:
            detection = self._search_image(clip_to_percentiles(temperatures, *ranks), crop_bonus)
            if is_precropped and detection.head is None:
                continue
            if detection.score >= self.threshold:
                # Confirm the face in its own temperature range, which the percentiles may cut.
                low, high = _measure_face_range(detection, temperatures)
                detection = self._search_image(clip_to_range(temperatures, low, high))
                if detection.score >= self.threshold:
                    return detection
            best_score = max(best_score, detection.score)
        if is_precropped:
            return unclipped
        return Detection(best_score, temperatures, temperatures, None)

    def _rescale_to_face(self, detection: Detection) -> Detection:
        """Detect the face again in its own temperature range, if that is much narrower."""
        low, high = _measure_face_range(detection, detection.temperatures)
        if high - low < MIN_FACE_RANGE_FRACTION:
            rescaled = self._search_image(clip_to_range(detection.temperatures, low, high))
            if rescaled.score >= self.threshold:
                return rescaled
        return detection

    def _search_image(self, temperatures: Array, crop_bonus: float = 0) -> Detection:
        """Return a pre-cropped face, or else the largest face, or else the best rejected score."""
        search_image = shrink_to_fit(temperatures, SEARCH_SIDE_PIXELS)
        best_score = -np.inf
        if has_crop_aspect_ratio(search_image.shape) and is_filled_by_foreground(search_image):
            best_score = max(best_score, score_precropped(search_image) + crop_bonus)
            if best_score >= self.threshold:
                return Detection(best_score, temperatures, search_image, None)
        for head in iter_heads(search_image):
            score = score_head(search_image, head)
            if score >= self.threshold:
                return Detection(score, temperatures, search_image, head)
            best_score = max(best_score, score)
        return Detection(best_score, temperatures, search_image, None)


def _measure_face_range(detection: Detection, temperatures: Array) -> tuple[float, float]:
    """Return the lowest ambient value around a face and its highest skin value.

    `temperatures` is the image of `detection`, scaled to any temperature range.
    """
    surroundings = face = temperatures
    head = detection.head
    if head is not None:
        pose = head.pose.transform(scaling(detection.search_image.shape, temperatures.shape))

        def crop_head(margin: float) -> Array:
            matrix = head.compute_framing(margin).compute_matrix(pose, SURROUNDINGS_SHAPE)
            return warp_to_grey(temperatures, matrix, SURROUNDINGS_SHAPE)

        surroundings = crop_head(SURROUNDINGS_MARGIN)
        face = crop_head(0)
    ambient = compute_percentile(surroundings, AMBIENT_PERCENTILE)
    skin = compute_percentile(face, SKIN_PERCENTILE)
    cold_limit = ambient - COLD_OUTLIER_RATIO * abs(skin - ambient)
    return compute_percentile(surroundings[surroundings >= cold_limit], 1), skin
