"""Reading a model for verification, to decide with it or to use it as a node of a graph."""

from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from multibio.decision.model_score import ModelScore
from multibio.decision.policy import Policy
from multibio.graphs.catalog import Catalog
from multibio.graphs.fitted import FittedNode, hash_parameter_files
from multibio.graphs.graph import Graph, GraphGuard, list_nodes, map_nodes
from multibio.graphs.packages import get_package
from multibio.io.files import hash_repr
from multibio.storage.migrations.format1_guards import attach_default_guards
from multibio.storage.model_file import read_model
from multibio.storage.model_schema import (
    ModelContents,
    System,
    encode_model,
    open_model_document,
    serialize_model,
)
from multibio.storage.node_schema import deserialize_nodes
from multibio.storage.policy_schema import StoredPolicy, deserialize_policy, serialize_sites

MODEL_KIND = "verification"


class VerificationModel(NamedTuple):
    content: bytes
    """For a superseded ready-made model, that of its corrected copy."""
    facts: Any
    policy: Policy
    nodes: list[FittedNode]
    stored_policy: StoredPolicy

    @property
    def model_id(self) -> str:
        return self.facts.get("extraction") or sha256(self.content).hexdigest()


def serialize_verification_model(system: System) -> bytes:
    inputs = [{"name": name} for name in system.facts["inputs"]]
    return serialize_model(MODEL_KIND, ModelContents(inputs, {system.facts["graph"]: [system]}))


def serialize_calibrated_model(model: VerificationModel, policy: Policy, facts: Any) -> bytes:
    """Return `model` with the calibrations, guards and sites of `policy`, and with these `facts`.

    The other nodes keep their stored form, from which the columns of records get their names.
    """
    guards = {guard.spec_hash: guard for guard in policy.guards}
    stored_nodes = []
    for stored, node in zip(model.stored_policy["nodes"], model.nodes, strict=True):
        stored = stored.copy()
        if node.component:  # they may have been found beside the model's file
            stored["files"] = hash_parameter_files(node.component)
        guard = guards.get(node.spec_hash, node)
        if guard.component is not node.component:
            stored["state"], stored["snapshot"] = guard.component.state, guard.snapshot
            stored["package"] = get_package(type(guard.component))
            earlier_columns = stored.get("earlier_columns", ())
            stored["earlier_columns"] = [item for item in earlier_columns if item[1] != "output"]
        stored_nodes.append(stored)
    calibrations = [
        stored | {"offset": calibration.offset, "thresholds": calibration.thresholds}
        for stored, calibration in zip(
            model.stored_policy["calibrations"], policy.calibrations.values(), strict=True
        )
    ]
    stored_policy = model.stored_policy | {"nodes": stored_nodes, "calibrations": calibrations}
    stored_policy["sites"] = serialize_sites(policy.sites, model.nodes)
    inputs = [{"name": name} for name in facts["inputs"]]
    systems = {facts["graph"]: [{"policy": stored_policy, "facts": facts}]}
    return encode_model(MODEL_KIND, inputs, systems)


def deserialize_verification_model(
    content: bytes, name: str, catalog: Catalog, directory: Path | None
) -> VerificationModel:
    """Return the model in `content` or, if a plugin ships a corrected copy of it, that copy."""
    with open_model_document(content, name, MODEL_KIND) as document:
        ((system,),) = document["systems"].values()
        stored_policy, facts = system["policy"], system["facts"]
        nodes = deserialize_nodes(stored_policy["nodes"], catalog, uuid4().hex, directory)
        if document.get("needs_default_guards"):
            attach_default_guards(stored_policy["nodes"], nodes, catalog, facts["subjects"])
        policy = deserialize_policy(stored_policy, nodes)
        policy.get_thresholds(float(facts["fmr"]))  # a damaged model fails here, with its name
    model = VerificationModel(content, facts, policy, nodes, stored_policy)
    corrected_content = read_superseded_model(model.model_id, catalog)
    if corrected_content in (None, content):
        return model
    return deserialize_verification_model(corrected_content, name, catalog, directory)


def read_superseded_model(model_id: str, catalog: Catalog) -> bytes | None:
    """Return the earlier ready-made model with this id, if a plugin ships one."""
    if model_id not in catalog.entries["superseded model"]:
        return None
    return read_model(catalog.find("superseded model", model_id))


def load_frozen_graph(name: str, path: Path, catalog: Catalog) -> Graph:
    """Return the model at `path` as a graph that no training changes, ending in a `model` node."""
    model = deserialize_verification_model(read_model(path), name, catalog, path.parent)
    policy = model.policy
    model_id = model.model_id
    component = ModelScore.from_policy(policy, model.facts["fmr"])
    output = FittedNode("", "model", name, component, (policy.output,))

    def freeze_node(node: FittedNode) -> FittedNode:
        """A per-sample node without state stays shareable with the rest of the graph."""
        if not (node.per_trial or (node.component and node.component.fitted)):
            return node
        origin = hash_repr(model_id, node.origin)
        return replace(node, origin=origin, training_hash=origin, cohort_hash=origin)

    frozen = map_nodes(list_nodes([output, *policy.gates, *policy.guards]), freeze_node)
    return Graph(
        name,
        summary="",
        inputs=tuple(model.facts["inputs"]),
        output=frozen[output.spec_hash],
        gates=tuple(frozen[gate.spec_hash] for gate in policy.gates),
        guards=tuple(GraphGuard(frozen[guard.spec_hash]) for guard in policy.guards),
        required=tuple(model.facts["required"]),
    )
