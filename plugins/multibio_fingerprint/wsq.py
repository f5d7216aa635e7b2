"""The reader of WSQ images, which uses NIST's decoder from the `wsq` package.

That decoder does not validate its input and prints its errors, so it runs in a subprocess.
"""

import struct
import subprocess
import sys
from importlib.util import find_spec

import numpy as np

from multibio import BytesReader, Sample
from multibio.toolkit.image_limits import check_image_size

MARKER_BYTES = 2
FRAME_MARKER = 0xFFA2
SEGMENT_HEADER = struct.Struct(">HHxxHH")
"""A segment's marker and length and, in the frame header, the height and width of the image."""
DECODER_TIMEOUT_SECONDS = 60
# The package's Pillow plugin drops the resolution, and fails under Pillow 13.
DECODER_SCRIPT = """
import sys, _wsq
pixels, _, _, ppi = _wsq.decompress(sys.stdin.buffer.read())
sys.stdout.buffer.write(b"%d " % ppi + pixels)
"""
CORRUPT_MESSAGE = "the WSQ image is damaged or truncated"


def decode_wsq(content: bytes) -> Sample:
    """Decode a WSQ file to uint8 pixels, with the metadata `dpi` if the file states it."""
    if find_spec("_wsq") is None:
        raise ValueError("WSQ images need multibio's 'wsq' extra")
    width, height = _parse_image_size(content)
    check_image_size(width, height)
    dpi, pixel_bytes = _run_decoder(content)
    pixels = np.frombuffer(pixel_bytes, np.uint8).reshape(height, width).copy()
    return Sample(pixels, meta={"dpi": str(dpi)} if dpi > 0 else {})


read_wsq = BytesReader(decode_wsq)


def _parse_image_size(content: bytes) -> tuple[int, int]:
    """The width and height in the frame header, which follows any tables and comments."""
    offset = MARKER_BYTES  # after the start-of-image marker
    while offset + SEGMENT_HEADER.size <= len(content):
        marker, length, height, width = SEGMENT_HEADER.unpack_from(content, offset)
        if marker == FRAME_MARKER:
            return width, height
        offset += MARKER_BYTES + length
    raise ValueError(CORRUPT_MESSAGE)


def _run_decoder(content: bytes) -> tuple[int, bytes]:
    """The resolution, which is not positive if it is unknown, and one byte for each pixel."""
    command = [sys.executable, "-P", "-c", DECODER_SCRIPT]
    try:
        process = subprocess.run(
            command, input=content, capture_output=True, timeout=DECODER_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise ValueError(f"the WSQ decoder timed out after {DECODER_TIMEOUT_SECONDS} s") from error
    if process.returncode != 0:
        raise ValueError(CORRUPT_MESSAGE)
    dpi, _, pixel_bytes = process.stdout.partition(b" ")
    return int(dpi), pixel_bytes
