"""Head proposals in a thermal frame, by thresholding.

Skin is warmer than the background. The neck and the shoulders are removed from each warm region,
and an ellipse is fitted to the rest.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from multibio import Array
from multibio_face.percentiles import compute_median, compute_percentile
from multibio_face.thermal.head import Head, fit_ellipse

THRESHOLD_FRACTIONS = (0.55, 0.75, 0.35)
"""The thresholds that are tried in turn, where 0 is ambient and 1 is skin temperature."""
SKIN_PERCENTILE = 90
"""The percentile of the foreground that estimates the skin temperature."""
MIN_HULL_COVERAGE = 0.6
"""The fraction of a pre-cropped face, and of its upper half, that the foreground's hull covers."""
MAX_REGION_COUNT = 4
"""The maximum number of regions that are tried at each threshold."""
MAX_GAP_RADII = 1.2
"""The longest vertical gap that is filled, in radii of the largest disc inside the foreground."""

MIN_HEAD_RADIUS_PIXELS = 10
TYPICAL_ASPECT_RATIO = 1.4
MAX_UNTRIMMED_ASPECT_RATIO = 1.6
WITH_NECK_ASPECT_RATIO = 1.85
"""Heights of a silhouette divided by its width. The more neck it includes, the nearer to the
typical ratio it is trimmed."""
SHOULDER_DEPTH_RADII = 2.1
SHOULDER_WIDTH_RADII = 2.8
"""The minimum distance of shoulders below the top of the head, and their width, in head radii."""
OPENING_RADIUS_FRACTIONS = (0.5, 0.65, 0.8)
"""The radii, relative to the head's, of the morphological openings that down-weight thin parts."""

MIN_HEAD_ASPECT_RATIO = 0.95
MAX_HEAD_ASPECT_RATIO = 2
MAX_HEAD_ROLL_RADIANS = 0.6
"""The limits of an ellipse that is proposed as a head."""


def _compute_otsu_threshold(temperatures: Array) -> float:
    """Return Otsu's threshold for values from 0 to 1."""
    levels = np.clip(temperatures * 255, 0, 255).astype(np.uint8).reshape(1, -1)
    return (cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[0] + 1) / 255


def segment_foreground(temperatures: Array, fraction: float) -> Array:
    """Return the mask of pixels above `ambient + fraction * (skin - ambient)`."""
    is_warm = temperatures >= _compute_otsu_threshold(temperatures)
    if is_warm.all() or not is_warm.any():
        return np.zeros_like(is_warm)
    ambient = compute_median(temperatures[~is_warm])
    skin = compute_percentile(temperatures[is_warm], SKIN_PERCENTILE)
    return temperatures > ambient + fraction * (skin - ambient)


def is_filled_by_foreground(temperatures: Array) -> bool:
    """Return whether the foreground spans most of the image. Shoulders span only the lower half."""
    mask = (temperatures > 0.5).astype(np.uint8)
    if not mask.any():
        return False
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(np.concatenate(contours))
    hull_mask = cv2.fillConvexPoly(np.zeros(temperatures.shape, np.uint8), hull, 1)
    upper_half = hull_mask[: len(hull_mask) // 2]
    return bool(min(hull_mask.mean(), upper_half.mean()) > MIN_HULL_COVERAGE)


def fill_vertical_gaps(mask: Array, max_gap: float) -> Array:
    """Return `mask` as uint8, with vertical gaps of up to `max_gap` pixels filled."""
    mask = mask.astype(np.uint8)
    element = np.ones((int(max_gap) | 1, 1), np.uint8)
    return mask | cv2.morphologyEx(mask, cv2.MORPH_CLOSE, element, borderValue=0)


def _compute_distance_transform(mask: Array) -> Array:
    """Return each pixel's distance from the background of `mask`, or from the image's edge."""
    padded = np.pad(mask, 1).astype(np.uint8)
    return cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_5)[1:-1, 1:-1]


def _open_with_disc(distances: Array, radius: float) -> Array:
    """Return the morphological opening by a disc of the mask with the given distance transform."""
    outside_erosion = (distances < radius).astype(np.uint8)
    return cv2.distanceTransform(outside_erosion, cv2.DIST_L2, cv2.DIST_MASK_5) <= radius


def _iter_regions(foreground: Array) -> Iterator[Array]:
    """Yield the largest connected regions, filled where cold glasses or a cold nose leave gaps."""
    mask = cv2.morphologyEx(foreground.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    mask = fill_vertical_gaps(mask, MAX_GAP_RADII * _compute_distance_transform(mask).max())
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in sorted(contours, key=cv2.contourArea, reverse=True)[:MAX_REGION_COUNT]:
        yield cv2.drawContours(np.zeros_like(mask), [contour], 0, 1, cv2.FILLED) > 0


def _compute_head_weights(region: Array) -> Array:
    """Return each pixel's membership, from 0 to 1, in the head at the top of `region`.

    All weights are 0 if the region is too thin.
    """
    # For each row: the largest inscribed disc centred on it, and the largest down to that row.
    row_radii = _compute_distance_transform(region).max(axis=1)
    head_radii = np.maximum.accumulate(row_radii)
    depths = np.arange(len(row_radii)) - np.argmax(row_radii > 0)

    is_neck = depths > 2 * WITH_NECK_ASPECT_RATIO * np.maximum(head_radii, MIN_HEAD_RADIUS_PIXELS)
    is_shoulder = (
        (depths > SHOULDER_DEPTH_RADII * head_radii)
        & (region.sum(axis=1) > SHOULDER_WIDTH_RADII * head_radii)
        & (head_radii >= MIN_HEAD_RADIUS_PIXELS)
    )
    is_below_region = (depths > 0) & (row_radii == 0)
    is_below_head = np.append(is_neck | is_shoulder | is_below_region, True)
    last_row = np.argmax(is_below_head) - 1
    radius = head_radii[last_row]
    if radius < MIN_HEAD_RADIUS_PIXELS:
        return np.zeros_like(region)

    aspect_ratio = depths[last_row] / (2 * radius)
    max_aspect_ratio = TYPICAL_ASPECT_RATIO
    if not is_shoulder.any():
        max_aspect_ratio = np.interp(
            aspect_ratio,
            (MAX_UNTRIMMED_ASPECT_RATIO, WITH_NECK_ASPECT_RATIO),
            (MAX_UNTRIMMED_ASPECT_RATIO, TYPICAL_ASPECT_RATIO),
        )
    head_height = 2 * radius * min(aspect_ratio, max_aspect_ratio)
    distances = _compute_distance_transform(region & (depths <= head_height)[:, None])
    openings = [
        _open_with_disc(distances, fraction * radius) for fraction in OPENING_RADIUS_FRACTIONS
    ]
    return np.stack(openings).mean(axis=0)


def iter_heads(temperatures: Array) -> Iterator[Head]:
    """Yield the ellipses that could be heads, largest first at each threshold.

    The higher threshold separates a head from warm clothes.
    """
    for fraction in THRESHOLD_FRACTIONS:
        for region in _iter_regions(segment_foreground(temperatures, fraction)):
            weights = _compute_head_weights(region)
            if not weights.any():
                continue
            head = fit_ellipse(weights)
            has_head_shape = MIN_HEAD_ASPECT_RATIO < head.aspect_ratio < MAX_HEAD_ASPECT_RATIO
            if has_head_shape and abs(head.roll) < MAX_HEAD_ROLL_RADIANS:
                yield head
