"""Detection of what occludes the iris: eyelids, eyelashes and specular reflections."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from multibio import Array
from multibio_iris.geometry import (
    Boundary,
    blur_image,
    is_inside_image,
    sample_image,
    subtract_local_mean,
)

# Eyelids are searched in a square around the limbus. "Radii" are the limbus's unless stated.
SAMPLES_PER_RADIUS = 48
AXIS_RADII = (
    np.arange(-1.25 * SAMPLES_PER_RADIUS, 1.25 * SAMPLES_PER_RADIUS + 1) / SAMPLES_PER_RADIUS
)
"""The coordinates of the square's rows and columns."""
IRIS_START_PUPIL_RADII = 1.12
IRIS_END_RADII = 0.93
REFERENCE_TOP_RADII = -0.15
REFERENCE_BOTTOM_RADII = 0.5
"""The iris's grey level is estimated between these two rows, which eyelids seldom cover."""

MAX_DEVIATION_SIGMAS = 5
"""The limit of one pixel's deviation from the iris's grey level."""
EYELID_DEVIATION_SIGMAS = 1.4
"""The deviation from which a pixel counts as eyelid."""
AREA_SCORE_RANGE = (-1, 1.5)
"""The limits of what one covered pixel adds to an eyelid's score."""
DEVIATION_BLUR_SAMPLES = (1, 2)
EDGE_BLUR_SAMPLES = (1, 2.5)
"""These two are the vertical and the horizontal sigma."""
PUPIL_EXCLUSION_PUPIL_RADII = 0.13
LIMBUS_EXCLUSION_RADII = 0.05
"""An edge this near to the pupil's boundary or to the limbus is not an eyelid's."""
EDGE_WEIGHT = 6
"""The weight of the edge along an eyelid, relative to the area that it covers."""

UPPER, LOWER = -1, 1
"""An eyelid's side, as the sign of its y."""
EYELID_SHAPES = np.mgrid[-0.4:0.4:17j, 0.05:0.45:9j]
"""The slopes and the curvatures that are tried."""
MIN_EYELID_HEIGHT_RADII = -0.1
COLUMN_STRIDE = 3
"""An eyelid is scored on one column of the square in this many."""
EYELID_MARGIN_RADII = 0.04
"""The distance from an eyelid's edge at which the iris counts as visible."""

HIGHLIGHT_SIDE_PUPIL_RADII = 0.45
"""The size of a lamp's reflection."""
LOCAL_MEAN_SIGMAS_PIXELS = (4, 40)
"""The radial and the angular sigma of the mean against which outliers in a sheet are measured."""
OUTLIER_DEVIATION_SIGMAS = 4.5
"""The deviation from which a pixel counts as an eyelash or a reflection."""
SIGMA_PER_MAD = 1.48
"""A normal distribution's standard deviation over its median absolute deviation."""
SIGMA_FLOOR_GREY_LEVELS = 0.005


class Eyelid(NamedTuple):
    """A parabola, in coordinates whose origin and unit are the limbus's centre and radius."""

    side: int
    """`UPPER` or `LOWER`."""
    height: float
    slope: float
    curvature: float

    def compute_y(self, x: Array) -> Array:
        return self.side * (self.height + self.slope * x - self.curvature * x**2)

    def is_uncovered(self, points: Array, limbus: Boundary) -> Array:
        """Return whether each point of the image lies on the eyelid's open side, by a margin."""
        relative_points = (points - limbus.centre) / limbus.radius
        clearance = self.side * (self.compute_y(relative_points.real) - relative_points.imag)
        return clearance > EYELID_MARGIN_RADII


