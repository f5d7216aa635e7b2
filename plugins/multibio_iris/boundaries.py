"""Localisation of the pupil and of the limbus, the boundary between the iris and the sclera.

Daugman's method finds the circle across which the brightness rises most, and refines it by a
Fourier series. Here an edge's weight saturates, so that a faint but complete circle scores higher
than a few strong eyelashes.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from multibio import Array
from multibio_iris.geometry import (
    Boundary,
    blur_polar_image,
    build_directions,
    is_inside_image,
    sample_image,
)

RAYS = build_directions(128)
"""The directions along which edges are searched."""
PUPIL_RAY_WEIGHTS = np.where(RAYS.imag > -0.3, 1, 0.3)
"""Lower at the top, which the upper eyelid may cover."""
LIMBUS_RAY_WEIGHTS = np.exp(-(((RAYS.imag - 0.15) / 0.6) ** 2))
"""Highest at the sides, which the eyelids seldom cover."""

# The search for circles.
STEP_RADII = 0.015
"""The spacing of the circles that are tried, as a fraction of their radius."""
CENTRE_OFFSETS_STEPS = (np.arange(-10, 11, 2) + 1j * np.arange(-14, 15, 2)[:, None]).reshape(-1, 1)
SEARCH_SIGMAS_SAMPLES = (1.5, 1.5)
"""The radial and the angular blur."""
INNER_CUTOFF_RADII = 0.92
"""Edges within this fraction of the smallest radius are ignored."""
PUPIL_RADIUS_RANGES = ((0.7, 1.5), (0.8, 1.25))
"""The radii that each iteration tries, relative to the previous estimate."""
PUPIL_HALF_SATURATION = 0.05
LIMBUS_HALF_SATURATION = 0.025
"""For each boundary, the gradient in grey levels per step at which an edge has half its weight."""
COMPLETENESS_SENSITIVITY = 5
"""`measure_completeness` divides those two gradients by this."""

# The prior of the limbus.
LIMBUS_RANGE_PUPIL_RADII = (1.3, 6.5)
TYPICAL_LIMBUS_PUPIL_RADII = 2.7
HORIZONTAL_OFFSET_PENALTY = 0.001
VERTICAL_OFFSET_PENALTY = 0.005
"""These two are per squared step between the centres of the limbus and of the pupil."""
RADIUS_PENALTY = 0.15
"""Per squared log of the radius over the typical radius."""

# The robust fit to edges.
PUPIL_SEARCH_RANGE_RADII = 0.15
"""The maximum distance of the pupil's edge from its circle."""
SAMPLES_PER_RAY = 41
FIT_SIGMAS_SAMPLES = (2, 1)
"""The radial and the angular blur."""
DISTANT_EDGE_ATTENUATION = 0.7
"""The fraction of its strength that an edge loses at either end of the search range."""
RESIDUAL_SCALES = (0.5, 0.3, 0.2, 0.15, 0.15)
"""The scale of the residuals in each iteration, as a fraction of the search range."""
CIRCLE_PENALTIES = (0.01, 0.3, 5)
"""The ridge penalties on changes of the radius, of the centre's x and of its y. The last is high
because between narrow eyelids the edges barely constrain y."""
ELLIPSE_PENALTY = 20
"""The ridge penalty on the pupil's harmonic of order 2, before the eyelids are located."""


def locate_pupil(pixels: Array, initial_disc: Boundary) -> Boundary:
    """Return the pupil's boundary, starting from a dark disc at about its position."""
    circle = initial_disc
    for min_ratio, max_ratio in PUPIL_RADIUS_RANGES:
        radii = circle.radius * _build_radius_ratios(min_ratio, max_ratio)
        scores = _score_circles(
            pixels, circle.centre, radii, PUPIL_RAY_WEIGHTS, PUPIL_HALF_SATURATION
        )
        circle = _select_best_circle(scores, circle.centre, radii)
    return fit_boundary(
        pixels, circle, PUPIL_SEARCH_RANGE_RADII, PUPIL_RAY_WEIGHTS, (ELLIPSE_PENALTY,)
    )


def locate_limbus(pixels: Array, pupil: Boundary) -> Boundary:
    """Return the best circle around `pupil`, preferring a concentric one and a typical dilation."""
    ratios = _build_radius_ratios(*LIMBUS_RANGE_PUPIL_RADII)
    radii = pupil.radius * ratios
    penalties = (
        HORIZONTAL_OFFSET_PENALTY * CENTRE_OFFSETS_STEPS.real**2
        + VERTICAL_OFFSET_PENALTY * CENTRE_OFFSETS_STEPS.imag**2
        + RADIUS_PENALTY * np.log(ratios / TYPICAL_LIMBUS_PUPIL_RADII) ** 2
    )
    scores = _score_circles(pixels, pupil.centre, radii, LIMBUS_RAY_WEIGHTS, LIMBUS_HALF_SATURATION)
    return _select_best_circle(scores - penalties, pupil.centre, radii)


def measure_completeness(pixels: Array, pupil: Boundary, limbus: Boundary) -> float:
    """Return the fraction of the two boundaries that lies on an edge, even a faint one."""
    scales = np.exp(STEP_RADII * np.arange(-6, 7))[:, None]
    within_one_step = slice(5, 8)
    fractions = []
    for boundary, ray_weights, half_saturation in (
        (pupil, PUPIL_RAY_WEIGHTS, PUPIL_HALF_SATURATION),
        (limbus, LIMBUS_RAY_WEIGHTS, LIMBUS_HALF_SATURATION),
    ):
        points = boundary.compute_points(RAYS, scales)
        gradient = _compute_radial_gradient(pixels, points, SEARCH_SIGMAS_SAMPLES)
        peak_gradient = gradient[within_one_step].max(axis=0)
        edges = _compute_edge_weights(peak_gradient, half_saturation / COMPLETENESS_SENSITIVITY)
        fractions.append(np.average(edges, weights=ray_weights))
    return float(np.mean(fractions))


