"""The matchers' scores for a list of trials, computed on demand and once each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from typing import Any, Protocol

import numpy as np

from multibio.contracts.components import Templates
from multibio.contracts.sample import Array
from multibio.contracts.trials import PROBE, REFERENCE, SIDES, Cohort, has_equal_values
from multibio.datasets.positions import are_different
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.extraction import SampleFailure
from multibio.engine.samples import SampleStore
from multibio.engine.source import LazyArray, find_unique_rows, validate_scores
from multibio.engine.stacking import stack_vectors
from multibio.graphs.fitted import FittedNode
from multibio.io.files import hash_repr

COMPARISONS_PER_TASK = 4096
TEMPLATES_PER_TILE = 2048
"""The maximum number of templates of one side that are in memory at once."""
PROBES_PER_GROUP = 16
"""Probes that are compared consecutively, so that their templates stay in the CPU's cache."""


class TrialSide(Protocol):
    """The samples of one side of some trials: a `SampleStore`, or a gallery's enrolled samples."""

    @property
    def ids(self) -> Array: ...

    def has_inputs(self, node: FittedNode) -> Array: ...

    def get_content_hash(self, row: int) -> str: ...

    def get_positions(self, input_name: str) -> Array:
        """Return each row's stated position as bytes, which are empty if it has none."""

    def get_outputs(self, nodes: Sequence[FittedNode], rows: Array) -> list[list[Any]]: ...

    def get_templates(self, matcher: FittedNode, rows: Array) -> tuple[Templates, Array]: ...

    def list_failures(self, nodes: Sequence[FittedNode], row: int) -> list[SampleFailure]: ...

    def get_cohort_scores(
        self, key: str, rows: Array, compute: Callable[[Array], Array]
    ) -> tuple[Array, Array]: ...


