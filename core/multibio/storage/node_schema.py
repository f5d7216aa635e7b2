"""Converting a list of fitted nodes to their stored form and back."""

import logging
from collections.abc import Sequence
from pathlib import Path

from multibio.graphs.catalog import Catalog
from multibio.graphs.fitted import FittedNode, hash_parameter_files
from multibio.graphs.packages import get_package
from multibio.storage.component_loader import ComponentLoader
from multibio.storage.component_migration import migrate_nodes
from multibio.storage.stored_node import StoredNode, describe_component

log = logging.getLogger("multibio")


def serialize_nodes(nodes: Sequence[FittedNode]) -> list[StoredNode]:
    """`nodes` must be in topological order."""
    indices = {node.spec_hash: index for index, node in enumerate(nodes)}
    stored_nodes = []
    for node in nodes:
        stored: StoredNode = {
            "name": node.name,
            "kind": node.kind,
            "method": node.method,
            "from": [indices[source.spec_hash] for source in node.inputs],
        }
        if component := node.component:
            stored["version"] = component.version
            stored["with"] = node.settings
            stored["files"] = hash_parameter_files(component)
            stored["state"] = component.state if component.fitted else None
            stored["cohorts"] = node.cohorts
            stored["width"] = node.vector_length
            stored["package"] = get_package(type(component))
            stored["snapshot"] = node.snapshot
        if node.origin:
            stored["origin"] = node.origin
        stored_nodes.append(stored)
    return stored_nodes


def deserialize_nodes(
    stored_nodes: Sequence[StoredNode], catalog: Catalog, load_id: str, directory: Path | None
) -> list[FittedNode]:
    """Rebuild the nodes, and look for their parameters' files in `directory` too.

    `load_id` is their training hash. It keeps their outputs apart from those of other models.
    `stored_nodes` are migrated in place to the installed versions of their components.
    """
    loader = ComponentLoader(stored_nodes, catalog, [directory] if directory else [])
    migrate_nodes(loader)
    nodes: list[FittedNode] = []
    for stored, component in zip(stored_nodes, loader.load_all(), strict=True):
        if stored.get("is_disabled"):
            log.warning(
                "the guard '%s' is disabled, since it was fitted to the templates of an earlier "
                "version of %s. To restore it, train again; nobody needs to be enrolled again.",
                stored["name"],
                describe_component(stored_nodes[stored["from"][0]]),
            )
        cohorts = tuple(map(tuple, stored.get("cohorts", ())))
        is_trained = stored.get("state") is not None or any(cohorts)
        training_hash = load_id + stored.get("origin", "") if is_trained else ""
        node = FittedNode(
            name=stored["name"],
            kind=stored["kind"],
            method=stored["method"],
            component=component,
            inputs=tuple(nodes[index] for index in stored["from"]),
            origin=stored.get("origin", ""),
            training_hash=training_hash,
            cohorts=cohorts,
            cohort_hash=training_hash,
            vector_length=stored.get("width", 1),
            snapshot=stored.get("snapshot"),
        )
        nodes.append(node)
    return nodes
