"""Sliding-window search for faces in a grey image: a pre-cropped face, a frame or a portrait."""

from collections.abc import Iterable, Iterator

import numpy as np

from multibio import Array
from multibio.toolkit.images import scaling
from multibio_face.geometry import Pose
from multibio_face.kernels import WINDOW_SIZE
from multibio_face.resampling import rescale_image
from multibio_face.window_score import (
    CROP_PYRAMID,
    CROP_WIDTH_PIXELS,
    CROP_WINDOWS_PER_LEVEL,
    NO_CANDIDATE,
    WINDOW_PADDING_PIXELS,
    WINDOW_POSE,
    Candidate,
    FeatureMap,
    PyramidSpec,
)

ROLLS_DEGREES = (0, -15, 15)
YAWS_DEGREES = (0, -30, 30)
"""The head rotations that are searched, in this order."""

NON_FRONTAL_CROP_PYRAMID = CROP_PYRAMID._replace(
    min_shape=(CROP_PYRAMID.min_shape[0], CROP_PYRAMID.min_shape[1] + 4)
)
"""It has more horizontal padding, because a non-frontal face's features are off-centre."""
UPPER_BODY_PYRAMID = PyramidSpec((30, 35, 41, 48, 56))
"""The pyramid for an image of a head and shoulders."""

FRAME_WINDOWS_PER_LEVEL = 16
"""The number of windows per pyramid level that the cascade scores in a frame."""
FRAME_OVERSAMPLING_FACTOR = 3
"""In a frame, edges are computed at up to this multiple of the smallest window's resolution."""
MAX_WINDOW_FRACTION = 1.2
"""The side of the largest window, relative to the frame's shorter side."""
OCTAVE_COUNT = 8
LEVELS_PER_OCTAVE = 5
"""The window's side halves in each octave."""
OCTAVE_OVERLAP_RATIO = 1.3
"""A face below this multiple of an octave's smallest window is deferred to the next octave."""

PORTRAIT_SIDE_PIXELS = 200
"""The maximum shorter side at which a portrait is searched."""
PORTRAIT_WINDOW_FRACTIONS = np.geomspace(0.7, 0.3, 7)
"""The sides of a portrait's windows, relative to its shorter side."""
PORTRAIT_MAX_OFFSET_FRACTION = 0.2
"""The maximum distance of a portrait's face from its centre, relative to its shorter side."""
PORTRAIT_WINDOWS_PER_LEVEL = 8
"""The number of windows per pyramid level that the cascade scores in a portrait."""

type OctaveCache = dict[int, list[Candidate]]
"""The candidates in the scanned octaves of one frame, by the index of the octave's first level."""


def compute_window_side(pose: Pose) -> float:
    """Return the side, in the image's pixels, of the window that a face at `pose` fills."""
    return WINDOW_SIZE * abs(pose.axis / WINDOW_POSE.axis)


def compute_crop_features(pixels: Array, roll_degrees: float = 0) -> FeatureMap:
    """Return the feature map of a pre-cropped face, with a roll of `roll_degrees` undone."""
    return FeatureMap.from_image(pixels, CROP_WIDTH_PIXELS / pixels.shape[1], roll_degrees)


def search_crop(pixels: Array, upright_features: FeatureMap, sufficient_score: float) -> Candidate:
    """Return the best face that fills the image. Stop at the first with `sufficient_score`."""
    best = NO_CANDIDATE
    for roll in ROLLS_DEGREES:
        features = upright_features if roll == 0 else compute_crop_features(pixels, roll)
        for yaw in YAWS_DEGREES:
            pyramid = CROP_PYRAMID if yaw == 0 else NON_FRONTAL_CROP_PYRAMID
            candidate = next(features.scan(pyramid, CROP_WINDOWS_PER_LEVEL, yaw))
            if candidate.score > best.score:
                best = candidate
            if best.score >= sufficient_score:
                return best
    return best


def score_upper_body(upright_features: FeatureMap) -> float:
    """Return the best score, in a fast scan, of an upright face too small to fill the image."""
    return next(upright_features.scan(UPPER_BODY_PYRAMID, CROP_WINDOWS_PER_LEVEL)).score


