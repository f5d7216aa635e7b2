"""One forward pass of the face detector YuNet, and the decoding of its outputs."""

import math
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np

from multibio import Array
from multibio_deep import sessions

STRIDES_PIXELS = (8, 16, 32)
"""The size of the cells in each of the network's three feature maps."""
SAME_FACE_OVERLAP = 0.3
"""The intersection over union from which two boxes show one face."""
CONFIDENCE_EXPONENT = 8
"""A face's landmarks are a mean over its cells, weighted by their confidence to this power."""


class Detection(NamedTuple):
    confidence: float
    landmarks: Array
    """The (x, y) of both eyes, the nose's tip and both corners of the mouth, left ones first."""


def detect_faces(pixels: Array, min_confidence: float) -> list[Detection]:
    """Return the faces in 8-bit RGB `pixels` from `min_confidence` up, the most confident first."""
    batch = _build_batch(pixels)
    outputs = sessions.run_network("yunet", batch)
    confidences, boxes, landmarks = _decode_outputs(outputs, batch.shape[2:], min_confidence)
    peak_indices = cv2.dnn.NMSBoxes(
        boxes.tolist(), confidences.tolist(), min_confidence, SAME_FACE_OVERLAP
    )
    faces = []
    for index in peak_indices:
        box_differences = np.abs(boxes - boxes[index]).max(axis=1)
        is_same_face = box_differences < SAME_FACE_OVERLAP * boxes[index, 2]
        weights = is_same_face * confidences**CONFIDENCE_EXPONENT
        mean_landmarks = weights @ landmarks.reshape(len(weights), -1) / weights.sum()
        faces.append(Detection(float(confidences[index]), mean_landmarks.reshape(-1, 2)))
    return faces


def _build_batch(pixels: Array) -> Array:
    """Return one BGR image, channels first, padded with zeros to whole cells."""
    height, width = pixels.shape[:2]
    cell_side = max(STRIDES_PIXELS)
    padded_height = math.ceil(height / cell_side) * cell_side
    padded_width = math.ceil(width / cell_side) * cell_side
    batch = np.zeros((1, 3, padded_height, padded_width), np.float32)
    batch[0, :, :height, :width] = cv2.split(pixels)[::-1]
    return batch


def _decode_outputs(
    outputs: list[Array], shape: tuple[int, ...], min_confidence: float
) -> tuple[Array, Array, Array]:
    """Return the confidences, boxes (x, y, width, height) and landmarks of the confident cells."""
    class_scores, object_scores, box_outputs, landmark_outputs = (
        np.concatenate(feature_maps, axis=1)[0]
        for feature_maps in batched(outputs, len(STRIDES_PIXELS), strict=True)
    )
    confidences = np.sqrt(class_scores * object_scores)[:, 0].astype(float)
    indices = np.flatnonzero(confidences >= min_confidence)
    grid = _build_cell_grid(*shape)[indices]
    cells, strides = grid[:, :2], grid[:, 2:]
    centres = (cells + box_outputs[indices, :2]) * strides
    sizes = np.exp(box_outputs[indices, 2:]) * strides
    landmarks = (cells[:, None] + landmark_outputs[indices].reshape(-1, 5, 2)) * strides[:, None]
    return confidences[indices], np.hstack([centres - sizes / 2, sizes]), landmarks


@lru_cache(maxsize=16)
def _build_cell_grid(height: int, width: int) -> Array:
    """Return the column, the row and the stride of each cell, in the order of the outputs."""
    grids = []
    for stride in STRIDES_PIXELS:
        grid = np.meshgrid(range(width // stride), range(height // stride), stride)
        grids.append(np.reshape(grid, (3, -1)))
    return np.hstack(grids).T
