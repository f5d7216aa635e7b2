"""RGB illustrations of a print's features, for a trace."""

import cv2
import numpy as np

from multibio import Array
from multibio_fingerprint.ridges import RidgeAnalysis

MAGNIFICATION = 2
"""An illustration's pixels per pixel of the working resolution. Other lengths are in the latter."""
RED = (213, 50, 0)
STROKE_SPACING_CELLS = 4
"""The spacing of the orientation's strokes, in cells of the half-resolution grid."""
STROKE_HALF_LENGTH_PIXELS = 3
PERIOD_RANGE_PIXELS = (4, 9)
"""The ridge periods at the two ends of the colour map."""
TEXTURE_BASE_LEVEL = 160
TEXTURE_GAIN = 1000
"""Colour levels per unit of the texture."""
MARKER_RADIUS_PIXELS = 2
MARKER_TAIL_PIXELS = 8
MAX_RECORD_SIDE_PIXELS = 500
"""The minutiae of a record are scaled down to fit this size."""
RECORD_MARGIN_PIXELS = 12


def draw_orientation(analysis: RidgeAnalysis) -> Array:
    """Draw short strokes along the ridges."""
    canvas = _draw_faded_print(analysis)
    subsampled = analysis.orientation[::STROKE_SPACING_CELLS, ::STROKE_SPACING_CELLS]
    for row, column in STROKE_SPACING_CELLS * np.argwhere(subsampled):
        centre = 2 * complex(column, row)
        half_stroke = STROKE_HALF_LENGTH_PIXELS * 1j * np.sqrt(analysis.orientation[row, column])
        start, end = _to_canvas(centre - half_stroke), _to_canvas(centre + half_stroke)
        cv2.line(canvas, start, end, RED, 1, cv2.LINE_AA)
    return canvas


def draw_period(analysis: RidgeAnalysis) -> Array:
    """Map the ridge period to colours, from dark at 0.3 mm to light at 0.7 mm."""
    levels = np.interp(analysis.period, PERIOD_RANGE_PIXELS, (0, 255)).astype(np.uint8)
    colours = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return _magnify_and_mask(colours, analysis.mask)


def draw_texture(analysis: RidgeAnalysis) -> Array:
    """Show a higher frequency in red, a lower one in blue, and the angle's deviation in green."""
    frequency_deviation, angle_deviation = analysis.texture.real, analysis.texture.imag
    channels = np.dstack([frequency_deviation, angle_deviation, -frequency_deviation])
    colours = (TEXTURE_BASE_LEVEL + TEXTURE_GAIN * channels).clip(0, 255).astype(np.uint8)
    return _magnify_and_mask(colours, analysis.mask)


def draw_print_minutiae(analysis: RidgeAnalysis) -> Array:
    """Mark the minutiae on the enhanced print."""
    return _draw_markers(_draw_faded_print(analysis), analysis.minutiae[:, :3])


def draw_record_minutiae(poses: Array) -> Array:
    """Mark minutiae, given as rows of x, y and direction at 500 dpi, on a white canvas."""
    locations = (poses[:, :2] - poses[:, :2].min(axis=0)) * 2 / 3  # from 500 to 333 dpi
    reduction = max(1, locations.max() / MAX_RECORD_SIDE_PIXELS)
    locations = locations / reduction + RECORD_MARGIN_PIXELS
    width, height = (MAGNIFICATION * (locations.max(axis=0) + RECORD_MARGIN_PIXELS)).astype(int)
    canvas = np.full((height, width, 3), 255, np.uint8)
    return _draw_markers(canvas, np.column_stack([locations, poses[:, 2]]))


def _draw_markers(canvas: Array, poses: Array) -> Array:
    """Draw a circle at each pose, with a tail in its direction."""
    radius = MARKER_RADIUS_PIXELS * MAGNIFICATION
    for x, y, direction in poses:
        centre = complex(x, y)
        heading = np.exp(1j * direction)
        tail_start = _to_canvas(centre + MARKER_RADIUS_PIXELS * heading)
        tail_end = _to_canvas(centre + MARKER_TAIL_PIXELS * heading)
        cv2.circle(canvas, _to_canvas(centre), radius, RED, 2, cv2.LINE_AA)
        cv2.line(canvas, tail_start, tail_end, RED, 2, cv2.LINE_AA)
    return canvas


def _draw_faded_print(analysis: RidgeAnalysis) -> Array:
    faded = analysis.enhanced // 2 + 127
    return _magnify_and_mask(np.dstack([faded] * 3), analysis.mask)


def _magnify_and_mask(colours: Array, mask: Array) -> Array:
    """Resize `colours` to the illustration's size, with white outside `mask`."""
    magnified_mask = mask.repeat(MAGNIFICATION, axis=0).repeat(MAGNIFICATION, axis=1)
    magnified_colours = cv2.resize(colours, magnified_mask.shape[::-1])
    return np.where(magnified_mask[..., None], magnified_colours, np.uint8(255))


def _to_canvas(point: complex) -> tuple[int, int]:
    return round(MAGNIFICATION * point.real), round(MAGNIFICATION * point.imag)
