"""Face proposals in a colour image, from skin colour and the triangle of the eyes and mouth.

This is the method that Singh, Vatsa and Noore (2008) use in section 6.2: in a frontal face, the
eyes and the mouth are three dark blobs at the vertices of an isosceles triangle.
"""

from collections.abc import Iterator
from itertools import permutations

import cv2
import numpy as np

from multibio import Array
from multibio.toolkit.images import scaling
from multibio_face.geometry import Pose
from multibio_face.resampling import shrink_to_fit

SKIN_HUE_BELOW_DEGREES = 50
SKIN_HUE_ABOVE_DEGREES = 340
"""Skin's hue is below the first limit or above the second, since red is at 0."""
MIN_SKIN_SATURATION = 0.1
MAX_SKIN_SATURATION = 0.7
MIN_SKIN_VALUE = 0.04
"""Skin's other limits in HSV, on a scale from 0 to 1."""

SMOOTHNESS_SIDE_PIXELS = 96
"""The maximum side of the copy on which smoothness is measured."""
LOG_OFFSET = 0.02
"""The offset that is added to the green channel before the logarithm."""
MAX_SKIN_LAPLACIAN = 0.08
"""The maximum local mean of the absolute Laplacian of log green, on smooth skin."""
MIN_SKIN_FRACTION = 0.4
"""The fraction of smooth skin above which `is_mostly_skin` holds."""

SEARCH_SIDE_PIXELS = 400
"""The maximum side of the copy on which triangles are searched."""
MIN_FACE_SIDE_PIXELS = 20
"""The minimum side of a face in that copy."""
FACE_SIZE_FRACTIONS = (1, 0.6, 0.35)
"""The face sizes that are tried, relative to the square root of a skin region's area."""
MAX_REGION_COUNT = 4
MAX_BLOBS_PER_REGION = 12
MAX_POSES_PER_GROUP = 24
FACE_TO_BLOB_RATIO = 12
"""A face's size divided by that of a dark blob."""
FACE_TO_SIGMA_X_RATIO = 25
FACE_TO_SIGMA_Y_RATIO = 60
"""A face's size divided by the σ of the Gaussian that detects a blob."""

MIN_MOUTH_DISTANCE_IED = 0.8
MAX_MOUTH_DISTANCE_IED = 1.4
"""The limits of the mouth's distance below the eyes, in inter-eye distances."""
MAX_LEG_DIFFERENCE_FRACTION = 0.25
"""The maximum difference between the triangle's two legs, relative to the longer one."""


def segment_skin(rgb: Array) -> Array:
    """Return the mask of skin-coloured pixels. Hue and saturation vary little with skin tone."""
    hue, saturation, value = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV))
    return (
        ((hue < SKIN_HUE_BELOW_DEGREES) | (hue > SKIN_HUE_ABOVE_DEGREES))
        & (saturation > MIN_SKIN_SATURATION)
        & (saturation < MAX_SKIN_SATURATION)
        & (value > MIN_SKIN_VALUE)
    )


def is_mostly_skin(rgb: Array) -> bool:
    """Return whether an image has the colour of skin and, unlike fur or wood, its smoothness."""
    thumbnail = shrink_to_fit(rgb, SMOOTHNESS_SIDE_PIXELS)
    log_green = np.log(thumbnail[..., 1] + LOG_OFFSET)
    is_smooth = cv2.blur(np.abs(cv2.Laplacian(log_green, -1)), (5, 5)) < MAX_SKIN_LAPLACIAN
    return bool(np.mean(segment_skin(thumbnail) & is_smooth) > MIN_SKIN_FRACTION)


def _iter_skin_regions(skin_mask: Array) -> Iterator[Array]:
    """Yield the convex hulls of the largest skin regions, which include the eyes and mouth."""
    mask = cv2.morphologyEx(skin_mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in sorted(contours, key=cv2.contourArea, reverse=True)[:MAX_REGION_COUNT]:
        if cv2.contourArea(contour) >= MIN_FACE_SIDE_PIXELS**2:
            yield cv2.fillConvexPoly(np.zeros_like(mask), cv2.convexHull(contour), 1) > 0


def _find_dark_blobs(pixels: Array, region: Array, face_size: float) -> list[complex]:
    """Return the centres of the darkest blobs in `region`, for a face of `face_size` pixels."""
    blob_side = int(face_size / FACE_TO_BLOB_RATIO) | 1
    blob_element = np.ones((blob_side, blob_side), np.uint8)
    surround_element = np.ones((2 * blob_side, 2 * blob_side), np.uint8)
    response = cv2.GaussianBlur(
        cv2.morphologyEx(pixels, cv2.MORPH_BLACKHAT, surround_element),
        (0, 0),
        sigmaX=face_size / FACE_TO_SIGMA_X_RATIO,
        sigmaY=face_size / FACE_TO_SIGMA_Y_RATIO,
    )
    is_local_maximum = response == cv2.dilate(response, blob_element)
    y, x = np.nonzero(region & is_local_maximum & (response > 0))
    strongest = np.argsort(-response[y, x], kind="stable")[:MAX_BLOBS_PER_REGION]
    return (x + 1j * y)[strongest].tolist()


def _is_face_triangle(left_eye: complex, right_eye: complex, mouth: complex) -> bool:
    """Return whether three points form an upright isosceles triangle with a face's proportions."""
    axis = right_eye - left_eye
    if axis.real <= abs(axis.imag):  # rolled by 45° or more
        return False
    mouth_distance = ((mouth - left_eye) / axis).imag
    if not MIN_MOUTH_DISTANCE_IED < mouth_distance < MAX_MOUTH_DISTANCE_IED:
        return False
    left_leg, right_leg = abs(mouth - left_eye), abs(mouth - right_eye)
    return abs(left_leg - right_leg) < MAX_LEG_DIFFERENCE_FRACTION * max(left_leg, right_leg)


def _find_triangle_poses(blobs: list[complex]) -> list[Pose]:
    """Return one pose for each pair of blobs that forms a face triangle with a third blob."""
    eye_pairs = []
    for left_eye, right_eye, mouth in permutations(blobs, 3):
        if _is_face_triangle(left_eye, right_eye, mouth):
            eye_pairs.append((left_eye, right_eye))
    unique_pairs = list(dict.fromkeys(eye_pairs))[:MAX_POSES_PER_GROUP]
    return [Pose((left + right) / 2, right - left) for left, right in unique_pairs]


def iter_pose_groups(rgb: Array) -> Iterator[list[Pose]]:
    """Yield the proposed poses for each skin region and face size, largest first."""
    search_image = shrink_to_fit(rgb, SEARCH_SIDE_PIXELS)
    to_image = scaling(search_image.shape, rgb.shape)
    green = np.ascontiguousarray(search_image[..., 1])  # where lips contrast most with skin
    for region in _iter_skin_regions(segment_skin(search_image)):
        # Hair, shoulders or a beige wall can make a region far larger than its face.
        for fraction in FACE_SIZE_FRACTIONS:
            face_size = max(MIN_FACE_SIDE_PIXELS, fraction * np.sqrt(region.sum()))
            poses = _find_triangle_poses(_find_dark_blobs(green, region, face_size))
            yield [pose.transform(to_image) for pose in poses]
