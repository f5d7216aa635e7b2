"""The test trials of an evaluation, in blocks, over all repeats."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.contracts.trials import has_equal_values
from multibio.metrics.intervals import Bootstrap
from multibio.metrics.rate_intervals import count_subject_pairs

MIN_RELIABLE_TRIAL_COUNT = 30
"""With fewer trials than this in either class, the result gets a note."""
MAX_IN_MEMORY_TRIAL_COUNT = 4_000_000
"""With more trials than this, each iteration builds the blocks again."""


class TrialBlock(NamedTuple):
    repeat: int
    """The index of the train and test split that the trials belong to."""
    pairs: Array
    """The (reference, probe) sample indices, shaped (trials, 2)."""
    genuine: Array


class Covariate(NamedTuple):
    """A categorical column by which the metrics are broken down."""

    values: list[str]
    get_codes: Callable[[Array], Array]
    """Maps a block's `pairs` to each side's index in `values`."""
    is_per_side: bool = True
    """Whether the reference and the probe each have a value, instead of one for the trial."""

    @classmethod
    def from_sample_values(cls, sample_values: Array) -> Covariate:
        values, codes = np.unique(sample_values, return_inverse=True)
        return cls(values.tolist(), codes.take)


@dataclass(frozen=True, eq=False)
class TrialSet:
    """An iterable of `TrialBlock`, which every system of an evaluation is scored on."""

    tests: Sequence[Iterable[Array]]
    """For each repeat, blocks of (reference, probe) sample indices."""
    subjects: Array
    """Each sample's subject, as an integer."""
    labels: Sequence[Array] | None = None
    """For each block, which trials are genuine. None means those whose two subjects are equal."""
    ordered: bool = True
    """Whether samples have roles. If not, either side of a trial counts as a probe."""
    ranked: bool = True
    """Whether identification metrics apply, which needs each sample index to be one sample."""
    covariates: Mapping[str, Covariate] = field(default_factory=dict)
    seed: int = 0
    folds: Array | None = None
    """Each trial's fold, if the trial list has folds."""

    def __iter__(self) -> Iterator[TrialBlock]:
        if self.trial_count <= MAX_IN_MEMORY_TRIAL_COUNT:
            return iter(self._cached_blocks)
        return self._iter_blocks()

    @cached_property
    def trials_per_sample(self) -> Array:
        """How often each sample is a reference, and how often a probe: shaped (2, samples)."""
        counts = np.zeros((2, len(self.subjects)), int)
        for _, pairs in self._iter_pairs():
            counts += [np.bincount(side, minlength=len(self.subjects)) for side in pairs.T]
        return counts

    @cached_property
    def trial_count(self) -> int:
        return int(self.trials_per_sample[0].sum())

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of trials of each class."""
        genuine_count = sum(int(np.bitwise_count(bits).sum()) for bits in self._packed_labels)
        return {"genuine": genuine_count, "impostor": self.trial_count - genuine_count}

    @cached_property
    def bootstrap(self) -> Bootstrap:
        is_tested = self.trials_per_sample.sum(axis=0) > 0
        return Bootstrap(self.subjects, is_tested, self.seed)

    @cached_property
    def subject_pair_counts(self) -> dict[str, int]:
        """The number of subjects with genuine trials, and of pairs with impostor trials."""
        return {
            "genuine": self.count_subject_pairs(block.genuine for block in self),
            "impostor": self.count_subject_pairs(~block.genuine for block in self),
        }

    @property
    def notes(self) -> list[str]:
        trial_class, count = min(self.counts.items(), key=lambda item: item[1])
        if count >= MIN_RELIABLE_TRIAL_COUNT:
            return []
        return [
            f"With {count} {trial_class} trials, fewer than {MIN_RELIABLE_TRIAL_COUNT}, "
            "the sample is too small for reliable error rates."
        ]

    def count_subject_pairs(self, masks: Iterable[Array]) -> int:
        """The distinct pairs of subjects in the trials that `masks` select, one for each block."""
        pairs = (
            block.pairs.compress(mask, axis=0) for block, mask in zip(self, masks, strict=True)
        )
        return count_subject_pairs(map(self.subjects.take, pairs))

    def compute_cells(self, block: TrialBlock, selection: Array | slice) -> Array:
        """The bootstrap cells of the trials of `block` that a mask or a slice selects."""
        if isinstance(selection, slice):
            return self.bootstrap.compute_cells(block.pairs[selection])
        return self.bootstrap.compute_cells(block.pairs.compress(selection, axis=0))

    def list_covariate_values(self, column: str) -> list[tuple[int, str]]:
        """The code and the value of each category of `column` that a probe has."""
        covariate = self.covariates[column]
        counts = np.zeros(len(covariate.values), int)
        for _, pairs in self._iter_pairs():
            codes = covariate.get_codes(pairs)
            probe_codes = codes[:, 1] if self.ordered else codes.ravel()
            counts += np.bincount(probe_codes, minlength=len(counts))
        return [(code, covariate.values[code]) for code in np.flatnonzero(counts).tolist()]

    def mask_covariate_value(self, column: str, code: int, block: TrialBlock) -> Array:
        """The trials whose probe is in category `code`, or without roles, either of whose sides."""
        has_reference, has_probe = (self.covariates[column].get_codes(block.pairs) == code).T
        return has_probe if self.ordered else has_probe | has_reference

    @cached_property
    def _cached_blocks(self) -> list[TrialBlock]:
        return list(self._iter_blocks())

    @cached_property
    def _packed_labels(self) -> list[Array]:
        """For each block, one bit per trial."""
        if self.labels is not None:
            return [np.packbits(genuine) for genuine in self.labels]
        return [
            np.packbits(has_equal_values(self.subjects, pairs)) for _, pairs in self._iter_pairs()
        ]

    def _iter_pairs(self) -> Iterator[tuple[int, Array]]:
        for repeat, pair_blocks in enumerate(self.tests):
            for pairs in pair_blocks:
                yield repeat, pairs

    def _iter_blocks(self) -> Iterator[TrialBlock]:
        for (repeat, pairs), bits in zip(self._iter_pairs(), self._packed_labels, strict=True):
            yield TrialBlock(repeat, pairs, np.unpackbits(bits, count=len(pairs)).view(bool))
