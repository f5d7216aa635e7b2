"""Synthetic near-infrared close-ups of eyes.

Eye coordinates are complex numbers whose origin is the iris's centre, and whose unit is its radius.
Captures differ in gaze, dilation, eyelid position and focus, and a few are too degraded to match.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from multibio import Array
from multibio_synthetic.noise import generate_blurred_noise

CAPTURE_SHAPE = (240, 320)
"""The height and width of a capture, in pixels."""
TEXTURE_SHAPE = (40, 320)
"""The size of an iris's texture: rows from the pupil to the limbus, and columns around it."""
EYE_HALF_WIDTH = 1.9
"""The distance from the iris's centre to a corner of the eye, in iris radii."""
EYELASH_COUNT = 50
"""The number of lashes on the upper eyelid."""

PUPIL_LEVEL = 0.06
SCLERA_LEVEL = 0.78
EYELASH_LEVEL = 0.12
REFLECTION_LEVEL = 1.4
"""Grey levels, where 1 saturates the sensor."""


@dataclass(frozen=True)
class Eye:
    """The traits that all captures of one eye share. Lengths are in iris radii."""

    iris_texture: Array
    iris_level: float
    skin_level: float
    pupil_radius: float
    upper_lid_height: float
    pupil_centre: complex


def generate_eye(rng: np.random.Generator) -> Eye:
    """Return an eye with random traits."""
    coarse_fibres = generate_blurred_noise(rng, 1, (10, TEXTURE_SHAPE[1]))
    radial_fibres = cv2.resize(coarse_fibres, TEXTURE_SHAPE[::-1])
    contrast = rng.uniform(0.028, 0.05)
    crypts = generate_blurred_noise(rng, 2.5, TEXTURE_SHAPE)
    return Eye(
        iris_texture=contrast * (crypts + 0.7 * radial_fibres),
        iris_level=rng.uniform(0.32, 0.5),
        skin_level=rng.uniform(0.6, 0.75),
        pupil_radius=rng.uniform(0.3, 0.46),
        upper_lid_height=rng.uniform(0.6, 1),
        pupil_centre=complex(*rng.normal(0, 0.03, 2)),
    )


def render_eye(eye: Eye, rng: np.random.Generator) -> Array:
    """Return one capture, as a grey uint8 image."""
    degradation = rng.random() ** 3
    height, width = CAPTURE_SHAPE
    centre = complex(rng.normal(width / 2, 14), rng.normal(height / 2, 8))
    # The iris's radius in pixels, times the rotation of the eye.
    axis = complex(rng.uniform(72, 92) * np.exp(1j * rng.normal(0, 0.07)))
    y, x = np.indices(CAPTURE_SHAPE, np.float32)
    points = (x + 1j * y - centre) / axis

    upper_lid_height = eye.upper_lid_height * (1 - 0.55 * degradation) + rng.normal(0, 0.04)
    lower_lid_height = rng.uniform(0.75, 1.05)
    lid_profile = _compute_lid_profile(points.real)
    below_upper_lid = points.imag + upper_lid_height * lid_profile
    above_lower_lid = lower_lid_height * lid_profile - points.imag
    lid_shadow = 0.7 + 0.3 * _apply_ramp(below_upper_lid - 0.1, 0.2)
    eyeball = _render_eyeball(eye, rng, points, degradation) * lid_shadow
    skin = eye.skin_level + 0.02 * generate_blurred_noise(rng, 2, CAPTURE_SHAPE)
    opening = _apply_ramp(np.minimum(below_upper_lid, above_lower_lid), 0.03)
    pixels = skin + opening * (eyeball - skin)

    eyelashes = _generate_eyelashes(rng, upper_lid_height) * axis + centre
    segments = eyelashes.view(float).reshape(-1, 2, 2).astype(np.int32)
    cv2.polylines(pixels, list(segments), isClosed=False, color=EYELASH_LEVEL)
    reflections = rng.normal(0, 0.15, 4).view(complex) * axis + centre
    for reflection in reflections.tolist():
        position = (round(reflection.real), round(reflection.imag))
        cv2.circle(pixels, position, int(rng.integers(2, 6)), REFLECTION_LEVEL, cv2.FILLED)

    defocus_sigma = 0.6 + 1.6 * degradation * rng.random()
    pixels = cv2.GaussianBlur(pixels, (0, 0), defocus_sigma)
    pixels *= rng.uniform(0.85, 1.15) + rng.normal(0, 0.04) * points.real  # uneven illumination
    pixels += (0.008 + 0.015 * degradation) * rng.standard_normal(CAPTURE_SHAPE, np.float32)
    return np.clip(255 * pixels, 0, 255).astype(np.uint8)


def _compute_lid_profile(x: Array) -> Array:
    """Return an eyelid's relative height: a parabola that is 1 at x = 0, and 0 at the corners."""
    return 1 - (x / EYE_HALF_WIDTH) ** 2


def _generate_eyelashes(rng: np.random.Generator, upper_lid_height: float) -> Array:
    """Return the root and the tip of each eyelash, in eye coordinates."""
    root_x = rng.uniform(-1.6, 1.6, EYELASH_COUNT)
    roots = root_x - 1j * (upper_lid_height * _compute_lid_profile(root_x) + 0.04)
    jitter_x = rng.normal(0, 0.05, EYELASH_COUNT)
    offset_y = rng.normal(-0.1, 0.15, EYELASH_COUNT)
    tips = roots + 0.1 * root_x + jitter_x + 1j * offset_y
    return np.column_stack([roots, tips])


def _render_eyeball(eye: Eye, rng: np.random.Generator, points: Array, degradation: float) -> Array:
    """Return the grey levels of the pupil, iris and sclera. `degradation` is from 0 to 1."""
    gaze_foreshortening = rng.normal(0, 0.01 + 0.02 * degradation)
    points = points + gaze_foreshortening * points.conj()
    log_dilation = rng.normal(0, 0.1 + 0.1 * degradation)
    pupil_offsets = points - eye.pupil_centre
    outside_pupil = abs(pupil_offsets) - eye.pupil_radius * float(np.exp(log_dilation))
    inside_limbus = 1 - abs(points)

    radial_position = np.clip(outside_pupil / np.maximum(outside_pupil + inside_limbus, 0.05), 0, 1)
    # Unlike the rubber-sheet model, iris tissue deforms non-linearly under dilation.
    rows = radial_position ** float(np.exp(0.7 * log_dilation)) * (TEXTURE_SHAPE[0] - 1)
    columns = np.angle(pupil_offsets) / (2 * np.pi) * TEXTURE_SHAPE[1]
    # The appearance of the iris's relief varies with the illumination.
    variation = (0.018 + 0.012 * degradation) * generate_blurred_noise(rng, 2, TEXTURE_SHAPE)
    texture = (1 - 0.6 * degradation) * eye.iris_texture + variation
    iris = eye.iris_level + cv2.remap(
        texture, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP
    )
    iris_and_pupil = PUPIL_LEVEL + _apply_ramp(outside_pupil, 0.02) * (iris - PUPIL_LEVEL)
    return SCLERA_LEVEL + _apply_ramp(inside_limbus, 0.1) * (iris_and_pupil - SCLERA_LEVEL)


def _apply_ramp(signed_distance: Array, width: float) -> Array:
    """Return a linear ramp of `width` from 0 to 1 where `signed_distance` becomes positive."""
    return np.clip(0.5 + signed_distance / width, 0, 1)
