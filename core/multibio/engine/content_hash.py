"""Hashing a file's decoded content, so that a copy in another format is detected as a duplicate."""

import numpy as np

from multibio.contracts.components import Quality
from multibio.contracts.sample import Array, Sample
from multibio.graphs.fitted import FittedNode
from multibio.io.serialization import hash_array

BIT_DEPTH_FACTORS = (257, 256, 1)
"""The factors by which converters multiply 8-bit values to get 16-bit ones."""


class ContentHash(Quality):
    """A hash of a sample's values. Three equal channels, or 16 bits for 8, do not change it."""

    def measure(self, image: Sample) -> Array:
        data = image.data
        if data.shape[2:] == (3,) and all((row == row[:, :1]).all() for row in data):
            data = data[..., 0]
        if data.dtype == np.uint16:
            data = _restore_8_bits(data)
        return np.frombuffer(hash_array(np.ascontiguousarray(data)).encode(), np.uint8)


def create_content_hash_node(input_name: str) -> FittedNode:
    input_node = FittedNode(input_name, "input", input_name)
    return FittedNode("content", "quality", "decoding", ContentHash(), (input_node,))


def _restore_8_bits(pixels: Array) -> Array:
    for factor in BIT_DEPTH_FACTORS:
        if pixels.max() <= 255 * factor and not (pixels % factor).any():
            return (pixels // factor).astype(np.uint8)
    return pixels
