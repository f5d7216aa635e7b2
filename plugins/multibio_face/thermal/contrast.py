"""Contrast normalisation of thermal images, whose scenes use little of the sensor's range."""

import cv2
import numpy as np

from multibio import Array, Failure, Reason
from multibio_face.percentiles import compute_percentiles

EIGHT_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
"""A structuring element that excludes the centre pixel."""
MEDIAN_FILTER_PIXELS = 5
"""The side of the median filter that replaces defective (dead or hot) pixels."""
DEFECT_TOLERANCE_FRACTION = 0.25
"""A pixel is defective if it lies outside its neighbours' range by this fraction of the scene's."""

SKIN_MAX_SPREADS_BELOW_MEDIAN = 3
SKIN_MIN_MEDIAN_FRACTION = 0.7
"""A pixel is skin if it meets either limit, relative to the median of the face's centre. The spread
is the centre's 98th percentile minus that median."""
SKIN_INPUT_PERCENTILES = (1, 99.5)
SKIN_OUTPUT_RANGE = (0.1, 0.98)
"""The percentiles that bound the skin's range, and the output values to which they are mapped."""


def normalize_range(temperatures: Array) -> Array:
    """Replace defective pixels by their local median, and scale the scene's range to 0-1."""
    median = cv2.medianBlur(temperatures, MEDIAN_FILTER_PIXELS)
    low, high = float(median.min()), float(median.max())
    if low == high:
        raise Failure(Reason.NO_SIGNAL, "the image is blank except for isolated pixels")
    tolerance = DEFECT_TOLERANCE_FRACTION * (high - low)
    lower_bound = np.maximum(cv2.erode(temperatures, EIGHT_NEIGHBOURS), low) - tolerance
    upper_bound = np.minimum(cv2.dilate(temperatures, EIGHT_NEIGHBOURS), high) + tolerance
    is_defective = (temperatures < lower_bound) | (temperatures > upper_bound)
    return (np.where(is_defective, median, temperatures) - low) / (high - low)


def clip_to_range(temperatures: Array, low: float, high: float) -> Array:
    """Map the range from `low` to `high` linearly to 0-1, and clip the values outside it."""
    return ((temperatures - np.float32(low)) / np.float32(max(high - low, 1e-9))).clip(0, 1)


def clip_to_percentiles(temperatures: Array, low_rank: float, high_rank: float) -> Array:
    """Apply `clip_to_range` between two percentiles of the image."""
    return clip_to_range(temperatures, *compute_percentiles(temperatures, low_rank, high_rank))


def stretch_skin_contrast(face: Array) -> Array:
    """Map the skin's range to most of 0-1. Colder and hotter pixels keep their order."""
    height, width = face.shape
    centre = face[height // 4 : -height // 4, width // 4 : -width // 4]
    median, upper = compute_percentiles(centre, 50, 98)
    skin_threshold = min(
        median - SKIN_MAX_SPREADS_BELOW_MEDIAN * (upper - median), SKIN_MIN_MEDIAN_FRACTION * median
    )
    is_skin = cv2.erode((face >= skin_threshold).astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
    skin_values = face[is_skin] if is_skin.any() else face
    low, high = compute_percentiles(skin_values, *SKIN_INPUT_PERCENTILES)
    # The offsets keep the knots strictly increasing.
    knots = [float(face.min()) - 1e-6, low, high + 1e-6, float(face.max()) + 2e-6]
    return np.interp(face, knots, [0, *SKIN_OUTPUT_RANGE, 1]).astype(np.float32)
