"""Scoring one input of a graph by itself, as if all other inputs were missing.

A policy has a calibration for that pattern, which gives the input's own log-likelihood ratio.
"""

from collections.abc import Iterable

import numpy as np

from multibio.contracts.errors import InputError, suggest_name
from multibio.contracts.sample import Array
from multibio.decision.patterns import Pattern, create_pattern
from multibio.engine.scoring import ScoringPass
from multibio.engine.source import ScoreSource
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Node


def find_separable_inputs(output: Node) -> list[str]:
    """Return the inputs with a matcher of their own. The others reach matchers only when fused."""
    matcher_inputs = {matcher.modalities for matcher in output.matchers}
    return [name for name in sorted(output.modalities) if {name} in matcher_inputs]


def validate_required_inputs(names: Iterable[str], output: Node) -> None:
    """Raise `InputError` unless the graph of `output` can score each of `names` by itself."""
    for name in names:
        if name not in output.modalities:
            hint = suggest_name(name, output.modalities)
            raise InputError(f"no matcher has an input named '{name}' to require; {hint}")
        if name not in find_separable_inputs(output):
            raise InputError(
                f"input '{name}' cannot be required: it reaches matchers only fused with another "
                "input, so it has no score of its own. Use a graph with a matcher for each "
                "required input, or omit --require: a fused image needs all its inputs anyway"
            )
        if not _can_score_alone(output, name):
            raise InputError(
                f"input '{name}' cannot be required: '{output.name}' needs several sources to "
                "accept, so it gives no score from one input. Omit --require: the rule `all` "
                "makes each of its own sources mandatory"
            )


def _can_score_alone(node: Node, input_name: str) -> bool:
    if not node.per_trial:
        return node.modalities == {input_name}
    sources = node.filter_inputs("score")
    return sum(_can_score_alone(source, input_name) for source in sources) >= (node.quorum or 1)


class RestrictedScoringPass(ScoringPass):
    """A scoring pass that runs no node whose matchers are all disabled or skipped.

    Unlike a disabled matcher, a skipped one counts as missing only if a node requests its scores.
    So a selector that skips it again keeps its calibration.
    """

    def __init__(
        self, source: ScoreSource, disabled_matchers: Pattern, skipped_matchers: Pattern
    ) -> None:
        super().__init__(source, disabled_matchers)
        self._unavailable_matchers = disabled_matchers | skipped_matchers

    def get_scores(self, node: FittedNode, indices: Array) -> Array:
        matcher_hashes = create_pattern(node.matchers)
        if not matcher_hashes <= self._unavailable_matchers:
            return super().get_scores(node, indices)
        for matcher_hash in matcher_hashes:
            self._failed_masks[matcher_hash][indices] = True
        return np.full(len(indices), np.nan)
