"""Arrays spilled to a private temporary file, and memory-mapped only while they are in use."""

import mmap
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.io.files import wrap_write_errors

ALIGNMENT_BYTES = 64
MAX_SHARED_MAPPING_ELEMENTS = 100_000
"""Arrays of up to this size share one mapping, because every mapping takes a file descriptor."""


class _ArrayLayout(NamedTuple):
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class SpillFile(Sequence[Array]):
    """An append-only sequence of read-only arrays."""

    def __init__(self) -> None:
        self._layouts: list[_ArrayLayout] = []
        self._size_bytes = 0
        self._mapping_ref: Callable[[], mmap.mmap | None] = lambda: None

    def append(self, array: Array) -> int:
        """Store `array`, and return its index."""
        padding = bytes(ALIGNMENT_BYTES - array.nbytes % ALIGNMENT_BYTES)
        with wrap_write_errors(Path(gettempdir())):
            self._file.writelines([array.tobytes(), padding])
            self._file.flush()
        self._layouts.append(_ArrayLayout(self._size_bytes, array.dtype, array.shape))
        self._size_bytes += array.nbytes + len(padding)
        return len(self) - 1

    def __len__(self) -> int:
        return len(self._layouts)

    def __getitem__(self, index: Any) -> Any:
        offset, dtype, shape = self._layouts[index]
        element_count = prod(shape)
        mapping = self._mapping_ref()
        # Pages stay resident as long as their mapping exists, so a large array gets a new one.
        is_large = element_count > MAX_SHARED_MAPPING_ELEMENTS
        if mapping is None or len(mapping) <= offset or is_large:
            mapping = mmap.mmap(self._file.fileno(), self._size_bytes, access=mmap.ACCESS_READ)
            self._mapping_ref = weakref.ref(mapping)
        return np.frombuffer(mapping, dtype, element_count, offset).reshape(shape)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile()  # noqa: SIM115 (the finalizer closes it)
        weakref.finalize(self, file.close)
        return file
