"""The region of interest of a dorsal hand image."""

import cv2
import numpy as np
from pydantic import Field

from multibio import Array, Failure, Preprocessor, Reason, Sample
from multibio.toolkit.images import require_texture, warp

OUTPUT_HEIGHT, OUTPUT_WIDTH = 128, 96
SEGMENTATION_SIGMA_PIXELS = 2
MIN_HAND_AREA_PIXELS = 2000
MIN_SOLIDITY = 0.8
"""The silhouette's area over that of its convex hull. A fist has about 0.95."""
MAX_CLIPPED_FRACTION = 0.5
"""The fraction of the hand's width that may touch the bottom of the image."""
KNUCKLE_FIT_FRACTION = 0.9
"""The central fraction of the hand's width, over which the knuckle line is fitted."""
KNUCKLE_FIT_ITERATIONS = 3


class HandRegion(Preprocessor):
    """Crops the back of a fist, aligned to its knuckle line and scaled to its width.

    The hand is bright on a dark background, with the wrist at the top. It is never mirrored.
    """

    takes = "image"
    instance_count = 2

    length: float = Field(1.0, ge=0.5, le=2)
    """The extent of the region from the knuckles towards the wrist, in hand widths."""

    def process(self, image: Sample) -> Sample:
        pixels = require_texture(image.data)
        origin, axes, width = locate_knuckles(segment_hand(pixels))
        linear_part = axes * [width / OUTPUT_WIDTH, self.length * width / OUTPUT_HEIGHT]
        translation = origin - linear_part @ [OUTPUT_WIDTH / 2, OUTPUT_HEIGHT]
        matrix = np.column_stack([linear_part, translation])
        return image.derive(warp(pixels, matrix, (OUTPUT_HEIGHT, OUTPUT_WIDTH)))


def segment_hand(pixels: Array) -> Array:
    """Return the mask of the largest region above Otsu's threshold, if it can be a fist."""
    smoothed = cv2.GaussianBlur(pixels, (0, 0), SEGMENTATION_SIGMA_PIXELS)
    levels = cv2.normalize(smoothed, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    _, foreground = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)
    contours, _ = cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    contour = max(contours, key=cv2.contourArea, default=None)
    area = 0 if contour is None else cv2.contourArea(contour)
    if area < MIN_HAND_AREA_PIXELS:
        detail = f"no hand: the largest region has {area:.0f} pixels, below {MIN_HAND_AREA_PIXELS}"
        raise Failure(Reason.NOT_FOUND, detail)
    solidity = area / cv2.contourArea(cv2.convexHull(contour))
    if solidity < MIN_SOLIDITY:
        detail = f"no hand: the largest region has solidity {solidity:.2f}, below {MIN_SOLIDITY}"
        raise Failure(Reason.NOT_FOUND, detail)
    mask = cv2.fillPoly(np.zeros_like(foreground), [contour], 1)
    row_widths = mask.sum(axis=1)
    if row_widths[-1] > MAX_CLIPPED_FRACTION * row_widths.max():
        detail = f"no knuckles: the hand covers {row_widths[-1]} pixels of the image's bottom row"
        raise Failure(Reason.NOT_FOUND, detail)
    return mask


def locate_knuckles(mask: Array) -> tuple[Array, Array, float]:
    """Return the knuckle line's centre (x, y), the hand's axes as columns, and its width.

    The knuckle line is a least-squares fit to the mask's lower edge. Each iteration measures that
    edge in the axes of the previous one, so the result follows a rotation of the hand.
    """
    points = np.array(cv2.findNonZero(mask).reshape(-1, 2).T, float, order="C")
    width = mask.sum(axis=1).max()
    angle = 0.0
    for _ in range(KNUCKLE_FIT_ITERATIONS):
        axes = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        x, y = axes.T @ points
        distal_x = x[y > y.max() - width / 2]
        centre_x = distal_x.mean()
        width = distal_x.std() * np.sqrt(12)  # the range of a uniform distribution
        is_central = np.abs(x - centre_x) < KNUCKLE_FIT_FRACTION * width / 2
        columns = np.rint(x[is_central] - centre_x).astype(int)
        edge_x = np.arange(columns.min(), columns.max() + 1)
        edge_y = np.full(len(edge_x), y.min())
        np.maximum.at(edge_y, columns - edge_x[0], y[is_central])
        slope, centre_y = np.polyfit(edge_x, edge_y, 1)
        angle += np.arctan(slope)
    return axes @ [centre_x, centre_y], axes, width
