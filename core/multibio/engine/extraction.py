"""Running the per-sample nodes on captures. It is self-contained, so it can run on any host."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from multibio.contracts.batches import call_batch_method, convert_batch_result, has_batch_method
from multibio.contracts.errors import Failure, PluginError, Reason
from multibio.contracts.sample import Array, Sample
from multibio.datasets.captures import Capture, Reader
from multibio.engine.component_errors import wrap_component_errors
from multibio.graphs.fitted import FittedNode

type Outputs = dict[str, Any]
"""Node outputs by `fitted_hash`. A result of `extract` is under the node's `extraction_hash`."""

MAX_RETAINED_INPUT_BYTES = 128 << 10
"""A larger decoded file is not retained, and is decoded again if it is needed again."""
MAX_WAITING_INPUT_BYTES = 16 << 20
"""A batch ends early once the large decoded files that wait for a batch method exceed this."""

log = logging.getLogger("multibio")


class SampleFailure(NamedTuple):
    """Replaces the output of a node that failed on a capture, and those of its descendants."""

    step: str
    """The name of the component that failed, or of the input that could not be read."""
    reason: Reason
    detail: str
    values: tuple[tuple[str, Any], ...] = ()
    """The items of `Failure.values`."""

    def to_json(self) -> dict[str, Any]:
        cause = {"step": self.step, "reason": str(self.reason), "detail": self.detail}
        return cause | dict(self.values)


class CaptureRun:
    """Computes node outputs for one capture on demand, starting from `initial_outputs`."""

    def __init__(
        self, capture: Capture, initial_outputs: Outputs, readers: Mapping[str, Reader]
    ) -> None:
        self.capture = capture
        self.outputs = {**capture.outputs, **initial_outputs}
        self._readers = readers

    def compute_output(self, node: FittedNode) -> Any:
        """Return the node's `Sample`, array or `SampleFailure`."""
        if node.fitted_hash not in self.outputs:
            if node.kind == "input":
                output = self._read_input(node.method)
            elif node.has_projection:
                output = self._call(node, node.component.project, [self.extract_features(node)])
            else:
                inputs = [self.compute_sample(source) for source in node.inputs]
                output = self._call(node, node.component.run, inputs)
            self.outputs[node.fitted_hash] = output
        return self.outputs[node.fitted_hash]

    def extract_features(self, node: FittedNode) -> Array | SampleFailure:
        """Return the output of a matcher or a guard before its `project`."""
        if node.extraction_hash not in self.outputs:
            inputs = [self.compute_sample(source) for source in node.sample_inputs]
            self.outputs[node.extraction_hash] = self._call(node, node.component.run, inputs)
        return self.outputs[node.extraction_hash]

    def compute_sample(self, source: FittedNode) -> Sample | SampleFailure:
        """Return the output of `source` as a sample, which may hold a template or a quality."""
        if source.output_kind == "sample":
            return self.compute_output(source)
        vector = self.run_node(source)
        if isinstance(vector, SampleFailure):
            return vector
        notes = {"measures": source.component.measures} if source.kind == "quality" else {}
        return Sample(vector, id=self.capture.id, notes=notes)

    def run_node(self, node: FittedNode) -> Any:
        """Return the result of the component's `run`, which precedes any `project`."""
        return self.extract_features(node) if node.has_projection else self.compute_output(node)

    def store_batch_result(self, node: FittedNode, result: Any) -> None:
        """Store this capture's item of what the node's batch method returned."""
        convert = partial(convert_batch_result, node.component, result)
        self.outputs[_get_run_key(node)] = self._call(node, convert, [])

    def _call(self, node: FittedNode, method: Callable[..., Any], inputs: list[Any]) -> Any:
        for value in inputs:
            if isinstance(value, SampleFailure):
                return value
        _set_read_only(inputs)
        expected_type = Sample if node.output_kind == "sample" else np.ndarray
        try:
            with wrap_component_errors(node, f"on {self.capture.id}"):
                output = method(*inputs)
                if not isinstance(output, expected_type):
                    raise PluginError(f"gave {type(output).__name__}, not {expected_type.__name__}")
        except Failure as failure:
            detail = f"{self.capture.describe_inputs(node.modalities)}: {failure.detail}"
            return SampleFailure(node.method, failure.reason, detail, tuple(failure.values.items()))
        return output

    def _read_input(self, name: str) -> Sample | SampleFailure:
        try:
            return self.capture.read(name, self._readers)
        except Failure as failure:
            return SampleFailure(name, failure.reason, failure.detail)


