"""Applying gates, which veto a capture or ask for it again."""

import numpy as np

from multibio.contracts.errors import Reason
from multibio.contracts.sample import Array
from multibio.contracts.trials import REFERENCE, SIDES
from multibio.decision.trial_scores import TrialScores
from multibio.engine.comparisons import Comparisons
from multibio.graphs.fitted import FittedNode


def apply_gate(gate: FittedNode, source: Comparisons, scores: TrialScores) -> None:
    """Record in `scores` where `gate` vetoes either side, and where it does not pass one."""
    indices = np.arange(len(source))
    is_unassessed = np.zeros(len(source), bool)
    is_vetoed = np.zeros(len(source), bool)
    for side in SIDES:
        reasons = source.get_failure_reasons(gate, indices, side)
        is_vetoed |= reasons == Reason.VETOED
        is_unassessed |= find_unassessed(gate, reasons, side)
    scores.missing_evidence[gate.name] = is_unassessed
    scores.vetoes[gate.name] = is_vetoed
    scores.vetoed |= is_vetoed


def find_unassessed(gate: FittedNode, failure_reasons: Array, side: int) -> Array:
    """Return which of some captures get no decision, by the reasons why `gate` failed on them.

    A reference may lack a gate's inputs, as a passport photograph does.
    """
    if not gate.component.mandatory:
        return failure_reasons == Reason.LOW_QUALITY
    tolerated_reasons = ["", Reason.VETOED, *([Reason.MISSING] if side == REFERENCE else [])]
    return ~np.isin(failure_reasons, tolerated_reasons)
