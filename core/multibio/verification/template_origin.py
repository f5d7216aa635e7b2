"""What a `Template` records of the components that made it, for use with a later model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from multibio.contracts.errors import InputError, PluginError
from multibio.contracts.sample import Json
from multibio.graphs.fitted import FittedNode
from multibio.graphs.packages import describe_package
from multibio.io.serialization import hash_serialized
from multibio.storage.component_loader import call_migration
from multibio.storage.component_migration import RecordMigration, create_converter
from multibio.storage.gallery.blocks import Record
from multibio.storage.record_schema import find_required_nodes, list_record_columns
from multibio.storage.snapshots.outputs import (
    TEMPLATES,
    VALUES,
    compute_spread,
    measure_difference,
    select_elements,
)
from multibio.storage.stored_node import StoredNode, describe_component, find_ancestors

EXCERPT_ELEMENTS_PER_CAPTURE = 8
EXCERPT_OUTLIER_SHARE = 0.4


class TemplateOrigin:
    """The versions, releases and snapshot excerpts of the nodes that make a model's templates."""

    def __init__(self, stored_nodes: Sequence[StoredNode], nodes: Sequence[FittedNode]) -> None:
        self._stored_nodes = stored_nodes
        self._nodes = nodes

    @cached_property
    def entries(self) -> dict[int, Json]:
        """By node index. A template stores the values."""
        entries = {}
        required_indices = find_required_nodes(self._stored_nodes)
        for index in sorted(find_ancestors(self._stored_nodes, required_indices)):
            node = self._stored_nodes[index]
            if "version" in node:
                parameters = node["with"] | dict.fromkeys(node["files"], "")
                entries[index] = {
                    "component": describe_component(node),
                    "version": node["version"],
                    "with": parameters,
                    "package": node.get("package"),
                    **_create_excerpt(node),
                }
        return entries

    def adopt_record(self, record: Record, origin: Sequence[Json], side: str) -> Record:
        """Return the record of another model's template, migrated to the versions of this one."""
        try:
            self._require_same_outputs(origin, side)
            versions = {(entry["component"], entry["version"]) for entry in self.entries.values()}
            if all((entry["component"], entry["version"]) in versions for entry in origin):
                return record
            return self._create_migration(origin).migrate_record(record)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the {side}'s template is damaged: {error!r}") from error

    def _create_migration(self, origin: Sequence[Json]) -> RecordMigration:
        """Return the migration of a record that earlier versions of these nodes made.

        It finds no column if the state of such a node had another layout.
        """
        old_nodes: list[Any] = list(self._stored_nodes)
        for index in self.entries:
            node, component = self._stored_nodes[index], self._nodes[index].component
            for entry in origin:
                version = entry["version"]
                if (
                    entry["component"] == describe_component(node)
                    and version in component.migrates_from
                ):
                    parameters = call_migration(
                        node, component.migrate_parameters, dict(entry["with"]), version
                    )
                    if parameters.items() <= self.entries[index]["with"].items():
                        old_nodes[index] = node | {"version": version, "with": entry["with"]}
        old_names = {column[1:]: column.name for column in list_record_columns(old_nodes)}
        migration = RecordMigration()
        for column in list_record_columns(self._stored_nodes):
            index = column.node_index
            if column.content != "cohort scores":  # they are computed again
                version = old_nodes[index]["version"]
                convert = create_converter(old_nodes[index], self._nodes[index].component, version)
                migration.columns[old_names[column[1:]]] = column.name, convert
        return migration

    def _require_same_outputs(self, origin: Sequence[Json], side: str) -> None:
        """Raise `PluginError` if a release computed other outputs under the same `version`."""
        for entry in self.entries.values():
            for other in origin:
                is_comparable = "inputs" in entry and all(
                    entry[key] == other.get(key)
                    for key in ("component", "version", "with", "inputs")
                )
                if (
                    is_comparable
                    and entry["package"] != other["package"]
                    and _has_other_values(entry, other)
                ):
                    raise PluginError(
                        f"the {side} is a template from "
                        f"{describe_package(other['package'], entry['package'])}, whose "
                        f"{entry['component']} computes other outputs than that of "
                        f"{describe_package(entry['package'], other['package'])}; enrol again"
                    )


def _create_excerpt(node: StoredNode) -> Json:
    """Return a few values of the node's snapshot, and a hash of all else that determines them."""
    snapshot = node.get("snapshot")
    name = TEMPLATES if node["kind"] == "matcher" else VALUES
    if not snapshot or name not in snapshot["tolerances"]:
        return {}
    arrays = [array for array in snapshot["outputs"][name] if array is not None]
    values = [select_elements(array, EXCERPT_ELEMENTS_PER_CAPTURE) for array in arrays]
    failures = [array is None for array in snapshot["outputs"][name]]
    return {
        "inputs": hash_serialized([snapshot["inputs"], node["state"], failures])[:16],
        "values": np.concatenate(values),
        "tolerance": snapshot["tolerances"][name],
    }


def _has_other_values(entry: Json, other: Json) -> bool:
    expected = entry["values"]
    scale = compute_spread(expected)
    difference = measure_difference(expected, other["values"], scale, EXCERPT_OUTLIER_SHARE)
    return difference > max(entry["tolerance"], other["tolerance"])
