"""The face score of a grey window, and the sliding-window scan that maximises it.

The score is the sum of two detectors with different errors: the Haar cascade, applied to the
logarithm of the image, and the edge template. The template is cheaper, so it selects the windows on
which the cascade runs.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from multibio import Array
from multibio.toolkit.images import scaling
from multibio_face.edge_template import (
    WINDOW_FRAMING,
    build_edge_template,
    compute_orientation_layers,
)
from multibio_face.geometry import IDENTITY_POSE, Pose
from multibio_face.haar_cascade import load_cascade
from multibio_face.kernels import WINDOW_SIZE, select_windows
from multibio_face.resampling import rescale_image, warp_to_grey

TEMPLATE_WEIGHT = 130
"""The score of a correlation of 1 with the edge template, in units of the cascade's margin."""
TEXTURELESS_PENALTY = 35
"""The penalty for a textureless shape. A bright box's edges would match eyebrows and a mouth."""
TEXTURE_GAIN = 3
"""A window has no such penalty if its median Laplacian, times this, reaches its contrast."""
LOG_OFFSET_FRACTION = 0.02
"""The offset that is added to grey levels before the logarithm, as a fraction of their mean."""
WINDOW_POSE = WINDOW_FRAMING.compute_pose((WINDOW_SIZE, WINDOW_SIZE))
"""The pose of a face that fills a window, in the window's pixel coordinates."""


class Candidate(NamedTuple):
    """A possible face, and its score."""

    score: float
    pose: Pose


NO_CANDIDATE = Candidate(-np.inf, IDENTITY_POSE)


class PyramidSpec(NamedTuple):
    """The levels of the image pyramid that a scan covers."""

    widths: tuple[float, ...]
    """The width of each level before padding, in pixels."""
    min_shape: tuple[int, int] = (WINDOW_SIZE, WINDOW_SIZE)
    """The height and width to which a smaller level is padded."""
    min_padding: int = 0
    """The minimum padding on each side, in pixels."""


WINDOW_PADDING_PIXELS = 3
"""The maximum offset of a window from a pre-cropped face's centre, or beyond a frame's edge."""
CROP_PYRAMID = PyramidSpec(
    widths=(14, 16, 18, 20, 22, 25),
    min_shape=(WINDOW_SIZE + 2 * WINDOW_PADDING_PIXELS, WINDOW_SIZE + 2 * WINDOW_PADDING_PIXELS),
)
"""The pyramid for a pre-cropped face."""
CROP_WIDTH_PIXELS = 96
"""The width to which a pre-cropped face is scaled before its edges are computed."""
CROP_WINDOWS_PER_LEVEL = 3
"""The number of windows per pyramid level that the cascade scores in a pre-cropped face."""


@lru_cache(256)
def _compute_level_sizes(pyramid: PyramidSpec, height: int, width: int) -> Array:
    """Return one row per level: its height, width, vertical padding and horizontal padding."""
    factors = np.divide(pyramid.widths, width)
    shapes = np.rint(np.outer(factors, (height, width))).clip(1).astype(int)
    paddings = np.maximum(pyramid.min_padding, (pyramid.min_shape - shapes + 1) // 2)
    return np.hstack([shapes, paddings])


class FeatureMap(NamedTuple):
    """The layers of an image that the cascade and the edge template read."""

    layers: Array
    """The intensity layer for the cascade, then the two orientation layers for the template."""
    matrix: Array
    """The 3x3 transform from the layers' pixel coordinates to the image's."""

    @classmethod
    def from_image(cls, pixels: Array, factor: float, roll_degrees: float = 0) -> FeatureMap:
        """Scale a grey image by `factor`, undo a roll of `roll_degrees`, and compute its layers."""
        resampled = rescale_image(pixels, factor)
        matrix = scaling(resampled.shape, pixels.shape)
        if roll_degrees:
            centre = (resampled.shape[1] - 1) / 2, (resampled.shape[0] - 1) / 2
            rotation = np.vstack([cv2.getRotationMatrix2D(centre, -roll_degrees, 1), [0, 0, 1]])
            resampled = warp_to_grey(resampled, rotation, resampled.shape)
            matrix = matrix @ rotation
        log_grey = np.log(resampled + (LOG_OFFSET_FRACTION * cv2.mean(resampled)[0] + 1e-4))
        return cls(np.array([log_grey, *compute_orientation_layers(log_grey)]), matrix)

    def scan(self, pyramid: PyramidSpec, count: int, yaw_degrees: float = 0) -> Iterator[Candidate]:
        """Yield the `count` best candidates, in descending order of score.

        On each level, only the `count` windows that best match the edge template are scored.
        """
        level_sizes = _compute_level_sizes(pyramid, *self.layers.shape[1:])
        template = build_edge_template(yaw_degrees)
        windows, matches = select_windows(self.layers, level_sizes, template, count)
        scores = score_windows(windows, correlations=matches[:, 0])
        for index in (-scores).argsort(kind="stable")[:count]:
            _, left, top, pixel_width, pixel_height = matches[index].tolist()
            origin = complex(
                left + pixel_width * WINDOW_POSE.origin.real,
                top + pixel_height * WINDOW_POSE.origin.imag,
            )
            pose = Pose(origin, pixel_width * WINDOW_POSE.axis).transform(self.matrix)
            yield Candidate(float(scores[index]), pose)


def _measure_texture_deficit(windows: Array) -> Array:
    """Return, from 0 to 1, how far each window's fine texture falls short of its contrast."""
    laplacian = cv2.Laplacian(windows.reshape(-1, WINDOW_SIZE), -1).reshape(windows.shape)
    inner_magnitudes = np.sort(np.abs(laplacian[:, 4:-2, 4:-4]).reshape(len(windows), -1))
    middle = inner_magnitudes.shape[1] // 2
    median_magnitudes = (inner_magnitudes[:, middle - 1] + inner_magnitudes[:, middle]) / 2
    contrasts = windows.std(axis=(1, 2)) + 1e-6
    return np.maximum(0, 1 - TEXTURE_GAIN * median_magnitudes / contrasts)


def score_windows(windows: Array, correlations: Array) -> Array:
    """Return the face scores of intensity `windows`, given their edge template `correlations`."""
    # Averaging over a window and its mirror image reduces the variance of the cascade's margin.
    margins = load_cascade().compute_margins(np.concatenate([windows, windows[..., ::-1]]))
    mean_margins = (margins[: len(windows)] + margins[len(windows) :]) / 2
    penalties = TEXTURELESS_PENALTY * _measure_texture_deficit(windows)
    return mean_margins + TEMPLATE_WEIGHT * correlations - penalties
