"""Positions: which of a subject's instances a sample shows, such as `left` or `right-index`."""

import re

import numpy as np

from multibio.contracts.sample import Array

POSITION_BYTES = 24
POSITION_DTYPE = f"S{POSITION_BYTES}"


def parse_position(text: str) -> bytes:
    """Return the normalized position. Other text, as in a column of another meaning, gives b""."""
    words = re.findall(r"[a-z0-9]+", text.lower())
    return "-".join(words).encode()[:POSITION_BYTES] if words[:1] in (["left"], ["right"]) else b""


def get_position_key(input_name: str) -> str:
    """Return the name of the record's column for the position of an input."""
    return f"position of {input_name}"


def encode_position(position: bytes) -> Array:
    return np.frombuffer(position.ljust(POSITION_BYTES, b"\0"), np.uint8)


def are_different(first: Array, second: Array) -> Array:
    """Return where both of two arrays of positions are stated, and differ."""
    return (first != second) & (first != b"") & (second != b"")
