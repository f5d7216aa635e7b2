"""Builds radiometric FLIR JPEGs, with the layout that ExifTool documents."""

import io
import struct

import cv2
import numpy as np
from PIL import ExifTags, Image

PLANCK_R1, PLANCK_R2, PLANCK_B, PLANCK_F, PLANCK_O = 17837.5, 0.01233, 1450.4, 1.0, -1143
EMISSIVITY = 0.95
REFLECTED_KELVIN = 293.15
SEGMENT_BYTES = 20_000
DIRECTORY_ENTRY_COUNT = 8


def encode_image(pixels, image_format, **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, image_format, **options)
    return stream.getvalue()


def compute_counts(celsius):
    """The counts of a grey body at distance 0."""

    def compute_signal(kelvin):
        return PLANCK_R1 / (PLANCK_R2 * (np.exp(PLANCK_B / kelvin) - PLANCK_F))

    signal = EMISSIVITY * compute_signal(celsius + 273.15)
    signal += (1 - EMISSIVITY) * compute_signal(REFLECTED_KELVIN)
    return np.rint(signal - PLANCK_O).astype(np.uint16)


def build_camera_record(byte_order="<", distance=0, window_transmission=1):
    record = bytearray(0x400)
    fields_by_offset = {
        0x00: ("H", 2),
        0x20: ("6f", EMISSIVITY, distance, REFLECTED_KELVIN, 290, 300, window_transmission),
        0x3C: ("f", 0.5),
        0x58: ("3f", PLANCK_R1, PLANCK_B, PLANCK_F),
        0x70: ("5f", 0.006569, 0.01262, -0.002276, -0.00667, 1.9),
        0x308: ("if", PLANCK_O, PLANCK_R2),
    }
    for offset, (fields, *values) in fields_by_offset.items():
        struct.pack_into(byte_order + fields, record, offset, *values)
    return bytes(record)


def build_image_record(pixels, content, byte_order="<"):
    return struct.pack(byte_order + "3H26x", 2, pixels.shape[1], pixels.shape[0]) + content


def build_raw_record(counts, encoding="swapped png"):
    if encoding in ("<", ">"):
        return build_image_record(counts, counts.astype(encoding + "u2").tobytes(), encoding)
    stored_counts = counts.byteswap() if encoding == "swapped png" else counts
    return build_image_record(counts, encode_image(stored_counts, "PNG", compress_level=1))


def build_photograph_record(pixels):
    return build_image_record(pixels, encode_image(pixels, "JPEG", quality=98, subsampling=0))


def build_flir_jpeg(preview, records, byte_order=">", orientation=1):
    """`records` is by type. The FLIR segments follow a large EXIF segment, as a camera's do."""
    offset = 64 + 32 * DIRECTORY_ENTRY_COUNT
    content = struct.pack(byte_order + "4s16xIII32x", b"FFF", 100, 64, DIRECTORY_ENTRY_COUNT)
    for record_type, record in records.items():
        content += struct.pack(byte_order + "H10xII12x", record_type, offset, len(record))
        offset += len(record)
    content += bytes(32 * (DIRECTORY_ENTRY_COUNT - len(records))) + b"".join(records.values())
    parts = [content[i : i + SEGMENT_BYTES] for i in range(0, len(content), SEGMENT_BYTES)]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.ImageDescription] = "x" * 100
    segments = [exif.tobytes()]
    segments += [b"FLIR\0\1" + bytes([i, len(parts) - 1]) + part for i, part in enumerate(parts)]
    jpeg = encode_image(preview, "JPEG")
    headers = b"".join(b"\xff\xe1" + (len(data) + 2).to_bytes(2) + data for data in segments)
    return jpeg[:2] + headers + jpeg[2:]


def render_preview(visible, celsius, palette, has_edge_overlay):
    levels = cv2.normalize(celsius, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    preview = cv2.applyColorMap(cv2.resize(levels, visible.shape[1::-1]), palette)[..., ::-1]
    if has_edge_overlay:
        grey = visible.mean(axis=2)
        preview = preview + 4 * (grey - cv2.GaussianBlur(grey, (0, 0), 1.5))[..., None]
    return preview.clip(0, 255).astype(np.uint8)


def build_from_pair(visible, centikelvin, palette=cv2.COLORMAP_INFERNO, has_edge_overlay=True):
    """The file of a camera whose photograph is 1.5 times as wide as the pair, and off-centre."""
    celsius = centikelvin / 100 - 273.15
    height, width = visible.shape[:2]
    x_margin, y_margin = width // 4, height // 4
    padding = (y_margin - 6, y_margin + 6), (x_margin + 10, x_margin - 10), (0, 0)
    records = {
        0x0E: build_photograph_record(np.pad(visible, padding, "reflect")),
        0x20: build_camera_record(),
        0x01: build_raw_record(compute_counts(celsius)),
        0x2A: struct.pack("<fhh", 1 + 2 * x_margin / width, 10, -6),
    }
    return build_flir_jpeg(render_preview(visible, celsius, palette, has_edge_overlay), records)
