"""Randomly drawn artefacts that several images can share.

Each `draw_*` function draws the parameters of one artefact and returns a function that applies it.
That function is deterministic, and maps float32 grey pixels in [0, 1] to pixels of the same shape.
Positions and lengths are fractions of the image's size, so an artefact suits any resolution.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

type Pixels = NDArray[np.float32]
type Degradation = Callable[[Pixels], Pixels]

CANVAS_SIZE_PIXELS = 128
"""The side of the square on which masks and patterns are drawn before they are resized."""


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def resize_like(canvas: NDArray[np.generic], pixels: Pixels) -> Pixels:
    return np.asarray(cv2.resize(canvas.astype(np.float32), pixels.shape[::-1]), np.float32)


def draw_projection(rng: Generator) -> Pixels:
    """Return each canvas pixel's signed distance from the centre along a random direction."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else rng.integers(4) * np.pi / 2
    rows, columns = np.indices((CANVAS_SIZE_PIXELS,) * 2) / CANVAS_SIZE_PIXELS - 0.5
    return np.asarray(columns * np.cos(angle) + rows * np.sin(angle), np.float32)


def draw_fill(rng: Generator, mask: NDArray[np.generic]) -> Degradation:
    """Paint one random grey level where the canvas `mask` is 1."""
    level = float(np.clip(rng.uniform(-0.3, 1.3), 0, 1))
    return lambda pixels: pixels + resize_like(mask, pixels) * (level - pixels)


def draw_occlusion(rng: Generator) -> Degradation:
    """Cover a margin, or up to two rectangles or ellipses."""
    if rng.random() < 0.3:
        return draw_fill(rng, draw_projection(rng) > rng.uniform(0.2, 0.46))
    mask = np.zeros((CANVAS_SIZE_PIXELS,) * 2, np.uint8)
    for _ in range(rng.integers(1, 3)):
        centre = (rng.uniform(0.1, 0.9, 2) * CANVAS_SIZE_PIXELS).astype(int)
        radii = (rng.uniform(0.05, 0.3, 2) * CANVAS_SIZE_PIXELS).astype(int)
        if rng.random() < 0.5:
            cv2.rectangle(mask, (centre - radii).tolist(), (centre + radii).tolist(), 1, cv2.FILLED)
        else:
            cv2.ellipse(mask, centre.tolist(), radii.tolist(), 0, 0, 360, 1, cv2.FILLED)
    return draw_fill(rng, mask)


def draw_strokes(rng: Generator) -> Degradation:
    """Overlay thin lines in one region, as scratches and printed marks do."""
    mask = np.zeros((CANVAS_SIZE_PIXELS,) * 2, np.uint8)
    centre, extent = rng.uniform(0.1, 0.9, 2), rng.uniform(0.04, 0.45, 2)
    points = centre + extent * rng.uniform(-1, 1, (rng.integers(4, 14), 2))
    vertices = (points * CANVAS_SIZE_PIXELS).astype(np.int32)
    cv2.polylines(mask, [vertices], False, 1, int(rng.integers(1, 3)))
    return draw_fill(rng, mask)


def draw_gain_field(rng: Generator) -> Degradation:
    """Multiply by a smooth random field, as dirt and a sensor's fixed pattern do."""
    sigma_pixels = draw_log_uniform(rng, 0.8, 9)
    noise = rng.standard_normal((CANVAS_SIZE_PIXELS,) * 2, np.float32)
    field = cv2.GaussianBlur(noise, (0, 0), sigma_pixels)
    # A coarse field needs a larger amplitude than a fine one to affect a matcher equally.
    field *= draw_log_uniform(rng, 0.02, 0.1) * sigma_pixels**0.5 / field.std()
    # A detector that stretches the contrast has subtracted a black level from the pixels.
    black_level = rng.uniform(0, 0.6) * int(rng.integers(2))
    return lambda pixels: pixels + (pixels + black_level) * resize_like(field, pixels)


def draw_grating(rng: Generator) -> Degradation:
    """Multiply by a sinusoid, as interference and moiré do."""
    phase = 2 * np.pi * draw_log_uniform(rng, 6, 45) * draw_projection(rng)
    gain = 1 + draw_log_uniform(rng, 0.03, 0.2) * np.sin(phase)
    return lambda pixels: pixels * resize_like(gain, pixels)


def draw_shadow(rng: Generator) -> Degradation:
    """Darken one side of a line."""
    distance = (draw_projection(rng) - rng.uniform(-0.2, 0.2)) / draw_log_uniform(rng, 0.02, 0.2)
    gain = 1 - rng.uniform(0.6, 0.97) * (1 + np.tanh(distance)) / 2
    return lambda pixels: pixels * resize_like(gain, pixels)


def draw_blur(rng: Generator) -> Degradation:
    """Blur with a Gaussian that has its own width along each axis."""
    sigmas = [draw_log_uniform(rng, 0.012, 0.05), draw_log_uniform(rng, 0.003, 0.05)]
    sigma_x, sigma_y = rng.permutation(sigmas)

    def blur(pixels: Pixels) -> Pixels:
        side = min(pixels.shape)
        blurred = cv2.GaussianBlur(pixels, (0, 0), sigma_x * side, sigmaY=sigma_y * side)
        return np.asarray(blurred, np.float32)

    return blur


def draw_compression(rng: Generator) -> Degradation:
    """Lower the resolution, encode as JPEG, and enlarge again."""
    scale = min(1.0, draw_log_uniform(rng, 0.15, 2))
    quality = int(draw_log_uniform(rng, 3, 20) / scale**2)
    interpolation = int(rng.choice([cv2.INTER_NEAREST, cv2.INTER_LINEAR]))

    def compress(pixels: Pixels) -> Pixels:
        reduced = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        options = [cv2.IMWRITE_JPEG_QUALITY, min(quality, 100)]
        _, encoded = cv2.imencode(".jpg", (reduced * 255).astype(np.uint8), options)
        decoded = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), np.float32) / 255
        enlarged = cv2.resize(decoded, pixels.shape[::-1], interpolation=interpolation)
        return np.asarray(enlarged, np.float32)

    return compress


def draw_tone_curve(rng: Generator) -> Degradation:
    """Saturate the highlights, or map grey levels through a random piecewise linear curve."""
    if rng.random() < 0.5:
        quantile = rng.uniform(0.3, 0.75)
        return lambda pixels: pixels / max(float(np.quantile(pixels, quantile)), 0.01)
    levels = rng.permutation(np.linspace(0, 1, 4))
    levels = levels[::-1] if (np.diff(levels) > 0).all() else levels
    return lambda pixels: np.interp(pixels, np.linspace(0, 1, 4), levels).astype(np.float32)


def draw_rotation(rng: Generator) -> Degradation:
    """Rotate about a point near the centre; small angles are the most likely."""
    degrees = min(180, draw_log_uniform(rng, 9, 30 if rng.random() < 0.7 else 400))
    degrees *= rng.choice([-1, 1])
    centre, scale = rng.uniform(0.4, 0.6, 2), rng.uniform(0.9, 1.15)

    def rotate(pixels: Pixels) -> Pixels:
        size = pixels.shape[::-1]
        matrix = cv2.getRotationMatrix2D((centre * size).tolist(), degrees, scale)
        rotated = cv2.warpAffine(pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(rotated, np.float32)

    return rotate
