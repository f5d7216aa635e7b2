"""The `ScoreSource` and the `Trainer` for a score table, whose columns replace matchers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from multibio.contracts.errors import TrainingError
from multibio.contracts.sample import Array
from multibio.contracts.trials import REFERENCE, Cohort
from multibio.datasets.scores.dataset import ScoreColumns
from multibio.datasets.scores.table import ScoreTable
from multibio.engine.cross_fitting import LabelledPairs, Trainer, TrainingSubset
from multibio.engine.source import find_unique_rows
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Node
from multibio.toolkit.folds import MAX_FOLD_COUNT, Folds, assign_folds, choose_fold_count
from multibio.toolkit.subsets import subsample_array

MAX_COHORT_SIZE = 512
MIN_COHORT_SCORES = 10
"""A sample is covered by a cohort if it has this many scores against it, and against half of it."""
QUALITY_SIDE_SEPARATOR = "\n"
"""In a quality node's `method`, it separates the references' column from the probes'."""


def create_column_node(column: str) -> Node:
    """Return the matcher node whose scores are a table's `column`."""
    return Node(column, "matcher", column)


class TableComparisons:
    """The `ScoreSource` for some `trials` of a table."""

    def __init__(
        self, table: ScoreTable, columns: ScoreColumns, trials: Array, is_training: bool = False
    ) -> None:
        """Only if `is_training` do labels keep a sample's own subject out of its cohort."""
        self._table = table
        self._columns = columns
        self._trials = trials
        self._is_training = is_training

    def __len__(self) -> int:
        return len(self._trials)

    def get_scores(self, matcher: FittedNode, indices: Array) -> Array:
        return self._columns[matcher.method][self._trials[indices]]

    def has_inputs(self, matcher: FittedNode, indices: Array) -> Array:
        return ~np.isnan(self.get_scores(matcher, indices))

    def get_ids(self, indices: Array) -> Array:
        description = self._table.describe_trials(self._trials[indices])
        return description.select("reference", "probe").to_numpy().T

    def get_qualities(self, nodes: Sequence[FittedNode], indices: Array) -> Array:
        names_by_side = zip(*(n.method.split(QUALITY_SIDE_SEPARATOR) for n in nodes), strict=True)
        trials = self._trials[indices]
        values = [[self._columns[name][trials] for name in names] for names in names_by_side]
        return np.array(values).mT

    def get_cohort(self, node: FittedNode, source_index: int, indices: Array, side: int) -> Cohort:
        samples = self._table.samples
        members = samples.find_samples(1 - side, node.cohorts[source_index][side])  # type: ignore[arg-type]
        own_samples, row_of_trial = find_unique_rows(samples.pairs[self._trials[indices], side])
        if side == REFERENCE:
            cohort_trials = samples.find_trials(own_samples, members)
        else:
            cohort_trials = samples.find_trials(members, own_samples).T
        if self._is_training:
            cohort_trials[samples.subjects[own_samples, None] == samples.subjects[members]] = -1
        scores = self._columns[node.filter_inputs("score")[source_index].method]
        return Cohort(np.where(cohort_trials >= 0, scores[cohort_trials], np.nan), row_of_trial)


class TableFolds:
    """Subject-disjoint folds of the samples in some training `trials`."""

    def __init__(self, table: ScoreTable, trials: Array, seed: int, cross_fit: bool) -> None:
        """Without `cross_fit`, there is one part, and nothing is held out."""
        self.trials = trials
        self._pairs = table.samples.pairs
        self._cross_fit = cross_fit
        samples = table.samples.list_samples(trials)
        subjects = table.samples.subjects[samples]
        self._count = (
            choose_fold_count(len(np.unique(subjects)), table.name) if cross_fit else MAX_FOLD_COUNT
        )
        genuine_references = self._pairs[trials[table.labels[trials]], 0]
        has_genuine_trial = np.isin(subjects, table.samples.subjects[genuine_references])
        rng = np.random.default_rng(seed)
        self.sample_folds = np.full(len(table.samples.subjects), -1, np.int8)
        """-1 for a sample outside `trials`."""
        self.sample_folds[samples] = assign_folds(subjects, has_genuine_trial, self._count, rng)

    def get_side_folds(self, trials: Array) -> Array:
        """Return the folds of both sides of any trials. An attacker in no fold has the victim's."""
        reference, probe = (self.sample_folds[side[trials]] for side in self._pairs.T)
        return np.column_stack([reference, np.where(probe < 0, reference, probe)])

    def partition(self, trials: Array) -> Folds:
        """Sort any trials into the parts in which they are held out."""
        return Folds(self.get_side_folds(trials), self._count, self._cross_fit)


