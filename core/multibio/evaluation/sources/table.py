"""A score table in memory as a source of trials."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.datasets.scores import table as score_table
from multibio.datasets.scores.dataset import ScoreDataset
from multibio.datasets.scores.samples import encode_categories
from multibio.datasets.scores.table import ScoreTable
from multibio.decision.ranges import fit_and_apply_ranges
from multibio.engine.table_training import TableComparisons, TableFolds
from multibio.evaluation.attacks import (
    add_detector_metrics,
    create_attack_trials,
    measure_countermeasure,
)
from multibio.evaluation.options import RunOptions
from multibio.evaluation.rule_training import RuleTrainer
from multibio.evaluation.sources.base import Block, ScoreTables, TrialBuffer, TrialSource
from multibio.metrics.attacks import AttackTrials
from multibio.metrics.trial_set import Covariate, TrialSet

NO_TRAINING_NOTE = "There are no training trials, so thresholds come from these same scores."
UNSCORED_REASON = "no impostor trial has a score"


class ArrayBuffer:
    """A `TrialBuffer` in memory, whose blocks may arrive in any order."""

    def __init__(self, is_bona_fide: Array, block_sizes: Sequence[int]) -> None:
        self._is_bona_fide = is_bona_fide
        self._block_starts = np.cumsum(block_sizes)[:-1]
        self._values = np.empty(0)

    def write_block(self, positions: Array | None, values: Array) -> None:
        if not len(self._values):
            self._values = np.empty(len(self._is_bona_fide), values.dtype)
        self._values[positions] = values

    def get_blocks(self) -> Sequence[Array]:
        values = self._values if self._is_bona_fide.all() else self._values[self._is_bona_fide]
        return np.split(values, self._block_starts)

    def to_array(self) -> Array:
        return self._values


class TableSource(TrialSource[RuleTrainer]):
    """For measuring a table's columns as they are."""

    def __init__(self, dataset: ScoreDataset, options: RunOptions) -> None:
        self.name = dataset.table.name
        self.dataset = dataset
        _, self.negative_class = dataset.table.class_descriptions
        self.trial_set = _create_trial_set(dataset.table, dataset.splits.test, options)
        if dataset.splits.dev is not None:
            dataset.table.require_both_classes(dataset.splits.dev, "in the dev split")
        if dataset.roles.are_detectors:
            dataset.table.require_both_classes(dataset.splits.fitting_trials, "to train on")
        self._options = options
        self._data_hash = dataset.compute_hash()
        self._is_bona_fide = ~dataset.table.is_attack[dataset.splits.test]

    def iter_training_data(self) -> Iterator[RuleTrainer]:
        if self.dataset.splits.training is not None:
            yield RuleTrainer(self.dataset, self._options.seed)

    def iter_blocks(self) -> Iterator[Block]:
        return self._iter_part_blocks(0, np.arange(len(self.dataset.splits.test), dtype=np.int32))

    def _iter_part_blocks(self, policy_index: int, positions: Array) -> Iterator[Block]:
        table = self.dataset.table
        for start in range(0, len(positions), score_table.BLOCK_TRIALS):
            block_positions = positions[start : start + score_table.BLOCK_TRIALS]
            trials = self.dataset.splits.test[block_positions]
            comparisons = TableComparisons(table, self.dataset.oriented_scores, trials)
            genuine = table.labels[trials]
            impostor = ~genuine & ~table.is_attack[trials]
            yield Block(comparisons, genuine, impostor, policy_index, block_positions)

    def create_buffer(self) -> TrialBuffer:
        return ArrayBuffer(self._is_bona_fide, [len(pairs) for pairs in self.trial_set.tests[0]])

    def add_attack_metrics(
        self, name: str, metrics: Json, scores: TrialBuffer, accepted: Mapping[float, TrialBuffer]
    ) -> None:
        if self._is_bona_fide.all() and not self.dataset.roles.are_detectors:
            return
        values, points = scores.to_array(), metrics["at_fmr"]
        accepted_on_curve = {key: values >= point["threshold"] for key, point in points.items()}
        accepted_as_trained = accepted_on_curve | {
            f"{fmr:g}": buffer.to_array() for fmr, buffer in accepted.items()
        }
        if self.dataset.roles.are_detectors:
            add_detector_metrics(
                name, metrics, self.dataset, values, accepted_as_trained, self._options
            )
            return
        trials = self._attack_trials
        metrics |= trials.compute_curve_metrics(values, self._options.detection_cost)
        metrics |= trials.compute_iapmr(values, values >= metrics["threshold"])
        for key, point in points.items():
            point |= trials.compute_iapmr(values, accepted_on_curve[key])
            point["trained"] |= trials.compute_iapmr(values, accepted_as_trained[key])

    @cached_property
    def _attack_trials(self) -> AttackTrials:
        return create_attack_trials(self.dataset, self._options.seed)

    def describe_protocol(self) -> Json:
        protocol = self.dataset.describe_protocol(self._options.seed)
        if not self._is_bona_fide.all():
            protocol["a_dcf"] = self._options.detection_cost._asdict()
        return protocol

    def list_notes(self) -> list[str]:
        return self.dataset.notes + self.dataset.describe_distances() + self._describe_training()

    def _describe_training(self) -> list[str]:
        return [NO_TRAINING_NOTE] if self.dataset.splits.training is None else []

    def get_data_hash(self) -> str:
        return self._data_hash

    def compute_extra_metrics(self, systems: Json, unscored_systems: Collection[str]) -> Json:
        metrics = {}
        if self.dataset.roles.countermeasure:
            metrics["countermeasure"] = measure_countermeasure(self.dataset, self._options)
        elif self.dataset.roles.are_detectors:
            metrics["countermeasure"] = next(iter(systems.values()))["countermeasure"]
        report = self.dataset.column_report
        unscored_matchers = set(unscored_systems).intersection(self.dataset.roles.matchers)
        report.mark_sources_left_out(unscored_matchers, UNSCORED_REASON)
        return metrics | {"columns": report.to_json()}


