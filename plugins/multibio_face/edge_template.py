"""An edge-orientation template of a face, built from a line drawing.

Illumination changes an edge's magnitude and sign far more than its orientation, so the template
matches in shadow, and in thermal images too. Orientations are stored with their angle doubled,
which makes them independent of the sign.
"""

from functools import cache
from itertools import pairwise

import cv2
import numpy as np

from multibio import Array
from multibio_face.geometry import Framing
from multibio_face.kernels import MIN_WINDOW_ENERGY, WINDOW_SIZE
from multibio_face.percentiles import compute_median

WINDOW_FRAMING = Framing(-1.316, -1.013, 1.316, 1.619)
"""The square region on which OpenCV's cascade was trained."""
WINDOW_POINTS = np.add.outer(
    1j * np.linspace(WINDOW_FRAMING.top, WINDOW_FRAMING.bottom, 2 * WINDOW_SIZE + 1)[1::2],
    np.linspace(WINDOW_FRAMING.left, WINDOW_FRAMING.right, 2 * WINDOW_SIZE + 1)[1::2],
)
"""The face coordinates of a window's pixel centres."""

HALF_FACE_POLYLINES = {
    "eyebrow": [(0.2, -0.25, 0.1), (0.55, -0.33, 0.05), (0.85, -0.22, -0.2)],
    "upper eyelid": [(0.25, 0, 0), (0.5, -0.05, 0), (0.78, 0, -0.2)],
    "lower eyelid": [(0.25, 0.1, 0), (0.5, 0.17, 0), (0.78, 0.1, -0.2)],
    "ridge of the nose": [(0.02, -0.3, 0.15), (0.02, 0.5, 0.45)],
    "side of the nose": [(0.12, 0.05, 0.1), (0.17, 0.35, 0.2), (0.3, 0.62, 0.2)],
    "nostril": [(0.25, 0.72, 0.2), (0, 0.78, 0.35)],
    "nasolabial fold": [(0.36, 0.65, 0.1), (0.55, 0.95, 0)],
    "upper lip": [(0, 1.03, 0.3), (0.42, 1.08, 0.05)],
    "lower lip": [(0, 1.2, 0.25), (0.38, 1.14, 0.05)],
    "chin": [(0, 1.35, 0.2), (0.25, 1.35, 0.1)],
}
"""One half of the face, as polylines of (x, y, depth) in face coordinates."""
LINE_SIGMA_IED = 0.07
"""The Gaussian width of the drawn lines, in inter-eye distances."""
POINTS_PER_SEGMENT = 8
"""The number of points at which a line segment is sampled."""
DIAGONAL_EDGE_WEIGHT = 1.5
"""The relative weight of diagonal edges, which are rare in man-made objects."""
IMAGE_HALF_SATURATION_RATIO = 0.3
"""The squared gradient at which an image's edge has weight 1/2, relative to the image's median."""
TEMPLATE_HALF_SATURATION_RATIO = 0.3
"""The magnitude at which a template's edge has weight 1/2, relative to the template's maximum."""


def compute_orientation_layers(pixels: Array) -> tuple[Array, Array]:
    """Return the cosine and sine of twice the edge angle, attenuated where the gradient is weak."""
    gradient_x = cv2.Scharr(pixels, -1, 1, 0)
    gradient_y = cv2.Scharr(pixels, -1, 0, 1)
    energy_x = gradient_x * gradient_x
    energy_y = gradient_y * gradient_y
    energy = energy_x + energy_y
    energy += IMAGE_HALF_SATURATION_RATIO * compute_median(energy[::3, ::3]) + 1e-6
    return (energy_y - energy_x) / energy, 2 * gradient_x * gradient_y / energy


def _render_segment(start: complex, end: complex) -> Array:
    """Return the complex orientation field of one line segment over a window."""
    distances = np.abs(WINDOW_POINTS[..., None] - np.linspace(start, end, POINTS_PER_SEGMENT))
    magnitude = np.exp(-0.5 * (distances / LINE_SIGMA_IED) ** 2).sum(axis=-1) * abs(end - start)
    return magnitude * np.exp(-2j * np.angle(end - start))


@cache
def build_edge_template(yaw_degrees: float = 0.0) -> Array:
    """Return the two orientation layers of a face at `yaw_degrees`, with mean 0 and norm 1."""
    cos_yaw, sin_yaw = np.cos(np.radians(yaw_degrees)), np.sin(np.radians(yaw_degrees))
    field = np.zeros_like(WINDOW_POINTS)
    for side in (-1, 1):
        for polyline in HALF_FACE_POLYLINES.values():
            points = [complex(side * x * cos_yaw + depth * sin_yaw, y) for x, y, depth in polyline]
            field += sum(_render_segment(start, end) for start, end in pairwise(points))
    field /= np.abs(field) + TEMPLATE_HALF_SATURATION_RATIO * np.abs(field).max()
    field -= field.mean()
    layers = np.array([field.real, DIAGONAL_EDGE_WEIGHT * field.imag])
    return (layers / np.linalg.norm(layers)).astype(np.float32)


def correlate_with_template(orientations: Array, rolls: Array) -> Array:
    """Return each window's correlation with the frontal template, compensated for its roll.

    `orientations` has the shape (2 layers, windows, pixels), and `rolls` is in radians.
    """
    square_sums = np.einsum("lwp,lwp->w", orientations, orientations)
    energies = square_sums - (orientations.sum(axis=2) ** 2).sum(0) / WINDOW_SIZE**2
    template = build_edge_template().reshape(2, -1)
    (cos_cos, cos_sin), (sin_cos, sin_sin) = np.einsum("lwp,dp->ldw", orientations, template)
    products = (cos_cos + sin_sin) * np.cos(2 * rolls) + (cos_sin - sin_cos) * np.sin(2 * rolls)
    return products / np.sqrt(np.maximum(energies, MIN_WINDOW_ENERGY))