class TableTrainer(Trainer):
    def __init__(
        self,
        table: ScoreTable,
        columns: ScoreColumns,
        table_folds: TableFolds,
        seed: int,
        use_cohort: bool,
    ) -> None:
        self._table = table
        self._columns = columns
        self._use_cohort = use_cohort
        trials = table.sort_trials(table.subsample_impostors(table_folds.trials))
        folds = table_folds.partition(trials)
        self._trials = trials = trials[folds.order]
        parts = [
            TableComparisons(table, columns, part, is_training=True) for part in folds.split(trials)
        ]
        genuine = table.labels[trials]
        dropped_count = len(table_folds.trials) - len(trials)
        impostor_weight = 1 + dropped_count / max(int(np.count_nonzero(~genuine)), 1)
        weights = np.where(genuine, 1, impostor_weight)
        pairs = LabelledPairs(table.samples.pairs[trials], genuine, weights)
        subjects = table.samples.subjects
        super().__init__(table.name, subjects, table_folds.sample_folds, folds, parts, pairs, seed)

    def select_cohorts(self, matcher: FittedNode, subset: TrainingSubset) -> tuple[Any, ...]:
        return select_cohort_ids(self._table, subset.rows) if self._use_cohort else ()

    def fit_on_samples(self, copies: list[FittedNode], subsets: list[TrainingSubset]) -> list[Any]:
        raise TrainingError("a table of scores has no samples to fit on")

    def require_samples(self, node: Node) -> None:
        for source in node.matchers:
            is_scored = ~np.isnan(self._columns[source.method][self._trials])
            for class_name, in_class in [("genuine", self.genuine), ("impostor", ~self.genuine)]:
                if not (is_scored & in_class).any():
                    raise TrainingError(
                        f"{self.name}: '{source.method}' has no {class_name} training score"
                    )


def select_cohort_ids(table: ScoreTable, samples: Array) -> tuple[list[str], list[str]]:
    """Choose among `samples` the references' cohort of probes, and the probes' of references."""
    reference_ids, probe_ids = table.samples.ids
    references = samples[samples < len(reference_ids)]
    probes = samples[samples >= len(reference_ids)] - len(reference_ids)
    return (
        probe_ids.gather(subsample_array(MAX_COHORT_SIZE, probes)).to_list(),
        reference_ids.gather(subsample_array(MAX_COHORT_SIZE, references)).to_list(),
    )


def find_cohort_coverage(table: ScoreTable, trials: Array, cohorts: Sequence[Any]) -> Array:
    """Mark whether each trial's reference and probe is covered by its cohort: (2, trials)."""
    samples = table.samples
    coverage = np.zeros((2, len(trials)), bool)
    if not samples.ids:
        return coverage
    sample_count = len(samples.subjects)
    for side, member_ids in enumerate(cohorts):
        is_member = np.isin(range(sample_count), samples.find_samples(1 - side, member_ids))
        is_cohort_trial = is_member[samples.pairs[:, 1 - side]]
        score_counts = np.bincount(samples.pairs[is_cohort_trial, side], minlength=sample_count)
        is_covered = score_counts >= max(MIN_COHORT_SCORES, len(member_ids) / 2)
        coverage[side] = is_covered[samples.pairs[trials, side]]
    return coverage
