"""A gallery's samples in memory, as the reference side of comparisons."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched, groupby
from typing import Any

import numpy as np

from multibio.contracts.components import Templates
from multibio.contracts.sample import Array
from multibio.datasets.positions import POSITION_DTYPE, get_position_key
from multibio.engine.extraction import SampleFailure
from multibio.gallery.growable_array import GrowableArray
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Node
from multibio.storage.gallery.blocks import (
    SAMPLES_PER_BLOCK,
    Column,
    SampleBlock,
    SampleRow,
)
from multibio.verification.records import RecordLayout, decode_output, recover_output

CONTENT_HASH_DTYPE = "S24"
ABSENT = -1
"""The value index of a row whose record lacks a column."""
FIRST_FAILURE = -2
"""The value index of a row with the first distinct failure. Further ones count downwards."""


class EnrolledSamples:
    """A `TrialSide` that grows block by block."""

    def __init__(self, layout: RecordLayout, expected_size: int = 0) -> None:
        self.layout = layout
        create_array = partial(GrowableArray, expected_size)
        self._ids = create_array()
        self._content_hashes = create_array()
        self._input_masks = {name: create_array() for name in layout.policy.output.modalities}
        self._values = {key: create_array() for key in layout.engine_keys}
        self._value_indices = {key: create_array() for key in layout.engine_keys}
        """For each row, its index in `_values`, `ABSENT`, or a failure."""
        self._failures: list[SampleFailure] = []
        self._computed_outputs: dict[tuple[str, int], Any] = {}
        """By engine key and row, what was computed because the record lacks it."""

    @classmethod
    def from_samples(
        cls, layout: RecordLayout, samples: Iterable[SampleRow], expected_size: int = 0
    ) -> EnrolledSamples:
        enrolled = cls(layout, expected_size)
        for _, similar_samples in groupby(samples, key=lambda sample: set(sample.record)):
            for block_samples in batched(similar_samples, SAMPLES_PER_BLOCK, strict=False):
                enrolled.extend(SampleBlock.from_samples(block_samples))
        return enrolled

    def __len__(self) -> int:
        return self._ids.size

    @property
    def ids(self) -> Array:
        return self._ids.rows

    def extend(self, block: SampleBlock) -> None:
        row_count = len(block.subjects)
        for name, mask in self._input_masks.items():
            mask.extend(block.inputs.get(name, np.zeros(row_count, bool)))
        for key, name in self.layout.engine_keys.items():
            if name in block.columns:
                self._append_column(key, block.columns[name], row_count)
            else:
                self._value_indices[key].extend(np.full(row_count, ABSENT, np.int32))
        self._content_hashes.extend(np.array(block.content_hashes, CONTENT_HASH_DTYPE))
        self._ids.extend(np.array(block.subjects, object))  # last, since readers go by its size

    def select_rows(self, rows: Array) -> EnrolledSamples:
        """Return a copy of `rows`, so that comparing with them costs nothing for the others."""
        selection = EnrolledSamples(self.layout)
        selection._failures = self._failures
        selection._ids.extend(self.ids[rows])
        selection._content_hashes.extend(self._content_hashes.rows[rows])
        for name, mask in self._input_masks.items():
            selection._input_masks[name].extend(mask.rows[rows])
        for key in self._values:
            values = self._values[key].rows
            value_indices = self._value_indices[key].rows[rows]
            has_value = value_indices >= 0
            if isinstance(values, np.ndarray):
                selection._values[key].extend(values[value_indices[has_value]])
            else:
                selection._values[key].extend([values[index] for index in value_indices[has_value]])
            new_indices = np.where(has_value, np.cumsum(has_value) - 1, value_indices)
            selection._value_indices[key].extend(new_indices)
        return selection

    def has_inputs(self, node: Node) -> Array:
        row_count = len(self)
        masks = [self._input_masks[name].rows[:row_count] for name in node.modalities]
        return np.logical_and.reduce(masks)

    def get_content_hash(self, row: int) -> str:
        return self._content_hashes.rows[row].decode()

    def get_positions(self, input_name: str) -> Array:
        key = get_position_key(input_name)
        value_indices = self._value_indices[key].rows[: len(self)]
        positions = np.zeros(len(value_indices), POSITION_DTYPE)
        if (has_value := value_indices >= 0).any():
            values = np.asarray(self._values[key].rows)[value_indices[has_value]]
            positions[has_value] = values.view(POSITION_DTYPE)[:, 0]
        return positions

    def get_outputs(self, nodes: Sequence[FittedNode], rows: Array) -> list[list[Any]]:
        return [[self._get_output(node, row) for row in rows.tolist()] for node in nodes]

    def get_templates(self, matcher: FittedNode, rows: Array) -> tuple[Templates, Array]:
        key = matcher.fitted_hash
        return self._values[key].rows, np.maximum(self._value_indices[key].rows[rows], -1)

    def get_cohort_scores(
        self, key: str, rows: Array, compute: Callable[[Array], Array]
    ) -> tuple[Array, Array]:
        """A sample that was enrolled with another cohort is compared with this one on first use."""
        value_indices = self._value_indices[key].rows[rows]
        if (value_indices != ABSENT).all():
            return self._values[key].rows, value_indices
        scores = {row: self._get_stored(row, key) for row in rows.tolist()}
        if pending_rows := [row for row, row_scores in scores.items() if row_scores is None]:
            for row, row_scores in zip(pending_rows, compute(np.array(pending_rows)), strict=True):
                scores[row] = self._computed_outputs[key, row] = row_scores
        return np.array(list(scores.values())), np.arange(len(rows))

    def list_failures(self, nodes: Sequence[FittedNode], row: int) -> list[SampleFailure]:
        keys = [node.fitted_hash for node in nodes if node.fitted_hash in self._values]
        outputs = (self._get_stored(row, key) for key in keys)
        return list(dict.fromkeys(item for item in outputs if isinstance(item, SampleFailure)))

    def _append_column(self, key: str, column: Column, row_count: int) -> None:
        value_indices = np.zeros(row_count, np.int32)
        for row, stored_failure in enumerate(column.failures):
            if stored_failure:
                value_indices[row] = self._register_failure(decode_output(stored_failure))
        value_indices[value_indices == 0] = self._values[key].size + np.arange(len(column.values))
        self._values[key].extend(column.values)
        self._value_indices[key].extend(value_indices)

    def _register_failure(self, failure: Any) -> int:
        if failure not in self._failures:
            self._failures.append(failure)
        return FIRST_FAILURE - self._failures.index(failure)

    def _get_output(self, node: FittedNode, row: int) -> Any:
        output = self._get_stored(row, node.fitted_hash)
        if output is None:
            output = recover_output(node, partial(self._get_stored, row))
            if node.kind == "guard":
                self._computed_outputs[node.fitted_hash, row] = output
        return output

    def _get_stored(self, row: int, key: str) -> Any:
        """Return an array or a failure, or None if the row has neither."""
        value_index = int(self._value_indices[key].rows[row])
        if value_index >= 0:
            return self._values[key].rows[value_index]
        if value_index == ABSENT:
            return self._computed_outputs.get((key, row))
        return self._failures[FIRST_FAILURE - value_index]
