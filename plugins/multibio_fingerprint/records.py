"""Finger minutiae records of ISO/IEC 19794-2:2005 and ANSI INCITS 378-2004.

Both start with the same format identifier and version. ISO then states the record's length in
4 bytes. ANSI states it in 2 bytes (or as 0 and then in 4), followed by a product identifier.
ISO's angles are in steps of 360/256 degrees, and ANSI's in steps of 2 degrees.
"""

import struct
from typing import NamedTuple

import numpy as np

from multibio import Array, BytesReader, Sample

ISO = "iso-19794-2"
ANSI = "ansi-378"
ANGLE_STEPS_PER_TURN = {ISO: 256, ANSI: 180}

FORMAT_IDENTIFIER = b"FMR\0"
SIGNATURE = FORMAT_IDENTIFIER + b" 20\0"
"""The format identifier and the version."""
ISO_LENGTH = struct.Struct(">I")
ANSI_SHORT_LENGTH = struct.Struct(">HH2x")
ANSI_LONG_LENGTH = struct.Struct(">2xIH2x")
"""ANSI's length is followed by the product's owner and type."""
UNKNOWN_PRODUCT_OWNER = 0x0103
"""The registered code of an unknown vendor. 0 is not a valid owner."""
ANSI_LONG_BODY_BYTES = 65_000
"""The size of the body from which `ANSI_LONG_LENGTH` is written."""
RECORD_HEADER = struct.Struct(">HHHHHBx")
"""The equipment, the image's width and height, its two resolutions, and the number of views."""
VIEW_HEADER = struct.Struct(">BBBB")
"""The finger position, the impression, the finger's quality, and the number of minutiae."""
MINUTIA_DTYPE = np.dtype([("x", ">u2"), ("y", ">u2"), ("angle", "u1"), ("quality", "u1")])
EXTENDED_DATA_LENGTH = struct.Struct(">H")

COORDINATE_BITS = 14
"""The low bits of the fields x and y. The two high bits of x are the minutia's type."""
MAX_COORDINATE = (1 << COORDINATE_BITS) - 1
OTHER, ENDING, BIFURCATION = range(3)
MIN_PIXELS_PER_CM = 39
"""100 dpi."""
MAX_VIEW_COUNT = 20
MAX_TOTAL_MINUTIA_COUNT = 2000
"""Over all views. The time of a comparison grows with the product of the two records' counts."""

FINGER_NAMES = ("thumb", "index", "middle", "ring", "little")
POSITION_NAMES = dict(
    enumerate((f"{hand}-{finger}" for hand in ("right", "left") for finger in FINGER_NAMES), 1)
)
"""The metadata `position`, by a view's `finger_position`."""


class View(NamedTuple):
    """One impression of one finger. Each array has one value per minutia."""

    locations: Array
    """x + iy in pixels, with y downwards."""
    angles: Array
    """Anticlockwise from the x axis, in turns."""
    types: Array
    """`OTHER`, `ENDING` or `BIFURCATION`."""
    qualities: Array
    """Up to 100, or 0 if unknown."""
    finger_position: int = 0
    """1 to 10, from the right thumb to the left little finger, or 0 if unknown."""
    impression: int = 0
    """The view's number and the impression type, in four bits each."""
    finger_quality: int = 0


class Record(NamedTuple):
    image_size: tuple[int, int]
    """The width and the height, in pixels."""
    pixels_per_cm: tuple[int, int]
    """The horizontal and the vertical resolution."""
    views: list[View]
    equipment: int = 0


def decode_record(content: bytes) -> list[Sample]:
    """Return one sample per stated finger, and one for all views of unknown fingers.

    A sample's data is a record's bytes in one dimension, so that they are not an image.
    """
    record = parse_record(content)
    views_by_position: dict[str | None, list[View]] = {}
    for view in record.views:
        views_by_position.setdefault(POSITION_NAMES.get(view.finger_position), []).append(view)
    if len(views_by_position) == 1:
        return [_create_sample(content, *views_by_position)]
    if not views_by_position or exceeds_limits(record.views):  # the matcher reports either
        return [_create_sample(content, None)]
    standard, _ = _detect_standard(content)
    return [
        _create_sample(encode_record(record._replace(views=views), standard), position)
        for position, views in views_by_position.items()
    ]


read_record = BytesReader(decode_record, multi_sample=True)


def exceeds_limits(views: list[View]) -> bool:
    """Whether `views` are too many, or have too many minutiae, to be compared."""
    minutia_count = sum(len(view.locations) for view in views)
    return len(views) > MAX_VIEW_COUNT or minutia_count > MAX_TOTAL_MINUTIA_COUNT


def is_record(sample: Sample) -> bool:
    prefix = sample.data[: len(FORMAT_IDENTIFIER)]
    return sample.data.ndim == 1 and prefix.tobytes() == FORMAT_IDENTIFIER


