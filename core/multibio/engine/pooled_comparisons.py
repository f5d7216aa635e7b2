"""The source of scores for trials between attempts, in which each channel has its own best pair."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from multibio.contracts.components import Templates
from multibio.contracts.sample import Array
from multibio.contracts.trials import PROBE
from multibio.engine.comparisons import Comparisons, TrialSide
from multibio.engine.samples import SampleStore
from multibio.engine.stacking import stack_templates
from multibio.graphs.fitted import FittedNode

type PooledTemplates = dict[str, dict[int, Array]]
"""By a matcher's `fitted_hash` and a probe's row, the template that replaces the probe's own."""


class ChannelPairs(NamedTuple):
    """What some inputs, which are processed together, contribute to each trial."""

    inputs: frozenset[str]
    references: Array
    """The rows that count, shaped (trials, references) and padded with -1."""
    probes: Array
    llrs: Array
    """Shaped (trials, references, probes). NaN if there is only one pair."""
    best_pairs: Array
    offsets: Array
    """The pooled log-likelihood ratio minus that of the best pair."""
    templates: PooledTemplates

    @classmethod
    def from_single_rows(
        cls, inputs: frozenset[str], references: Array, probes: Array
    ) -> ChannelPairs:
        llrs = np.full((len(probes), 1, 1), np.nan)
        pairs = np.hstack([references, probes])
        return cls(inputs, references, probes, llrs, pairs, np.zeros(len(probes)), {})

    @classmethod
    def from_grid(
        cls,
        inputs: frozenset[str],
        references: Array,
        probes: Array,
        llrs: Array,
        pooled_llrs: Array,
        templates: PooledTemplates,
    ) -> ChannelPairs:
        trials = np.arange(len(llrs))
        best_cells = np.nan_to_num(llrs, nan=-np.inf).reshape(len(llrs), -1).argmax(axis=1)
        best_references, best_probes = np.unravel_index(best_cells, llrs.shape[1:])
        pairs = np.column_stack([references[trials, best_references], probes[trials, best_probes]])
        offsets = np.nan_to_num(pooled_llrs - llrs[trials, best_references, best_probes])
        return cls(inputs, references, probes, llrs, pairs, offsets, templates)


class PooledComparisons(Comparisons):
    def __init__(
        self, samples: SampleStore, channels: Sequence[ChannelPairs], references: TrialSide
    ) -> None:
        super().__init__(samples, channels[0].best_pairs, references)
        self.channels = channels

    def get_pairs(self, node: FittedNode) -> Array:
        channel = self._find_channel(node)
        return channel.best_pairs if channel else self.pairs

    def _get_side_templates(
        self, matcher: FittedNode, rows: Array, side: int
    ) -> tuple[Templates, Array]:
        channel = self._find_channel(matcher)
        pooled = channel and channel.templates.get(matcher.fitted_hash)
        if side != PROBE or not pooled:
            return super()._get_side_templates(matcher, rows, side)
        (outputs,) = self.samples.get_outputs([matcher], rows)
        return stack_templates(list(map(pooled.get, rows.tolist(), outputs, strict=True)))

    def _find_channel(self, node: FittedNode) -> ChannelPairs | None:
        return next((item for item in self.channels if node.modalities <= item.inputs), None)
