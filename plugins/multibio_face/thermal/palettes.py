"""Conversion of a false-colour thermal image to values that increase with temperature.

In ironbow, inferno and similar palettes, luminance increases with temperature and is used directly.
In jet, turbo and the rainbows it does not, so the palette is identified and inverted.
"""

from functools import cache
from typing import Annotated

import cv2
import numpy as np
from pydantic import AfterValidator

from multibio import Array, Failure, Reason
from multibio.toolkit.images import grey, to_float
from multibio_face.kernels import kernel

MONOTONIC_PALETTES = ("inferno", "plasma", "hot")
"""Palettes whose luminance increases with temperature. They are candidates only because a part of
each resembles a reversed part of some rainbow."""
MATPLOTLIB_PALETTES = (
    "jet",
    "turbo",
    "rainbow",
    "nipy_spectral",
    "gist_rainbow_r",
    "coolwarm",
    "Spectral_r",
)
"""Matplotlib's colour maps whose luminance does not increase with temperature."""
OPENCV_PALETTES = {"opencv-jet": cv2.COLORMAP_JET, "opencv-rainbow": cv2.COLORMAP_RAINBOW}
"""OpenCV's versions of such colour maps."""
CAMERA_PALETTES = {
    "camera-rainbow": ("black", "blue", "cyan", "lime", "yellow", "red", "white"),
    "camera-muted": ("navy", "royalblue", "teal", "yellowgreen", "orange", "crimson", "white"),
    "camera-contrast": ("black", "magenta", "blue", "cyan", "green", "yellow", "red", "white"),
}
"""The colour stops of the rainbows that are common in thermal cameras, which end in white."""
CANDIDATE_PALETTES = (*MONOTONIC_PALETTES, *MATPLOTLIB_PALETTES, *OPENCV_PALETTES, *CAMERA_PALETTES)
"""The palettes that `identify_palette` compares with an image."""

SAMPLE_PIXEL_COUNT = 1500
"""The number of pixels from which an image's palette is identified."""
MIN_FALSE_COLOUR_CHROMA = 0.18
"""The standard deviation of chroma, relative to the brightest value, that marks false colour."""
LUMINANCE_STEP_COUNT = 47
"""The number of steps from black to white in the curve of mean colour against luminance."""
LUMINANCE_DISTANCE_FACTOR = 2
"""The penalty factor on that curve's distance, because it is fitted to the image."""

# A distance is the weighted mean, over pixels, of the Euclidean distance in the unit RGB cube.
CERTAIN_LUMINANCE_DISTANCE = 0.005
"""Within this distance of the luminance curve, no palette is tried."""
MAX_PALETTE_DISTANCE = 0.12
"""Beyond this distance from the best palette, an image is rejected."""


@cache
def load_palette(name: str) -> Array:
    """Return a palette's 256 float32 RGB colours, from cold to hot."""
    from matplotlib import colormaps, colors

    indices = np.arange(256, dtype=np.uint8)
    if name in OPENCV_PALETTES:
        bgr = cv2.applyColorMap(indices[None], OPENCV_PALETTES[name])[0]
        return to_float(bgr[:, ::-1])
    if name in CAMERA_PALETTES:
        rgba = colors.LinearSegmentedColormap.from_list(name, CAMERA_PALETTES[name])(indices)
    elif name in colormaps:
        rgba = colormaps[name](indices / 255)
    else:
        raise ValueError(f"'{name}' is not the name of a Matplotlib colour map")
    return rgba[:, :3].astype(np.float32)


def _validate_palette_name(name: str) -> str:
    load_palette(name)
    return name


PaletteName = Annotated[str, AfterValidator(_validate_palette_name)]


@kernel
def _find_nearest_colours(pixels: Array, palette: Array) -> tuple[Array, Array]:
    """Return the distance to, and the index of, the `palette` colour nearest to each RGB row."""
    # Contiguous channels and float32 indices let the inner loop vectorise.
    red, green, blue = pixels[:, 0].copy(), pixels[:, 1].copy(), pixels[:, 2].copy()
    min_squares = np.full(len(red), 1e30, np.float32)
    nearest_indices = np.zeros(len(red), np.float32)
    for index in range(len(palette)):
        r, g, b = palette[index, 0], palette[index, 1], palette[index, 2]
        for pixel in range(len(red)):
            square = (red[pixel] - r) ** 2 + (green[pixel] - g) ** 2 + (blue[pixel] - b) ** 2
            is_nearer = square < min_squares[pixel]
            nearest_indices[pixel] = np.float32(index) if is_nearer else nearest_indices[pixel]
            min_squares[pixel] = min(square, min_squares[pixel])
    return np.sqrt(min_squares), nearest_indices