def find_eyelids(pixels: Array, pupil: Boundary, limbus: Boundary) -> tuple[Eyelid, Eyelid]:
    """Return the upper and the lower parabola that follow an edge and cover non-iris pixels."""
    grid = AXIS_RADII + 1j * AXIS_RADII[:, None]
    points = limbus.centre + limbus.radius * grid
    square = sample_image(pixels, points)
    pupil_radii = abs(points - pupil.centre) / pupil.radius
    limbus_radii = abs(grid)
    is_iris = (pupil_radii > IRIS_START_PUPIL_RADII) & (limbus_radii < IRIS_END_RADII)
    is_iris &= is_inside_image(points, pixels.shape)
    is_reference = (grid.imag > REFERENCE_TOP_RADII) & (grid.imag < REFERENCE_BOTTOM_RADII)
    median, sigma = _estimate_median_and_sigma(square[is_iris & is_reference])

    deviations = np.minimum(abs(square - median) / sigma, MAX_DEVIATION_SIGMAS)
    deviations = blur_image(deviations, *DEVIATION_BLUR_SAMPLES)
    area_scores = np.clip(deviations - EYELID_DEVIATION_SIGMAS, *AREA_SCORE_RANGE) * is_iris

    vertical_gradient = np.gradient(blur_image(square, *EDGE_BLUR_SAMPLES), axis=0) / sigma
    is_off_pupil = abs(pupil_radii - 1) > PUPIL_EXCLUSION_PUPIL_RADII
    is_off_limbus = abs(limbus_radii - 1) > LIMBUS_EXCLUSION_RADII
    edge_scores = np.minimum(abs(vertical_gradient), 1) * is_off_pupil * is_off_limbus

    upper = _fit_eyelid(UPPER, area_scores, edge_scores)
    lower = _fit_eyelid(LOWER, area_scores, edge_scores)
    return upper, lower


def remove_highlights(pixels: Array, pupil: Boundary) -> Array:
    """Remove bright spots up to the size of a lamp's reflection in `pupil`."""
    sigma = pupil.radius / 50
    odd_side = round(HIGHLIGHT_SIDE_PUPIL_RADII * pupil.radius) | 1
    smoothed = blur_image(pixels, sigma, sigma)
    return cv2.morphologyEx(smoothed, cv2.MORPH_OPEN, np.ones((odd_side, odd_side)))


def find_eyelashes_and_reflections(sheet: Array, mask: Array) -> Array:
    """Return the mask of a rubber sheet's pixels that are far darker or brighter than the rest."""
    detail = subtract_local_mean(sheet, mask, *LOCAL_MEAN_SIGMAS_PIXELS)
    median, sigma = _estimate_median_and_sigma(detail[mask])
    is_outlier = abs(detail - median) > OUTLIER_DEVIATION_SIGMAS * sigma
    return cv2.dilate(is_outlier.astype(np.uint8), np.ones((3, 5))) > 0


def _fit_eyelid(side: int, area_scores: Array, edge_scores: Array) -> Eyelid:
    """Return the parabola that maximises `area_scores` beyond it plus `edge_scores` along it."""
    # The score of an eyelid that crosses a column at each row, with rows in order of height.
    inwards = slice(None, None, -side)
    covered_scores = np.cumsum(area_scores[inwards], axis=0)
    crossing_scores = (covered_scores + EDGE_WEIGHT * edge_scores[inwards])[::-1, ::COLUMN_STRIDE]

    x = AXIS_RADII[::COLUMN_STRIDE]
    heights = AXIS_RADII[AXIS_RADII > MIN_EYELID_HEIGHT_RADII]
    slopes, curvatures = EYELID_SHAPES.reshape(2, -1, 1)
    row_offsets = np.rint((slopes * x - curvatures * x**2) * SAMPLES_PER_RADIUS).astype(int)

    # In each column, one shape at all its heights reads one window of consecutive rows.
    padding = SAMPLES_PER_RADIUS
    columns = np.pad(crossing_scores, ((padding, padding), (0, 0)), "edge").T.copy()
    windows = sliding_window_view(columns, len(heights), axis=1)
    lowest_row = padding + len(AXIS_RADII) - len(heights)
    scores = windows[np.arange(len(x)), lowest_row + row_offsets].sum(axis=1)
    shape_index, height_index = np.unravel_index(scores.argmax(), scores.shape)
    return Eyelid(
        side, float(heights[height_index]), slopes[shape_index, 0], curvatures[shape_index, 0]
    )


def _estimate_median_and_sigma(values: Array) -> tuple[float, float]:
    """Return the median, and a standard deviation that is robust to outliers."""
    median = float(np.median(values))
    median_deviation = float(np.median(abs(values - median)))
    return median, SIGMA_PER_MAD * median_deviation + SIGMA_FLOOR_GREY_LEVELS