def fit_boundary(
    pixels: Array,
    initial: Boundary,
    search_range_radii: float,
    ray_weights: Array,
    harmonic_penalties: tuple[float, ...],
) -> Boundary:
    """Fit a boundary to the edges near `initial`, by iteratively reweighted least squares.

    `ray_weights` has a weight for each of `RAYS`. The result has one harmonic for each ridge
    penalty in `harmonic_penalties`.
    """
    edge_points, strengths = _find_edge_points(pixels, initial, search_range_radii)
    edge_weights = ray_weights * np.minimum(strengths / (np.median(strengths) + 1e-9), 1)
    boundary = initial
    for residual_scale in RESIDUAL_SCALES:
        offsets = edge_points - boundary.centre
        residuals = abs(offsets) - boundary.compute_radii(offsets / abs(offsets))
        scaled_residuals = residuals / (residual_scale * search_range_radii * boundary.radius)
        robust_weights = edge_weights / (1 + scaled_residuals**2) ** 2
        boundary = _fit_fourier_series(boundary, offsets, robust_weights, harmonic_penalties)
    return boundary


def _compute_radial_gradient(pixels: Array, points: Array, sigmas: tuple[float, float]) -> Array:
    """Return the outward gradient on a grid of `points` shaped (radii, angles)."""
    polar = sample_image(pixels, points)
    polar = cv2.morphologyEx(polar, cv2.MORPH_OPEN, np.ones((5, 1)))  # removes highlights
    gradient = np.gradient(blur_polar_image(polar, *sigmas), axis=0)
    return gradient * is_inside_image(points, pixels.shape)


def _compute_edge_weights(gradient: Array, half_saturation: float) -> Array:
    return gradient / (abs(gradient) + half_saturation)


def _build_radius_ratios(min_ratio: float, max_ratio: float) -> Array:
    return np.exp(np.arange(np.log(min_ratio), np.log(max_ratio), STEP_RADII))


def _score_circles(
    pixels: Array, centre: complex, radii: Array, ray_weights: Array, half_saturation: float
) -> Array:
    """Return each circle's mean edge weight, shaped (centre offsets, radii).

    `radii` are one step apart, so a change of centre only shifts each ray by a number of indices.
    One polar image therefore serves all the centres.
    """
    shifts = np.rint((CENTRE_OFFSETS_STEPS * RAYS.conj()).real).astype(int)
    max_shift = shifts.max()
    padded_radii = radii[0] * np.exp(STEP_RADII * np.arange(-max_shift, len(radii) + max_shift))
    points = centre + padded_radii[:, None] * RAYS
    gradient = _compute_radial_gradient(pixels, points, SEARCH_SIGMAS_SAMPLES)
    gradient[padded_radii < INNER_CUTOFF_RADII * radii[0]] = 0
    edges = _compute_edge_weights(gradient, half_saturation) * ray_weights / ray_weights.sum()
    edges_by_ray = edges.T.astype(np.float32, order="C")
    windows = sliding_window_view(edges_by_ray, len(radii), axis=1)
    return windows[np.arange(len(RAYS)), shifts + max_shift].sum(axis=1)


def _select_best_circle(scores: Array, centre: complex, radii: Array) -> Boundary:
    offset_index, radius_index = divmod(int(scores.argmax()), len(radii))
    radius = radii[radius_index]
    return Boundary(centre + CENTRE_OFFSETS_STEPS[offset_index, 0] * STEP_RADII * radius, radius)


def _find_edge_points(
    pixels: Array, boundary: Boundary, search_range_radii: float
) -> tuple[Array, Array]:
    """Return the location and the strength of the strongest edge near `boundary` on each ray."""
    offsets = np.linspace(-search_range_radii, search_range_radii, SAMPLES_PER_RAY)
    radii = boundary.compute_radii(RAYS) + (offsets * boundary.radius)[:, None]
    gradient = _compute_radial_gradient(pixels, boundary.centre + radii * RAYS, FIT_SIGMAS_SAMPLES)
    gradient *= 1 - DISTANT_EDGE_ATTENUATION * np.linspace(-1, 1, SAMPLES_PER_RAY)[:, None] ** 2
    edge_radii = radii[gradient.argmax(axis=0), np.arange(len(RAYS))]
    return boundary.centre + edge_radii * RAYS, np.maximum(gradient.max(axis=0), 0)


def _fit_fourier_series(
    boundary: Boundary, offsets: Array, weights: Array, harmonic_penalties: tuple[float, ...]
) -> Boundary:
    """Fit the radius at `offsets` from the centre by ridge regression. Order 1 moves the centre."""
    orders = np.arange(1, len(harmonic_penalties) + 2)
    harmonic_basis = (offsets / abs(offsets))[:, None] ** orders
    basis = np.column_stack([np.ones(len(offsets)), harmonic_basis.conj().view(float)])
    penalties = np.diag([*CIRCLE_PENALTIES, *np.repeat(harmonic_penalties, 2)])
    weighted_basis = basis.T * weights
    coefficients = np.linalg.solve(
        weighted_basis @ basis + penalties, weighted_basis @ (abs(offsets) - boundary.radius)
    )
    first_harmonic, *harmonics = coefficients[1:].view(complex).tolist()
    centre = boundary.centre + first_harmonic.conjugate()
    return Boundary(centre, boundary.radius + coefficients[0], tuple(harmonics))
