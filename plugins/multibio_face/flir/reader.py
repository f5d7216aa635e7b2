"""The samples of a FLIR JPEG: the sensor's raw frame, the photograph, and the coloured preview."""

import logging
import struct
from collections.abc import Mapping
from functools import cache
from io import BytesIO
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from multibio import Array, Sample, read_image
from multibio.toolkit.image_limits import check_image_size
from multibio.toolkit.library_settings import ignore_pillow_warnings
from multibio_face.flir.container import (
    ALIGNMENT_RECORD,
    CAMERA_RECORD,
    CORRUPT_MESSAGE,
    PHOTOGRAPH_RECORD,
    RAW_FRAME_RECORD,
    FlirFile,
    detect_byte_order,
    parse_flir_file,
)
from multibio_face.flir.radiometry import convert_to_celsius

RECORD_BY_INPUT = {"thermal": RAW_FRAME_RECORD, "visible": PHOTOGRAPH_RECORD}
PREVIEW = "preview"
IMAGE_NAMES = (*RECORD_BY_INPUT, PREVIEW)
"""The values of the metadata `flir`."""

IMAGE_HEADER_FIELDS = "2xHH26x"
"""The width and the height, at the start of an image record."""
IMAGE_HEADER_BYTES = struct.calcsize(IMAGE_HEADER_FIELDS)
PNG_SIGNATURE = b"\x89PNG"
ALIGNMENT = struct.Struct("<fhh")
"""The photograph's width over that of the thermal field of view, and that field's offset from the
photograph's centre, in pixels."""
MIN_WIDTH_RATIO = 0.5
MAX_WIDTH_RATIO = 20
"""A ratio outside these limits, such as 0, states no field of view."""


def list_flir_inputs(stream: BinaryIO) -> list[str]:
    records = parse_flir_file(stream).records
    if RAW_FRAME_RECORD not in records:
        return []
    return [name for name, record_type in RECORD_BY_INPUT.items() if record_type in records]


@ignore_pillow_warnings()
def read_flir(stream: BinaryIO, input_name: str, meta: Mapping[str, str]) -> Array | Sample:
    """Read the image that the metadata `flir` names, or else the one named like the input."""
    image_name = meta.get("flir") or input_name.lower()
    if meta.get("flir") and image_name not in IMAGE_NAMES:
        raise ValueError(
            f"the metadata flir is '{image_name}'; choose from {', '.join(IMAGE_NAMES)}"
        )
    # Without a raw frame, as in a camera's separate photograph, the file is an ordinary JPEG.
    if image_name != PREVIEW and RAW_FRAME_RECORD in (file := parse_flir_file(stream)).records:
        if image_name == "thermal":
            return _read_raw_frame(file)
        if image_name == "visible":
            return _read_photograph(file)
        _warn_of_preview(input_name)
    stream.seek(0)
    return read_image(stream.read())


@cache
def _warn_of_preview(input_name: str) -> None:
    logging.getLogger("multibio").warning(
        "The input '%s' gets only the coloured preview of a FLIR file. For the raw frame or the "
        "photograph, set the metadata %s.flir to thermal or visible.",
        input_name,
        input_name,
    )


def _read_raw_frame(file: FlirFile) -> Sample:
    counts = _decode_counts(file.records[RAW_FRAME_RECORD])
    counts = _apply_orientation(Image.fromarray(counts), file.orientation)
    celsius = convert_to_celsius(counts, file.records.get(CAMERA_RECORD, b""))
    if celsius is None:
        return Sample(counts, meta={"unit": "count"})
    return Sample(celsius, meta={"unit": "celsius"})


def _decode_counts(record: bytes) -> Array:
    width, height = _parse_image_size(record)
    content = record[IMAGE_HEADER_BYTES:]
    if not content.startswith(PNG_SIGNATURE):
        if len(content) < 2 * width * height:
            raise ValueError(
                f"the FLIR raw frame of {width}x{height} is truncated, or compressed other than "
                "as PNG"
            )
        counts = np.frombuffer(content, detect_byte_order(record) + "u2", width * height)
        return counts.reshape(height, width).astype(np.uint16)
    image = _decode_embedded_image(record, "raw frame")
    if image.mode != "I;16":
        raise ValueError(f"{CORRUPT_MESSAGE}: the raw frame is not 16-bit grey")
    # Most cameras swap the bytes of their PNG, and no field says which do. The wrong order gives
    # noise, since its most significant byte is the sensor's least significant.
    counts = np.asarray(image)
    return min(counts.byteswap(), counts, key=_measure_roughness)


def _measure_roughness(counts: Array) -> int:
    """The sum of the absolute differences between horizontal neighbours."""
    return int(np.abs(np.diff(counts.astype(np.int32))).sum())


def _read_photograph(file: FlirFile) -> Array:
    if PHOTOGRAPH_RECORD not in file.records:
        raise ValueError("the FLIR file holds a thermal frame and no photograph")
    image = _decode_embedded_image(file.records[PHOTOGRAPH_RECORD], "photograph")
    if image.format == "PNG" and image.mode == "RGB":  # its channels are Y, Cb and Cr
        image = Image.merge("YCbCr", image.split())
    return _apply_orientation(_crop_to_thermal_field(image.convert("RGB"), file), file.orientation)


def _crop_to_thermal_field(photograph: Image.Image, file: FlirFile) -> Image.Image:
    """Any part of the field that lies outside `photograph` is black, so the two stay aligned."""
    record = file.records.get(ALIGNMENT_RECORD, b"")
    if len(record) < ALIGNMENT.size:
        return photograph
    width_ratio, x_offset, y_offset = ALIGNMENT.unpack_from(record)
    if not MIN_WIDTH_RATIO <= width_ratio <= MAX_WIDTH_RATIO:
        return photograph
    thermal_width, thermal_height = _parse_image_size(file.records[RAW_FRAME_RECORD])
    width = round(photograph.width / width_ratio)
    height = round(photograph.width / width_ratio * thermal_height / thermal_width)
    check_image_size(width, height)
    left = (photograph.width - width) // 2 + x_offset
    top = (photograph.height - height) // 2 + y_offset
    return photograph.crop((left, top, left + width, top + height))


def _parse_image_size(record: bytes) -> tuple[int, int]:
    if len(record) < IMAGE_HEADER_BYTES:
        raise ValueError(f"{CORRUPT_MESSAGE}: an image record has only {len(record)} bytes")
    width, height = struct.unpack_from(detect_byte_order(record) + IMAGE_HEADER_FIELDS, record)
    if not width or not height:
        raise ValueError(f"{CORRUPT_MESSAGE}: an image record states {width}x{height} pixels")
    check_image_size(width, height)
    return width, height


def _decode_embedded_image(record: bytes, description: str) -> Image.Image:
    size = _parse_image_size(record)
    try:
        image = Image.open(BytesIO(record[IMAGE_HEADER_BYTES:]), formats=["PNG", "JPEG"])
        if image.size != size:
            raise ValueError(f"{CORRUPT_MESSAGE}: the {description} is not of its stated size")
        image.load()
    except (OSError, SyntaxError) as error:
        raise ValueError(f"the FLIR {description} is damaged, or neither PNG nor JPEG") from error
    return image


def _apply_orientation(image: Image.Image, orientation: int) -> Array:
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(image))
