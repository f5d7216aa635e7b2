"""The interface between a gallery and the storage of its samples."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from multibio.storage.gallery.blocks import SampleBlock, SampleRow

type Cursor = tuple[int, int]
"""A position in a store's history: a change's number, and a random token of that history."""


class Changes(NamedTuple):
    cursor: Cursor
    removed: set[int] | None
    """The ids of the deleted blocks. None if the cursor is of another history."""
    added: Iterator[tuple[int, SampleBlock]]
    """The blocks that are new, with their ids."""
    sample_count: int


class Store(Protocol):
    """Each call is atomic and durable, and costs in proportion to what it changes or gives."""

    def add(self, samples: Sequence[SampleRow], forced: bool) -> None:
        """Store samples that it does not hold yet."""

    def remove(self, subjects: Sequence[str], forget: bool) -> int:
        """Erase all of the subjects or, if one is unknown, none. Return the sample count.

        With `forget`, their ids leave the log too, and an id that is only in the log is known.
        """

    def read_changes(self, since: Cursor | None) -> AbstractContextManager[Changes]:
        """Return the changes since a cursor or, with None, the whole content."""
