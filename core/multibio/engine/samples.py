"""The per-sample half of the engine: from captures to templates, on demand and once each."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import batched
from threading import Lock
from typing import Any

import numpy as np

from multibio.contracts.components import Templates
from multibio.contracts.sample import Array, Sample
from multibio.datasets.captures import Capture
from multibio.datasets.positions import POSITION_DTYPE
from multibio.engine.cache import Cache
from multibio.engine.content_hash import create_content_hash_node
from multibio.engine.executors.threads import Workers
from multibio.engine.extraction import CaptureRun, Outputs, SampleFailure, process_batch
from multibio.engine.output_store import OutputStore
from multibio.engine.readers import load_readers
from multibio.engine.stacking import stack_templates
from multibio.graphs.catalog import Catalog
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Node

CAPTURES_PER_TASK = 16


class SampleStore:
    """The outputs of per-sample nodes for a list of captures, which are addressed by row."""

    def __init__(
        self,
        captures: Sequence[Capture],
        catalog: Catalog,
        workers: Workers,
        cache: Cache | None = None,
        can_spill: bool = True,
    ) -> None:
        self.captures = list(captures)
        self.workers = workers
        self.cache = cache
        self.catalog = catalog
        self.readers = load_readers(captures, catalog)
        self.remarks: dict[int, dict[str, None]] = defaultdict(dict)
        """By row, an ordered set of the components' remarks, such as which face was selected."""
        self._outputs = OutputStore(can_spill)
        self._extraction_lock = Lock()
        """One thread extracts at a time, on all workers, so that no output is computed twice."""
        self._inline_lock = Lock()
        self._failures: dict[str, dict[int, SampleFailure]] = defaultdict(dict)
        """By node hash and row. Unlike the outputs, they are never evicted."""
        self._content_ids: dict[str, Array] = {}
        self._input_masks: dict[frozenset[str], Array] = {}
        self._positions: dict[str, Array] = {}
        for row, capture in enumerate(captures):
            self._store_outputs(row, capture.outputs)

    @cached_property
    def ids(self) -> Array:
        return np.array([capture.id for capture in self.captures], object)

    def set_capture(self, row: int, capture: Capture, outputs: Outputs) -> None:
        """Replace or append a capture, with outputs that may be evicted. Do so before any use."""
        self.captures[row : row + 1] = [capture]
        self._store_outputs(row, outputs)

    def create_sibling(self, captures: Sequence[Capture]) -> SampleStore:
        """Return a store for other captures, on the same workers and without the cache."""
        return SampleStore(captures, self.catalog, self.workers)

    def get_outputs(
        self, nodes: Sequence[FittedNode], rows: Array, projected: bool = True
    ) -> list[list[Any]]:
        """Return each node's output for each row, and compute those that are missing.

        With `projected=False`, matchers and guards give the result of `extract`. An evicted
        `Sample` is None, which shows only that it did not fail; `compute_row` recomputes it.
        """
        keys = _list_keys(nodes, projected)
        row_list = rows.tolist()
        pending_rows = self._find_pending_rows(list(dict.fromkeys(row_list)), keys)
        if pending_rows and self.cache:
            with self._extraction_lock:
                self._load_cached_outputs(self.cache, nodes, pending_rows)
            pending_rows = self._find_pending_rows(pending_rows, keys)
        if pending_rows:
            is_trivial = all(self._is_trivial(node, pending_rows) for node in nodes)
            with self._inline_lock if is_trivial else self._extraction_lock:
                if pending_rows := self._find_pending_rows(pending_rows, keys):
                    self._compute_outputs(nodes, pending_rows, projected, is_trivial)
        return [[self._outputs.get(row, key) for row in row_list] for key in keys]

    def compute_row(self, nodes: Sequence[FittedNode], row: int) -> tuple[Any, ...]:
        """Return the outputs of `nodes` for one row, without storing them."""
        run = self.create_run(nodes, row)
        return tuple(run.compute_output(node) for node in nodes)

    def create_run(self, nodes: Sequence[FittedNode], row: int) -> CaptureRun:
        """Return a run that starts from the stored outputs that are closest to `nodes`."""
        initial_outputs: Outputs = {}
        pending_nodes = list(nodes)
        while pending_nodes:
            node = pending_nodes.pop()
            outputs = self._outputs.get_available(row, [node.fitted_hash, node.extraction_hash])
            initial_outputs |= outputs
            if not outputs:
                pending_nodes += node.sample_inputs
        return CaptureRun(self.captures[row], initial_outputs, self.readers)

    def get_templates(self, matcher: FittedNode, rows: Array) -> tuple[Templates, Array]:
        """Return templates, and for each of `rows` its index in them or -1."""
        (outputs,) = self.get_outputs([matcher], rows)
        return stack_templates(outputs)

    def get_cohort_scores(
        self, key: str, rows: Array, compute: Callable[[Array], Array]
    ) -> tuple[Array, Array]:
        """Return a matrix of scores against a cohort, and for each of `rows` its index in that."""
        row_list = rows.tolist()
        if pending_rows := self._find_pending_rows(row_list, [key]):
            for row, scores in zip(pending_rows, compute(np.array(pending_rows)), strict=True):
                self._outputs.put(row, {key: scores.copy()})
        return np.array([self._outputs.get(row, key) for row in row_list]), np.arange(len(rows))

    def evict_rows(self, rows: Array) -> None:
        for row in rows.tolist():
            self._outputs.remove(row)

    def has_inputs(self, node: Node) -> Array:
        """For each row, return whether its capture has every input that `node` depends on."""
        if node.modalities not in self._input_masks:
            mask = [node.modalities <= capture.inputs.keys() for capture in self.captures]
            self._input_masks[node.modalities] = np.array(mask)
        return self._input_masks[node.modalities]

    def get_positions(self, input_name: str) -> Array:
        if input_name not in self._positions:
            positions = [capture.get_position(input_name) for capture in self.captures]
            self._positions[input_name] = np.array(positions, POSITION_DTYPE)
        return self._positions[input_name]

    def get_failures_by_row(self, nodes: Sequence[FittedNode]) -> list[dict[int, SampleFailure]]:
        """For each node, return the rows on which it or one of its ancestors has failed."""
        failures_by_node = []
        for node in nodes:
            failures = self._failures[node.extraction_hash].copy()
            for ancestor in node.walk():
                failures |= self._failures[ancestor.fitted_hash]
            failures_by_node.append(failures)
        return failures_by_node

    def list_failures(self, nodes: Sequence[FittedNode], row: int) -> list[SampleFailure]:
        """Return the inputs among `nodes` that a row lacks, and its failures so far."""
        inputs = self.captures[row].inputs
        absent_inputs = [
            node for node in nodes if node.kind == "input" and node.method not in inputs
        ]
        failures = list(self.compute_row(absent_inputs, row))
        failures += [self._failures[node.fitted_hash].get(row) for node in nodes]
        return list(dict.fromkeys(filter(None, failures)))

    def get_content_hash(self, row: int) -> str:
        return self.captures[row].content_hash

    def get_content_ids(self, input_name: str) -> Array:
        """Return an id per row, equal for duplicate files of the input, and -1 without one."""
        if input_name not in self._content_ids:
            self._content_ids[input_name] = self._assign_content_ids(input_name, {})
        return self._content_ids[input_name]

    def find_duplicates(self, rows: Array) -> dict[str, Array]:
        """Return the content ids of every input, after decoding the files of `rows`.

        From then on, the ids of those rows depend on the decoded values and not on the bytes.
        """
        input_names = sorted({name for capture in self.captures for name in capture.inputs})
        nodes = [create_content_hash_node(name) for name in input_names]
        for name, outputs in zip(input_names, self.get_outputs(nodes, rows), strict=True):
            decoded_hashes = {
                row: output.tobytes()
                for row, output in zip(rows.tolist(), outputs, strict=True)
                if not isinstance(output, SampleFailure)
            }
            self._content_ids[name] = self._assign_content_ids(name, decoded_hashes)
        return {name: self._content_ids[name] for name in input_names}

    def _assign_content_ids(self, input_name: str, decoded_hashes: Mapping[int, bytes]) -> Array:
        """The id is the first row with the same content."""
        content_ids = np.full(len(self.captures), -1)
        first_rows: dict[object, int] = {}
        for row, capture in enumerate(self.captures):
            if input_name in capture.inputs:
                content: object = decoded_hashes.get(row) or capture.hashes.get(input_name)
                content_ids[row] = first_rows.setdefault(content or row, row)
        return content_ids

    def _find_pending_rows(self, rows: list[int], keys: list[str]) -> list[int]:
        return [row for row in rows if not self._outputs.has_all(row, keys)]

    def _load_cached_outputs(
        self, cache: Cache, nodes: Sequence[FittedNode], rows: list[int]
    ) -> None:
        for row in rows:
            pending_nodes = [
                node for node in nodes if not self._outputs.has_all(row, [node.extraction_hash])
            ]
            self._store_outputs(row, cache.read_outputs(pending_nodes, self.captures[row]))

    def _is_trivial(self, node: FittedNode, rows: list[int]) -> bool:
        """Return whether all that remains for `rows` is projections, and steps on vectors.

        Those take microseconds under the GIL, so other threads would only slow them.
        """
        key = node.extraction_hash if node.has_projection else node.fitted_hash
        if all(self._outputs.has_all(row, [key]) for row in rows):
            return True
        sources = node.sample_inputs
        if getattr(node.component, "takes", None) == "vector" and not self.workers.is_remote:
            return all(source.kind == "input" for source in sources)
        return node.kind == "guard" and all(
            source.kind == "matcher" and self._is_trivial(source, rows) for source in sources
        )

    def _compute_outputs(
        self, nodes: Sequence[FittedNode], rows: list[int], projected: bool, is_trivial: bool
    ) -> None:
        batches = list(batched(rows, CAPTURES_PER_TASK, strict=False))
        process = partial(process_batch, [node.sample_subgraph for node in nodes], projected)
        tasks = ([self.create_run(nodes, row) for row in batch] for batch in batches)
        results: Iterator[list[Outputs]] = map(process, tasks)
        if not is_trivial:
            label = f"Processing samples: {', '.join(dict.fromkeys(node.method for node in nodes))}"
            function = self.workers.wrap_extraction(process, len(batches))
            results = self.workers.distribute(label, function, tasks, len(batches))
        for batch, batch_outputs in zip(batches, results, strict=True):
            for row, outputs in zip(batch, batch_outputs, strict=True):
                self._store_outputs(row, outputs)
            if self.cache:
                captures = [self.captures[row] for row in batch]
                self.cache.write_outputs(nodes, captures, batch_outputs)

    def _store_outputs(self, row: int, outputs: Mapping[str, Any]) -> None:
        self._outputs.put(row, outputs)
        for key, output in outputs.items():
            if isinstance(output, SampleFailure):
                self._failures[key][row] = output
            elif isinstance(output, Sample) and "remark" in output.notes:
                self.remarks[row][str(output.notes["remark"])] = None


def _list_keys(nodes: Sequence[FittedNode], projected: bool) -> list[str]:
    return [node.fitted_hash if projected else node.extraction_hash for node in nodes]
