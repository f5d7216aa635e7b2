"""Synthetic visible and thermal faces.

Face coordinates have their origin between the eyes, and the mean inter-eye distance as their unit.
Illumination degrades only the visible image; blood flow and glasses mostly degrade the thermal one.
So the two spectra fail on different captures, as they do in real data.

The literals in the rendering functions are the picture's geometry, reflectances and temperatures.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from multibio import Array
from multibio_synthetic.noise import generate_blurred_noise

FRAME_SHAPE = (200, 176)
"""The height and width of a visible frame, in pixels."""
THERMAL_SCALE = 0.6
"""The resolution of a thermal frame, relative to that of a visible frame."""
PIXELS_PER_UNIT = 40
"""The scale of face coordinates in a visible frame."""
TEXTURE_SIDE_PIXELS = 128
TEXTURE_SHAPE = (TEXTURE_SIDE_PIXELS, TEXTURE_SIDE_PIXELS)
"""The size of a face's textures, which span 4 units of face coordinates."""
ZERO_CELSIUS_KELVIN = 273.15

type Layer = tuple[Array, Array | float]
"""An opacity mask, and a grey level or RGB colour."""


@dataclass(frozen=True)
class Face:
    """The traits that all captures of one face share. Lengths are in face coordinates."""

    half_width: float
    chin_y: float
    eye_x: float
    eyebrow_height: float
    nose_y: float
    mouth_y: float
    mouth_half_width: float
    hairline_height: float
    skin_rgb: Array
    freckle_texture: Array
    vein_texture: Array
    temperature_texture: Array


def generate_face(rng: np.random.Generator) -> Face:
    """Return a face with random traits."""
    return Face(
        half_width=rng.normal(1.08, 0.04),
        chin_y=rng.normal(1.75, 0.05),
        eye_x=rng.normal(0.5, 0.012),
        eyebrow_height=rng.normal(0.3, 0.025),
        nose_y=rng.normal(0.62, 0.03),
        mouth_y=rng.normal(1.07, 0.03),
        mouth_half_width=rng.normal(0.38, 0.03),
        hairline_height=rng.normal(0.95, 0.08),
        skin_rgb=np.array([0.95, 0.73, 0.6]) ** rng.uniform(0.9, 1.3) * rng.uniform(0.55, 0.95),
        # The zero crossings of smooth noise form a network of lines.
        vein_texture=np.exp(-((generate_blurred_noise(rng, 6, TEXTURE_SHAPE) / 0.3) ** 2)),
        freckle_texture=generate_blurred_noise(rng, 1.6, TEXTURE_SHAPE),
        temperature_texture=generate_blurred_noise(rng, 7, TEXTURE_SHAPE),
    )


