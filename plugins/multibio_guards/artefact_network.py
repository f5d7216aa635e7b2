"""A small convolutional network that classifies the artefacts in an image.

benchmarks/artefact_network.py trains it on face crops of public data with random artefacts.
"""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from multibio import Array
from multibio.toolkit.inference import create_onnx_session

NETWORK_PATH = Path(__file__).with_name("artefact_network.onnx")
ARTEFACT_CLASSES = (
    "gain field",
    "occlusion",
    "strokes",
    "grating",
    "blur",
    "compression",
    "tone curve",
    "rotation",
)
EMBEDDING_LENGTH = 96
INPUT_SHAPE = (128, 96)
LOCAL_MEAN_SIGMA_PIXELS = 3
LOCAL_MEAN_FLOOR = 0.1
LOCAL_CONTRAST_GAIN = 6


def load_network() -> Any:
    return create_onnx_session(NETWORK_PATH)


def run_network(image: Array) -> Array:
    """Return each class's log-odds against a clean image, followed by the embedding."""
    pixels = np.nan_to_num(image.astype(np.float32), nan=0, posinf=0, neginf=0)
    if pixels.ndim == 3:
        pixels = pixels.mean(axis=2)
    pixels = cv2.resize(pixels, INPUT_SHAPE[::-1], interpolation=cv2.INTER_AREA)
    (outputs,) = load_network().run(None, {"image": create_network_input(pixels)[None]})
    return outputs[0]


def create_network_input(pixels: Array) -> Array:
    """Return two channels: the standardised grey levels, and the compressed local contrast.

    Local contrast shows a multiplicative pattern equally in bright and in dark regions.
    """
    pixels = pixels - pixels.min()
    pixels = pixels / (pixels.mean() or 1)
    local_mean = cv2.GaussianBlur(pixels, (0, 0), LOCAL_MEAN_SIGMA_PIXELS)
    local_contrast = (pixels - local_mean) / (local_mean + LOCAL_MEAN_FLOOR)
    standardized = (pixels - 1) / (pixels.std() or 1)
    return np.stack([standardized, np.tanh(LOCAL_CONTRAST_GAIN * local_contrast)])
