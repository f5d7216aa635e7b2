"""Records: everything that later comparisons need of one capture, as templates and galleries
store it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from multibio.contracts.errors import Failure, InputError, Reason
from multibio.contracts.sample import Array, Sample
from multibio.contracts.trials import REFERENCE
from multibio.datasets.captures import Capture, FileBytes
from multibio.datasets.positions import POSITION_BYTES, encode_position, get_position_key
from multibio.decision.gates import find_unassessed
from multibio.decision.guards import find_withheld_without_reference
from multibio.decision.policy import Policy
from multibio.engine.comparisons import Comparisons, compute_cohort_key
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.extraction import SampleFailure
from multibio.engine.samples import SampleStore
from multibio.graphs.fitted import FittedNode
from multibio.storage.gallery.blocks import Record
from multibio.storage.record_schema import RecordColumn
from multibio.verification.failures import raise_if_unreadable

FAILURE_PRIORITIES = {Reason.VETOED: -1, Reason.MISSING: 1}
"""Of several failures, the one with the lowest number is raised. The default is 0."""


class Extraction(NamedTuple):
    """The result of processing one capture for storage."""

    record: Record | None
    """None if a gate vetoes it or fails on it, or if it lacks a template that it needs."""
    failures: list[SampleFailure]
    withheld_inputs: list[str]
    """The inputs that a guard withholds if it judges this capture alone."""

    def require_record(self) -> Record:
        raise_if_unreadable(self.failures)
        if self.record is None:
            cause = min(
                self.failures, key=lambda failure: FAILURE_PRIORITIES.get(failure.reason, 0)
            )
            raise Failure(cause.reason, cause.detail, **dict(cause.values))
        return self.record


class RecordLayout:
    """The correspondence between the columns of a record and the nodes of one model."""

    def __init__(
        self, policy: Policy, nodes: Sequence[FittedNode], columns: Sequence[RecordColumn]
    ) -> None:
        self.policy = policy
        self._columns = [(column, nodes[column.node_index]) for column in columns]
        self.engine_keys = {
            _get_engine_key(column, node): column.name for column, node in self._columns
        }
        position_keys = [get_position_key(name) for name in sorted(policy.output.modalities)]
        self.engine_keys |= {key: key for key in position_keys}
        """Each column's name, by the key under which the engine requests its values."""
        self.required_names = {column.name for column in columns if column.is_required}

    def extract_records(
        self,
        samples: SampleStore,
        required_inputs: Sequence[str],
        rows: Array | None = None,
        enrolment: bool = True,
    ) -> list[Extraction]:
        """Run the per-sample nodes on the captures at `rows`, or on all.

        Without `enrolment`, a gate that is only for enrolment is recorded, and refuses nothing.
        """
        rows = np.arange(len(samples.captures)) if rows is None else rows
        source = Comparisons(samples, np.column_stack([rows, rows]))
        outputs = self._compute_columns(source, rows)
        is_refused = self.find_refused_rows(source, required_inputs, enrolment)
        withheld_masks = self._find_withheld_inputs(samples, rows)
        applied_nodes = [
            node
            for node in self.policy.nodes
            if enrolment or node.kind != "gate" or not node.component.enrolment_only
        ]
        extractions = []
        for index, row in enumerate(rows.tolist()):
            capture = samples.captures[row]
            record = {name: _encode_output(values[index]) for name, values in outputs.items()}
            record["inputs"] = list(capture.inputs)
            for name in self.policy.output.modalities:
                record[get_position_key(name)] = encode_position(capture.get_position(name))
            extraction = Extraction(
                record=None if is_refused[index] else record,
                failures=samples.list_failures(applied_nodes, row),
                withheld_inputs=[name for name, mask in withheld_masks.items() if mask[index]],
            )
            extractions.append(extraction)
        return extractions

    def find_extracted_inputs(self, record: Record) -> set[str]:
        """Return the inputs of the matchers that have a template in `record`."""
        return {
            name
            for matcher in self.policy.output.matchers
            if isinstance(record[self.engine_keys[matcher.fitted_hash]], np.ndarray)
            for name in matcher.modalities
        }

    def restore_capture(self, record: Record, capture_id: str, content_hash: str) -> Capture:
        """Return a capture that has the record's outputs in place of files."""
        try:
            outputs = {
                key: decode_output(record[name])
                for key, name in self.engine_keys.items()
                if name in record
            }
            inputs = dict.fromkeys(record["inputs"], FileBytes(b"", "the template"))
            self._validate_shapes(record)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the {capture_id}'s template is damaged: {error!r}") from error
        for node in (*self.policy.gates, *self.policy.guards):
            if node.fitted_hash not in outputs:
                outputs[node.fitted_hash] = recover_output(node, outputs.get)
            outputs.setdefault(node.extraction_hash, _create_missing_step_failure(node))
        return Capture(inputs, capture_id, outputs=outputs, known_hash=content_hash)

    def _validate_shapes(self, record: Record) -> None:
        """Only a matcher's template and a guard's raw features have a shape of their own."""
        for column, node in self._columns:
            value = record.get(column.name)
            is_vector = node.kind != "matcher" and column.content != "features"
            if is_vector and isinstance(value, np.ndarray) and value.ndim != 1:
                raise ValueError(f"node '{node.name}' has the shape {value.shape}, not a vector's")
        for name in self.policy.output.modalities:
            key = get_position_key(name)
            if key in record and np.shape(record[key]) != (POSITION_BYTES,):
                raise ValueError(f"the position of '{name}' is not {POSITION_BYTES} bytes")

    def _compute_columns(self, source: Comparisons, rows: Array) -> dict[str, Sequence[Any]]:
        """Return each column's values, for those columns that a new record gets."""
        samples = source.samples
        samples.get_outputs([node for column, node in self._columns if not node.per_trial], rows)
        values: dict[str, Sequence[Any]] = {}
        for column, node in self._columns:
            if column.content == "cohort scores":
                cohort = source.get_cohort(
                    node, column.source_index, np.arange(len(rows)), REFERENCE
                )
                values[column.name] = list(cohort.scores[cohort.row])
            elif column.content == _select_stored_content(samples, node, rows):
                projected = column.content == "output"
                (values[column.name],) = samples.get_outputs([node], rows, projected)
        return values

    def find_refused_rows(
        self, source: Comparisons, required_inputs: Sequence[str], enrolment: bool
    ) -> Array:
        output = self.policy.output
        indices = np.arange(len(source))
        is_refused = np.zeros(len(source), bool)
        for gate in self.policy.gates:
            if enrolment or not gate.component.enrolment_only:
                reasons = source.get_failure_reasons(gate, indices, REFERENCE)
                has_failed_gate = find_unassessed(gate, reasons, REFERENCE) | (
                    reasons == Reason.VETOED
                )
                is_refused |= source.has_inputs(gate, indices) & has_failed_gate
        matcher_groups = [
            output.matchers,
            *(output.find_matchers([name]) for name in required_inputs),
        ]
        for matchers in matcher_groups:
            has_failed = [
                source.get_failure_reasons(node, indices, REFERENCE) != "" for node in matchers
            ]
            is_refused |= np.all(has_failed, axis=0)
        return is_refused

    def _find_withheld_inputs(self, samples: SampleStore, rows: Array) -> Mapping[str, Array]:
        threshold = self.policy.full_evidence_thresholds.values[-1]
        masks: dict[str, Array] = {}
        for guard in self.policy.guards:
            (outputs,) = samples.get_outputs([guard], rows)
            is_withheld = find_withheld_without_reference(guard, outputs, threshold)
            for name in sorted(guard.modalities):
                masks[name] = masks.get(name, False) | is_withheld
        return masks


