"""The face score of a warm region, since thresholding alone accepts any warm object.

The visible detector's score also applies to thermal faces, but weakly: their features have low
contrast, and may be warmer or colder than the surrounding skin. So the region must also have the
statistics of skin, and each statistic that is out of range incurs a penalty.
"""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from multibio import Array
from multibio.toolkit.images import apply_band_pass
from multibio_face.edge_template import compute_orientation_layers
from multibio_face.geometry import Framing
from multibio_face.percentiles import compute_median, compute_percentile
from multibio_face.resampling import rescale_image, resize_image, warp_to_grey
from multibio_face.thermal.contrast import stretch_skin_contrast
from multibio_face.thermal.head import Head
from multibio_face.thermal.silhouette import fill_vertical_gaps
from multibio_face.thermal.symmetry import measure_symmetry
from multibio_face.window_score import (
    CROP_PYRAMID,
    CROP_WIDTH_PIXELS,
    CROP_WINDOWS_PER_LEVEL,
    FeatureMap,
)


class HingeLimits(NamedTuple):
    """The values of a statistic at which its penalty is 0 and `UNIT_PENALTY`."""

    no_penalty: float
    unit_penalty: float


STATISTIC_LIMITS = {
    # Skin is among the warmest surfaces in view.
    "median_temperature": HingeLimits(0.7, 0.45),
    # It has facial features besides smooth shading, and they exceed its noise.
    "residual_deviation": HingeLimits(0.012, 0.005),
    "noise_ratio": HingeLimits(0.18, 0.55),
    # It is smooth between a few strong edges.
    "edge_sparsity": HingeLimits(7.0, 2.0),
    # Its edges have all orientations, and few of them are thin, cold lines.
    "anisotropy": HingeLimits(0.18, 0.42),
    "cold_line_density": HingeLimits(0.045, 0.08),
    # It fills the patch.
    "coverage": HingeLimits(0.6, 0.25),
    # A head is warmer than its background, and taller than it is wide.
    "background_contrast": HingeLimits(0.55, 0.1),
    "aspect_ratio": HingeLimits(1.2, 0.9),
}
UNIT_PENALTY = 40
SYMMETRY_WEIGHT = 20
"""The score of a left-right correlation of 1."""
OVAL_BONUS = 7
OVAL_ASPECT_RATIOS = (1.25, 1.5)
"""The bonus of a head-shaped silhouette over a disc, which grows between these aspect ratios."""

HEAD_CROP_SHAPE = (120, 96)
HEAD_CROP_MARGIN = 0.08
"""The size in pixels, and the margin, of the crop on which a head in a frame is scored."""
PATCH_SHAPE = (64, 48)
"""The size, in pixels, at which the statistics are measured."""
PATCH_Y, PATCH_X = np.mgrid[-1 : 1 : PATCH_SHAPE[0] * 1j, -1 : 1 : PATCH_SHAPE[1] * 1j]
PATCH_RADII = np.hypot(PATCH_X, PATCH_Y)
"""The patch's normalised coordinates, which are -1 and 1 at its edges."""
SHADING_BASIS = np.stack([PATCH_X**i * PATCH_Y**j for i in range(5) for j in range(5 - i)], axis=-1)
"""The monomials of a polynomial of degree 4 over the patch, which models smooth shading."""

INTERIOR_MIN_TEMPERATURE = 0.4
INTERIOR_MAX_GAP_PIXELS = 21
INTERIOR_EROSION_PIXELS = 3.5
"""A patch's interior is its warm region, with vertical gaps filled and the outline eroded."""
MIN_INTERIOR_FRACTION = 0.2
"""The minimum fraction of a patch that its interior must cover."""
CORE_RADIUS = 0.65
MIN_CORE_PIXEL_COUNT = 100
"""The core is the part of the interior within this normalised radius."""
NOISE_SIGMA_PIXELS = 0.8
"""The σ of the Gaussian that removes noise."""
BORDER_PIXELS = 8
"""The border of a patch that the median temperature and the anisotropy exclude."""
STRONG_EDGE_PERCENTILE = 98
"""The percentile of the high-pass magnitude that represents the strong edges."""

HEAD_SAMPLE_RADIUS = 0.8
BACKGROUND_INNER_RADIUS = 1.2
BACKGROUND_OUTER_RADIUS = 1.5
"""The disc and the ring that the background contrast compares, in head radii."""
HEAD_PERCENTILE = 25
BACKGROUND_PERCENTILE = 75
"""It compares a cool part of the head with a warm part of the background."""


def score_precropped(temperatures: Array) -> float:
    """Return the score of an image as a pre-cropped face."""
    score, statistics = _measure_face(temperatures)
    return score - _compute_penalty(statistics)


def score_head(temperatures: Array, head: Head) -> float:
    """Return the score of `head` as a face in the frame `temperatures`."""
    matrix = head.compute_framing(HEAD_CROP_MARGIN).compute_matrix(head.pose, HEAD_CROP_SHAPE)
    score, statistics = _measure_face(warp_to_grey(temperatures, matrix, HEAD_CROP_SHAPE))
    score += OVAL_BONUS * float(np.interp(head.aspect_ratio, OVAL_ASPECT_RATIOS, (0, 1)))
    statistics.pop("anisotropy", None)  # the vertical outline dominates a blurred face's edges
    statistics["background_contrast"] = _measure_background_contrast(temperatures, head)
    statistics["aspect_ratio"] = head.aspect_ratio
    return score - _compute_penalty(statistics)