def parse_record(content: bytes) -> Record:
    """Parse a record of either standard, without its extended data, or raise `ValueError`."""
    if SIGNATURE.startswith(content):
        raise _build_truncation_error(content)
    if not content.startswith(SIGNATURE):
        raise ValueError(
            "only minutiae records of ISO 19794-2:2005 and ANSI 378-2004 are supported; they start "
            f"with {SIGNATURE!r}, not {content[: len(SIGNATURE)]!r}"
        )
    try:
        record = _parse_body(content)
    except struct.error as error:
        raise _build_truncation_error(content) from error
    x_resolution, y_resolution = record.pixels_per_cm
    if min(x_resolution, y_resolution) < MIN_PIXELS_PER_CM:
        raise ValueError(
            f"the record's resolution is {x_resolution} by {y_resolution} pixels per cm, and must "
            f"be at least {MIN_PIXELS_PER_CM}; 500 dpi is 197"
        )
    return record


def encode_record(record: Record, standard: str) -> bytes:
    """Serialise a record in the `standard` `ISO` or `ANSI`."""
    body = RECORD_HEADER.pack(
        record.equipment, *record.image_size, *record.pixels_per_cm, len(record.views)
    )
    for view in record.views:
        body += _encode_view(view, ANGLE_STEPS_PER_TURN[standard])
    if standard == ISO:
        return SIGNATURE + ISO_LENGTH.pack(len(SIGNATURE) + ISO_LENGTH.size + len(body)) + body
    length_field = ANSI_SHORT_LENGTH if len(body) < ANSI_LONG_BODY_BYTES else ANSI_LONG_LENGTH
    length = len(SIGNATURE) + length_field.size + len(body)
    return SIGNATURE + length_field.pack(length, UNKNOWN_PRODUCT_OWNER) + body


def _create_sample(content: bytes, position: str | None) -> Sample:
    return Sample(np.frombuffer(content, np.uint8), meta={"position": position} if position else {})


def _parse_body(content: bytes) -> Record:
    standard, offset = _detect_standard(content)
    header = RECORD_HEADER.unpack_from(content, offset)
    equipment, width, height, x_resolution, y_resolution, view_count = header
    offset += RECORD_HEADER.size
    views = []
    for _ in range(view_count):
        view, offset = _parse_view(content, offset, ANGLE_STEPS_PER_TURN[standard])
        views.append(view)
    return Record((width, height), (x_resolution, y_resolution), views, equipment)


def _detect_standard(content: bytes) -> tuple[str, int]:
    """Return the standard whose length field fits `content` best, and the offset after that field.

    The lengths in the standards' own examples are slightly wrong, so no exact match is required.
    """
    start = len(SIGNATURE)
    short_length, _ = ANSI_SHORT_LENGTH.unpack_from(content, start)
    length_fields = {ISO: ISO_LENGTH, ANSI: ANSI_SHORT_LENGTH if short_length else ANSI_LONG_LENGTH}
    lengths = {name: field.unpack_from(content, start)[0] for name, field in length_fields.items()}
    standard = min(lengths, key=lambda name: abs(lengths[name] - len(content)))
    if lengths[standard] > len(content):
        raise _build_truncation_error(content)
    return standard, start + length_fields[standard].size


def _parse_view(content: bytes, offset: int, angle_steps: int) -> tuple[View, int]:
    """Return the view at `offset`, and the offset of the next view."""
    header = VIEW_HEADER.unpack_from(content, offset)
    finger_position, impression, finger_quality, minutia_count = header
    minutiae_start = offset + VIEW_HEADER.size
    minutiae_end = minutiae_start + minutia_count * MINUTIA_DTYPE.itemsize
    (extended_data_bytes,) = EXTENDED_DATA_LENGTH.unpack_from(content, minutiae_end)
    minutiae = np.frombuffer(content, MINUTIA_DTYPE, minutia_count, minutiae_start)
    max_angle = int(minutiae["angle"].max(initial=0))
    if max_angle > angle_steps:
        raise ValueError(
            f"a minutia's angle is {max_angle} steps, above the {angle_steps} of a full turn"
        )
    view = View(
        locations=(minutiae["x"] & MAX_COORDINATE) + 1j * (minutiae["y"] & MAX_COORDINATE),
        angles=minutiae["angle"] / angle_steps % 1,
        types=minutiae["x"] >> COORDINATE_BITS,
        qualities=minutiae["quality"],
        finger_position=finger_position,
        impression=impression,
        finger_quality=finger_quality,
    )
    return view, minutiae_end + EXTENDED_DATA_LENGTH.size + extended_data_bytes


def _encode_view(view: View, angle_steps: int) -> bytes:
    minutiae = np.empty(len(view.locations), MINUTIA_DTYPE)
    minutiae["x"] = np.rint(view.locations.real) + (view.types.astype(int) << COORDINATE_BITS)
    minutiae["y"] = np.rint(view.locations.imag)
    minutiae["angle"] = np.rint(view.angles * angle_steps) % angle_steps
    minutiae["quality"] = view.qualities
    header = VIEW_HEADER.pack(
        view.finger_position, view.impression, view.finger_quality, len(minutiae)
    )
    return header + minutiae.tobytes() + EXTENDED_DATA_LENGTH.pack(0)


def _build_truncation_error(content: bytes) -> ValueError:
    return ValueError(f"the minutiae record is truncated after {len(content)} bytes")
