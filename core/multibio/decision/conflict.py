"""Total conflict: one fused source is certain of a match, and another of a non-match.

One of them has then failed or been attacked, so the fused score cannot be trusted.
"""

from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.engine.scoring import ScoringPass
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Node

CERTAINTY_LLR = np.log(1e4)
"""The magnitude of the log-likelihood ratio from which one source counts as certain."""


class ConflictThresholds(NamedTuple):
    """The scores beyond which one source of the last fusion is certain of each class."""

    source: FittedNode
    impostor: float
    genuine: float

    @classmethod
    def from_calibration(
        cls, source: FittedNode, slope: float, offset: float
    ) -> ConflictThresholds:
        return cls(source, (-CERTAINTY_LLR - offset) / slope, (CERTAINTY_LLR - offset) / slope)


def find_fused_sources[N: Node](output: N) -> list[N]:
    """Return the sources of a graph's last belief fuser. A selector does not run all of its own.

    A decision-level rule is left out too, since its quorum settles any disagreement.
    """
    sources = output.filter_inputs("score")
    if len(sources) == 1 and output.kind != "model":
        return find_fused_sources(sources[0])
    return sources if output.kind == "belief_fuser" and not output.quorum else []


def detect_conflicts(
    source_thresholds: tuple[ConflictThresholds, ...], scoring: ScoringPass, indices: Array
) -> Array:
    """Return which of the trials at `indices` are in total conflict."""
    is_certain_impostor = np.zeros(len(indices), bool)
    is_certain_genuine = np.zeros(len(indices), bool)
    for thresholds in source_thresholds:
        scores = scoring.get_scores(thresholds.source, indices)
        is_certain_impostor |= scores <= thresholds.impostor
        is_certain_genuine |= scores >= thresholds.genuine
    return is_certain_impostor & is_certain_genuine
