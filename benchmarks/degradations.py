"""Random camera faults, which calibrate the ready-made face models for degraded images.

Each `draw_*` function draws one fault's parameters, and returns a function that applies it to 8-bit
RGB pixels. They assume that the face fills about half of the image, around its centre. Training
does not use the fixed faults of artefacts.py, on which the models are evaluated.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from multibio import Array

type Fault = Callable[[Array], Array]


def draw_defocus(rng: Generator) -> Fault:
    radius_fraction = rng.uniform(0.008, 0.04)

    def apply_fault(pixels: Array) -> Array:
        diameter = 2 * round(radius_fraction * len(pixels)) + 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
        return cv2.filter2D(pixels, -1, disc / disc.sum())

    return apply_fault


def draw_camera_shake(rng: Generator) -> Fault:
    radius_fraction = rng.uniform(0.015, 0.06)
    angle = rng.normal(0, 0.8)

    def apply_fault(pixels: Array) -> Array:
        radius = round(radius_fraction * len(pixels))
        end = np.rint(radius * np.array([np.cos(angle), np.sin(angle)])).astype(int)
        line = cv2.line(np.zeros((2 * radius + 1,) * 2), radius - end, radius + end, 1)
        return cv2.filter2D(pixels, -1, line / line.sum())

    return apply_fault


def draw_low_resolution(rng: Generator) -> Fault:
    side = int(rng.integers(40, 110))
    return lambda pixels: cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def draw_enlargement(rng: Generator) -> Fault:
    shrink = draw_low_resolution(rng)
    interpolation = rng.choice([cv2.INTER_NEAREST, cv2.INTER_CUBIC])
    return lambda pixels: cv2.resize(
        shrink(pixels), pixels.shape[1::-1], interpolation=interpolation
    )


def draw_compression(rng: Generator) -> Fault:
    options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(4, 20))]
    return lambda pixels: cv2.imdecode(cv2.imencode(".jpg", pixels, options)[1], cv2.IMREAD_COLOR)


def draw_bad_exposure(rng: Generator) -> Fault:
    gain = np.exp(rng.uniform(-2, 0.8))
    noise_sigma = rng.uniform(0, 5)
    return lambda pixels: to_uint8(pixels * gain + rng.normal(0, noise_sigma, pixels.shape))


def draw_occlusion(rng: Generator) -> Fault:
    """A band across the eyes or the mouth, as of glasses or a mask."""
    top, bottom = [(0.41, 0.5), (0.57, 0.75)][rng.integers(2)]
    colour = rng.uniform(0, 1) ** 2 * rng.uniform(180, 255, 3)

    def apply_fault(pixels: Array) -> Array:
        height, width = pixels.shape[:2]
        pixels = pixels.copy()
        rows = slice(round(top * height), round(bottom * height))
        pixels[rows, round(0.32 * width) : round(0.68 * width)] = colour
        return pixels

    return apply_fault


def draw_blots(rng: Generator) -> Fault:
    """Dark discs at the same positions in every image, as of dirt on a window."""
    centres = rng.uniform(0.25, 0.75, (3, 2))
    radii = rng.uniform(0.06, 0.12, 3)
    level = rng.uniform(0, 60)

    def apply_fault(pixels: Array) -> Array:
        pixels = pixels.copy()
        for centre, radius in zip(centres * pixels.shape[1::-1], radii * len(pixels), strict=True):
            cv2.circle(pixels, centre.astype(int), int(radius), (level,) * 3, cv2.FILLED)
        return pixels

    return apply_fault


def draw_fixed_pattern(rng: Generator) -> Fault:
    cell_count = int(rng.integers(16, 80))
    pattern = 1 + rng.uniform(0.03, 0.1) * rng.normal(size=(cell_count, cell_count))

    def apply_fault(pixels: Array) -> Array:
        gain = cv2.resize(pattern, pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)
        return to_uint8(pixels * gain[..., None])

    return apply_fault


FAULTS = (
    draw_defocus,
    draw_camera_shake,
    draw_low_resolution,
    draw_enlargement,
    draw_compression,
    draw_bad_exposure,
    draw_occlusion,
    draw_blots,
    draw_fixed_pattern,
)


def to_uint8(pixels: Array) -> Array:
    return np.clip(pixels, 0, 255).astype(np.uint8)
