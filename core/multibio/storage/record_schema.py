"""The columns of a record, which is what a template or a gallery stores of one capture.

A column's name is a hash of everything that determines its values. So any model can tell which
columns of a record it can use, whichever model made the record.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from multibio.io.files import hash_repr
from multibio.io.serialization import hash_serialized
from multibio.storage.snapshots.outputs import SCORES
from multibio.storage.stored_node import StoredNode

COLUMN_NAME_LENGTH = 20
REQUIRED_KINDS = ("matcher", "quality")
"""Scores need these outputs, unless only gates read them."""


class RecordColumn(NamedTuple):
    name: str
    node_index: int
    content: Literal["output", "features", "cohort scores"]
    """The node's output, a guard's features before `project`, or scores against a cohort."""
    source_index: int = 0
    """For cohort scores, the node's score input."""
    is_required: bool = False
    """Whether scores need it. The other columns can be recomputed, or done without."""


def find_required_nodes(nodes: Sequence[StoredNode]) -> set[int]:
    """Return the indices of the nodes whose outputs a record must have."""
    gate_sources = {source for node in nodes if node["kind"] == "gate" for source in node["from"]}
    other_sources = {source for node in nodes if node["kind"] != "gate" for source in node["from"]}
    indices = {index for index, node in enumerate(nodes) if node["kind"] in REQUIRED_KINDS}
    return indices - (gate_sources - other_sources)


def list_record_columns(nodes: Sequence[StoredNode]) -> list[RecordColumn]:
    """Return every column that a model with these nodes can read."""
    output_hashes: list[str] = []
    columns = []
    required_indices = find_required_nodes(nodes)
    for index, node in enumerate(nodes):
        extraction_hash = _hash_definition(node, output_hashes)
        output_hashes.append(hash_serialized([extraction_hash, node.get("state")]))
        if node.get("is_disabled"):
            continue
        is_required = index in required_indices
        if is_required or node["kind"] in ("gate", "guard"):
            name = output_hashes[-1][:COLUMN_NAME_LENGTH]
            columns.append(RecordColumn(name, index, "output", is_required=is_required))
        if node["kind"] == "guard":
            columns.append(RecordColumn(extraction_hash[:COLUMN_NAME_LENGTH], index, "features"))
        columns += _iter_cohort_columns(nodes, index, output_hashes)
    return columns


def compute_template_hash(nodes: Sequence[StoredNode], columns: Sequence[RecordColumn]) -> str:
    """Return a hash that is equal for models whose matchers and quality nodes are equal."""
    required_names = {column.name for column in columns if column.is_required}
    return hash_repr(sorted(required_names))


def _hash_definition(node: StoredNode, output_hashes: Sequence[str]) -> str:
    """Hash a node without its state. Files count by their content, and names do not count."""
    file_hashes = {name: file_hash for name, (_, file_hash) in node.get("files", {}).items()}
    parameters = node.get("with", {}) | file_hashes
    input_indices = node["from"]
    if node["kind"] == "guard":  # its limit and its score inputs do not affect its features
        parameters.pop("tolerance", None)
        input_indices = input_indices[:1]
    input_hashes = [output_hashes[index] for index in input_indices]
    return hash_serialized(
        [
            node["kind"],
            node["method"],
            node.get("version"),
            sorted(parameters.items()),
            input_hashes,
        ]
    )


def _iter_cohort_columns(
    nodes: Sequence[StoredNode], index: int, output_hashes: Sequence[str]
) -> Iterator[RecordColumn]:
    score_inputs = [source for source in nodes[index]["from"] if nodes[source]["kind"] != "quality"]
    for source_index, cohorts in enumerate(nodes[index].get("cohorts", ())):
        if cohorts:
            reference_cohort, _ = cohorts
            matcher_index = score_inputs[source_index]
            contents = [output_hashes[matcher_index], reference_cohort]
            if snapshot := nodes[matcher_index].get("snapshot"):
                contents.append(snapshot["outputs"][SCORES])  # `compare` may change in one version
            name = hash_serialized(contents)
            yield RecordColumn(name[:COLUMN_NAME_LENGTH], index, "cohort scores", source_index)
