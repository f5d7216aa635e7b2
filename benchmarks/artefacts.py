"""Artefacts that two images can share. Each function takes and returns 8-bit grey pixels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from multibio import Array, read_image


def read_grey_image(path: Path) -> Array:
    pixels = read_image(path)
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def fill_box(pixels: Array, box: tuple[float, float, float, float], level: int) -> Array:
    """`box` is the top, bottom, left and right, as fractions of the image's size."""
    top, bottom, left, right = np.rint(np.repeat(pixels.shape, 2) * box).astype(int)
    pixels = pixels.copy()
    pixels[top:bottom, left:right] = level
    return pixels


def draw_sunglasses(pixels: Array) -> Array:
    height, width = pixels.shape
    pixels = pixels.copy()
    lens_axes = (int(0.17 * width), height // 12)
    for x_fraction in (0.3, 0.7):
        centre = (int(x_fraction * width), int(0.45 * height))
        cv2.ellipse(pixels, centre, lens_axes, 0, 0, 360, color=15, thickness=cv2.FILLED)
    return pixels


def draw_caption(pixels: Array) -> Array:
    height, width = pixels.shape
    pixels = pixels.copy()
    origin = (width // 20, height - height // 12)
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(pixels, "CAM 01", origin, font, fontScale=width / 150, color=255, thickness=1)
    return pixels


def draw_frame(pixels: Array) -> Array:
    margin = pixels.shape[1] // 16
    return np.pad(pixels[margin:-margin, margin:-margin], margin, constant_values=255)


def apply_jpeg_compression(pixels: Array, quality: int) -> Array:
    _, content = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cv2.imdecode(content, cv2.IMREAD_GRAYSCALE)


def blur_image(pixels: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(pixels, (0, 0), sigma)


def apply_motion_blur(pixels: Array) -> Array:
    return cv2.blur(pixels, (pixels.shape[1] // 10, 1))


def apply_pixelation(pixels: Array) -> Array:
    downsampled = cv2.resize(pixels, None, fx=1 / 5, fy=1 / 5, interpolation=cv2.INTER_AREA)
    return cv2.resize(downsampled, pixels.shape[::-1], interpolation=cv2.INTER_NEAREST)


def scale_intensity(pixels: Array, gain: Array | float, offset: Array | float = 0) -> Array:
    return np.clip(pixels * gain + offset, 0, 255).astype(np.uint8)


def add_noise(pixels: Array, gain: float, sigma: float) -> Array:
    """The seed comes from the pixels, so that each image has its own, repeatable noise."""
    rng = np.random.default_rng(int(pixels.sum()))
    return scale_intensity(pixels, gain, rng.normal(0, sigma, pixels.shape))


def add_smudges(pixels: Array, amplitude: float, sigma: float = 1.5) -> Array:
    """Multiply every image by the same blurred noise, as a dirty lens does."""
    smudges = blur_image(np.random.default_rng(0).normal(size=pixels.shape), sigma)
    return scale_intensity(pixels, 1 + amplitude * smudges / smudges.std())


def add_stripes(pixels: Array) -> Array:
    row_gains = 1 + 0.08 * np.sin(np.arange(len(pixels)))
    return scale_intensity(pixels, row_gains[:, None])


def add_side_shadow(pixels: Array) -> Array:
    column_gains = 0.1 + 0.9 / (1 + np.exp(np.linspace(-12, 12, pixels.shape[1])))
    return scale_intensity(pixels, column_gains)


def rotate_image(pixels: Array, degrees: float) -> Array:
    size = pixels.shape[::-1]
    matrix = cv2.getRotationMatrix2D(np.divide(size, 2), degrees, 1)
    return cv2.warpAffine(pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE)


ARTEFACTS: dict[str, Callable[[Array], Array]] = {
    "bottom fifth grey": partial(fill_box, box=(0.8, 1, 0, 1), level=128),
    "bottom tenth black": partial(fill_box, box=(0.9, 1, 0, 1), level=0),
    "top twentieth black": partial(fill_box, box=(0, 0.05, 0, 1), level=0),
    "white logo": partial(fill_box, box=(0.8, 0.95, 0.75, 0.95), level=255),
    "mask": partial(fill_box, box=(0.6, 0.95, 0.2, 0.8), level=200),
    "sunglasses": draw_sunglasses,
    "caption": draw_caption,
    "white frame": draw_frame,
    "JPEG quality 5": partial(apply_jpeg_compression, quality=5),
    "JPEG quality 15": partial(apply_jpeg_compression, quality=15),
    "blur 1.5": partial(blur_image, sigma=1.5),
    "blur 4": partial(blur_image, sigma=4),
    "motion blur": apply_motion_blur,
    "pixelated": apply_pixelation,
    "overexposed": partial(scale_intensity, gain=1.8),
    "dark and noisy": partial(add_noise, gain=0.25, sigma=4),
    "dirty lens": partial(add_smudges, amplitude=0.04),
    "very dirty lens": partial(add_smudges, amplitude=0.08),
    "coarse smudges": partial(add_smudges, amplitude=0.06, sigma=3),
    "stripes": add_stripes,
    "side shadow": add_side_shadow,
    "tilted 15°": partial(rotate_image, degrees=15),
    "upside down": partial(rotate_image, degrees=180),
    "inverted": np.invert,
}
