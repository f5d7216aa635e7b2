"""RGB illustrations of an iris's segmentation, for a trace."""

import cv2
import numpy as np

from multibio import Array
from multibio_iris.eye import Eye
from multibio_iris.geometry import build_directions

GREEN = (0, 230, 90)
RED = (255, 50, 50)
DISPLAY_GAIN = 230
"""The 8-bit level at which a grey level of 1 is shown."""


def draw_segmentation(pixels: Array, eye: Eye) -> Array:
    """Draw the two boundaries in green and the eyelids in red."""
    picture = _to_rgb_bytes(pixels)
    for boundary in (eye.pupil, eye.limbus):
        _draw_curve(picture, boundary.compute_points(build_directions(360)), GREEN)
    x = np.linspace(-1.2, 1.2, 50)
    for eyelid in eye.eyelids:
        points = eye.limbus.centre + eye.limbus.radius * (x + 1j * eyelid.compute_y(x))
        _draw_curve(picture, points, RED)
    return picture


def draw_sheet(sheet: Array, mask: Array) -> Array:
    """Tint the pixels outside `mask` red."""
    picture = _to_rgb_bytes(sheet)
    picture[~mask] = (picture[~mask] + RED) // 2
    return picture


def _draw_curve(picture: Array, points: Array, colour: tuple[int, int, int]) -> None:
    vertices = np.column_stack([points.real, points.imag]).round().astype(np.int32)
    cv2.polylines(picture, [vertices], False, colour, lineType=cv2.LINE_AA)


def _to_rgb_bytes(pixels: Array) -> Array:
    return cv2.cvtColor(cv2.convertScaleAbs(pixels, alpha=DISPLAY_GAIN), cv2.COLOR_GRAY2RGB)
