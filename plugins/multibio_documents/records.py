"""The image records of ISO/IEC 19794-4 (fingers), -5 (faces) and -6 (irises), of 2005 and 2011.

Each parser starts after the format identifier and the version. In a field list, `x` is a skipped
byte, and the comment above it names the skipped fields. Some writers misstate a record's total
length, so it is used only where nothing else gives the number of images.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from multibio_documents.cursor import Cursor

SIGNATURE_BYTES = 8
QUALITY_BLOCK_BYTES = 5
CERTIFICATION_BLOCK_BYTES = 3
LANDMARK_BYTES = 8

FINGER_NAMES = ("thumb", "index", "middle", "ring", "little")
FINGER_POSITIONS = dict(
    enumerate((f"{hand}-{finger}" for hand in ("right", "left") for finger in FINGER_NAMES), 1)
)
EYE_POSITIONS = {1: "right", 2: "left"}
UNITS_PER_INCH = {1: 1, 2: 2.54}
"""By the code of a resolution's unit: pixels per inch, or per centimetre."""

FINGER_RAW_CODE = 0
FINGER_PACKED_CODE = 1
ISO_FINGER_HEADER_BYTES = 32
IRIS_2005_HEADER_BYTES = 45
CHANNELS_BY_IRIS_RAW_CODE = {2: 1, 4: 3}
IRIS_FLIPPED_CODE = 2


class RawLayout(NamedTuple):
    width: int
    height: int
    bit_depth: int
    channel_count: int = 1
    is_packed: bool = False
    """Whether values follow each other bit by bit. Otherwise each takes whole bytes."""


class RecordImage(NamedTuple):
    content: bytes
    raw_layout: RawLayout | None = None
    """None if `content` is an image file."""
    position: str | None = None
    dpi: tuple[int, int] | None = None
    """The horizontal and the vertical resolution."""
    flipped_axes: tuple[int, ...] = ()
    """The array axes along which the stored image is mirrored."""


def iter_record_images(content: bytes) -> Iterator[RecordImage]:
    """Yield the images of a record, or raise `ValueError`."""
    cursor = Cursor(content)
    signature = cursor.read(SIGNATURE_BYTES)
    if signature not in PARSERS:
        raise ValueError(
            "only image records of ISO 19794-4, -5 and -6, of 2005 and 2011, are supported; "
            f"this one starts with {signature!r}"
        )
    return PARSERS[signature](cursor)


def _parse_fingers_2005(cursor: Cursor) -> Iterator[RecordImage]:
    record_length = cursor.read_integer(6)
    # ANSI INCITS 381-2004 has the same signature, and a product identifier here. It shifts the bit
    # depth to where ISO has the first block's length, which then exceeds the record's.
    if int.from_bytes(cursor.content[ISO_FINGER_HEADER_BYTES:][:4]) > record_length:
        cursor.read(4)
    # The device and the acquisition level; the scan's resolution; a reserved field.
    finger_count, unit, x_rate, y_rate, bit_depth, compression = cursor.unpack("4xBB4xHHBB2x")
    image_count = 0
    while cursor.offset < record_length or image_count < finger_count:
        start = cursor.offset
        # The view's count and number, its quality and impression type; a reserved field.
        block_length, position, width, height = cursor.unpack("IB4xHHx")
        yield RecordImage(
            cursor.read(start + block_length - cursor.offset),
            _create_finger_layout(compression, width, height, bit_depth),
            FINGER_POSITIONS.get(position),
            _convert_to_dpi(unit, x_rate, y_rate),
        )
        image_count += 1


def _parse_fingers_2011(cursor: Cursor) -> Iterator[RecordImage]:
    # The record's length; the number of distinct fingers.
    image_count, is_certified = cursor.unpack("4xHBx")
    for _ in _iter_representations(cursor, image_count):
        if is_certified:
            cursor.read(cursor.read_integer(1) * CERTIFICATION_BLOCK_BYTES)
        # The representation's number; the scan's resolution; the impression type.
        position, unit, x_rate, y_rate, bit_depth, compression = cursor.unpack("BxB4xHHBBx")
        width, height, image_length = cursor.unpack("HHI")
        yield RecordImage(
            cursor.read(image_length),
            _create_finger_layout(compression, width, height, bit_depth),
            FINGER_POSITIONS.get(position),
            _convert_to_dpi(unit, x_rate, y_rate),
        )


def _parse_faces_2005(cursor: Cursor) -> Iterator[RecordImage]:
    # The record's length.
    (image_count,) = cursor.unpack("4xH")
    for _ in range(image_count):
        start = cursor.offset
        # The subject's traits, expression and pose.
        block_length, landmark_count = cursor.unpack("IH14x")
        cursor.read(landmark_count * LANDMARK_BYTES)
        cursor.read(12)  # the image's type, size, colour space, source and quality
        yield RecordImage(cursor.read(start + block_length - cursor.offset))


