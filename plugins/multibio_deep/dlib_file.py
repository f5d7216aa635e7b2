"""A reader of the layers in dlib's serialised networks, which does not need dlib."""

import re
from io import BytesIO
from typing import NamedTuple

import numpy as np

from multibio import Array

CONVOLUTION_TAG = b"con_4"
AFFINE_TAG = b"affine_"
DENSE_TAG = b"fc_2"


class Convolution(NamedTuple):
    """A convolution, with the affine layer that follows it folded in."""

    filters: Array
    """Shaped (outputs, inputs, rows, columns)."""
    biases: Array
    stride: int
    padding: int


def read_layers(content: bytes) -> tuple[list[Convolution], Array]:
    """Return the convolutions from the input on, and the matrix of the final dense layer."""
    stream_pairs = zip(
        _find_layers(content, CONVOLUTION_TAG), _find_layers(content, AFFINE_TAG), strict=True
    )
    convolutions = [_read_convolution(*streams) for streams in stream_pairs]
    (dense_stream,) = _find_layers(content, DENSE_TAG)
    output_count = _read_integer(dense_stream)
    input_count = _read_integer(dense_stream)
    return convolutions, _read_tensor(dense_stream).reshape(input_count, output_count)


def _find_layers(content: bytes, tag: bytes) -> list[BytesIO]:
    """Return a stream positioned after each occurrence of `tag`, which follows its own length."""
    streams = []
    for match in re.finditer(re.escape(bytes([1, len(tag)]) + tag), content):
        stream = BytesIO(content)
        stream.seek(match.end())
        streams.append(stream)
    return streams


def _read_convolution(stream: BytesIO, affine_stream: BytesIO) -> Convolution:
    parameters = _read_tensor(stream)
    filter_count, rows, columns, stride, _, padding = (_read_integer(stream) for _ in range(6))
    filters = parameters[:-filter_count].reshape(filter_count, -1, rows, columns)
    biases = parameters[-filter_count:]
    scales, offsets = _read_tensor(affine_stream).reshape(2, filter_count)
    return Convolution(
        filters * scales[:, None, None, None], biases * scales + offsets, stride, padding
    )


def _read_integer(stream: BytesIO) -> int:
    """One byte holds the sign and the length. The magnitude follows, in little-endian order."""
    (header,) = stream.read(1)
    magnitude = int.from_bytes(stream.read(header & 0x0F), "little")
    return -magnitude if header & 0x80 else magnitude


def _read_tensor(stream: BytesIO) -> Array:
    """Return a tensor's float32 values, flattened."""
    _version, *shape = (_read_integer(stream) for _ in range(5))
    return np.frombuffer(stream.read(4 * int(np.prod(shape))), "<f4")
