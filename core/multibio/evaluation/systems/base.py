"""The interface between the runner and the systems that it evaluates."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.decision.decisions import decide_trials
from multibio.decision.policy import Policy
from multibio.decision.trial_scores import TrialScores
from multibio.engine.source import ScoreSource
from multibio.evaluation.sources.base import Block
from multibio.graphs.graph import Node
from multibio.metrics.training_summary import HeldOutMetrics


class TrainingResult(NamedTuple):
    """What one repeat's training measured on held-out subjects."""

    held_out: HeldOutMetrics
    thresholds: Mapping[float, float]
    """By false match rate, for a trial with complete evidence."""

    @classmethod
    def from_policy(
        cls, policy: Policy, held_out: HeldOutMetrics, fmrs: Iterable[float]
    ) -> TrainingResult:
        return cls(
            held_out, {fmr: policy.full_evidence_thresholds.get_threshold(fmr) for fmr in fmrs}
        )


@dataclass(frozen=True, eq=False)
class BlockResult:
    """A system's output for a block of trials."""

    scores: Array
    """For curves, comparisons and scores.csv. Higher is more genuine, and NaN is no score."""
    calibrated_llrs: Array
    """Before any gate or conflict, for ablations."""
    outcomes: Mapping[float, Array] = field(default_factory=dict)
    """By false match rate, each trial's `Outcome` at the trained threshold."""
    flag_counts: Mapping[str, int] = field(default_factory=dict)
    """The counts under `doubts` in metrics.json."""


def decide_block(policy: Policy, scores: TrialScores, fmrs: Iterable[float]) -> BlockResult:
    """Make every decision that an evaluation or a saved rule reports."""
    outcomes = {}
    is_withheld = np.zeros(len(scores.calibrated_llr), bool)
    for fmr in fmrs:
        decisions = decide_trials(policy, scores, fmr)
        outcomes[fmr] = decisions.outcomes
        is_withheld |= decisions.withheld
    flags = {"unfamiliar": is_withheld, "conflict": scores.conflict, "vetoed": scores.vetoed}
    doubts = {name: int(np.count_nonzero(mask)) for name, mask in flags.items()}
    return BlockResult(scores.llr, scores.calibrated_llr, outcomes, doubts)


class System[TrainingData, Comparisons = ScoreSource](ABC):
    """Something that gives a score to each trial of a `TrialSource` of the same types."""

    name: str
    end_nodes: Sequence[Node] = ()
    """The output node, and then the gates and the guards, if it is a graph."""
    notes: Sequence[str] = ()
    deployed_fmr: float | None = None
    """The false match rate at which it decides, if it is a stored model."""
    is_optional = False
    """If so, it is left out with a note when it has no scores, and the run continues."""

    @abstractmethod
    def train(self, data: TrainingData, fmrs: Sequence[float]) -> TrainingResult | None:
        """Train for the next repeat. Return None if that gives no thresholds."""

    @abstractmethod
    def score(self, block: Block[Comparisons], fmrs: Sequence[float]) -> BlockResult:
        """Score the block, and decide it at each of `fmrs`."""

    def create_ablated(self, output: Node) -> System[TrainingData, Comparisons] | None:
        """Return a system that fits `output`, this one's less a source, if it can be ablated."""
        return None

    def describe(self) -> Json:
        """Return its keys in metrics.json other than error rates, once all trials are scored."""
        return {}
