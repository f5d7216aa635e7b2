"""The origin of a graph's first scores: matchers that compare samples, or a score table."""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import Protocol

import numpy as np

from multibio.contracts.errors import PluginError
from multibio.contracts.sample import Array
from multibio.contracts.trials import Cohort
from multibio.graphs.fitted import FittedNode


class ScoreSource(Protocol):
    """A list of trials. Each method returns values for the trials at `indices`."""

    def __len__(self) -> int: ...

    def get_scores(self, matcher: FittedNode, indices: Array) -> Array:
        """Return a matcher's scores, oriented so that higher is more genuine."""

    def has_inputs(self, matcher: FittedNode, indices: Array) -> Array:
        """Return whether both sides have the matcher's inputs. It runs no node."""

    def get_cohort(self, node: FittedNode, source_index: int, indices: Array, side: int) -> Cohort:
        """Return one side's scores against the cohort of a score input of `node`."""

    def get_ids(self, indices: Array) -> Array:
        """Return the references' and the probes' ids, shaped (2, trials)."""

    def get_qualities(self, nodes: Sequence[FittedNode], indices: Array) -> Array:
        """Return the concatenated outputs of quality nodes, shaped (2, trials, measures)."""


class LazyArray:
    """An array whose entries are computed on first access. Threads may share it."""

    def __init__(self, size: int) -> None:
        self._values = np.empty(size)
        self._is_computed = np.zeros(size, bool)
        self._lock = Lock()

    def get(self, indices: Array, compute: Callable[[Array], Array]) -> Array:
        with self._lock:
            pending_indices = indices[~self._is_computed[indices]]
            if len(pending_indices):
                self._values[pending_indices] = compute(pending_indices)
                self._is_computed[pending_indices] = True
        return self._values[indices]


def validate_scores(scores: Array, trial_count: int) -> Array:
    """Return a component's scores as float64, with NaN for any that is not finite."""
    scores = np.asarray(scores, dtype=float)
    if scores.shape != (trial_count,):
        raise PluginError(f"gave scores of shape {scores.shape} for {trial_count} trials")
    return np.where(np.isfinite(scores), scores, np.nan)


def find_unique_rows(rows: Array) -> tuple[Array, Array]:
    """Return `np.unique(rows, return_inverse=True)` in linear time, for non-negative integers."""
    is_present = np.zeros(rows.max(initial=0) + 1, bool)
    is_present[rows] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[rows]
