"""The stored form of a fitted node. It refers to its inputs by their indices."""

from collections.abc import Iterable, Sequence
from typing import Any, NotRequired, TypedDict

from multibio.graphs.packages import Package
from multibio.storage.snapshots.outputs import Snapshot

# The functional syntax allows the keys "from" and "with".
StoredNode = TypedDict(
    "StoredNode",
    {
        "name": str,
        "kind": str,
        "method": str,
        "from": list[int],
        # Only a node with a component has the keys below.
        "version": NotRequired[str],
        "with": NotRequired[dict[str, Any]],  # every parameter, so that defaults may change
        "files": NotRequired[dict[str, list[str]]],  # by parameter: the path and the content hash
        "state": NotRequired[Any],
        "cohorts": NotRequired[Sequence[Sequence[Any]]],
        "width": NotRequired[int],  # `FittedNode.vector_length`
        "origin": NotRequired[str],
        "package": NotRequired[Package | None],
        "snapshot": NotRequired[Snapshot | None],
        # A migration of components sets the keys below.
        # Of each record column: its earlier name, its content, its source index and the version.
        "earlier_columns": NotRequired[list[list[Any]]],
        "is_disabled": NotRequired[bool],  # a guard that was fitted to earlier templates
    },
)


def find_ancestors(nodes: Sequence[StoredNode], indices: Iterable[int]) -> set[int]:
    """Return `indices`, and those of the nodes whose samples or templates they depend on."""
    ancestors = set(indices)
    for index in reversed(range(len(nodes))):
        if index in ancestors:
            sources = nodes[index]["from"]
            ancestors.update(sources[:1] if nodes[index]["kind"] == "guard" else sources)
    return ancestors


def describe_component(node: StoredNode) -> str:
    return f"{node['kind']} '{node['method']}'"