def process_batch(
    nodes: Sequence[FittedNode], projected: bool, batch: Sequence[CaptureRun]
) -> list[Outputs]:
    """Run `nodes`, and return the new outputs of each run. None replaces a large decoded file.

    Each capture first runs alone as far as it can without a batch method, and then releases the
    large files that no other node reads. The remaining nodes run one by one, on all captures.
    """
    input_hashes = {
        ancestor.fitted_hash for node in nodes for ancestor in node.walk() if not ancestor.inputs
    }
    initial_keys = [set(run.outputs) for run in batch]
    waiting_files: list[tuple[CaptureRun, str]] = []
    runs_by_node: dict[FittedNode, list[CaptureRun]] = {node: [] for node in nodes}
    for run, keys in zip(batch, initial_keys, strict=True):
        deferred_nodes: dict[str, FittedNode] = {}
        for node, runs in runs_by_node.items():
            if not (projected and node.fitted_hash in run.outputs):
                _run_until_batch_method(node, run, deferred_nodes)
                runs.append(run)
        needed_hashes = {
            source.fitted_hash for node in deferred_nodes.values() for source in node.sample_inputs
        }
        for key in input_hashes - keys:
            if _is_large(run.outputs.get(key)):
                if key in needed_hashes:
                    waiting_files.append((run, key))
                else:
                    run.outputs[key] = None
        waiting_bytes = sum(owner.outputs[key].data.nbytes for owner, key in waiting_files)
        if waiting_bytes > MAX_WAITING_INPUT_BYTES or run is batch[-1]:
            _finish_nodes(runs_by_node, projected)
            for owner, key in waiting_files:
                owner.outputs[key] = None
            waiting_files.clear()
    results = []
    for run, keys in zip(batch, initial_keys, strict=True):
        results.append({key: run.outputs.pop(key) for key in list(run.outputs) if key not in keys})
    return results


def _run_until_batch_method(
    node: FittedNode, run: CaptureRun, deferred_nodes: dict[str, FittedNode]
) -> bool:
    """Run `node` and its ancestors, and return whether it has run.

    A node with a batch method, or below one, is added to `deferred_nodes` instead.
    """
    key = _get_run_key(node)
    if key not in run.outputs and key not in deferred_nodes:
        inputs_ready = [
            _run_until_batch_method(source, run, deferred_nodes) for source in node.sample_inputs
        ]
        if all(inputs_ready) and not _is_batched(node):
            run.run_node(node)
        else:
            deferred_nodes[key] = node
    return key in run.outputs


def _finish_nodes(runs_by_node: Mapping[FittedNode, list[CaptureRun]], projected: bool) -> None:
    """Complete each node for its runs, and empty the lists."""
    for node, runs in runs_by_node.items():
        _run_on_captures(node, runs)
        if projected:
            for run in runs:
                run.compute_output(node)
        runs.clear()


def _run_on_captures(node: FittedNode, runs: Sequence[CaptureRun]) -> None:
    key = _get_run_key(node)
    pending_runs = [run for run in runs if key not in run.outputs]
    if not pending_runs:
        return
    for source in node.sample_inputs:
        _run_on_captures(source, pending_runs)
    if _is_batched(node):
        _try_batch_method(node, pending_runs)
    for run in pending_runs:
        run.run_node(node)


def _try_batch_method(node: FittedNode, runs: Sequence[CaptureRun]) -> None:
    """Store the results for the runs whose inputs have not failed, or nothing if the call raises.

    The captures then run alone, so a failure or an error belongs to the one that caused it.
    """
    inputs_by_run = {}
    for run in runs:
        inputs = [run.compute_sample(source) for source in node.sample_inputs]
        if not any(isinstance(value, SampleFailure) for value in inputs):
            _set_read_only(inputs)
            inputs_by_run[run] = inputs
    if len(inputs_by_run) < 2:
        return
    try:
        results = call_batch_method(node.component, list(inputs_by_run.values()))
    except Failure:
        return
    except Exception as error:
        for run in inputs_by_run:  # an error that recurs here ends the call, and needs no note
            run.run_node(node)
        _log_batch_error(f"{node.kind} '{node.method}'", repr(error))
        return
    for run, result in zip(inputs_by_run, results, strict=True):
        run.store_batch_result(node, result)


@cache
def _log_batch_error(label: str, cause: str) -> None:
    log.warning("%s: its batch method raised %s, so that batch ran sample by sample", label, cause)


def _get_run_key(node: FittedNode) -> str:
    """Return the key in `Outputs` of the result of `CaptureRun.run_node`."""
    return node.extraction_hash if node.has_projection else node.fitted_hash


def _is_batched(node: FittedNode) -> bool:
    return node.component is not None and has_batch_method(node.component.__class__)


def _set_read_only(inputs: list[Any]) -> None:
    for value in inputs:
        array = value.data if isinstance(value, Sample) else value
        array.flags.writeable = False  # other nodes share it


def _is_large(output: Any) -> bool:
    return isinstance(output, Sample) and output.data.nbytes > MAX_RETAINED_INPUT_BYTES
