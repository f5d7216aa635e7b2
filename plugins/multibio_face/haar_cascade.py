"""OpenCV's Haar cascade for frontal faces, evaluated to a real-valued margin.

A Viola-Jones cascade rejects a window at the first stage that it fails, so one deep shadow causes a
missed detection. This evaluator runs every stage and sums the stages' margins.
"""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from multibio import Array, PluginError
from multibio_face.kernels import WINDOW_SIZE, inner_kernel, kernel

CORNERS_PER_FEATURE = 9
"""The maximum number of distinct corners of a Haar feature, whose rectangles share corners."""
SIMD_LANE_COUNT = 8
"""The number of windows is padded to a multiple of this, so that the inner loop vectorises."""


class HaarCascade(NamedTuple):
    """The decision stumps of all stages, one row per stump."""

    corner_indices: Array
    """The corners of the stump's Haar feature, as indices into a flattened integral image."""
    corner_weights: Array
    """The weights of those corners in the feature's value."""
    thresholds: Array
    gains: Array
    """The increase in the margin when the feature's value reaches the threshold."""
    bias: float
    """The margin when no feature reaches its threshold."""

    def compute_margins(self, windows: Array) -> Array:
        """Return each window's margin over the stage thresholds, summed over all stages.

        `windows` has the shape (window count, WINDOW_SIZE, WINDOW_SIZE).
        """
        windows = np.ascontiguousarray(windows, np.float32)
        return self.bias + _sum_stump_gains(
            windows, self.corner_indices, self.corner_weights, self.thresholds, self.gains
        )


@inner_kernel
def _fill_integral_image(window: Array, integral: Array) -> None:
    """Write the integral image of the variance-normalised `window` into `integral`."""
    # As in OpenCV, the statistics exclude the window's outermost pixels.
    pixel_count = (WINDOW_SIZE - 2) ** 2
    offset = window[1, 1]  # subtracted to avoid cancellation in float32
    deviation_sum = np.float32(0)
    square_sum = np.float32(0)
    for y in range(1, WINDOW_SIZE - 1):
        for x in range(1, WINDOW_SIZE - 1):
            deviation = window[y, x] - offset
            deviation_sum += deviation
            square_sum += deviation * deviation
    mean = np.float32(offset + deviation_sum / pixel_count)
    norm = np.sqrt(abs(pixel_count * square_sum - deviation_sum * deviation_sum))
    scale = np.float32(1 / (norm + 1e-4))
    for y in range(WINDOW_SIZE):
        row_sum = np.float32(0)
        for x in range(WINDOW_SIZE):
            row_sum += (window[y, x] - mean) * scale
            integral[y + 1, x + 1] = integral[y, x + 1] + row_sum


@kernel
def _sum_stump_gains(
    windows: Array, corner_indices: Array, corner_weights: Array, thresholds: Array, gains: Array
) -> Array:
    """Sum, for each window, the gains of the stumps whose feature reaches its threshold."""
    lane_count = (len(windows) + SIMD_LANE_COUNT - 1) // SIMD_LANE_COUNT * SIMD_LANE_COUNT
    integrals = np.zeros((WINDOW_SIZE + 1, WINDOW_SIZE + 1, lane_count), np.float32)
    for lane in range(len(windows)):
        _fill_integral_image(windows[lane], integrals[:, :, lane])
    sums = integrals.reshape(-1, lane_count)
    total_gains = np.zeros(lane_count, np.float32)
    for stump in range(len(gains)):
        # Unrolled by hand, so that corners and weights stay in registers and the lanes vectorise.
        c0, c1, c2, c3, c4, c5, c6, c7, c8 = to_fixed_tuple(
            corner_indices[stump], CORNERS_PER_FEATURE
        )
        w0, w1, w2, w3, w4, w5, w6, w7, w8 = to_fixed_tuple(
            corner_weights[stump], CORNERS_PER_FEATURE
        )
        threshold = thresholds[stump]
        gain = gains[stump]
        for lane in range(lane_count):
            feature = w0 * sums[c0, lane] + w1 * sums[c1, lane] + w2 * sums[c2, lane]
            feature += w3 * sums[c3, lane] + w4 * sums[c4, lane] + w5 * sums[c5, lane]
            feature += w6 * sums[c6, lane] + w7 * sums[c7, lane] + w8 * sums[c8, lane]
            total_gains[lane] += gain if feature >= threshold else np.float32(0)
    return total_gains[: len(windows)]


def _parse_number_rows(xml: str, pattern: str) -> Array:
    """Parse the numbers that `pattern` captures in `xml`, as one row per match."""
    rows = re.findall(pattern, xml)
    return np.array(" ".join(rows).split(), np.float32).reshape(len(rows), -1)


def _parse_haar_features(xml: str) -> tuple[Array, Array]:
    """Parse a cascade's Haar features into their corner indices and corner weights.

    A rectangle's sum is the sum of the integral image at its corners, with alternating signs.
    """
    features = re.findall("(?s)<rects>(.*?)</rects>", xml)
    rectangle_counts = [feature.count("<_>") for feature in features]
    feature_indices = np.repeat(np.arange(len(features)), rectangle_counts)
    rectangles = _parse_number_rows(xml[xml.index("<rects>") :], r"<_>\s*(\d[^<]*)")
    x, y, width, height, weight = rectangles.T

    dense_weights = np.zeros((len(features), (WINDOW_SIZE + 1) ** 2), np.float32)
    for is_bottom, is_right in np.ndindex(2, 2):
        corner = ((y + is_bottom * height) * (WINDOW_SIZE + 1) + x + is_right * width).astype(int)
        signed_weight = weight if is_bottom == is_right else -weight
        np.add.at(dense_weights, (feature_indices, corner), signed_weight)

    nonzero_first = np.argsort(dense_weights == 0, axis=1, kind="stable")
    corner_indices = nonzero_first[:, :CORNERS_PER_FEATURE]
    corner_weights = np.take_along_axis(dense_weights, corner_indices, axis=1)
    return corner_indices.astype(np.uint16), corner_weights


def find_cascade_file() -> Path:
    """Return the path of OpenCV's bundled cascade, or raise `PluginError` if it is missing."""
    path = Path(cv2.__file__).with_name("data") / "haarcascade_frontalface_alt.xml"
    if not path.is_file():
        raise PluginError(
            f"this OpenCV ({cv2.__version__}) lacks {path.name}, which the face detectors read. "
            "OpenCV 4's wheels have it, and OpenCV 5's contrib ones: run `pip install "
            "--force-reinstall --no-deps opencv-contrib-python`, or the same with -headless"
        )
    return path


@cache
def load_cascade() -> HaarCascade:
    """Load OpenCV's frontal face cascade, whose classifiers are stumps on upright features."""
    xml = find_cascade_file().read_text("utf-8")
    _, _, feature_indices, thresholds = _parse_number_rows(xml, "<internalNodes>([^<]*)").T
    feature_indices = feature_indices.astype(int)
    leaf_below, leaf_above = _parse_number_rows(xml, "<leafValues>([^<]*)").T
    stage_thresholds = _parse_number_rows(xml, "<stageThreshold>([^<]*)")
    corner_indices, corner_weights = _parse_haar_features(xml)
    return HaarCascade(
        corner_indices=corner_indices[feature_indices],
        corner_weights=corner_weights[feature_indices],
        thresholds=thresholds.copy(),
        gains=leaf_above - leaf_below,
        bias=float(leaf_below.sum() - stage_thresholds.sum()),
    )
