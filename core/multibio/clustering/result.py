"""The result of clustering, and its file."""

from collections import Counter
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import polars as pl

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.datasets.tables import to_csv
from multibio.io.files import create_overwrite_error, hash_file, wrap_read_errors, write_file
from multibio.io.text import Block, Displayable

MAX_PRINTED_FAILURES = 5


@dataclass(frozen=True, repr=False)
class Clustering(Displayable):
    """The result of `multibio.cluster`.

    Attributes:
        ids: Each capture's path within its directory, its id in a table, or its index.
        clusters: Each capture's cluster, numbered from 0 by descending size, or None if it gave no
            template.
        failures: The `id`, `reason` and `detail` of each capture that gave no template.
    """

    ids: list[str]
    clusters: list[int | None]
    failures: list[dict[str, str]]

    @property
    def sizes(self) -> list[int]:
        """Each cluster's number of captures."""
        counts = Counter(cluster for cluster in self.clusters if cluster is not None)
        return sorted(counts.values(), reverse=True)

    @validate_arguments
    def save(self, path: FilePath) -> None:
        """Write the columns `id` and `cluster` as CSV. Only an unedited result is replaced."""
        path = Path(path)
        raise_unless_replaceable(path)
        columns = {"id": self.ids, "cluster": self.clusters}
        content = to_csv(pl.DataFrame(columns, {"id": pl.String, "cluster": pl.Int64}))
        # With both hashes first, an interrupted save leaves a file that can be replaced.
        old_hash = hash_file(path) if path.exists() else ""
        write_file(_get_hash_path(path), f"{sha256(content).hexdigest()} {old_hash}".encode())
        write_file(path, content)

    def summary(self) -> list[Block]:
        sizes = self.sizes
        lines: list[Block] = [
            f"{sum(sizes):,} capture(s) in {len(sizes):,} cluster(s), of which {sizes.count(1):,} "
            f"have one capture. The largest has {max(sizes, default=0):,}."
        ]
        if self.failures:
            rows = [list(failure.values()) for failure in self.failures[:MAX_PRINTED_FAILURES]]
            lines += [
                f"{len(self.failures):,} capture(s) gave no template, and have no cluster:",
                [["Id", "Reason", "Detail"], *rows],
            ]
        return lines

    def __repr__(self) -> str:
        return f"<Clustering of {len(self.ids):,} captures in {len(self.sizes):,} clusters>"


def raise_unless_replaceable(path: Path) -> None:
    """A reviewer's corrections have the same columns, so only a hash tells them from a result."""
    if not path.exists():
        return
    hash_path = _get_hash_path(path)
    if path.is_file() and hash_path.is_file():
        with wrap_read_errors(hash_path):
            if hash_file(path).encode() in hash_path.read_bytes().split():
                return
    raise create_overwrite_error(path)


def _get_hash_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.multibio")
