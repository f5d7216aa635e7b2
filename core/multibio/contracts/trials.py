"""The values that flow through the per-trial half of a graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array

REFERENCE, PROBE = 0, 1
"""The two sides of a trial, as column indices into an array of pairs."""
SIDES = (REFERENCE, PROBE)


@dataclass(frozen=True, eq=False)
class Cohort:
    """The scores of one side of a block of trials against training samples of other subjects."""

    scores: Array
    """One row per distinct sample, one column per cohort member; NaN where there is no score."""
    row: Array
    """For each trial, its sample's row in `scores`."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """Scores with additional details, such as belief masses or the selected branch."""

    score: Array
    """One score per trial."""
    details: Mapping[str, Array] = field(default_factory=dict)
    """Named arrays with one entry per trial."""


class Trials(ABC):
    """A block of trials as one node receives it. Values are computed on first access.

    A source is one of the node's score inputs, numbered in the order of its `from`. Higher scores
    are more genuine, and NaN means no score. It has no labels, which only `fit` receives.
    """

    @staticmethod
    def of(
        scores: ArrayLike,
        qualities: tuple[ArrayLike, ArrayLike] | None = None,
        ties: ArrayLike = True,
    ) -> Trials:
        """Create trials from arrays, for use outside a graph, as in a test.

        Args:
            scores: Shaped (trials, sources).
            qualities: The references' and the probes', each shaped (trials, measures).
            ties: Which measures describe each source, shaped (sources, measures); all if unset.
        """
        score_matrix = np.column_stack([scores]).astype(float)
        trial_count, source_count = score_matrix.shape
        quality_matrices = [np.column_stack([side]).astype(float) for side in qualities or ()]
        measure_count = quality_matrices[0].shape[1] if quality_matrices else 0
        if any(matrix.shape != (trial_count, measure_count) for matrix in quality_matrices):
            raise InputError("give the qualities of both sides, with a row for each trial")
        tie_matrix = np.broadcast_to(np.asarray(ties, bool), (source_count, measure_count))
        return _ArrayTrials(score_matrix, quality_matrices, tie_matrix)

    @property
    @abstractmethod
    def sources(self) -> int:
        """The number of score inputs."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, selection: Array) -> Trials:
        """The trials that a mask or an array of indices selects."""

    @abstractmethod
    def score(self, source: int) -> Array:
        """Return one source's scores. Only this source runs, and only for these trials."""

    @cached_property
    def scores(self) -> Array:
        """Every source's scores, shaped (trials, sources)."""
        return np.column_stack([self.score(source) for source in range(self.sources)])

    def ids(self) -> tuple[Array, Array]:
        """Return the ids of the references and of the probes."""
        raise InputError("these scores come without ids")

    def qualities(self) -> tuple[Array, Array]:
        """Return the node's concatenated quality vectors, for the references and the probes."""
        raise InputError("these scores come without qualities")

    def ties(self) -> Array:
        """Return which measures of `qualities` describe each source: (sources, measures).

        With no qualities, there are no measures.
        """
        return np.zeros((self.sources, 0), bool)

    def folds(self) -> Array:
        """In `fit`, return the cross-validation folds of each trial's subjects: (trials, 2)."""
        return np.repeat(np.arange(len(self))[:, None] % 5, 2, axis=1)

    def has_cohort(self, source: int) -> bool:
        """Return whether `cohort` is available for this source."""
        return False

    def cohort(self, source: int) -> tuple[Cohort, Cohort]:
        """Return the cohort scores of the references and the probes. `source` must be a matcher."""
        raise InputError("these scores come without a cohort")


class _ArrayTrials(Trials):
    def __init__(self, score_matrix: Array, quality_matrices: list[Array], ties: Array) -> None:
        self._score_matrix = score_matrix
        self._quality_matrices = quality_matrices
        self._ties = ties

    @property
    def sources(self) -> int:
        return self._score_matrix.shape[1]

    def __len__(self) -> int:
        return len(self._score_matrix)

    def __getitem__(self, selection: Array) -> Trials:
        quality_matrices = [matrix[selection] for matrix in self._quality_matrices]
        return _ArrayTrials(self._score_matrix[selection], quality_matrices, self._ties)

    def score(self, source: int) -> Array:
        return self._score_matrix[:, source]

    def qualities(self) -> tuple[Array, Array]:
        if not self._quality_matrices:
            return super().qualities()
        references, probes = self._quality_matrices
        return references, probes

    def ties(self) -> Array:
        return self._ties


def has_equal_values(values: Array, pairs: Array) -> Array:
    """For each pair of indices into `values`, return whether the two values are equal."""
    return values[pairs[:, REFERENCE]] == values[pairs[:, PROBE]]