class Comparisons:
    """The `ScoreSource` for `pairs` of (reference row, probe row). Graphs can share it.

    The probes are rows of `samples`. So are the references, unless `references` is given.
    """

    def __init__(
        self, samples: SampleStore, pairs: Array, references: TrialSide | None = None
    ) -> None:
        self.samples = samples
        self.pairs = pairs
        self.sides: tuple[TrialSide, TrialSide] = (references or samples, samples)
        self._has_one_store = self.sides[REFERENCE] is samples
        self._scores: dict[str, LazyArray] = defaultdict(lambda: LazyArray(len(pairs)))

    def __len__(self) -> int:
        return len(self.pairs)

    def get_scores(self, matcher: FittedNode, indices: Array) -> Array:
        compute = partial(self._compute_scores, matcher)
        return self._scores[matcher.fitted_hash].get(indices, compute)

    def get_pairs(self, node: FittedNode) -> Array:
        """Return the rows on which a per-sample node runs in each trial."""
        return self.pairs

    def has_inputs(self, matcher: FittedNode, indices: Array) -> Array:
        references, probes = (self.side_has_inputs(matcher, indices, side) for side in SIDES)
        return references & probes

    def side_has_inputs(self, node: FittedNode, indices: Array, side: int) -> Array:
        return self.sides[side].has_inputs(node)[self.get_pairs(node)[indices, side]]

    def has_other_position(self, matcher: FittedNode, pairs: Array) -> Array:
        """Return which `pairs` of rows state two different instances, which are not compared."""
        is_different = np.zeros(len(pairs), bool)
        for name in matcher.modalities if matcher.instance_count != 1 else ():
            probes = self.samples.get_positions(name)
            if probes.any():
                references = self.sides[REFERENCE].get_positions(name)
                is_different |= are_different(references[pairs[:, 0]], probes[pairs[:, 1]])
        return is_different

    def get_ids(self, indices: Array) -> Array:
        return np.array([self.sides[side].ids[self.pairs[indices, side]] for side in SIDES])

    def get_qualities(self, nodes: Sequence[FittedNode], indices: Array) -> Array:
        matrices = []
        for node in nodes:
            references, reference_indices = self.get_outputs(node, indices, REFERENCE)
            probes, probe_indices = self.get_outputs(node, indices, PROBE)
            vectors = stack_vectors(references + probes, node.vector_length)
            matrices.append(vectors[[reference_indices, probe_indices + len(references)]])
        return np.concatenate(matrices, axis=2)

    def get_outputs(self, node: FittedNode, indices: Array, side: int) -> tuple[list[Any], Array]:
        """Return a node's output for each distinct sample of one side, and each trial's index."""
        rows, output_indices = find_unique_rows(self.get_pairs(node)[indices, side])
        (outputs,) = self.sides[side].get_outputs([node], rows)
        return outputs, output_indices

    def get_failure_reasons(self, node: FittedNode, indices: Array, side: int) -> Array:
        """Return the `Reason` why `node` failed on each trial's sample of one side, or ""."""
        outputs, output_indices = self.get_outputs(node, indices, side)
        reasons = [output.reason if isinstance(output, SampleFailure) else "" for output in outputs]
        return np.array(reasons)[output_indices]

    def get_cohort(self, node: FittedNode, source_index: int, indices: Array, side: int) -> Cohort:
        matcher = node.filter_inputs("score")[source_index]
        cohort = node.cohorts[source_index][side]
        rows, row_indices = find_unique_rows(self.get_pairs(matcher)[indices, side])
        scores, score_indices = self.sides[side].get_cohort_scores(
            compute_cohort_key(node, source_index, side),
            rows,
            partial(self._compare_with_cohort, matcher, cohort, side),
        )
        return Cohort(scores.reshape(len(scores), len(cohort)), score_indices[row_indices])

    def _compute_scores(self, matcher: FittedNode, indices: Array) -> Array:
        scores = np.full(len(indices), np.nan)
        pairs = self.get_pairs(matcher).take(indices, axis=0)
        tiles = _split_into_tiles(pairs) if self._has_one_store else [np.arange(len(pairs))]
        for tile in tiles:
            tile_pairs = pairs.take(tile, axis=0)
            references, reference_indices = self._get_templates(matcher, tile_pairs, REFERENCE)
            probes, probe_indices = self._get_templates(matcher, tile_pairs, PROBE)
            is_comparable = (reference_indices >= 0) & (probe_indices >= 0)
            is_comparable &= ~self.has_other_position(matcher, tile_pairs)
            if self._has_one_store:  # identical files would inflate the genuine scores
                for name in matcher.modalities:
                    content_ids = self.samples.get_content_ids(name)
                    is_comparable &= ~has_equal_values(content_ids, tile_pairs)
            template_pairs = np.column_stack([reference_indices, probe_indices])[is_comparable]
            scores[tile[is_comparable]] = self._compare(matcher, references, probes, template_pairs)
        return scores

    def _get_templates(
        self, matcher: FittedNode, pairs: Array, side: int
    ) -> tuple[Templates, Array]:
        """Return templates, and for each of `pairs` the index of its `side` in them or -1."""
        rows, row_indices = find_unique_rows(pairs[:, side])
        templates, template_indices = self._get_side_templates(matcher, rows, side)
        return templates, template_indices[row_indices]

    def _get_side_templates(
        self, matcher: FittedNode, rows: Array, side: int
    ) -> tuple[Templates, Array]:
        return self.sides[side].get_templates(matcher, rows)

    def _compare_with_cohort(
        self, matcher: FittedNode, cohort: Templates, side: int, rows: Array
    ) -> Array:
        """Return scores shaped (rows, cohort members), with NaN for a row without a template."""
        scores = np.full((len(rows), len(cohort)), np.nan)
        for start in range(0, len(rows), TEMPLATES_PER_TILE):
            tile_rows = rows[start : start + TEMPLATES_PER_TILE]
            templates, template_indices = self.sides[side].get_templates(matcher, tile_rows)
            has_template = np.flatnonzero(template_indices >= 0)
            grid = np.meshgrid(template_indices[has_template], range(len(cohort)), indexing="ij")
            pairs = np.reshape(grid, (2, -1)).T
            if side == REFERENCE:
                tile_scores = self._compare(matcher, templates, cohort, pairs)
            else:
                tile_scores = self._compare(matcher, cohort, templates, pairs[:, ::-1])
            scores[start + has_template] = tile_scores.reshape(len(has_template), len(cohort))
        return scores

    def _compare(
        self, matcher: FittedNode, references: Templates, probes: Templates, pairs: Array
    ) -> Array:
        cache = self.samples.cache
        if cache is None or len(pairs) <= COMPARISONS_PER_TASK:
            return self._compare_in_tasks(matcher, references, probes, pairs)
        key = cache.compute_result_key(matcher, references, probes, pairs)
        scores = cache.get(key)
        if scores is None:
            scores = self._compare_in_tasks(matcher, references, probes, pairs)
            cache.put({key: scores})
        return scores

    def _compare_in_tasks(
        self, matcher: FittedNode, references: Templates, probes: Templates, pairs: Array
    ) -> Array:
        probe_groups = (pairs[:, PROBE] // PROBES_PER_GROUP).astype(np.int16)  # for a radix sort
        order = np.argsort(probe_groups, kind="stable")
        task_count = max(ceil(len(pairs) / COMPARISONS_PER_TASK), 1)
        task_scores = self.samples.workers.distribute(
            f"Comparing with {matcher.method}",
            partial(_compare_pairs, matcher, references, probes),
            np.array_split(pairs.take(order, axis=0).astype(np.int64), task_count),
            task_count,
        )
        scores = np.empty(len(pairs))
        scores[order] = np.concatenate(list(task_scores))
        return scores


def compute_cohort_key(node: FittedNode, source_index: int, side: int) -> str:
    """Return the key under which a sample's scores against one cohort of `node` are stored."""
    return hash_repr(node.filter_inputs("score")[source_index].fitted_hash, node.cohort_hash, side)


def _compare_pairs(
    matcher: FittedNode, references: Templates, probes: Templates, pairs: Array
) -> Array:
    if not len(pairs):
        return np.empty(0)
    with wrap_component_errors(matcher, "comparing"):
        raw_scores = matcher.component.compare_pairs(
            references, probes, np.ascontiguousarray(pairs)
        )
        scores = validate_scores(raw_scores, len(pairs))
    return -scores if matcher.component.direction == "distance" else scores


def _split_into_tiles(pairs: Array) -> list[Array]:
    """Return the indices of `pairs` in groups, with at most `TEMPLATES_PER_TILE` rows a side."""
    reference_tiles, probe_tiles = (
        find_unique_rows(pairs[:, side])[1] // TEMPLATES_PER_TILE for side in SIDES
    )
    tile_ids = probe_tiles * (reference_tiles.max() + 1) + reference_tiles
    order = np.argsort(tile_ids, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(tile_ids[order])) + 1)