class FusionSource(TableSource):
    """For fusion rules. It masks out-of-range scores, and cross-validates if nothing trains."""

    def __init__(self, dataset: ScoreDataset, options: RunOptions) -> None:
        super().__init__(dataset, options)
        self.ranges = fit_and_apply_ranges(dataset)
        self._validation_folds = None
        if dataset.splits.training is None:
            trials = dataset.select_learnable(dataset.splits.test)
            self._validation_folds = TableFolds(dataset.table, trials, options.seed, cross_fit=True)

    def iter_training_data(self) -> Iterator[RuleTrainer]:
        yield RuleTrainer(self.dataset, self._options.seed, self._validation_folds)

    def iter_blocks(self) -> Iterator[Block]:
        if self._validation_folds is None:
            yield from super().iter_blocks()
            return
        folds = self._validation_folds.partition(self.dataset.splits.test)
        for part_index, positions in enumerate(folds.split(folds.order)):
            yield from self._iter_part_blocks(part_index, positions)

    def describe_protocol(self) -> Json:
        protocol = super().describe_protocol() | {"sources": self.dataset.roles.matchers}
        if self._validation_folds is not None:
            protocol["cross_validated"] = True
        return protocol

    def _describe_training(self) -> list[str]:
        if self.dataset.roles.countermeasure or not self.dataset.table.is_attack.any():
            return []
        if self.dataset.pool_attacks:
            return ["The rules were trained on impostor trials and attacks as one class."]
        return [
            "The rules were trained without the attacks, and do not guard against them. Name a "
            "spoof detector's column with --countermeasure."
        ]

    def create_score_tables(self, scores: Mapping[str, TrialBuffer]) -> ScoreTables:
        arrays = {name: buffer.to_array() for name, buffer in scores.items()}
        return partial(self.dataset.table.iter_result_tables, self.dataset.splits.test, arrays)


def _create_trial_set(table: ScoreTable, test: Array, options: RunOptions) -> TrialSet:
    table.require_both_classes(test, "to test on")
    test = table.drop_attacks(test)
    rows = test if len(test) < len(table) else slice(None)  # a slice makes no copy
    is_full_matrix = False
    if table.samples.ids:
        samples = table.samples.list_samples(test)
        reference_count = np.count_nonzero(samples < len(table.samples.ids[0]))
        is_full_matrix = bool(reference_count * (len(samples) - reference_count) == len(test))
    covariates = {name: _create_covariate(table, name, test) for name in options.by}
    # A table's covariate belongs to rows and not to samples, so its trials must be one block.
    block_size = len(test) if covariates else score_table.BLOCK_TRIALS
    block_starts = range(block_size, len(test), block_size)
    return TrialSet(
        [np.split(table.samples.pairs[rows], block_starts)],
        table.samples.subjects,
        labels=np.split(table.labels[rows], block_starts),
        ranked=is_full_matrix,
        covariates=covariates,
        seed=options.seed,
    )


def _create_covariate(table: ScoreTable, name: str, trials: Array) -> Covariate:
    columns = table.find_covariate_columns(name)
    values, codes = encode_categories(*table.frame.select(columns)[trials])
    return Covariate(values.to_list(), lambda _: codes[[0, -1]].T, is_per_side=len(columns) == 2)
