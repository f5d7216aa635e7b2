"""The root record of a gallery, against which every other row is verified."""

from dataclasses import dataclass, field
from typing import NamedTuple

from multibio.storage.gallery.cipher import DIGEST_SIZE

EMPTY_DIGEST = bytes(DIGEST_SIZE)


class Binding(NamedTuple):
    """The model that a gallery was created with."""

    model_id: str
    """Its `Model.extraction`."""
    name: str
    """The name of the model's file. It is empty while a gallery of format 1 has no model."""


@dataclass
class GalleryState:
    """Every write replaces it. Its field names are keys in the file, and digests are in hex."""

    binding: list[str] | None = None
    """The fields of the `Binding`."""
    model_digest: str | None = None
    sample_count: int = 0
    row_counts: dict[str, int] = field(default_factory=dict)
    """By table name."""
    block_set_digest: str = EMPTY_DIGEST.hex()
    """The XOR of the keyed hashes of all block ids."""
    member_root_digest: str = EMPTY_DIGEST.hex()
    """The root of the Merkle tree over the `members` table."""
    log_digest: str = EMPTY_DIGEST.hex()
    """The end of the hash chain over all log entries."""
    log_token: int = 0
    """The token of the last log entry."""
    needs_compaction: bool = False
    """Whether stale copies of forgotten ids may be left in the file's pages."""

    def add_row_count(self, table: str, difference: int) -> None:
        self.row_counts[table] = self.row_counts.get(table, 0) + difference