class FaceView:
    """One camera's view of a face: each pixel's face coordinates, and soft masks of the parts."""

    def __init__(self, face: Face, points: Array, smile: float) -> None:
        """`points` holds each pixel's face coordinates as x + iy; `smile` curves the mouth."""
        x, y = points.real.copy(), points.imag.copy()
        self.x, self.y = x, y
        radius = np.hypot(x / face.half_width, (y - 0.2) / (face.chin_y - 0.2))
        self.head_mask = _apply_sigmoid(1 - radius, 0.015)
        self.head_depth = np.sqrt(np.clip(1.15 - radius**2, 0.02, None))
        above_hairline = _apply_sigmoid(0.35 * x**2 - y - face.hairline_height, 0.04)
        self.hair_mask = _apply_sigmoid(1.08 - radius, 0.015) * above_hairline
        self.neck_mask = _apply_sigmoid(0.55 - np.abs(x), 0.02) * _apply_sigmoid(y - 1, 0.02)
        mouth_y = face.mouth_y - smile * x**2
        self.lip_mask = self.draw_blob(0, mouth_y, face.mouth_half_width, 0.085)

    def draw_blob(self, x: float, y: Array | float, width: float, height: float) -> Array:
        """Return an elliptical Gaussian at (x, y), and its mirror image at (-x, y)."""
        return np.exp(-(((np.abs(self.x) - x) / width) ** 2) - ((self.y - y) / height) ** 2)

    def map_texture(self, texture: Array) -> Array:
        """Return a texture of `TEXTURE_SHAPE`, resampled onto the frame."""
        x = (self.x / 4 + 0.5) * TEXTURE_SIDE_PIXELS
        y = (self.y / 4 + 0.45) * TEXTURE_SIDE_PIXELS
        return cv2.remap(texture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _apply_sigmoid(signed_distance: Array, width: float) -> Array:
    """Return a smooth step from 0 to 1 where `signed_distance` becomes positive."""
    return (1 + np.tanh(signed_distance / width)) / 2


def render_face(
    face: Face, rng: np.random.Generator, light: float, glasses: bool
) -> tuple[Array, Array]:
    """Return one capture: a uint8 RGB frame and a smaller uint16 thermal frame.

    `light` is the horizontal angle of the light from the camera's axis, in degrees.
    """
    height, width = FRAME_SHAPE
    y, x = np.indices(FRAME_SHAPE, np.float32)
    points = (x - width / 2 + 1j * (y - 0.42 * height)) / PIXELS_PER_UNIT
    points -= complex(*rng.normal(0, 0.1, 2))
    log_scale = rng.normal(0, 0.04)
    roll = rng.normal(0, 0.05)
    points *= complex(np.exp(log_scale + 1j * roll))
    # A smooth deformation simulates expression and small rotations of the head.
    points += 0.02 * (_generate_displacements(rng) + 1j * _generate_displacements(rng))
    smile = rng.uniform(-0.1, 0.4)
    thermal_parallax = complex(*rng.normal(0, 0.1, 2))

    visible = _render_visible(face, FaceView(face, points, smile), rng, light, glasses)
    thermal = _render_thermal(face, FaceView(face, points + thermal_parallax, smile), rng, glasses)
    return visible, thermal


def _generate_displacements(rng: np.random.Generator) -> Array:
    """Return one component of a smooth random displacement field over the frame."""
    coarse = generate_blurred_noise(rng, 2, (16, 14))
    return cv2.resize(coarse, FRAME_SHAPE[::-1], interpolation=cv2.INTER_CUBIC)


def _compute_shading(face: Face, view: FaceView, light_degrees: float) -> Array:
    """Return the ambient plus the Lambertian illumination of the face's surface."""
    nose_tip = view.draw_blob(0, face.nose_y - 0.12, 0.17, 0.22)
    nose_bridge = view.draw_blob(0, 0.2, 0.12, 0.35)
    eye_sockets = view.draw_blob(face.eye_x, 0, 0.3, 0.2)
    depth = 0.9 * view.head_depth + 0.3 * nose_tip + 0.06 * view.lip_mask
    depth += 0.12 * nose_bridge - 0.12 * eye_sockets
    slope_y, slope_x = np.gradient(depth * PIXELS_PER_UNIT)
    angle = np.radians(light_degrees)
    normal_length = np.sqrt(1 + slope_x**2 + slope_y**2)
    incidence = (np.cos(angle) - np.sin(angle) * slope_x + 0.35 * slope_y) / normal_length
    return 0.22 + 0.75 * np.clip(incidence, 0, None)


def _render_albedo(face: Face, view: FaceView, rng: np.random.Generator, glasses: bool) -> Array:
    """Return the RGB reflectance of the skin and the facial features."""
    transient_marks = generate_blurred_noise(rng, 1.6, TEXTURE_SHAPE)
    skin_marks = view.map_texture(0.04 * face.freckle_texture + 0.02 * transient_marks)
    eye_shadows = view.draw_blob(face.eye_x, -0.02, 0.32, 0.17)
    albedo = face.skin_rgb * (1 + skin_marks - 0.3 * eye_shadows)[..., None]

    scleras = view.draw_blob(face.eye_x, 0, 0.2, 0.075)
    irises = view.draw_blob(face.eye_x, 0, 0.1, 0.09)
    eyelashes = view.draw_blob(face.eye_x, -0.07, 0.21, 0.035)
    eyebrows = view.draw_blob(face.eye_x + 0.03, -face.eyebrow_height, 0.28, 0.06)
    nostrils = view.draw_blob(0.12, face.nose_y, 0.09, 0.05)
    mouth_line = view.lip_mask**6
    layers: list[Layer] = [
        (_apply_sigmoid(scleras - 0.4, 0.15), 0.55),
        (_apply_sigmoid(irises - 0.4, 0.15), 0.06),
        (0.85 * eyelashes, 0.06),
        (0.85 * _apply_sigmoid(eyebrows - 0.45, 0.3), 0.1),
        (0.75 * nostrils, 0.08),
        (_apply_sigmoid(view.lip_mask - 0.4, 0.25), face.skin_rgb * [0.72, 0.45, 0.5]),
        (0.7 * mouth_line, 0.08),
    ]
    if glasses:
        lens_rims = np.exp(-(((_draw_lenses(face, view) - 0.4) / 0.06) ** 2))
        layers.append((0.5 * lens_rims, 0.1))
    return _blend_layers(albedo, layers)


def _draw_lenses(face: Face, view: FaceView) -> Array:
    return view.draw_blob(face.eye_x, 0.02, 0.4, 0.27)


def _blend_layers(rgb: Array, layers: Sequence[Layer]) -> Array:
    """Composite `layers`, in order, over an RGB image."""
    for opacity, colour in layers:
        rgb = rgb + opacity[..., None] * (colour - rgb)
    return rgb


def _render_visible(
    face: Face, view: FaceView, rng: np.random.Generator, light_degrees: float, glasses: bool
) -> Array:
    """Return the uint8 RGB frame."""
    albedo = _render_albedo(face, view, rng, glasses)
    shading = _compute_shading(face, view, light_degrees)
    background = np.broadcast_to(rng.uniform(0.3, 0.5) * np.array([0.8, 0.95, 1.1]), albedo.shape)
    layers: list[Layer] = [
        (view.neck_mask, 0.5 * face.skin_rgb),
        (view.head_mask, albedo * shading[..., None]),
        (view.hair_mask, 0.08),
    ]
    frame = _blend_layers(background, layers)
    exposure = rng.uniform(0.7, 1.05)
    frame = frame * exposure + rng.normal(0, 0.008, frame.shape)
    return np.rint(255 * frame.clip(0, 1)).astype(np.uint8)


def _render_thermal(face: Face, view: FaceView, rng: np.random.Generator, glasses: bool) -> Array:
    """Return the uint16 thermal frame, in hundredths of a kelvin."""
    blood_flow = (
        0.7 * rng.uniform(0.3, 1) * face.vein_texture
        + 0.2 * face.temperature_texture
        + 0.22 * generate_blurred_noise(rng, 6, TEXTURE_SHAPE)
    )
    inner_eye_corners = view.draw_blob(face.eye_x - 0.25, 0.02, 0.13, 0.12)
    eyebrows = view.draw_blob(face.eye_x, -face.eyebrow_height, 0.28, 0.07)
    nose = view.draw_blob(0, face.nose_y - 0.14, 0.2, 0.24)
    cheeks = view.draw_blob(0.62, 0.62, 0.3, 0.3)
    skin_celsius = 32.5 + 1.5 * view.head_depth + view.map_texture(blood_flow) + 0.6 * view.lip_mask
    skin_celsius += 1.4 * inner_eye_corners - 1.2 * eyebrows
    skin_celsius -= rng.uniform(1, 3) * nose + cheeks

    layers = [(view.neck_mask, 32), (view.head_mask, skin_celsius), (view.hair_mask, 26)]
    if glasses:
        layers.append((_apply_sigmoid(_draw_lenses(face, view) - 0.45, 0.08), 29))
    celsius = np.full(FRAME_SHAPE, rng.uniform(20, 23), np.float32)
    for opacity, layer_celsius in layers:
        celsius += opacity * (layer_celsius - celsius)
    celsius = cv2.resize(
        celsius, None, fx=THERMAL_SCALE, fy=THERMAL_SCALE, interpolation=cv2.INTER_AREA
    )
    kelvin = celsius + ZERO_CELSIUS_KELVIN + rng.normal(0, 0.06, celsius.shape)
    return np.rint(100 * kelvin).astype(np.uint16)
