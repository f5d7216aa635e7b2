"""An append-only array that threads can read without a lock."""

from typing import Any

import numpy as np

from multibio.contracts.components import Templates


class GrowableArray:
    """Holds its rows in one array while they have one shape and type, and otherwise in a list.

    Appending never rewrites an existing row, so readers need no lock.
    """

    def __init__(self, expected_size: int = 0) -> None:
        self._buffer: Any = None
        self._expected_size = expected_size
        self.size = 0

    @property
    def rows(self) -> Any:
        return [] if self._buffer is None else self._buffer[: self.size]

    def extend(self, new_rows: Templates) -> None:
        if not len(new_rows):
            return
        new_size = self.size + len(new_rows)
        if self._can_stack(new_rows):
            self._reserve_capacity(new_size, new_rows)
            self._buffer[self.size : new_size] = new_rows
        else:
            if not isinstance(self._buffer, list):
                self._buffer = list(self.rows)
            self._buffer += list(new_rows)
        self.size = new_size

    def _can_stack(self, new_rows: Templates) -> bool:
        if not isinstance(new_rows, np.ndarray) or isinstance(self._buffer, list):
            return False
        if self._buffer is None:
            return True
        return self._buffer.shape[1:] == new_rows.shape[1:] and self._buffer.dtype == new_rows.dtype

    def _reserve_capacity(self, size: int, example_rows: Any) -> None:
        if self._buffer is not None and size <= len(self._buffer):
            return
        capacity = 2 * max(size, self._expected_size)  # unwritten pages take no memory
        buffer = np.empty((capacity, *example_rows.shape[1:]), example_rows.dtype)
        if self.size:
            buffer[: self.size] = self.rows
        self._buffer = buffer
