"""Synthetic artefacts, which show what a shared artefact does to a graph's impostor scores.

Each function maps one float32 channel to another of the same shape.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from multibio import Array, Sample
from multibio.toolkit.images import resize

type Degradation = Callable[[Array], Array]

TILT_DEGREES = 12


def occlude_middle(pixels: Array) -> Array:
    occluded = pixels.copy()
    occluded[len(pixels) * 2 // 5 : len(pixels) * 3 // 5] = pixels.min()
    return occluded


def blur_strongly(pixels: Array) -> Array:
    return cv2.GaussianBlur(pixels, (0, 0), min(pixels.shape) / 30)


def add_fixed_pattern(pixels: Array) -> Array:
    pattern = resize(np.random.default_rng(0).normal(size=(32, 32)), pixels.shape)
    return pixels + pixels.std() / 2 * pattern


def add_side_shadow(pixels: Array) -> Array:
    gain = np.interp(np.linspace(0, 1, pixels.shape[1]), [0.4, 0.6], [0.1, 1])
    return pixels.min() + (pixels - pixels.min()) * gain


def add_smudges(pixels: Array, cell_count: int, depth: float) -> Array:
    """Multiply by a smooth random field with `cell_count` cells across, as a dirty lens does."""
    field = np.random.default_rng(cell_count).normal(size=(cell_count, cell_count))
    field = cv2.resize(field, pixels.shape[::-1], interpolation=cv2.INTER_CUBIC)
    return pixels + (pixels - pixels.min()) * depth * field


def rotate_image(pixels: Array, degrees: float) -> Array:
    height, width = pixels.shape
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    return cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


@dataclass(frozen=True)
class SampleDegrader:
    """Degrades each channel, and keeps the image's type and its range of values."""

    degradation: Degradation

    def __call__(self, image: Sample) -> Sample:
        data = image.data
        channels = np.atleast_3d(data).astype(np.float32).transpose(2, 0, 1)
        degraded = np.dstack([self.degradation(channel) for channel in channels])
        degraded = degraded.clip(data.min(), data.max()).astype(data.dtype).reshape(data.shape)
        return image.derive(degraded, image.mask, **image.notes)


def keep_pixels(pixels: Array) -> Array:
    return pixels


def _list_smudges(*cell_counts_and_depths: tuple[int, float]) -> list[Degradation]:
    return [
        partial(add_smudges, cell_count=cell_count, depth=depth)
        for cell_count, depth in cell_counts_and_depths
    ]


SEVERE_DEGRADATIONS = [occlude_middle, blur_strongly, add_fixed_pattern, add_side_shadow]
"""These put an image outside the training distribution."""
SMUDGE_KINDS = [
    _list_smudges((32, 0.03), (16, 0.06), (32, 0.12)),
    _list_smudges((14, 0.3), (24, 0.4)),
    _list_smudges((10, 0.25), (11, 0.5)),
]
"""From fine to coarse. One image can reveal these, but broader ones resemble its subject."""
FAINT_KINDS: list[list[Degradation]] = [
    *SMUDGE_KINDS,
    _list_smudges((7, 0.35), (11, 0.5)),
    [partial(rotate_image, degrees=TILT_DEGREES)],
    [partial(rotate_image, degrees=-TILT_DEGREES)],
]
"""These may leave an image inside it. Smudges are deep, since a detector stretches the contrast."""
