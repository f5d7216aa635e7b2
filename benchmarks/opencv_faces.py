"""The peer for photographs: OpenCV's YuNet and SFace, on the most central face, by cosine."""

import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from multibio import Array

DETECTION_THRESHOLD = 0.6
EMBEDDING_LENGTH = 128


def create_extractor() -> Callable[[Path], Array]:
    """Return a function from a file to its unit embedding, which is NaN if no face is found."""
    weights_directory = Path(os.environ["MULTIBIO_WEIGHTS"])
    detector = cv2.FaceDetectorYN.create(
        str(weights_directory / "face_detection_yunet_2023mar.onnx"),
        "",
        (0, 0),
        DETECTION_THRESHOLD,
    )
    network = cv2.FaceRecognizerSF.create(
        str(weights_directory / "face_recognition_sface_2021dec.onnx"), ""
    )

    def extract_embedding(path: Path) -> Array:
        pixels = cv2.imread(str(path))
        size = np.array(pixels.shape[1::-1])
        detector.setInputSize(size.tolist())
        _, faces = detector.detect(pixels)
        if faces is None:
            return np.full(EMBEDDING_LENGTH, np.nan)
        centres = faces[:, :2] + faces[:, 2:4] / 2
        central_face = faces[np.linalg.norm(centres - size / 2, axis=1).argmin()]
        embedding = network.feature(network.alignCrop(pixels, central_face))[0]
        return embedding / np.linalg.norm(embedding)

    return extract_embedding