def search_frame(
    pixels: Array, min_side: float, min_score: float, octave_cache: OctaveCache
) -> Iterator[Pose]:
    """Yield the faces that reach `min_score`, from the largest down to a window of `min_side`.

    Octaves are scanned on demand. A later search of the same frame may pass the same
    `octave_cache`, provided that its `min_side` is no smaller.
    """
    exponents = np.arange(0, OCTAVE_COUNT, 1 / LEVELS_PER_OCTAVE)
    sides = MAX_WINDOW_FRACTION * min(pixels.shape) / 2**exponents
    sides = sides[sides >= min_side]

    candidates: list[Candidate] = []
    upper_side = np.inf
    for start in range(0, len(sides), LEVELS_PER_OCTAVE):
        octave_sides = sides[start : start + LEVELS_PER_OCTAVE]
        if start not in octave_cache:
            octave_cache[start] = list(_scan_octave(pixels, octave_sides, min_score))
        for candidate in octave_cache[start]:
            # A cached octave may have more levels than this search. 0.99 allows for rounding.
            if compute_window_side(candidate.pose) > 0.99 * octave_sides[-1]:
                candidates.append(candidate)
        candidates = _select_local_maxima(candidates)

        # A face near this octave's smallest window may score higher in the next octave.
        is_last_octave = start + LEVELS_PER_OCTAVE >= len(sides)
        lower_side = 0 if is_last_octave else OCTAVE_OVERLAP_RATIO * octave_sides[-1]
        poses = [candidate.pose for candidate in candidates]
        for pose in sorted(poses, key=compute_window_side, reverse=True):
            if lower_side <= compute_window_side(pose) < upper_side:
                yield pose
        upper_side = lower_side


def _scan_octave(pixels: Array, sides: Array, min_score: float) -> Iterator[Candidate]:
    """Yield the best windows with the given `sides` that reach `min_score`, at each roll."""
    factor = min(1, FRAME_OVERSAMPLING_FACTOR * WINDOW_SIZE / sides.min())
    resampled = rescale_image(pixels, factor)
    to_image = scaling(resampled.shape, pixels.shape)
    widths = tuple(pixels.shape[1] * WINDOW_SIZE / sides)
    pyramid = PyramidSpec(widths, min_padding=WINDOW_PADDING_PIXELS)
    for roll in ROLLS_DEGREES:
        features = FeatureMap.from_image(resampled, 1, roll)
        for score, pose in features.scan(pyramid, FRAME_WINDOWS_PER_LEVEL):
            if score < min_score:
                break
            yield Candidate(score, pose.transform(to_image))


def _select_local_maxima(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Non-maximum suppression: drop candidates within one inter-eye distance of a better one."""
    maxima: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        origin = candidate.pose.origin
        if all(abs(origin - pose.origin) > abs(pose.axis) for _, pose in maxima):
            maxima.append(candidate)
    return maxima


def search_portrait(pixels: Array) -> Candidate:
    """Return the best large face near the image centre, over all rolls and yaws."""
    resampled = rescale_image(pixels, min(1, PORTRAIT_SIDE_PIXELS / min(pixels.shape)))
    height, width = resampled.shape
    centre = complex(width, height) / 2
    shorter_side = min(height, width)
    max_offset = PORTRAIT_MAX_OFFSET_FRACTION * shorter_side
    pyramid = PyramidSpec(tuple(width * WINDOW_SIZE / (shorter_side * PORTRAIT_WINDOW_FRACTIONS)))

    best = NO_CANDIDATE
    for roll in ROLLS_DEGREES:
        features = FeatureMap.from_image(resampled, 1, roll)
        for yaw in YAWS_DEGREES:
            for candidate in features.scan(pyramid, PORTRAIT_WINDOWS_PER_LEVEL, yaw):
                is_central = abs(candidate.pose.origin - centre) < max_offset
                if is_central and candidate.score > best.score:
                    best = candidate
    return Candidate(best.score, best.pose.transform(scaling(resampled.shape, pixels.shape)))
