"""Training fusion rules on a score table: cohorts, attacks, dev trials and cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress
from threading import Lock

import numpy as np

from multibio.contracts.errors import TrainingError
from multibio.contracts.sample import Array
from multibio.datasets.scores.dataset import ScoreDataset
from multibio.datasets.scores.table import ScoreTable
from multibio.decision.countermeasure import fit_countermeasure
from multibio.decision.patterns import Pattern
from multibio.decision.policy import Policy
from multibio.decision.thresholds import tighten_thresholds
from multibio.decision.training import DevTrials, TrainedPolicy, refit_thresholds, train_policy
from multibio.engine.table_training import (
    TableComparisons,
    TableFolds,
    TableTrainer,
    create_column_node,
    find_cohort_coverage,
    select_cohort_ids,
)
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Node
from multibio.metrics.intervals import Bootstrap
from multibio.metrics.rates import Roc
from multibio.toolkit.concurrency import map_concurrently
from multibio.toolkit.logistic import fit_line

MAX_PATTERN_COUNT = 64
"""The most patterns of missing scores to calibrate, beyond those of the training trials."""
MIN_COHORT_COVERAGE = 0.95
"""The share of trials whose samples must have scores against a cohort for it to be used."""
MAX_CALIBRATION_IMPOSTORS = 60_000
"""The parts of a cross-validation are calibrated on subsets of about this many impostor trials."""


@dataclass(frozen=True)
class RuleOptions:
    patterns: Sequence[Pattern]
    """The sets of missing sources to calibrate."""
    use_cohort: bool = False
    fit_thresholds: bool = True
    """If not, the rule gives scores and no decisions, and needs no cross-fitting."""

    @classmethod
    def detect(
        cls, dataset: ScoreDataset, nodes: Sequence[Node], for_new_data: bool
    ) -> RuleOptions:
        """Rules `for_new_data` must also handle missing sources that `dataset` does not show."""
        sources = nodes[0].matchers
        patterns = _list_observed_patterns(dataset.table, sources)
        if for_new_data:
            patterns += _list_expected_patterns(sources)
        return cls(patterns, _can_use_cohort(dataset, nodes))


class RuleTrainer:
    """Trains rules on a dataset's fitting trials. Rules share the engine's trainers."""

    def __init__(
        self, dataset: ScoreDataset, seed: int, validation_folds: TableFolds | None = None
    ) -> None:
        """With `validation_folds`, the test trials are the fitting trials, held out by part."""
        self.dataset = dataset
        self.seed = seed
        self._table = dataset.table
        self._validation_folds = validation_folds
        self._calibration_trials = np.empty(0, int)
        if validation_folds is not None:
            self._calibration_trials = dataset.table.subsample_impostors(
                dataset.splits.test, MAX_CALIBRATION_IMPOSTORS
            )
        self._trainers: dict[tuple[bool, bool], TableTrainer] = {}
        self._trainers_lock = Lock()
        self._part_trainers: dict[int, tuple[TableTrainer, Array]] = {}

    def train(self, node: Node, options: RuleOptions) -> TrainedPolicy:
        """Fit the rule, its calibrations, any countermeasure, and its thresholds."""
        splits = self.dataset.splits
        trained = _train_rule(node, self._get_trainer(options), options)
        if options.fit_thresholds and splits.dev is not None:
            trained = refit_thresholds(trained.policy, self._create_dev_trials(splits.dev))
        policy = self._add_countermeasure(trained.policy, splits.fitting_trials)
        if options.fit_thresholds:
            policy = self._tighten_thresholds_for_attacks(policy)
        return trained._replace(policy=policy)

    def create_test_policies(
        self, node: Node, options: RuleOptions, policy: Policy
    ) -> list[Policy]:
        """Return the trained `policy`; or, in cross-validation, a policy for each part.

        A part's rule and calibration saw neither subject of its trials. The rule is the copy that
        gave `policy` its held-out scores, and the thresholds are those of `policy`.
        """
        if self._validation_folds is None:
            return [policy]
        trainer = self._get_trainer(options)
        _, copies = trainer.fit(node)
        part_options = replace(options, fit_thresholds=False)

        def calibrate_part(index: int) -> Policy:
            part_trainer, trials = self._get_part_trainer(index, trainer, options.use_cohort)
            unscaled_rule = replace(copies[index], scale=(1.0, 0.0))
            part_trainer = part_trainer.with_fitted_nodes([unscaled_rule])
            part_policy = _train_rule(node, part_trainer, part_options).policy
            return _copy_thresholds(policy, self._add_countermeasure(part_policy, trials))

        return map_concurrently(calibrate_part, range(len(copies)))

    def _get_trainer(self, options: RuleOptions) -> TableTrainer:
        cross_fit = options.fit_thresholds or self._validation_folds is not None
        key = (cross_fit, options.use_cohort)
        with self._trainers_lock:
            if key not in self._trainers:
                trials = self.dataset.select_learnable(self.dataset.splits.fitting_trials)
                folds = self._validation_folds or TableFolds(
                    self._table, trials, self.seed, cross_fit
                )
                self._trainers[key] = self._create_trainer(folds, options.use_cohort)
        return self._trainers[key]

    def _get_part_trainer(
        self, index: int, trainer: TableTrainer, use_cohort: bool
    ) -> tuple[TableTrainer, Array]:
        """Return a trainer on trials that share no subject with a part, and those trials."""
        assert self._validation_folds is not None
        if index not in self._part_trainers:
            side_folds = self._validation_folds.get_side_folds(self._calibration_trials)
            is_held_out = np.isin(side_folds, trainer.folds.held_out[index]).any(axis=1)
            trials = self._calibration_trials[~is_held_out]
            learnable_trials = self.dataset.select_learnable(trials)
            folds = TableFolds(self._table, learnable_trials, self.seed, cross_fit=False)
            self._part_trainers[index] = self._create_trainer(folds, use_cohort), trials
        return self._part_trainers[index]

    def _create_trainer(self, folds: TableFolds, use_cohort: bool) -> TableTrainer:
        return TableTrainer(self._table, self.dataset.oriented_scores, folds, self.seed, use_cohort)

    def _create_dev_trials(self, dev: Array) -> DevTrials:
        table = self._table
        trials = table.sort_trials(table.subsample_impostors(self.dataset.select_learnable(dev)))
        comparisons = TableComparisons(table, self.dataset.oriented_scores, trials)
        pairs = table.samples.pairs[trials]
        bootstrap = Bootstrap(table.samples.subjects, pairs.ravel(), self.seed)
        return DevTrials(table.name, comparisons, table.labels[trials], pairs, bootstrap)

    def _add_countermeasure(self, policy: Policy, trials: Array) -> Policy:
        column = self.dataset.roles.countermeasure
        if column is None:
            return policy
        genuine = self._table.labels[trials]
        is_attack = self._table.is_attack[trials]
        scores = self.dataset.oriented_scores[column][trials]
        line = fit_line(scores[genuine | is_attack], genuine[genuine | is_attack])
        if line is None:
            raise TrainingError(
                f"{self._table.name}: the countermeasure '{column}' needs training scores of "
                "genuine trials and of attacks, whose label is spoof"
            )
        source = FittedNode.from_node(create_column_node(column))
        llrs = self._compute_llrs(policy, trials)
        countermeasure = fit_countermeasure(source, line, llrs, scores, genuine, is_attack)
        return replace(policy, countermeasure=countermeasure)

    def _tighten_thresholds_for_attacks(self, policy: Policy) -> Policy:
        """Make each rate hold for attacks and for impostors separately, where both are opposed."""
        table, splits = self._table, self.dataset.splits
        if policy.countermeasure is not None:
            trials = self.dataset.find_attack_threshold_trials()
            trials = splits.fitting_trials if trials is None else trials
            trials = trials[table.labels[trials] | table.is_attack[trials]]
        elif self.dataset.pool_attacks:  # easy attacks must not lower the impostors' threshold
            trials = table.drop_attacks(splits.fitting_trials if splits.dev is None else splits.dev)
        else:
            return policy
        roc = Roc(self._compute_llrs(policy, trials), table.labels[trials])
        calibrations = dict(policy.calibrations)
        for pattern, calibration in policy.calibrations.items():
            if calibration.thresholds is not None:
                thresholds = tighten_thresholds(calibration.thresholds, [roc])
                calibrations[pattern] = calibration._replace(thresholds=thresholds)
        return replace(policy, calibrations=calibrations)

    def _compute_llrs(self, policy: Policy, trials: Array) -> Array:
        columns = self.dataset.oriented_scores
        return policy.score(
            TableComparisons(self._table, columns, trials, is_training=True)
        ).calibrated_llr


def _train_rule(node: Node, trainer: TableTrainer, options: RuleOptions) -> TrainedPolicy:
    trainer.require_samples(node)
    return train_policy(node, trainer, options.patterns, thresholds=options.fit_thresholds)


def _copy_thresholds(source: Policy, target: Policy) -> Policy:
    """Return `target` with the thresholds and the conflict limits of `source`."""
    calibrations = {}
    for pattern, source_calibration in source.calibrations.items():
        calibration = target.calibrations.get(pattern, source_calibration)
        calibrations[pattern] = calibration._replace(thresholds=source_calibration.thresholds)
    return replace(
        target, calibrations=calibrations, conflict_thresholds=source.conflict_thresholds
    )


def _can_use_cohort(dataset: ScoreDataset, nodes: Sequence[Node]) -> bool:
    """Whether a rule takes a cohort, and nearly all samples have scores against training ones."""
    table, samples = dataset.table, dataset.table.samples
    if not samples.ids or all(node.component.cohort == "unused" for node in nodes):
        return False
    training = table.drop_attacks(table.subsample_impostors(dataset.splits.fitting_trials))
    held_out = table.drop_attacks(table.subsample_impostors(dataset.splits.held_out_trials))
    training_samples = samples.list_samples(training)
    if np.isin(samples.subjects[samples.pairs[held_out]], samples.subjects[training_samples]).any():
        return False
    cohorts = select_cohort_ids(table, training_samples)
    coverage = find_cohort_coverage(table, np.concatenate([training, held_out]), cohorts)
    return bool((coverage.mean(axis=1) >= MIN_COHORT_COVERAGE).all())


def _list_observed_patterns(table: ScoreTable, sources: Sequence[Node]) -> list[Pattern]:
    """Return the empty set, and the most frequent sets of missing sources in the table."""
    is_missing = np.array([np.isnan(table.get_scores(source.method)) for source in sources])
    is_partial = is_missing.any(axis=0) & ~is_missing.all(axis=0)
    masks, counts = np.unique(is_missing.T[is_partial], axis=0, return_counts=True)
    frequent_masks = masks[np.argsort(-counts, kind="stable")[:MAX_PATTERN_COUNT]]
    spec_hashes = [source.spec_hash for source in sources]
    return [frozenset(), *(frozenset(compress(spec_hashes, mask)) for mask in frequent_masks)]


def _list_expected_patterns(sources: Sequence[Node]) -> list[Pattern]:
    """Return every set of missing sources; if they are many, those with one missing or one left."""
    count = len(sources)
    sizes = range(count) if 2**count <= MAX_PATTERN_COUNT else (0, 1, count - 1)
    spec_hashes = [source.spec_hash for source in sources]
    return [frozenset(subset) for size in sizes for subset in combinations(spec_hashes, size)]
