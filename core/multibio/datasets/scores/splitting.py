"""Splitting a score table into training, dev and test trials.

As for a manifest, the dev split sets the thresholds, and is also trained on if there is no other.
"""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from multibio.contracts.arguments import FilePath
from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.datasets.delimited import LINE_COLUMN, normalize_names, read_cells
from multibio.datasets.scores.schema import SplitCode
from multibio.datasets.scores.table import ScoreTable
from multibio.datasets.subject_overlap import describe_subject_overlap


class TableSplits(NamedTuple):
    """Row indices in ascending order, attacks included."""

    test: Array
    training: Array | None = None
    dev: Array | None = None
    """None unless it is distinct from `training`."""

    @property
    def fitting_trials(self) -> Array:
        """The training trials or, if there are none, all trials."""
        return self.test if self.training is None else self.training

    @property
    def threshold_trials(self) -> Array | None:
        return self.training if self.dev is None else self.dev

    @property
    def held_out_trials(self) -> Array:
        """The test and dev trials that are not among `fitting_trials`."""
        if self.training is None:
            return self.test[:0]
        return self.test if self.dev is None else np.concatenate([self.dev, self.test])


def split_table(
    table: ScoreTable, training_subjects: FilePath | Iterable[str] | None, notes: list[str]
) -> TableSplits:
    """Split by `training_subjects`, or else by the `split` column, and add to `notes`."""
    if training_subjects is not None:
        splits = _split_by_subjects(table, training_subjects, notes)
    else:
        splits = _split_by_column(table)
    if splits.training is not None:
        notes += describe_subject_overlap(
            training=collect_subjects(table, splits.training),
            dev=set() if splits.dev is None else collect_subjects(table, splits.dev),
            test=collect_subjects(table, splits.test),
        )
    return splits


def collect_subjects(table: ScoreTable, trials: Array) -> set[int]:
    """Return the subject numbers of the bona fide `trials`."""
    samples = table.samples.list_samples(table.drop_attacks(trials))
    return set(table.samples.subjects[samples].tolist())


def _split_by_column(table: ScoreTable) -> TableSplits:
    """A column that marks every trial as a test trial, or none, defines no split."""
    codes = table.frame["split"].to_numpy() if "split" in table.frame else np.empty(0)
    test = np.flatnonzero(codes == SplitCode.TEST)
    if len(test) in (0, len(table)):
        return TableSplits(np.arange(len(table), dtype=np.int32))
    training = np.flatnonzero(codes == SplitCode.TRAINING)
    dev = np.flatnonzero(codes == SplitCode.DEV)
    if not len(training):
        return TableSplits(test, training=dev)
    return TableSplits(test, training, dev if len(dev) else None)


def _split_by_subjects(
    table: ScoreTable, training_subjects: FilePath | Iterable[str], notes: list[str]
) -> TableSplits:
    """A trial between a training subject and a test subject is in neither split."""
    if isinstance(training_subjects, str | PathLike):
        origin = str(training_subjects)
        cells = read_cells(Path(training_subjects), ",").drop(LINE_COLUMN)
        names = list(cells.row(0) if len(cells) == 1 else cells.to_series())
    else:
        origin = "the list of training subjects"
        names = list(training_subjects)
    names = normalize_names(pl.Series(names, dtype=pl.String)).to_list()
    if table.subject_names.is_empty():
        raise InputError(f"{table.name}: it does not name subjects, so {origin} cannot split it")
    is_training_subject = table.subject_names.is_in(names).to_numpy()
    if not is_training_subject.any():
        raise InputError(
            f"{origin}: none of its subjects is in {table.name}, whose first is "
            f"'{table.subject_names[0]}'"
        )
    unknown_names = sorted(set(names) - {*table.subject_names, "subject"})
    if unknown_names:
        notes.append(
            f"{len(unknown_names)} training subjects have no trial, such as '{unknown_names[0]}'."
        )
    reference_trains, probe_trains = is_training_subject[table.samples.subjects][
        table.samples.pairs.T
    ]
    # An attack belongs to the split of the subject whom it claims to be.
    probe_trains = np.where(table.is_attack, reference_trains, probe_trains)
    return TableSplits(
        test=np.flatnonzero(~reference_trains & ~probe_trains),
        training=np.flatnonzero(reference_trains & probe_trains),
    )
