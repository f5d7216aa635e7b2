"""The records of a FLIR JPEG.

Numbered APP1 segments hold the parts of one FFF file. Its header points to a directory, whose
entries give each record's type, offset and length.
"""

import struct
from typing import BinaryIO, NamedTuple

from PIL import ExifTags, Image

from multibio.toolkit.library_settings import ignore_pillow_warnings
from multibio_face import FLIR_SEGMENT_PREFIX

RAW_FRAME_RECORD = 0x01
PHOTOGRAPH_RECORD = 0x0E
CAMERA_RECORD = 0x20
ALIGNMENT_RECORD = 0x2A

SEGMENT_HEADER = struct.Struct("6xBB")
"""After the prefix and a version: the segment's index, and the index of the last segment."""
FFF_SIGNATURES = (b"FFF\0", b"AFF\0")
FFF_HEADER_FIELDS = "20xIII"
"""The version, the directory's offset, and its number of entries."""
FFF_VERSIONS = range(100, 200)
DIRECTORY_ENTRY_FIELDS = "H10xII12x"
"""A record's type, offset and length."""
MAX_RECORD_COUNT = 1024
CORRUPT_MESSAGE = "the FLIR data is damaged or truncated"


class FlirFile(NamedTuple):
    records: dict[int, bytes]
    """The first record of each type that the reader uses."""
    orientation: int
    """The JPEG's EXIF orientation, which applies to the embedded images too."""


@ignore_pillow_warnings()
def parse_flir_file(stream: BinaryIO) -> FlirFile:
    """Parse the segments of a JPEG without decoding any image, or raise `ValueError`."""
    try:
        with Image.open(stream, formats=["JPEG"]) as image:
            segments = [content for name, content in image.applist if name == "APP1"]  # type: ignore[attr-defined]
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return FlirFile(_parse_records(_join_segments(segments)), orientation)
    except (OSError, struct.error) as error:
        raise ValueError(CORRUPT_MESSAGE) from error


def detect_byte_order(record: bytes) -> str:
    """The `struct` prefix of an image or camera record, whose first 16 bits are a small number."""
    return ">" if record.startswith(b"\0") else "<"


def _join_segments(segments: list[bytes]) -> bytes:
    parts = {}
    last_index = 0
    for segment in segments:
        if segment.startswith(FLIR_SEGMENT_PREFIX):
            index, last_index = SEGMENT_HEADER.unpack_from(segment)
            parts[index] = segment[SEGMENT_HEADER.size :]
    if missing_indices := set(range(last_index + 1)) - parts.keys():
        raise ValueError(
            f"{CORRUPT_MESSAGE}: segment {min(missing_indices) + 1} of {last_index + 1} is missing"
        )
    return b"".join(parts[index] for index in range(last_index + 1))


def _parse_records(content: bytes) -> dict[int, bytes]:
    big_endian_version, _, _ = struct.unpack_from(">" + FFF_HEADER_FIELDS, content)
    byte_order = ">" if big_endian_version in FFF_VERSIONS else "<"
    version, offset, entry_count = struct.unpack_from(byte_order + FFF_HEADER_FIELDS, content)
    is_fff = content.startswith(FFF_SIGNATURES) and version in FFF_VERSIONS
    if not is_fff or entry_count > MAX_RECORD_COUNT:
        raise ValueError(f"{CORRUPT_MESSAGE}: its FFF header is invalid")
    entry = struct.Struct(byte_order + DIRECTORY_ENTRY_FIELDS)
    pending_types = {RAW_FRAME_RECORD, PHOTOGRAPH_RECORD, CAMERA_RECORD, ALIGNMENT_RECORD}
    records = {}
    for index in range(entry_count):
        record_type, start, length = entry.unpack_from(content, offset + index * entry.size)
        if record_type in pending_types:
            pending_types.remove(record_type)
            if start + length > len(content):
                raise ValueError(f"{CORRUPT_MESSAGE}: record {index + 1} ends after the data")
            records[record_type] = content[start : start + length]
    return records
