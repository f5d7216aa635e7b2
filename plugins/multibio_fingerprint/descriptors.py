"""Templates of landmarks, each with a descriptor of its neighbourhood in its own reference frame.

A template is an int8 matrix with one row per landmark: the bytes of its pose (x, y and direction),
then its descriptor. Dot products of descriptors are exact in float32, so a score does not depend on
the order of summation.

Points are complex numbers x + iy, and a heading is a direction as a complex number of magnitude 1.
"""

import cv2
import numpy as np

from multibio import Array, Failure, Reason
from multibio_fingerprint.fields import EPSILON, HALF_GRID
from multibio_fingerprint.ridges import BORDER_MARGIN_PIXELS, RidgeAnalysis
from multibio_fingerprint.segmentation import compute_border_distance

POSE_BYTES = 12
"""Three little-endian float32 values."""
DESCRIPTOR_NORM = 400
"""A descriptor's Euclidean length before it is rounded to int8."""
SAMPLING_POINT_COUNT = 40
SAMPLING_RADIUS_PIXELS = 40
"""The radius of the neighbourhood that a descriptor samples: 3 mm."""
NEIGHBOUR_WEIGHT = 0.8
"""The weight of the neighbouring minutiae in a descriptor, relative to the texture."""
CURVATURE_WEIGHT = 0.4
"""The weight of the ridges' curvature in a descriptor, relative to the texture."""

NEIGHBOUR_SIGMA_PIXELS = 5
"""The Gaussian over which a neighbouring minutia contributes to the sampling points."""
FULL_WEIGHT_CLARITY = 0.55
"""The clarity from which a neighbouring minutia has full weight."""

GRID_SPACING_PIXELS = 10
MAX_GRID_POINT_COUNT = 1000
"""On a large print, the grid's spacing is increased so that it has about this many points."""
PLASTIC_RATIO = 1.324718
"""Generates a low-discrepancy sequence in two dimensions, as the golden ratio does in one."""