def _compute_penalty(statistics: Mapping[str, float]) -> float:
    """Return the total hinge penalty of the statistics that are beyond `STATISTIC_LIMITS`."""
    violations = []
    for name, value in statistics.items():
        no_penalty, unit_penalty = STATISTIC_LIMITS[name]
        violations.append(max(0, (value - no_penalty) / (unit_penalty - no_penalty)))
    return UNIT_PENALTY * sum(violations)


def _measure_face(face: Array) -> tuple[float, dict[str, float]]:
    """Return the score before penalties, and the statistics, of a face that fills an image."""
    face = rescale_image(face, CROP_WIDTH_PIXELS / face.shape[1])
    patch = resize_image(face, PATCH_SHAPE)
    interior = _segment_interior(patch)
    core = interior & (PATCH_RADII < CORE_RADIUS)
    if interior.mean() < MIN_INTERIOR_FRACTION or core.sum() < MIN_CORE_PIXEL_COUNT:
        return -np.inf, {}

    residual = _remove_shading(patch, interior)
    median_residual = compute_median(np.abs(residual[interior])) + 1e-6
    high_pass = np.abs(patch - _blur_image(patch, NOISE_SIGMA_PIXELS))
    strong_edge = compute_percentile(high_pass, STRONG_EDGE_PERCENTILE)
    cold_lines = cv2.morphologyEx(patch, cv2.MORPH_BLACKHAT, np.ones((5, 5), np.uint8))
    orientations = compute_orientation_layers(_blur_image(face, NOISE_SIGMA_PIXELS))
    inner = slice(BORDER_PIXELS, -BORDER_PIXELS)
    mean_orientation = [resize_image(layer, PATCH_SHAPE)[inner].mean() for layer in orientations]
    statistics = {
        "median_temperature": compute_median(patch[inner, inner]),
        "residual_deviation": float(_remove_shading(patch, core)[core].std()),
        "noise_ratio": compute_median(high_pass[interior]) / median_residual,
        "edge_sparsity": strong_edge / (compute_median(high_pass) + 1e-5),
        "anisotropy": float(np.linalg.norm(mean_orientation)),
        "cold_line_density": float(cold_lines.mean()),
        "coverage": float(interior.mean()),
    }

    outline_symmetry = measure_symmetry(apply_band_pass(patch, 1, 3))
    feature_symmetry = measure_symmetry(residual / (np.abs(residual) + median_residual))
    window_score = _score_both_polarities(stretch_skin_contrast(face), orientations)
    return window_score + SYMMETRY_WEIGHT * (outline_symmetry + feature_symmetry), statistics


def _blur_image(pixels: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(pixels, (0, 0), sigma)


def _segment_interior(patch: Array) -> Array:
    """Return the mask of a patch's warm region, without its outline."""
    mask = fill_vertical_gaps(patch > INTERIOR_MIN_TEMPERATURE, INTERIOR_MAX_GAP_PIXELS)
    return cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5) > INTERIOR_EROSION_PIXELS


def _remove_shading(patch: Array, mask: Array) -> Array:
    """Return the denoised patch minus the smooth shading of any warm body; 0 outside `mask`."""
    weights = mask.astype(np.float32)
    denoised = _blur_image(patch * weights, 1)[mask] / _blur_image(weights, 1)[mask]
    basis = SHADING_BASIS[mask]
    coefficients = np.linalg.lstsq(basis.T @ basis, basis.T @ denoised)[0]
    residual = np.zeros(PATCH_SHAPE)
    residual[mask] = denoised - basis @ coefficients
    return residual


def _score_both_polarities(intensities: Array, orientations: tuple[Array, Array]) -> float:
    """Return the better window score: for features colder than the skin, or for warmer ones."""
    scores = []
    for signed_intensities in (intensities, -intensities):
        features = FeatureMap(np.array([signed_intensities, *orientations]), np.eye(3))
        scores.append(next(features.scan(CROP_PYRAMID, CROP_WINDOWS_PER_LEVEL)).score)
    return max(scores)


def _measure_background_contrast(temperatures: Array, head: Head) -> float:
    """Return how much warmer `head` is than the background beside and above it."""
    half_width = BACKGROUND_OUTER_RADIUS / 2
    half_height = half_width * head.aspect_ratio
    framing = Framing(-half_width, -half_height, half_width, half_height)
    patch = warp_to_grey(temperatures, framing.compute_matrix(head.pose, PATCH_SHAPE), PATCH_SHAPE)
    radii = BACKGROUND_OUTER_RADIUS * PATCH_RADII
    is_ring = (radii > BACKGROUND_INNER_RADIUS) & (radii < BACKGROUND_OUTER_RADIUS)
    is_background = is_ring & (PATCH_Y < 1 / 3)  # the lowest third holds the neck and shoulders
    head_temperature = compute_percentile(patch[radii < HEAD_SAMPLE_RADIUS], HEAD_PERCENTILE)
    return head_temperature - compute_percentile(patch[is_background], BACKGROUND_PERCENTILE)
