"""The arguments that say which scores to read, and how to interpret their columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from multibio.contracts.arguments import FilePath
from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.datasets.delimited import normalize_column_name
from multibio.datasets.frames import Columns, Frame, split_columns

type Scores = FilePath | Columns | Array | Iterable[FilePath | Columns]
type Labels = Array | Iterable[Any] | None

SIDE_PREFIXES = {"reference_": "reference_", "bio_ref_": "reference_", "probe_": "probe_", "": ""}
"""The prefixes by which a header refers to one side of a trial, and their canonical forms."""


@dataclass(frozen=True, eq=False)
class ScoreFile:
    """A score file, or a table in memory with a `path` that only names it."""

    path: Path
    columns: Columns | None = None


@dataclass(frozen=True)
class ScoreInputs:
    files: Sequence[ScoreFile]
    training_files: Sequence[ScoreFile] = ()
    training_subjects: FilePath | Iterable[str] | None = None

    @classmethod
    def from_arguments(
        cls,
        scores: Scores,
        *,
        labels: Labels = None,
        train: Scores = (),
        train_labels: Labels = None,
        train_subjects: FilePath | Iterable[str] | None = None,
    ) -> ScoreInputs:
        """Validate the arguments of `fuse` that have these names."""
        files = _list_files(scores, labels, "scores")
        training_files = _list_files(train, train_labels, "training")
        if not files:
            raise InputError("name at least one score file")
        if training_files and train_subjects is not None:
            raise InputError("give training scores or training subjects, not both")
        return cls(files, training_files, train_subjects)


@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    """The fields that have no description are the arguments of `fuse`."""

    columns: Sequence[str] = ()
    qualities: Mapping[str, Sequence[str]] = field(default_factory=dict)
    countermeasures: Sequence[str] = ()
    by: Sequence[str] = ()
    source_map: Mapping[str, str] = field(default_factory=dict)
    distances: Sequence[str] = ()
    missing: Sequence[float] = ()
    pool_attacks: bool = False
    model_sources: Sequence[str] = ()
    """The inputs of saved rules, which are read whatever their names suggest."""
    screen_values: bool = True
    """Whether to detect failure codes and label leaks from the values."""
    is_trial_list: bool = False
    """Whether to read only the ids, labels and covariates, with each trial's line number."""

    @property
    def numeric_headers(self) -> set[str]:
        """The normalised headers that the options name as columns of numbers."""
        names = [*self.columns, *self.model_sources, *self.source_map, *self.source_map.values()]
        names += self.countermeasures
        for quality_names in self.qualities.values():
            names += [prefix + name for name in quality_names for prefix in SIDE_PREFIXES]
        return set(map(normalize_column_name, names))


def to_source_columns(scores: Array) -> dict[str, Array]:
    """Name the columns of an array shaped (trials, sources) source_1, source_2 and so on."""
    columns = np.atleast_2d(scores.T).astype(float)
    return {f"source_{number}": column for number, column in enumerate(columns, 1)}


def _list_files(scores: Scores, labels: Labels, default_name: str) -> list[ScoreFile]:
    if isinstance(scores, np.ndarray):
        if scores.ndim not in (1, 2) or scores.dtype.kind not in "biuf":
            raise InputError(
                f"an array of {default_name} must be numbers, shaped (trials, sources)"
            )
        scores = to_source_columns(scores)
    is_single = isinstance(scores, str | PathLike | Frame | Mapping)
    items: list[Any] = [scores] if is_single else list(scores)  # type: ignore[arg-type]
    files: list[ScoreFile] = []
    for number, item in enumerate(items, 1):
        if not isinstance(item, str | PathLike):
            name = f"{default_name}_{number}" if len(items) > 1 else default_name
            files.append(ScoreFile(Path(name), _add_labels(item, labels)))
        elif labels is not None:
            raise InputError(f"{item}: labels go with scores in memory; a file holds its own")
        elif Path(item).resolve() in [file.path.resolve() for file in files]:
            raise InputError(f"{item}: it is given twice")
        else:
            files.append(ScoreFile(Path(item)))
    return files


def _add_labels(table: Columns, labels: Labels) -> Columns:
    if labels is None:
        return table
    frame, _ = split_columns(table, "the scores")
    return {**frame.to_dict(), "genuine": labels if hasattr(labels, "__len__") else list(labels)}
