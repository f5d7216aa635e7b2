"""Decision-level fusion: a trial is accepted if k of its n sources accept it.

At least k sources reach a threshold exactly if the k-th highest score does. So that score is the
fused one, and the policy's single threshold on it is every source's threshold.
"""

from abc import abstractmethod
from typing import Literal

import numpy as np
from pydantic import Field

from multibio import Array, BeliefFuser, Evidence, GraphError, State, Trials
from multibio.toolkit.curves import evaluate_curve
from multibio.toolkit.fmr_curves import compute_max_neg_log_fmr, fit_neg_log_fmr_curve
from multibio.toolkit.scaling import drop_missing
from multibio.toolkit.subsets import require_both_classes

KNOT_STEP_NEG_LOG_FMR = 0.25
"""It is constant, so that tied scores get the same value in every fold."""


class VotingRule(BeliefFuser):
    """The base class of the decision-level rules."""

    normalization: Literal["fmr", "none"] = "fmr"
    """Whether all sources decide at one false match rate, or at one score."""

    @abstractmethod
    def get_quorum(self, source_count: int) -> int: ...

    @property
    def learns(self) -> bool:
        return self.normalization != "none"

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        require_both_classes(genuine)
        curves = []
        for source_scores in trials.scores[~genuine].T:
            scores, score_weight = drop_missing(source_scores, weight[~genuine])
            levels = np.arange(0, compute_max_neg_log_fmr(score_weight), KNOT_STEP_NEG_LOG_FMR)
            curves.append(fit_neg_log_fmr_curve(scores, score_weight, levels))
        return {"curves": curves}

    def fuse(self, trials: Trials) -> Evidence:
        if not self.learns:
            return Evidence(self._select_deciding_scores(trials.scores.T))
        neg_log_fmrs = np.array(
            list(map(evaluate_curve, self.state["curves"], trials.scores.T, strict=True))
        )
        fmrs = np.exp(-np.maximum(neg_log_fmrs, 0))
        details = {f"source_{number}_fmr": fmr for number, fmr in enumerate(fmrs, 1)}
        return Evidence(self._select_deciding_scores(neg_log_fmrs), details)

    def _select_deciding_scores(self, scores: Array) -> Array:
        """The k-th highest of `scores`, shaped (sources, trials); NaN if fewer are present."""
        quorum = self.get_quorum(len(scores))
        if quorum > len(scores):
            raise GraphError(f"k={quorum} is more than its {len(scores)} source(s)")
        return -np.sort(-scores, axis=0)[quorum - 1]  # NaN sorts last


class AllOf(VotingRule):
    """Accepts if every source does (AND). With a source absent, it gives no score."""

    def get_quorum(self, source_count: int) -> int:
        return source_count


class AnyOf(VotingRule):
    """Accepts if at least one source does (OR)."""

    def get_quorum(self, source_count: int) -> int:
        return 1


class KOfN(VotingRule):
    """Accepts if at least `k` sources do. With fewer present, it gives no score."""

    k: int | None = Field(None, ge=1)
    """How many sources must accept; by default more than half of all, present or not."""

    def get_quorum(self, source_count: int) -> int:
        return self.k or source_count // 2 + 1
