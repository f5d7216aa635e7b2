"""Segmentation of an eye: candidate boundaries, the tests that they must pass, and refinement.

Grey levels go from 0 to 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from multibio import Array
from multibio_iris.boundaries import (
    PUPIL_SEARCH_RANGE_RADII,
    RAYS,
    fit_boundary,
    locate_limbus,
    locate_pupil,
    measure_completeness,
)
from multibio_iris.geometry import Boundary, blur_image, is_inside_image, sample_image
from multibio_iris.occlusion import Eyelid, find_eyelids, remove_highlights
from multibio_iris.pupil_candidates import find_dark_discs

PUPIL_CANDIDATE_COUNT = 4
MIN_CLOSE_UP_RADIUS_FRACTION = 0.2
"""The radius of the iris in a close-up, as a fraction of the image's shorter side."""
MIN_CLOSE_UP_COMPLETENESS = 0.66

PUPIL_HARMONIC_PENALTIES = (3, 10, 20)
"""The ridge penalties on the pupil's harmonics of order 2, 3 and 4."""
LIMBUS_SIGMA_RADII = 0.015
"""The blur before the limbus is refined."""
LIMBUS_SEARCH_RANGE_RADII = 0.1

LOWER_RAYS = RAYS[RAYS.imag > 0]
LATERAL_RAYS = RAYS[abs(RAYS.imag - 0.15) < 0.4]
BAND_SAMPLE_COUNT = 8
"""The samples on each ray across a band, which is a range of distances from a boundary's centre."""
PUPIL_BAND_RADII = (0.2, 0.85)
IRIS_START_PUPIL_RADII = 1.1
IRIS_END_LIMBUS_RADII = 0.9
INNER_BAND_RADII = (0.84, 0.96)
OUTER_BAND_RADII = (1.04, 1.16)
"""The step across a boundary is measured from the inner band to the outer one."""
PUPIL_LEVEL_PERCENTILE = 35
"""The pupil's grey level, in an image that still has its highlights."""
PUPIL_PERCENTILES = (10, 60)
"""The pupil's low and typical grey level, in an image without highlights."""
IRIS_PERCENTILES = (20, 50)
"""The iris's low and typical grey level."""
STEP_PERCENTILE = 33
"""A boundary's step is the one that two rays in three reach."""


class PlausibilityLimits(NamedTuple):
    """The limits within which two boundaries are accepted as a pupil and a limbus."""

    dilation_range: tuple[float, float]
    """Of the pupil's radius over the iris's."""
    min_pupil_contrast: float
    """From the pupil's typical grey level to the iris's low one."""
    max_pupil_variation: float
    """Of the grey levels within the pupil, as a fraction of its contrast with the iris."""
    min_pupil_step: float
    """Across the pupil's boundary, as a fraction of that contrast."""
    min_limbus_step: float
    """Across the limbus, in grey levels."""


STRICT_LIMITS = PlausibilityLimits(
    dilation_range=(0.18, 0.7),
    min_pupil_contrast=0.03,
    max_pupil_variation=0.2,
    min_pupil_step=0.45,
    min_limbus_step=0.015,
)
RELAXED_LIMITS = PlausibilityLimits(
    dilation_range=(0.15, 0.8),
    min_pupil_contrast=0.005,
    max_pupil_variation=0.6,
    min_pupil_step=0.25,
    min_limbus_step=0.004,
)


class Eye(NamedTuple):
    """The two boundaries of an iris, and the upper and the lower eyelid."""

    pupil: Boundary
    limbus: Boundary
    eyelids: tuple[Eyelid, Eyelid]

    def is_between_eyelids(self, points: Array) -> Array:
        upper, lower = self.eyelids
        return upper.is_uncovered(points, self.limbus) & lower.is_uncovered(points, self.limbus)


def find_eyes(pixels: Array) -> Iterator[Eye]:
    """Yield the candidates within `STRICT_LIMITS`, then complete close-ups in `RELAXED_LIMITS`."""
    deferred_candidates = []
    for disc in find_dark_discs(pixels, PUPIL_CANDIDATE_COUNT):
        pupil = locate_pupil(pixels, disc)
        limbus = locate_limbus(pixels, pupil)
        if _is_plausible(pixels, pupil, limbus, STRICT_LIMITS):
            yield _refine_eye(pixels, pupil, limbus)
        else:
            deferred_candidates.append((pupil, limbus))
    for pupil, limbus in deferred_candidates:
        if _is_plausible(pixels, pupil, limbus, RELAXED_LIMITS):
            eye = _refine_eye(pixels, pupil, limbus)
            if is_complete_close_up(pixels, eye):
                yield eye


