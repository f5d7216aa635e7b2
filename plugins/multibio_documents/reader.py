"""Decoding of the images in a record or a data group, to one sample each."""

from itertools import chain, islice
from math import ceil
from typing import BinaryIO

import numpy as np

from multibio import Array, Sample, read_image
from multibio.toolkit.image_limits import MAX_PIXEL_COUNT, check_image_size
from multibio_documents import INPUT_BY_IDENTIFIER
from multibio_documents.data_groups import iter_data_blocks
from multibio_documents.records import RawLayout, RecordImage, iter_record_images

MAX_FILE_BYTES = 100_000_000
MAX_IMAGE_COUNT = 32
MAX_BIT_DEPTH = 16
IMAGE_SIGNATURES = (b"\xff\xd8", b"\0\0\0\x0cjP", b"\xff\x4f\xff\x51", b"\x89PNG", b"\xff\xa0")
"""JPEG, JPEG 2000 as a file and as a codestream, PNG and WSQ."""


def read_image_record(stream: BinaryIO, *_: object) -> list[Sample]:
    """Return each image, with the metadata `position` and `dpi` where the record states them."""
    content = stream.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"the record is past the limit of {MAX_FILE_BYTES // 10**6} MB")
    records = [content] if content[:4] in INPUT_BY_IDENTIFIER else iter_data_blocks(content)
    all_images = chain.from_iterable(map(iter_record_images, records))
    images = list(islice(all_images, MAX_IMAGE_COUNT + 1))
    if not images:
        raise ValueError("the record holds no image")
    if len(images) > MAX_IMAGE_COUNT:
        raise ValueError(f"the record is past the limit of {MAX_IMAGE_COUNT} images")
    samples = []
    pixel_count = 0
    for image in images:
        sample = _decode_sample(image)
        samples.append(sample)
        pixel_count += sample.data.shape[0] * sample.data.shape[1]
        if pixel_count > MAX_PIXEL_COUNT:
            raise ValueError(
                f"the record is past the limit of {MAX_PIXEL_COUNT // 10**6} megapixels in all"
            )
    return samples


def _decode_sample(image: RecordImage) -> Sample:
    if image.raw_layout:
        pixels = _decode_raw_pixels(image.content, image.raw_layout)
    elif image.content.startswith(IMAGE_SIGNATURES):
        pixels = read_image(image.content)
    else:
        raise ValueError("the record's image is damaged, or not JPEG, JPEG 2000, PNG or WSQ")
    meta = {"position": image.position} if image.position else {}
    if image.dpi:
        pixels = _resample_to_square_pixels(pixels, *image.dpi)
        meta["dpi"] = str(image.dpi[0])
    return Sample(np.ascontiguousarray(np.flip(pixels, image.flipped_axes)), meta=meta)


def _decode_raw_pixels(content: bytes, layout: RawLayout) -> Array:
    width, height, bit_depth, channel_count, is_packed = layout
    check_image_size(width, height)
    value_count = width * height * channel_count
    stored_bits = bit_depth if is_packed else 8 * ceil(bit_depth / 8)
    has_stated_length = len(content) == ceil(value_count * stored_bits / 8)
    if not (content and has_stated_length and bit_depth <= MAX_BIT_DEPTH):
        raise ValueError(
            f"the record is damaged: {len(content):,} bytes are not an uncompressed image of "
            f"{width}x{height} with {bit_depth} bits"
        )
    dtype = np.dtype(np.uint8 if bit_depth <= 8 else np.uint16)
    if stored_bits % 8:
        bits = np.unpackbits(np.frombuffer(content, np.uint8), count=value_count * bit_depth)
        values = np.zeros(value_count, dtype)
        for bit_plane in bits.reshape(value_count, bit_depth).T:
            values = values << 1 | bit_plane
    else:
        values = np.frombuffer(content, dtype.newbyteorder(">")).astype(dtype)
    return values.reshape((height, width) if channel_count == 1 else (height, width, channel_count))


def _resample_to_square_pixels(pixels: Array, x_dpi: int, y_dpi: int) -> Array:
    """Give `pixels` the resolution `x_dpi` in both directions."""
    if x_dpi == y_dpi:
        return pixels
    from multibio.toolkit.images import resize

    height, width = pixels.shape[:2]
    height = ceil(height * x_dpi / y_dpi)
    check_image_size(width, height)
    return resize(pixels, (height, width))
