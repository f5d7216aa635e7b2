"""A passport's DG2, DG3 and DG4 (ICAO Doc 9303, part 10): image records in BER-TLV elements."""

from collections.abc import Iterator

from multibio_documents.cursor import Cursor

TEMPLATE_TAG = 0x7F60
DATA_BLOCK_TAG = 0x5F2E
CONSTRUCTED_DATA_BLOCK_TAG = 0x7F2E
TWO_BYTE_TAG_BITS = 0x1F
LONG_LENGTH_BIT = 0x80
MAX_ELEMENT_COUNT = 64
"""The limit on the children of one element."""


def iter_data_blocks(content: bytes) -> Iterator[bytes]:
    """Yield the record in each biometric template. Padding after the data group is ignored."""
    _, data_group = _read_element(Cursor(content))
    _, template_group = _read_element(Cursor(data_group))
    for template_tag, template in _iter_elements(template_group):
        if template_tag != TEMPLATE_TAG:
            continue
        blocks = dict(_iter_elements(template))
        block = blocks.get(DATA_BLOCK_TAG) or blocks.get(CONSTRUCTED_DATA_BLOCK_TAG)
        if not block:
            raise ValueError("the data group is damaged: a template has no biometric data block")
        if DATA_BLOCK_TAG not in blocks and block.startswith(b"\xa1"):
            raise ValueError("the data group is encoded by ISO/IEC 39794, which is not supported")
        yield block


def _iter_elements(content: bytes) -> Iterator[tuple[int, bytes]]:
    cursor = Cursor(content)
    for _ in range(MAX_ELEMENT_COUNT):
        if not cursor.remaining_bytes:
            return
        yield _read_element(cursor)
    raise ValueError(f"the data group is past the limit of {MAX_ELEMENT_COUNT} elements in a list")


def _read_element(cursor: Cursor) -> tuple[int, bytes]:
    """Return an element's tag and value."""
    tag = cursor.read_integer(1)
    if tag & TWO_BYTE_TAG_BITS == TWO_BYTE_TAG_BITS:
        tag = tag << 8 | cursor.read_integer(1)
    length = cursor.read_integer(1)
    if length & LONG_LENGTH_BIT:
        length = cursor.read_integer(length - LONG_LENGTH_BIT)
    return tag, cursor.read(length)
