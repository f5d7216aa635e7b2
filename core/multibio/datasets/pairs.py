"""Lists of trials that are generated block by block, so that their length costs no memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from multibio.contracts.sample import Array
from multibio.contracts.trials import has_equal_values

BLOCK_SIDE_SAMPLES = 1400
"""The maximum number of references, and of probes, in a block."""
MAX_TRAINING_TRIALS = 1_500_000
"""For each class. This many impostor trials support a false match rate of 2e-6."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """Yields blocks of (reference, probe) rows. Blocks with the same probes are consecutive."""

    block_factories: Sequence[Callable[[], Array]] = ()

    @classmethod
    def from_product(cls, references: Array, probes: Array) -> Pairs:
        """Every reference with every probe."""
        factories = []
        for probe_chunk in _split_chunks(probes, BLOCK_SIDE_SAMPLES):
            for reference_chunk in _split_chunks(references, BLOCK_SIDE_SAMPLES):
                factories.append(partial(_create_product, reference_chunk, probe_chunk))
        return cls(factories)

    @classmethod
    def from_combinations(cls, rows: Array) -> Pairs:
        """Every unordered pair of `rows`, once."""
        pairs = cls()
        for index, chunk in enumerate(_split_chunks(rows, BLOCK_SIDE_SAMPLES)):
            pairs += cls.from_product(rows[: index * BLOCK_SIDE_SAMPLES], chunk)
            pairs += cls([partial(_create_combinations, chunk)])
        return pairs

    @classmethod
    def from_array(cls, pairs: Array) -> Pairs:
        chunks = _split_chunks(pairs, BLOCK_SIDE_SAMPLES**2)
        return cls([partial(np.asarray, chunk) for chunk in chunks])

    def __add__(self, other: Pairs) -> Pairs:
        return Pairs([*self.block_factories, *other.block_factories])

    def __iter__(self) -> Iterator[Array]:
        for create_block in self.block_factories:
            block = create_block()
            if len(block):
                yield block

    def count(self, subjects: Array) -> Array:
        """Return the numbers of impostor and of genuine trials, in that order."""
        counts = np.zeros(2, int)
        for block in self:
            counts += np.bincount(has_equal_values(subjects, block), minlength=2)
        return counts

    def sample(self, subjects: Array, max_count: int) -> tuple[Array, Array]:
        """Return up to about `max_count` trials of each class, sorted, and each class's weight.

        A trial is drawn by a hash of its rows, so the result does not depend on the block size.
        """
        class_weights = np.maximum(self.count(subjects) / max_count, 1)
        drawn_keys = [np.empty(0, np.uint64)]
        for block in self:
            keys = block[:, 0].astype(np.uint64) << 32 | block[:, 1].astype(np.uint64)
            weights = class_weights[has_equal_values(subjects, block).view(np.int8)]
            drawn_keys.append(keys[hash_to_uniform(keys) * weights < 1])
        keys = np.sort(np.concatenate(drawn_keys))
        return np.column_stack([keys >> 32, keys & 0xFFFFFFFF]).astype(np.int32), class_weights


def hash_to_uniform(keys: Array) -> Array:
    """Map each uint64 to a pseudo-random number in [0, 1)."""
    for _ in range(2):
        keys = (keys ^ keys >> 31) * np.uint64(0x9E3779B97F4A7C15)
    return (keys >> 11) / 2**53


def _split_chunks(rows: Array, size: int) -> list[Array]:
    return [rows[start : start + size].astype(np.int32) for start in range(0, len(rows), size)]


def _create_product(references: Array, probes: Array) -> Array:
    return np.array([references.repeat(len(probes)), np.tile(probes, len(references))]).T


def _create_combinations(rows: Array) -> Array:
    return rows[np.array(np.triu_indices(len(rows), 1))].T