def is_complete_close_up(pixels: Array, eye: Eye) -> bool:
    """Return whether the iris is large and its boundaries complete. False detections are not."""
    is_large = eye.limbus.radius > MIN_CLOSE_UP_RADIUS_FRACTION * min(pixels.shape)
    if not is_large:
        return False
    return measure_completeness(pixels, eye.pupil, eye.limbus) >= MIN_CLOSE_UP_COMPLETENESS


def measure_pupil_level(pixels: Array, pupil: Boundary) -> float:
    """Return the pupil's grey level, by a percentile that highlights do not affect."""
    levels = _sample_band(pixels, pupil, LOWER_RAYS, PUPIL_BAND_RADII)
    return float(np.percentile(levels, PUPIL_LEVEL_PERCENTILE))


def _refine_eye(pixels: Array, pupil: Boundary, limbus: Boundary) -> Eye:
    """Find the eyelids, and fit both boundaries again to their parts between the eyelids."""
    eye = Eye(pupil, limbus, find_eyelids(pixels, pupil, limbus))
    is_pupil_visible = eye.is_between_eyelids(pupil.compute_points(RAYS, IRIS_START_PUPIL_RADII))
    refined_pupil = fit_boundary(
        pixels, pupil, PUPIL_SEARCH_RANGE_RADII, is_pupil_visible, PUPIL_HARMONIC_PENALTIES
    )
    sigma = LIMBUS_SIGMA_RADII * limbus.radius
    smoothed = blur_image(pixels, sigma, sigma)
    is_limbus_visible = eye.is_between_eyelids(limbus.compute_points(RAYS))
    refined_limbus = fit_boundary(
        smoothed, limbus, LIMBUS_SEARCH_RANGE_RADII, is_limbus_visible, harmonic_penalties=()
    )
    return Eye(refined_pupil, refined_limbus, eye.eyelids)


def _is_plausible(
    pixels: Array, pupil: Boundary, limbus: Boundary, limits: PlausibilityLimits
) -> bool:
    """Test for a uniformly dark pupil with a sharp edge, and an iris darker than the sclera.

    The top of each boundary is ignored, since the upper eyelid often covers it.
    """
    min_dilation, max_dilation = limits.dilation_range
    if not min_dilation < pupil.radius / limbus.radius < max_dilation:
        return False
    lateral_rays = LATERAL_RAYS[is_inside_image(limbus.compute_points(LATERAL_RAYS), pixels.shape)]
    if len(lateral_rays) < len(LATERAL_RAYS) / 3:
        return False

    without_highlights = remove_highlights(pixels, pupil)
    pupil_levels = _sample_band(without_highlights, pupil, LOWER_RAYS, PUPIL_BAND_RADII)
    pupil_low, pupil_typical = np.percentile(pupil_levels, PUPIL_PERCENTILES)
    # Removing highlights also makes dense dark lines look like a uniformly dark region.
    pupil_typical = max(pupil_typical, measure_pupil_level(pixels, pupil))
    iris_band = (IRIS_START_PUPIL_RADII, IRIS_END_LIMBUS_RADII * limbus.radius / pupil.radius)
    iris_levels = _sample_band(pixels, pupil, LOWER_RAYS, iris_band)
    iris_low, iris_typical = np.percentile(iris_levels, IRIS_PERCENTILES)
    contrast = iris_typical - pupil_typical
    is_dark = iris_low - pupil_typical > limits.min_pupil_contrast
    is_uniform = pupil_typical - pupil_low < limits.max_pupil_variation * contrast
    if not (is_dark and is_uniform):
        return False

    pupil_step = _measure_step(without_highlights, pixels, pupil, LOWER_RAYS)
    limbus_step = _measure_step(pixels, pixels, limbus, lateral_rays)
    has_sharp_pupil = pupil_step > limits.min_pupil_step * contrast
    return bool(has_sharp_pupil and limbus_step > limits.min_limbus_step)


def _measure_step(
    inner_pixels: Array, outer_pixels: Array, boundary: Boundary, rays: Array
) -> float:
    """Return the rise in grey level across `boundary`, reading each side from its own image."""
    inner_levels = np.median(_sample_band(inner_pixels, boundary, rays, INNER_BAND_RADII), axis=0)
    outer_levels = np.median(_sample_band(outer_pixels, boundary, rays, OUTER_BAND_RADII), axis=0)
    return float(np.percentile(outer_levels - inner_levels, STEP_PERCENTILE))


def _sample_band(
    pixels: Array, boundary: Boundary, rays: Array, band_radii: tuple[float, float]
) -> Array:
    """Return the grey levels along `rays`, between two multiples of the boundary's radius."""
    scales = np.linspace(*band_radii, BAND_SAMPLE_COUNT)[:, None]
    return sample_image(pixels, boundary.compute_points(rays, scales))
