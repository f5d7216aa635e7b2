"""The interface between the runner and its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from multibio.contracts.sample import Array, Json
from multibio.engine.source import ScoreSource
from multibio.graphs.fitted import FittedNode
from multibio.io.spill_file import SpillFile
from multibio.metrics.trial_set import TrialSet

type ScoreTables = Callable[[], Iterator[pl.DataFrame]]
"""Yields scores.csv in blocks."""


class MatcherScores(Protocol):
    """The part of `ScoreSource` that suffices to measure a column of scores."""

    def get_scores(self, matcher: FittedNode, indices: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Block[Comparisons = ScoreSource]:
    """Test trials that are scored together."""

    comparisons: Comparisons
    genuine: Array
    impostor: Array
    """An attack is neither genuine nor impostor."""
    policy_index: int = 0
    """Which of a system's policies scores them: the repeat, or the cross-validation part."""
    positions: Array | None = None
    """Their indices among the test trials, if blocks do not follow the order of those."""


class TrialBuffer(Protocol):
    """One value for each test trial, such as a system's score."""

    def write_block(self, positions: Array | None, values: Array) -> None:
        """Store the values of the `Block` that has these `positions`."""

    def get_blocks(self) -> Sequence[Array]:
        """Return the values for each block of the source's `trial_set`."""

    def to_array(self) -> Array:
        """Return the values of all test trials, attacks included."""


class SpilledBuffer:
    """A `TrialBuffer` in a temporary file, for blocks that are those of the `trial_set`."""

    def __init__(self) -> None:
        self._file = SpillFile()

    def write_block(self, positions: Array | None, values: Array) -> None:
        self._file.append(values)

    def get_blocks(self) -> Sequence[Array]:
        return self._file

    def to_array(self) -> Array:
        return np.concatenate(list(self._file))


class TrialSource[TrainingData, Comparisons = ScoreSource](ABC):
    """Data that has been read and split. `TrainingData` is what its systems are trained on."""

    name: str
    """For messages."""
    negative_class = "impostor trial"
    """For messages."""
    trial_set: TrialSet
    """The bona fide test trials of all repeats."""

    @abstractmethod
    def iter_training_data(self) -> Iterator[TrainingData]:
        """Yield the training data of each repeat."""

    @abstractmethod
    def iter_blocks(self) -> Iterator[Block[Comparisons]]:
        """Yield every test trial once."""

    @abstractmethod
    def describe_protocol(self) -> Json:
        """Return `protocol` of metrics.json. It may replace the counts of `trial_set`."""

    @abstractmethod
    def list_notes(self) -> list[str]: ...

    @abstractmethod
    def get_data_hash(self) -> str:
        """Return a hash of the data's content, subjects and splits, and not of any path."""

    def create_buffer(self) -> TrialBuffer:
        return SpilledBuffer()

    def add_attack_metrics(
        self, name: str, metrics: Json, scores: TrialBuffer, accepted: Mapping[float, TrialBuffer]
    ) -> None:
        """Add to the system's `metrics`, if there are attacks. `accepted` is by FMR."""
        return

    def compute_extra_metrics(self, systems: Json, unscored_systems: Collection[str]) -> Json:
        """Return the top-level keys of metrics.json that only this kind of source has."""
        return {}

    def create_score_tables(self, scores: Mapping[str, TrialBuffer]) -> ScoreTables | None:
        """Return None if the systems' `scores` are only the input's own."""
        return None