def _build_sampling_offsets() -> Array:
    """Return evenly spread points on a disc. The second half is the first, rotated by π."""
    indices = np.arange(SAMPLING_POINT_COUNT // 2) + 0.5
    radii = SAMPLING_RADIUS_PIXELS * np.sqrt(indices / len(indices))
    first_half = radii * np.exp(1j * np.pi * indices * (np.sqrt(5) - 1) / 2)
    return np.concatenate([first_half, -first_half]).astype(np.complex64)


SAMPLING_OFFSETS = _build_sampling_offsets()


def build_minutiae_template(analysis: RidgeAnalysis) -> Array:
    """Describe each minutia by its neighbouring minutiae, the texture and the curvature."""
    x, y, direction, clarity = analysis.minutiae.T
    locations = x + 1j * y
    headings = np.exp(1j * direction)[:, None]
    sampling_points = locations[:, None] + headings * SAMPLING_OFFSETS

    distances = np.abs(sampling_points[..., None] - locations)
    proximities = np.exp(-((distances / NEIGHBOUR_SIGMA_PIXELS) ** 2) / 2)
    weighted_headings = headings[:, 0] * np.minimum(clarity / FULL_WEIGHT_CLARITY, 1)
    relative_headings = proximities @ weighted_headings / headings
    neighbours = NEIGHBOUR_WEIGHT * _normalize_rows(_compute_signed_sqrt(relative_headings))

    texture, curvature = _describe_ridges(analysis, sampling_points, headings)
    return _pack_template(analysis.minutiae[:, :3], np.hstack([neighbours, texture, curvature]))


def build_texture_template(analysis: RidgeAnalysis) -> Array:
    """Describe the points of a grid by the texture and the curvature.

    Any prefix of the rows covers the print evenly.

    A grid point has the ridge's direction, which is defined only modulo π. A rotation by π leaves
    the descriptor's first (even) half unchanged and negates its second (odd) half, so two partial
    dot products give the similarity for both directions.
    """
    is_interior = compute_border_distance(analysis.mask)[HALF_GRID] > BORDER_MARGIN_PIXELS
    columns, rows = _build_hexagonal_grid(is_interior)
    x, y = 2 * columns, 2 * rows
    headings = np.sqrt(analysis.orientation[rows, columns])[:, None]
    sampling_points = (x + 1j * y)[:, None] + headings * SAMPLING_OFFSETS

    texture, curvature = _describe_ridges(analysis, sampling_points, headings)
    direct_texture, opposite_texture = np.hsplit(texture, 2)
    direct_curvature, opposite_curvature = np.hsplit(curvature, 2)
    direct = np.hstack([direct_texture, direct_curvature])
    opposite = np.hstack([opposite_texture, opposite_curvature])
    poses = np.column_stack([x, y, np.angle(headings)])
    return _pack_template(poses, np.hstack([direct + opposite, direct - opposite]))


def unpack_template(template: Array) -> tuple[Array, Array]:
    """Return the poses and the descriptors, as float32."""
    poses = template[:, :POSE_BYTES].copy().view("<f4")
    descriptors = template[:, POSE_BYTES:].astype(np.float32)
    return poses, descriptors


def _pack_template(poses: Array, descriptors: Array) -> Array:
    pose_bytes = poses.astype("<f4", order="C").view(np.int8)
    quantized = np.rint(DESCRIPTOR_NORM * _normalize_rows(descriptors)).clip(-127, 127)
    return np.hstack([pose_bytes, quantized.astype(np.int8)])


def _build_hexagonal_grid(mask: Array) -> tuple[Array, Array]:
    """Return the columns and rows of points in a half-resolution mask, in low-discrepancy order."""
    row_spacing_ratio = np.sqrt(3) / 2
    spacing_for_max_count = np.sqrt(mask.sum() / row_spacing_ratio / MAX_GRID_POINT_COUNT)
    spacing = max(GRID_SPACING_PIXELS / 2, spacing_for_max_count)
    row_count = int(mask.shape[0] / spacing / row_spacing_ratio)
    column_count = int(mask.shape[1] / spacing)
    grid_rows, grid_columns = np.mgrid[:row_count, :column_count]
    columns = ((grid_columns + grid_rows % 2 / 2) * spacing).astype(int)
    rows = (grid_rows * spacing * row_spacing_ratio).astype(int)
    in_mask = mask[rows, columns]
    if not in_mask.any():
        raise Failure(
            Reason.LOW_QUALITY,
            "the print is too narrow; no grid point lies more than "
            f"{BORDER_MARGIN_PIXELS} pixels inside its border",
        )
    sequence = grid_columns / PLASTIC_RATIO + grid_rows / PLASTIC_RATIO**2
    order = np.argsort(sequence[in_mask] % 1)
    return columns[in_mask][order], rows[in_mask][order]


def _describe_ridges(
    analysis: RidgeAnalysis, sampling_points: Array, headings: Array
) -> tuple[Array, Array]:
    """Return the texture at the points, and the orientation's deviation from `headings` there."""
    texture = _compute_signed_sqrt(_sample_field(analysis.texture, sampling_points))
    curvature = (_sample_field(analysis.orientation, sampling_points) * headings.conj() ** 2).imag
    return _normalize_rows(texture), CURVATURE_WEIGHT * _normalize_rows(curvature)


def _sample_field(field: Array, points: Array) -> Array:
    """Interpolate a complex half-resolution field at full-resolution points. It is 0 outside."""
    coordinates = (points / 2).astype(np.complex64)[..., None].view(np.float32)
    channels = field[..., None].view(np.float32)
    return cv2.remap(channels, coordinates, None, cv2.INTER_LINEAR).view(np.complex64)[..., 0]


def _compute_signed_sqrt(values: Array) -> Array:
    """Compress the real and imaginary parts, so that one artefact cannot dominate a descriptor."""
    parts = values.view(np.float32)
    return np.sign(parts) * np.sqrt(np.abs(parts))


def _normalize_rows(rows: Array) -> Array:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + EPSILON)