def _sample_colours(rgb: Array) -> Array:
    """Return `SAMPLE_PIXEL_COUNT` evenly spaced pixels of an image, one per row."""
    colours = rgb.reshape(-1, 3)
    return colours[np.linspace(0, len(colours) - 1, SAMPLE_PIXEL_COUNT).astype(int)]


def is_false_colour(pixels: Array) -> bool:
    """Return whether an image has the saturated, varied hues of false colour, not just a tint."""
    if pixels.ndim == 2:
        return False
    colours = to_float(_sample_colours(pixels))
    chroma = colours - colours.mean(axis=1, keepdims=True)
    return bool(np.linalg.norm(chroma.std(axis=0)) > MIN_FALSE_COLOUR_CHROMA * colours.max())


def _compute_luminance_distances(colours: Array) -> Array:
    """Return each colour's distance from the mean of the colours that have its luminance."""
    luminances = np.clip(grey(colours[None])[0], 0, 1)
    bin_indices = (luminances * LUMINANCE_STEP_COUNT).astype(int)
    bin_sums = np.stack([np.bincount(bin_indices, channel) for channel in colours.T], axis=1)
    mean_colours = bin_sums[bin_indices] / np.bincount(bin_indices)[bin_indices, None]
    return np.linalg.norm(colours - mean_colours, axis=1)


def _compute_colour_weights(colours: Array) -> Array:
    """Return weights that fall with a colour's frequency, so that a background cannot dominate."""
    quantized = np.round(colours * 32) @ [1, 64, 4096]
    _, inverse, counts = np.unique(quantized, return_inverse=True, return_counts=True)
    weights = counts[inverse] ** -0.5
    return weights / weights.sum()


def identify_palette(rgb: Array) -> str | None:
    """Return the name of an image's palette, or None if luminance orders its temperatures.

    Raise `Failure` if the colours fit no palette.
    """
    colours = _sample_colours(rgb)
    weights = _compute_colour_weights(colours)
    best_name = None
    best_distance = np.dot(weights, _compute_luminance_distances(colours))
    if best_distance > CERTAIN_LUMINANCE_DISTANCE:
        distances = {}
        for name in CANDIDATE_PALETTES:
            pixel_distances, _ = _find_nearest_colours(colours, load_palette(name))
            distances[name] = np.dot(weights, pixel_distances)
        nearest_name = min(distances, key=distances.__getitem__)
        if distances[nearest_name] < LUMINANCE_DISTANCE_FACTOR * best_distance:
            best_name = nearest_name
            best_distance = distances[nearest_name]
    if best_distance > MAX_PALETTE_DISTANCE:
        raise Failure(
            Reason.NOT_FOUND,
            f"the colours fit no thermal palette: the mean RGB distance is {best_distance:.3f}, "
            f"above the limit of {MAX_PALETTE_DISTANCE}",
        )
    return None if best_name in MONOTONIC_PALETTES else best_name


def invert_palette(rgb: Array, name: str) -> Array:
    """Return each pixel's position along the palette `name`, from 0 to 1."""
    _, indices = _find_nearest_colours(rgb.reshape(-1, 3).copy(), load_palette(name))
    return indices.reshape(rgb.shape[:2]) / 255


def convert_to_temperatures(pixels: Array, palette: str | None = None) -> Array:
    """Return one float32 value per pixel that increases with temperature.

    If `palette` is None, a colour image's palette is identified, and a grey image is white-hot.
    """
    pixels = to_float(pixels)
    if pixels.ndim == 2:
        return pixels if palette is None else invert_palette(np.dstack([pixels] * 3), palette)
    if pixels.max() > 1:
        pixels = pixels / pixels.max()
    if palette is None:
        palette = identify_palette(pixels)
    return grey(pixels) if palette is None else invert_palette(pixels, palette)
