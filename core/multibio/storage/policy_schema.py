"""The stored form of a `Policy`. It refers to nodes by their indices in `nodes`."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from multibio.contracts.pooling import DEFAULT_POOLER
from multibio.decision.conflict import ConflictThresholds
from multibio.decision.countermeasure import Countermeasure
from multibio.decision.policy import Calibration, Policy
from multibio.decision.sites import Site
from multibio.decision.thresholds import Thresholds
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import list_nodes
from multibio.storage.node_schema import serialize_nodes
from multibio.storage.stored_node import StoredNode
from multibio.toolkit.gaussians import Gaussians


class StoredCalibration(TypedDict):
    silent: list[int]
    """The missing matchers of its pattern."""
    slope: float
    offset: float
    thresholds: Sequence[Any] | None
    """The fields of `Thresholds`, in order."""


class StoredPolicy(TypedDict):
    nodes: list[StoredNode]
    """Those of the kinds "gate" and "guard" are the policy's gates and guards."""
    output: int
    calibrations: list[StoredCalibration]
    certainties: list[list[Any]]
    """The fields of each `ConflictThresholds`, in order."""
    countermeasure: list[Any] | None
    """Its source, and the fields of its `Gaussians`."""
    pooler: NotRequired[str]
    sites: NotRequired[list[list[Any]]]
    """Of each `Site`: its pairs of a guard and a domain, and its curves."""
    column_aliases: NotRequired[dict[str, str]]
    """Set by a migration: the current name of each record column of the earlier format."""


def serialize_policy(policy: Policy) -> StoredPolicy:
    final_nodes = [policy.output, *policy.gates, *policy.guards]
    if policy.countermeasure:
        final_nodes.append(policy.countermeasure.source)
    nodes = list_nodes(final_nodes)
    indices = {node.spec_hash: index for index, node in enumerate(nodes)}
    stored = StoredPolicy(
        nodes=serialize_nodes(nodes),
        output=indices[policy.output.spec_hash],
        calibrations=[
            StoredCalibration(
                silent=sorted(indices[matcher_hash] for matcher_hash in pattern),
                slope=calibration.slope,
                offset=calibration.offset,
                thresholds=calibration.thresholds,
            )
            for pattern, calibration in policy.calibrations.items()
        ],
        certainties=[
            [indices[source.spec_hash], impostor, genuine]
            for source, impostor, genuine in policy.conflict_thresholds
        ],
        countermeasure=None,
        pooler=policy.pooler,
    )
    if policy.sites:
        stored["sites"] = serialize_sites(policy.sites, nodes)
    if policy.countermeasure:
        source, model = policy.countermeasure
        stored["countermeasure"] = [indices[source.spec_hash], model]
    return stored


def serialize_sites(sites: Sequence[Site], nodes: Sequence[FittedNode]) -> list[list[Any]]:
    indices = {node.spec_hash: index for index, node in enumerate(nodes)}
    return [
        [[[indices[key], domain] for key, domain in domains.items()], curves]
        for domains, curves in sites
    ]


def deserialize_policy(stored: StoredPolicy, nodes: Sequence[FittedNode]) -> Policy:
    """`nodes` are the deserialized `stored["nodes"]`."""
    calibrations = {}
    for calibration in stored["calibrations"]:
        pattern = frozenset(nodes[index].spec_hash for index in calibration["silent"])
        thresholds = Thresholds(*calibration["thresholds"]) if calibration["thresholds"] else None
        calibrations[pattern] = Calibration(calibration["slope"], calibration["offset"], thresholds)
    countermeasure = None
    if stored["countermeasure"]:
        source_index, model = stored["countermeasure"]
        countermeasure = Countermeasure(nodes[source_index], Gaussians(*model))
    return Policy(
        output=nodes[stored["output"]],
        calibrations=calibrations,
        gates=tuple(node for node in nodes if node.kind == "gate"),
        guards=tuple(
            node
            for node, stored_node in zip(nodes, stored["nodes"], strict=True)
            if node.kind == "guard" and not stored_node.get("is_disabled")
        ),
        conflict_thresholds=tuple(
            ConflictThresholds(nodes[index], impostor, genuine)
            for index, impostor, genuine in stored["certainties"]
        ),
        countermeasure=countermeasure,
        pooler=stored.get("pooler", DEFAULT_POOLER),
        sites=tuple(
            Site({nodes[index].spec_hash: domain for index, domain in domains}, curves)
            for domains, curves in stored.get("sites", ())
        ),
    )
