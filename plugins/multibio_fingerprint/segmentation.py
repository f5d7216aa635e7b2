"""Separation of a print from its background, by the local contrast of stripes."""

from typing import NamedTuple

import cv2
import numpy as np

from multibio import Array, Failure, Reason
from multibio.toolkit.images import resize
from multibio_fingerprint.fields import blur_field, normalize_contrast
from multibio_fingerprint.scale import CM_PER_INCH, WORKING_DPI

STRUCTURING_ELEMENT_SIDE_PIXELS = 7
CONTRAST_SIGMA_PIXELS = 2
MASK_SIGMA_PIXELS = 4

PIXELS_PER_OUTLIER = 50
"""The peak contrast ignores the highest value in this many, up to `MAX_OUTLIER_COUNT` values."""
MAX_OUTLIER_COUNT = 300
MIN_RELATIVE_CONTRAST = 0.2
"""The minimum contrast of the foreground, as a fraction of the peak contrast."""
MIN_ABSOLUTE_CONTRAST = 1e-3
"""The minimum contrast of the foreground, for grey levels from 0 to 1."""

FINGER_AREA_RATIO = 0.6
"""A striped region with more than this fraction of the largest one's area is another finger."""
MIN_AREA_CM2 = 0.2
MAX_PRINT_SIDE_CM = 5.0
"""The maximum extent of one finger's print. The box for a rolled print is 4.1 by 3.8 cm."""


class Foreground(NamedTuple):
    """A print, cropped to its bounding box."""

    pixels: Array
    """Normalised for contrast, and 0 outside `mask`."""
    mask: Array
    origin: complex
    """The box's top left corner in the image, as x + iy."""


def extract_foreground(pixels: Array, valid_mask: Array | None) -> Foreground:
    """Crop the largest striped region. Raise `Failure` unless the image shows one finger."""
    contrast = _measure_stripe_contrast(pixels)
    peak_contrast = _estimate_peak_contrast(contrast)
    contours = _find_striped_regions(contrast, peak_contrast)
    filled = np.zeros(pixels.shape, np.uint8)
    cv2.drawContours(filled, contours[:1], -1, 1, cv2.FILLED)
    mask = filled.view(bool)
    if valid_mask is not None:
        mask &= resize(valid_mask.astype(np.float32), mask.shape) > 0.5

    area_cm2 = compute_area_cm2(mask)
    if area_cm2 < MIN_AREA_CM2:
        raise Failure(
            Reason.NOT_FOUND,
            f"ridges cover {area_cm2:.2f} cm² of the image, below the minimum of {MIN_AREA_CM2}",
        )
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    _require_single_finger(contours, max(width, height))
    box = np.s_[top : top + height, left : left + width]
    normalized = normalize_contrast(pixels[box], peak_contrast) * mask[box]
    return Foreground(normalized, mask[box].copy(), complex(left, top))


def compute_area_cm2(mask: Array) -> float:
    return float(np.count_nonzero(mask) * (CM_PER_INCH / WORKING_DPI) ** 2)


def compute_border_distance(mask: Array) -> Array:
    """Return each pixel's distance from the nearest pixel outside `mask` or outside the image."""
    padded = np.pad(mask, 1).view(np.uint8)
    return cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, 1:-1]


def _measure_stripe_contrast(pixels: Array) -> Array:
    # Closing minus opening is large on stripes, and 0 on a step edge such as the sensor's border.
    element = np.ones((STRUCTURING_ELEMENT_SIDE_PIXELS, STRUCTURING_ELEMENT_SIDE_PIXELS), np.uint8)
    closed = cv2.morphologyEx(pixels, cv2.MORPH_CLOSE, element)
    opened = cv2.morphologyEx(pixels, cv2.MORPH_OPEN, element)
    return blur_field(closed - opened, CONTRAST_SIGMA_PIXELS)


def _estimate_peak_contrast(contrast: Array) -> float:
    values = contrast[::3, ::3].ravel()
    rank = min(values.size // PIXELS_PER_OUTLIER, MAX_OUTLIER_COUNT) + 1
    return float(np.partition(values, -rank)[-rank])


def _find_striped_regions(contrast: Array, peak_contrast: float) -> list[Array]:
    """Return the outer contours of the regions with enough contrast, the largest first."""
    threshold = max(MIN_RELATIVE_CONTRAST * peak_contrast, MIN_ABSOLUTE_CONTRAST)
    is_striped = blur_field((contrast > threshold).astype(np.float32), MASK_SIGMA_PIXELS) > 0.5
    contours, _ = cv2.findContours(
        is_striped.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    return sorted(contours, key=cv2.contourArea, reverse=True)


def _require_single_finger(contours: list[Array], print_side_pixels: int) -> None:
    largest_area, *other_areas = map(cv2.contourArea, contours)
    finger_count = 1 + sum(area > FINGER_AREA_RATIO * largest_area for area in other_areas)
    if finger_count > 1:
        raise Failure(
            Reason.NOT_FOUND,
            f"the image shows several fingers ({finger_count} prints of similar area); "
            "crop it to one",
        )
    print_side_cm = print_side_pixels * CM_PER_INCH / WORKING_DPI
    if print_side_cm > MAX_PRINT_SIDE_CM:
        raise Failure(
            Reason.NOT_FOUND,
            f"the image shows several fingers (the print spans {print_side_cm:.1f} cm, above the "
            f"maximum of {MAX_PRINT_SIDE_CM}); crop it to one",
        )