def recover_output(node: FittedNode, get_stored: Callable[[str], Any]) -> Array | SampleFailure:
    """Return the output of a gate or a guard for a record that does not hold it.

    `get_stored` returns the record's value for an engine key, or None.
    """
    features = get_stored(node.extraction_hash) if node.kind == "guard" else None
    source = node.inputs[0]
    try:
        with wrap_component_errors(node, "on a stored template"):
            if features is None and source.kind == "matcher":
                features = _extract_from_template(node, get_stored(source.fitted_hash))
            if isinstance(features, np.ndarray):
                return node.component.project(features)
    except Failure as failure:
        return SampleFailure(node.method, failure.reason, failure.detail)
    return _create_missing_step_failure(node) if features is None else features


def decode_output(value: Any) -> Array | SampleFailure:
    if isinstance(value, np.ndarray):
        return value
    step, reason = value
    return SampleFailure(step, Reason(reason), "when its template was made")


def _encode_output(output: Array | SampleFailure) -> Any:
    return [output.step, output.reason] if isinstance(output, SampleFailure) else output


def _create_missing_step_failure(node: FittedNode) -> SampleFailure:
    return SampleFailure(node.method, Reason.MISSING, "its template was made without this step")


def _select_stored_content(samples: SampleStore, node: FittedNode, rows: Array) -> str:
    """A guard of samples is stored before `project`, so that its features survive retraining.

    A guard of templates needs no second copy of them, and a template of an earlier format has only
    the projected features.
    """
    if node.kind != "guard" or node.inputs[0].kind == "matcher":
        return "output"
    (features,) = samples.get_outputs([node], rows, projected=False)
    failures = [item for item in features if isinstance(item, SampleFailure)]
    return "output" if _create_missing_step_failure(node) in failures else "features"


def _extract_from_template(guard: FittedNode, template: Any) -> Any:
    if not isinstance(template, np.ndarray):
        return template
    unprojected = guard.inputs[0].component.unproject(template)
    return None if unprojected is None else guard.component.run(Sample(unprojected))


def _get_engine_key(column: RecordColumn, node: FittedNode) -> str:
    if column.content == "cohort scores":
        return compute_cohort_key(node, column.source_index, REFERENCE)
    return node.extraction_hash if column.content == "features" else node.fitted_hash
