"""The per-trial half of the engine: each node requests the scores that it needs from its inputs."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from multibio.contracts.errors import InputError, PluginError
from multibio.contracts.sample import Array
from multibio.contracts.trials import SIDES, Cohort, Evidence, Trials
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.source import LazyArray, ScoreSource, validate_scores
from multibio.graphs.fitted import FittedNode

type ScoreObserver = Callable[[FittedNode, Array, Evidence], None]
"""Called with a node, the indices of some trials, and the node's result for them."""


class ScoringPass:
    """One evaluation of a graph's score nodes on the trials of `source`.

    `disabled_matchers` are the `spec_hash` values of matchers that are treated as missing.
    """

    def __init__(
        self,
        source: ScoreSource,
        disabled_matchers: frozenset[str] = frozenset(),
        observer: ScoreObserver | None = None,
    ) -> None:
        self.source = source
        self._disabled_matchers = disabled_matchers
        self._observer = observer or (lambda *_: None)
        self._scores: dict[str, LazyArray] = defaultdict(partial(LazyArray, len(source)))
        create_mask = partial(np.zeros, len(source), bool)
        self._requested_masks: dict[str, Array] = defaultdict(create_mask)
        self._failed_masks: dict[str, Array] = defaultdict(create_mask)

    def get_scores(self, node: FittedNode, indices: Array) -> Array:
        if node.per_trial:
            return self._scores[node.fitted_hash].get(indices, partial(self._run_node, node))
        if node.spec_hash in self._disabled_matchers:
            return np.full(len(indices), np.nan)
        scores = self.source.get_scores(node, indices)
        self._requested_masks[node.spec_hash][indices] = True
        self._failed_masks[node.spec_hash][indices] = np.isnan(scores)
        self._observer(node, indices, Evidence(scores))
        return scores

    def disable_matchers(self, matcher_hashes: frozenset[str]) -> ScoringPass:
        """Return a pass in which these matchers are disabled too."""
        if matcher_hashes <= self._disabled_matchers:
            return self
        return ScoringPass(self.source, self._disabled_matchers | matcher_hashes)

    def has_scored(self, matcher: FittedNode, indices: Array) -> Array:
        """Return where a node has requested the matcher's score, and got one."""
        is_requested = self._requested_masks[matcher.spec_hash][indices]
        return is_requested & ~self._failed_masks[matcher.spec_hash][indices]

    def is_missing(self, matcher: FittedNode, indices: Array) -> Array:
        """Return where the matcher is disabled, lacks an input, or was requested and failed."""
        if matcher.spec_hash in self._disabled_matchers:
            return np.ones(len(indices), bool)
        has_failed = self._failed_masks[matcher.spec_hash][indices]
        return has_failed | ~self.source.has_inputs(matcher, indices)

    def _run_node(self, node: FittedNode, indices: Array) -> Array:
        trials = NodeTrials(self, node, indices)
        with wrap_component_errors(node, "scoring"):
            evidence = to_evidence(node.component.run(trials))
            scores = validate_scores(evidence.score, len(indices))
            if node.kind != "selector":
                # No evidence is no score, whatever the plugin returns.
                scores[np.isnan(trials.scores).all(axis=1)] = np.nan
            elif "branch" not in evidence.details:
                raise PluginError("a selector must give each trial's `branch` among its details")
        self._observer(node, indices, Evidence(scores, evidence.details))
        slope, offset = node.scale
        return slope * scores + offset


def to_evidence(result: Array | Evidence) -> Evidence:
    return result if isinstance(result, Evidence) else Evidence(result)


class NodeTrials(Trials):
    """The trials at `indices`, as the component of `node` receives them."""

    def __init__(self, scoring: ScoringPass, node: FittedNode, indices: Array) -> None:
        self.scoring = scoring
        self._source = scoring.source
        self.node = node
        self.indices = indices

    @property
    def sources(self) -> int:
        return len(self.node.filter_inputs("score"))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: Array) -> Trials:
        return NodeTrials(self.scoring, self.node, self.indices[selection])

    def score(self, source: int) -> Array:
        return self.scoring.get_scores(self.node.filter_inputs("score")[source], self.indices)

    def ids(self) -> tuple[Array, Array]:
        references, probes = self._source.get_ids(self.indices)
        return references, probes

    def qualities(self) -> tuple[Array, Array]:
        quality_nodes = self.node.filter_inputs("quality")
        if not quality_nodes:
            raise InputError("it needs a quality node among its inputs")
        references, probes = self._source.get_qualities(quality_nodes, self.indices)
        return references, probes

    def ties(self) -> Array:
        """A quality describes the sources that share a graph input with it or, if none, all."""
        quality_nodes = self.node.filter_inputs("quality")
        shares_input = [
            [bool(source.modalities & quality.modalities) for quality in quality_nodes]
            for source in self.node.filter_inputs("score")
        ]
        vector_lengths = np.array([quality.vector_length for quality in quality_nodes], int)
        ties = np.array(shares_input, bool).repeat(vector_lengths, axis=1)
        return ties | ~ties.any(axis=0)

    def has_cohort(self, source: int) -> bool:
        return bool(self.node.cohorts and self.node.cohorts[source])

    def cohort(self, source: int) -> tuple[Cohort, Cohort]:
        if not self.has_cohort(source):
            raise InputError("it asks for a cohort, which it has not declared or cannot have")
        references, probes = (
            self._source.get_cohort(self.node, source, self.indices, side) for side in SIDES
        )
        return references, probes
