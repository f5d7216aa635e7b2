"""Acquisition in steps: an undecided selector asks for an input that the probe lacks."""

import numpy as np

from multibio.contracts.sample import Array
from multibio.contracts.trials import PROBE, REFERENCE, Evidence
from multibio.decision.trial_scores import NextInputs
from multibio.engine.comparisons import Comparisons
from multibio.engine.scoring import ScoreObserver
from multibio.graphs.fitted import FittedNode


def create_next_input_observer(
    source: Comparisons, result: NextInputs, observer: ScoreObserver | None
) -> ScoreObserver:
    """Return an observer that fills `result` from the detail `undecided`, and calls `observer`."""

    def record_selection(node: FittedNode, indices: Array, evidence: Evidence) -> None:
        if node.kind == "selector" and "undecided" in evidence.details:
            names = _find_next_inputs(source, node, indices, evidence.details["branch"])
            has_next = names != ""
            result.names[indices[has_next]] = names[has_next]
            result.is_awaited[indices] |= has_next & evidence.details["undecided"]
        if observer:
            observer(node, indices, evidence)

    return record_selection


def _find_next_inputs(
    source: Comparisons, selector: FittedNode, indices: Array, branches: Array
) -> Array:
    """Return the first input after each trial's branch that only its reference has, or ""."""
    names = np.full(len(indices), "", object)
    for branch, branch_node in enumerate(selector.filter_inputs("score")):
        for node in branch_node.walk():
            if node.kind == "input":
                can_ask = (names == "") & (branches < branch)
                can_ask &= source.side_has_inputs(node, indices, REFERENCE)
                can_ask &= ~source.side_has_inputs(node, indices, PROBE)
                names[can_ask] = node.method
    return names
