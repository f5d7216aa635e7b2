"""Faces in visible and thermal images: detection, illumination normalisation, and liveness.

The sub-packages `visible` and `thermal` hold one detector each. Both detectors use the face score
of `window_score` and the coordinate system of `geometry`. `flir` reads a thermal camera's files.
"""

from os import SEEK_CUR
from typing import BinaryIO

from multibio import FileFormat, Named, hookimpl

JPEG_SIGNATURE = b"\xff\xd8"
APP1_MARKER = b"\xff\xe1"
START_OF_SCAN_MARKER = b"\xff\xda"
FLIR_SEGMENT_PREFIX = b"FLIR\0"
MAX_INSPECTED_SEGMENTS = 64


def is_flir_jpeg(stream: BinaryIO) -> bool:
    """Whether a JPEG has a FLIR segment. It is defined here so that no other JPEG imports more."""
    if stream.read(2) != JPEG_SIGNATURE:
        return False
    for _ in range(MAX_INSPECTED_SEGMENTS):
        marker, length = stream.read(2), int.from_bytes(stream.read(2))
        if not marker.startswith(b"\xff") or marker == START_OF_SCAN_MARKER:
            break
        prefix = stream.read(len(FLIR_SEGMENT_PREFIX))
        if marker == APP1_MARKER and prefix == FLIR_SEGMENT_PREFIX:
            return True
        stream.seek(length - 2 - len(prefix), SEEK_CUR)  # the length includes its own 2 bytes
    return False


@hookimpl
def multibio_preprocessors() -> Named:
    return {
        "visible-face": "multibio_face.visible:VisibleFace",
        "thermal-face": "multibio_face.thermal:ThermalFace",
        "illumination": "multibio_face.illumination:Illumination",
    }


@hookimpl
def multibio_gates() -> Named:
    return {"live-thermal": "multibio_face.liveness:LiveThermal"}


@hookimpl
def multibio_readers() -> dict[str, FileFormat]:
    module = "multibio_face.flir.reader"
    return {
        "flir-jpeg": FileFormat(
            is_flir_jpeg, f"{module}:read_flir", list_inputs=f"{module}:list_flir_inputs"
        )
    }
