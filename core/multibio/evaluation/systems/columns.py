"""A column of precomputed scores as a system."""

from collections.abc import Sequence

import numpy as np

from multibio.contracts.sample import Json
from multibio.datasets.scores.dataset import ScoreDataset
from multibio.decision.thresholds import fit_thresholds
from multibio.decision.trial_scores import Outcome
from multibio.engine.table_training import create_column_node
from multibio.evaluation.rule_training import RuleTrainer
from multibio.evaluation.sources.base import Block, MatcherScores
from multibio.evaluation.systems.base import BlockResult, System, TrainingResult
from multibio.graphs.fitted import FittedNode
from multibio.metrics.intervals import Bootstrap
from multibio.metrics.rates import Roc
from multibio.metrics.training_summary import HeldOutMetrics
from multibio.toolkit.logistic import fit_line


class ColumnSystem(System[RuleTrainer, MatcherScores]):
    """Its scores are not calibrated, so its thresholds are in the column's own units."""

    is_optional = True

    def __init__(self, name: str, is_distance: bool) -> None:
        self.name = name
        self._is_distance = is_distance
        self._node = FittedNode.from_node(create_column_node(name))
        self._thresholds: dict[float, float] = {}

    def train(self, data: RuleTrainer, fmrs: Sequence[float]) -> TrainingResult | None:
        """Choose thresholds as for a rule, on LLRs, and map them back to the column's scale."""
        table, trials = data.dataset.table, data.dataset.splits.threshold_trials
        if trials is None:
            return None
        trials = table.drop_attacks(table.subsample_impostors(trials))
        scores = data.dataset.oriented_scores[self.name][trials]
        genuine = table.labels[trials]
        pairs = table.samples.pairs[trials]
        held_out = HeldOutMetrics.from_roc(Roc(scores, genuine))
        slope, offset = fit_line(scores, genuine) or (1, 0)
        bootstrap = Bootstrap(table.samples.subjects, pairs.ravel(), data.seed)
        llr_thresholds = fit_thresholds(slope * scores + offset, genuine, pairs, bootstrap)
        self._thresholds = {
            fmr: (llr_thresholds.get_threshold(fmr) - offset) / slope for fmr in fmrs
        }
        return TrainingResult(held_out, self._thresholds)

    def score(self, block: Block[MatcherScores], fmrs: Sequence[float]) -> BlockResult:
        scores = block.comparisons.get_scores(self._node, np.arange(len(block.genuine)))
        outcomes = {}
        for fmr in fmrs:
            outcomes[fmr] = np.full(len(scores), Outcome.REJECT, np.int8)
            outcomes[fmr][scores >= self._thresholds[fmr]] = Outcome.ACCEPT
            outcomes[fmr][np.isnan(scores)] = Outcome.NONE
        return BlockResult(scores, scores, outcomes)

    def describe(self) -> Json:
        return {"direction": "distance" if self._is_distance else "similarity"}


def create_column_systems(dataset: ScoreDataset) -> list[ColumnSystem]:
    return [ColumnSystem(name, dataset.signs[name] < 0) for name in dataset.roles.score_columns]