def _parse_faces_2011(cursor: Cursor) -> Iterator[RecordImage]:
    # The record's length; the certification flag and the temporal semantics.
    (image_count,) = cursor.unpack("4xH3x")
    for _ in _iter_representations(cursor, image_count):
        # The subject's traits, expression and pose.
        (landmark_count,) = cursor.unpack("H15x")
        cursor.read(landmark_count * LANDMARK_BYTES)
        # The image's type, size, sampling rate, processing, cross reference and colour space.
        (image_length,) = cursor.unpack("11xI")
        yield RecordImage(cursor.read(image_length))


def _parse_irises_2005(cursor: Cursor) -> Iterator[RecordImage]:
    # The record's length and the device; the iris's diameter; the device's unique id.
    eye_count, header_length, properties, image_format = cursor.unpack("6xBHH2xH")
    width, height, bit_depth, is_polar = cursor.unpack("HHBB16x")
    if header_length != IRIS_2005_HEADER_BYTES:
        raise ValueError(
            f"the iris record is damaged, or of ANSI INCITS 379: its header states {header_length} "
            f"bytes, and ISO 19794-6:2005 has {IRIS_2005_HEADER_BYTES}"
        )
    if is_polar:
        raise ValueError("the iris record holds polar images; only rectilinear ones are supported")
    for _ in range(eye_count):
        eye, image_count = cursor.unpack("BH")
        for _ in range(image_count):
            # The image's number, quality, rotation and that angle's uncertainty.
            (image_length,) = cursor.unpack("7xI")
            yield RecordImage(
                cursor.read(image_length),
                _create_iris_layout(image_format, width, height, bit_depth),
                EYE_POSITIONS.get(eye),
                flipped_axes=_list_flipped_axes(properties),
            )


def _parse_irises_2011(cursor: Cursor) -> Iterator[RecordImage]:
    # The record's length; the certification flag and the number of eyes.
    (image_count,) = cursor.unpack("4xH2x")
    for _ in _iter_representations(cursor, image_count):
        # The representation's number; the image's type.
        eye, image_format, properties, width, height, bit_depth = cursor.unpack("2xBxBBHHB")
        # The camera's range, the roll angle, and the bounds of the iris's centre and diameter.
        (image_length,) = cursor.unpack("18xI")
        yield RecordImage(
            cursor.read(image_length),
            _create_iris_layout(image_format, width, height, bit_depth),
            EYE_POSITIONS.get(eye),
            flipped_axes=_list_flipped_axes(properties),
        )


def _iter_representations(cursor: Cursor, count: int) -> Iterator[None]:
    """Move `cursor` to each representation of 2011, after the header that all parts share."""
    for _ in range(count):
        start = cursor.offset
        # The time of capture and the device.
        length, quality_count = cursor.unpack("I14xB")
        cursor.read(quality_count * QUALITY_BLOCK_BYTES)
        yield
        cursor.read(max(start + length - cursor.offset, 0))  # any extended data


def _create_finger_layout(
    compression: int, width: int, height: int, bit_depth: int
) -> RawLayout | None:
    if compression not in (FINGER_RAW_CODE, FINGER_PACKED_CODE):
        return None
    return RawLayout(width, height, bit_depth, is_packed=compression == FINGER_PACKED_CODE)


def _create_iris_layout(
    image_format: int, width: int, height: int, bit_depth: int
) -> RawLayout | None:
    if image_format not in CHANNELS_BY_IRIS_RAW_CODE:
        return None
    return RawLayout(width, height, bit_depth, CHANNELS_BY_IRIS_RAW_CODE[image_format])


def _convert_to_dpi(unit: int, x_rate: int, y_rate: int) -> tuple[int, int] | None:
    if unit not in UNITS_PER_INCH or not x_rate or not y_rate:
        return None
    return round(x_rate * UNITS_PER_INCH[unit]), round(y_rate * UNITS_PER_INCH[unit])


def _list_flipped_axes(properties: int) -> tuple[int, ...]:
    """The two lowest bits are the horizontal orientation, and the next two the vertical."""
    orientations = {0: properties >> 2 & 3, 1: properties & 3}
    return tuple(axis for axis, code in orientations.items() if code == IRIS_FLIPPED_CODE)


PARSERS: dict[bytes, Callable[[Cursor], Iterator[RecordImage]]] = {
    b"FIR\x00010\x00": _parse_fingers_2005,
    b"FIR\x00020\x00": _parse_fingers_2011,
    b"FAC\x00010\x00": _parse_faces_2005,
    b"FAC\x00030\x00": _parse_faces_2011,
    b"IIR\x00010\x00": _parse_irises_2005,
    b"IIR\x00020\x00": _parse_irises_2011,
}
