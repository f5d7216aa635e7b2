"""Sequential reading of a binary record, with a check of its bounds."""

import struct
from typing import Any


class Cursor:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.offset = 0

    @property
    def remaining_bytes(self) -> int:
        return len(self.content) - self.offset

    def read(self, byte_count: int) -> bytes:
        if not 0 <= byte_count <= self.remaining_bytes:
            raise ValueError(
                f"the record is damaged or truncated: it states a field of {byte_count:,} bytes "
                f"where {self.remaining_bytes:,} remain"
            )
        self.offset += byte_count
        return self.content[self.offset - byte_count : self.offset]

    def read_integer(self, byte_count: int) -> int:
        """Read an unsigned big-endian integer."""
        return int.from_bytes(self.read(byte_count))

    def unpack(self, fields: str) -> tuple[Any, ...]:
        """Read big-endian `fields`, in the notation of `struct`."""
        layout = struct.Struct(">" + fields)
        return layout.unpack(self.read(layout.size))
