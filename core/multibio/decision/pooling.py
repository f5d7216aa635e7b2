"""Comparing attempts of several samples, at one false match rate for the whole attempt.

In each channel, every selected probe is scored against every reference, and the pooler turns
those ratios into one. The best pair then stands for the channel in the graph, and the difference
between the pooled ratio and that pair's is added to the result.
"""

from typing import Any, NamedTuple

import numpy as np

from multibio.contracts.pooling import Pooler
from multibio.contracts.sample import Array
from multibio.contracts.trials import PROBE, REFERENCE
from multibio.decision.channels import Channel
from multibio.decision.frame_selection import FrameSelector
from multibio.decision.policy import Policy
from multibio.engine.attempts import PADDING
from multibio.engine.comparisons import Comparisons, TrialSide
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.pooled_comparisons import ChannelPairs, PooledComparisons, PooledTemplates
from multibio.engine.samples import SampleStore
from multibio.engine.source import find_unique_rows
from multibio.graphs.fitted import FittedNode

SAME_INSTANCE_LLR = 0.0
"""Two probes above it count as one instance, so that their evidence is not counted twice."""
MAX_INSTANCE_COUNT = 10
"""For an input whose components declare none."""


class Attempts[Side: TrialSide](NamedTuple):
    """The attempts of one side of some trials."""

    samples: Side
    rows: Array
    """Shaped (attempts, captures), and padded with -1."""


def compare_attempts(
    policy: Policy, references: Attempts[Any], probes: Attempts[SampleStore], pairs: Array
) -> Comparisons:
    """Return the source of scores for `pairs` of (reference attempt, probe attempt)."""
    reference_rows = references.rows[pairs[:, REFERENCE]]
    probe_rows = probes.rows[pairs[:, PROBE]]
    if reference_rows.shape[1] == probe_rows.shape[1] == 1:
        row_pairs = np.hstack([reference_rows, probe_rows])
        return Comparisons(probes.samples, row_pairs, references.samples)
    pooler = probes.samples.catalog.load_pooler(policy.pooler)
    channel_pairs = [
        _ChannelPooling(policy, channel, pooler, references, probes).pool_trials(pairs)
        for channel in policy.channels
    ]
    return PooledComparisons(probes.samples, channel_pairs, references.samples)


def select_probe_rows(policy: Policy, probes: Attempts[SampleStore]) -> Array:
    """Return the rows that `compare_attempts` uses of some probe attempts."""
    if probes.rows.shape[1] == 1:
        return probes.rows.ravel()
    pooler = probes.samples.catalog.load_pooler(policy.pooler)
    selections = [
        FrameSelector(probes.samples, channel, pooler, PROBE, False).select_rows(probes.rows)
        for channel in policy.channels
    ]
    return np.setdiff1d(np.hstack(selections), PADDING)


class _ChannelPooling:
    def __init__(
        self,
        policy: Policy,
        channel: Channel,
        pooler: Pooler,
        references: Attempts[Any],
        probes: Attempts[SampleStore],
    ) -> None:
        self._policy = policy
        self._channel = channel
        self._pooler = pooler
        self._references = references
        self._probes = probes
        self._probe_selector = FrameSelector(probes.samples, channel, pooler, PROBE, False)

    def pool_trials(self, pairs: Array) -> ChannelPairs:
        reference_attempts, reference_indices = find_unique_rows(pairs[:, REFERENCE])
        probe_attempts, probe_indices = find_unique_rows(pairs[:, PROBE])
        references = self._select_references(self._references.rows[reference_attempts])
        probes = self._probe_selector.select_rows(self._probes.rows[probe_attempts])
        trial_references = references[reference_indices]
        trial_probes = probes[probe_indices]
        if references.shape[1] == probes.shape[1] == 1:
            return ChannelPairs.from_single_rows(
                self._channel.inputs, trial_references, trial_probes
            )

        instances, templates = self._relate_probes(probes, references.shape[1])
        llrs = self._score_grid(self._references.samples, trial_references, trial_probes, templates)
        # The ratios' tail sets the temperature at which a mean of likelihood ratios holds the rate.
        tail_scale = self._policy.full_evidence_thresholds.tail_scale
        instance_count = self._channel.instance_count or MAX_INSTANCE_COUNT
        pooled = self._pooler.pool(llrs / tail_scale, instances[probe_indices], instance_count)
        return ChannelPairs.from_grid(
            self._channel.inputs,
            trial_references,
            trial_probes,
            llrs,
            tail_scale * pooled,
            templates,
        )

    def _select_references(self, attempts: Array) -> Array:
        samples = self._references.samples
        if not isinstance(samples, SampleStore):  # a gallery's were selected at enrolment
            return attempts
        selector = FrameSelector(samples, self._channel, self._pooler, REFERENCE, False)
        return selector.select_rows(attempts)

    def _score_grid(
        self,
        reference_side: TrialSide,
        references: Array,
        probes: Array,
        templates: PooledTemplates,
    ) -> Array:
        """Return the channel's own ratios, shaped (trials, references, probes)."""
        grid = np.stack(np.broadcast_arrays(references[:, :, None], probes[:, None]), axis=-1)
        is_pair = (grid != PADDING).all(axis=-1)
        pairs = ChannelPairs.from_single_rows(self._channel.inputs, *np.hsplit(grid[is_pair], 2))
        source = PooledComparisons(
            self._probes.samples, [pairs._replace(templates=templates)], reference_side
        )
        other_inputs = self._policy.output.modalities - self._channel.inputs
        llrs = np.full(is_pair.shape, np.nan)
        llrs[is_pair] = self._policy.score_without(source, other_inputs, np.arange(len(source))).llr
        return llrs

    def _relate_probes(self, probes: Array, reference_count: int) -> tuple[Array, PooledTemplates]:
        """Compare each attempt's probes with each other. Return their instances and templates."""
        needs_instances = self._channel.instance_count != 1 and reference_count > 1
        poolable_matchers = [node for node in self._channel.matchers if node.component.poolable]
        if probes.shape[1] == 1 or not (needs_instances or poolable_matchers):
            return np.zeros(probes.shape, int), {}
        samples = self._probes.samples
        llrs = self._score_grid(samples, probes, probes, {})

        is_distinct = llrs <= SAME_INSTANCE_LLR
        for name in self._channel.inputs if needs_instances else ():
            positions = samples.get_positions(name)[probes]
            are_stated = (positions[:, :, None] != b"") & (positions[:, None] != b"")
            np.copyto(is_distinct, positions[:, :, None] != positions[:, None], where=are_stated)
        is_padding = probes == PADDING
        is_distinct |= is_padding[:, :, None] | is_padding[:, None]
        instances = _label_components(~is_distinct) * ~is_padding * needs_instances

        thresholds = self._policy.full_evidence_thresholds
        is_match = llrs >= thresholds.get_threshold(thresholds.lowest_fmr)
        templates: PooledTemplates = {}
        for matcher in poolable_matchers:
            with wrap_component_errors(matcher, "pooling"):
                templates[matcher.fitted_hash] = self._pool_templates(matcher, probes, is_match)
        return instances, templates

    def _pool_templates(
        self, matcher: FittedNode, probes: Array, is_match: Array
    ) -> dict[int, Array]:
        """Pool each frame's template with those of the frames that match it, and no others."""
        pooled_by_row = {}
        for attempt, frame in np.argwhere(is_match.any(axis=2)):
            rows = np.union1d(probes[attempt, is_match[attempt, frame]], probes[attempt, frame])
            templates, indices = self._probes.samples.get_templates(matcher, rows)
            if (indices >= 0).all():
                weights = self._probe_selector.measure_qualities(rows)
                pooled = matcher.component.pool(templates, weights / weights.sum())
                pooled_by_row[int(probes[attempt, frame])] = pooled
        return pooled_by_row


def _label_components(is_linked: Array) -> Array:
    """Number the connected components of each of some graphs, shaped (graphs, nodes, nodes)."""
    node_count = is_linked.shape[1]
    is_linked = is_linked | is_linked.transpose(0, 2, 1) | np.eye(node_count, dtype=bool)
    first_nodes = np.linalg.matrix_power(is_linked, node_count).argmax(axis=2)
    is_first = first_nodes == np.arange(node_count)
    return np.take_along_axis(is_first.cumsum(axis=1) - 1, first_nodes, axis=1)
