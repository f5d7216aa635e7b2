"""Migrating stored nodes and records to the installed `version` of their components."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from multibio.contracts.components import Matcher
from multibio.contracts.errors import PluginError
from multibio.contracts.sample import Array
from multibio.engine.stacking import stack_arrays
from multibio.graphs.fitted import hash_parameter_files
from multibio.storage.component_loader import ComponentLoader, call_migration
from multibio.storage.gallery.blocks import Column, Record, SampleBlock
from multibio.storage.record_schema import list_record_columns
from multibio.storage.snapshots.outputs import CROSS_SCORES, TEMPLATES
from multibio.storage.stored_node import StoredNode

type TemplateConverter = Callable[[Array], Array]


def migrate_nodes(loader: ComponentLoader) -> bool:
    """Migrate in place each of the loader's nodes that can be, and return whether there is any."""
    nodes = loader.nodes
    indices = [index for index in range(len(nodes)) if _can_migrate(loader, index)]
    if not indices:
        return False
    old_versions = [node.get("version") for node in nodes]
    old_columns = list_record_columns(nodes)
    for index in indices:
        node = nodes[index]
        component = loader.load_component(index)
        if convert := create_converter(node, component, node["version"]):
            _convert_stored_templates(nodes, index, convert)
        node["version"] = component.version
        node["with"] = component.model_dump(mode="json")
        node["files"] = hash_parameter_files(component)
        node["state"] = component.state if component.fitted else None
    new_names = {column.name for column in list_record_columns(nodes)}
    for name, index, content, source_index, _ in old_columns:
        if name not in new_names:
            earlier_columns = nodes[index].setdefault("earlier_columns", [])
            earlier_columns.append([name, content, source_index, old_versions[index]])
    return True


def create_converter(node: StoredNode, component: Any, version: str) -> TemplateConverter | None:
    """Return the function that migrates a template of `version`, or None if it stays as it is."""
    method = getattr(type(component), "migrate_template", Matcher.migrate_template)
    if version == component.version or method is Matcher.migrate_template:
        return None
    return lambda template: np.asarray(
        call_migration(node, component.migrate_template, np.array(template), version)
    )


class RecordMigration:
    """Renames and converts the columns that earlier versions of some nodes wrote."""

    def __init__(self) -> None:
        self.columns: dict[str, tuple[str, TemplateConverter | None]] = {}
        """The current name and any converter, by the earlier name."""

    @classmethod
    def from_nodes(
        cls, nodes: Sequence[StoredNode], load_component: Callable[[int], Any]
    ) -> RecordMigration:
        migration = cls()
        if not any("earlier_columns" in node for node in nodes):
            return migration
        for column in list_record_columns(nodes):
            node = nodes[column.node_index]
            for name, content, source_index, version in node.get("earlier_columns", ()):
                if (content, source_index) != (column.content, column.source_index):
                    continue
                convert = None
                if node["kind"] == "matcher" and version != node["version"]:
                    component = load_component(column.node_index)
                    if version not in component.migrates_from:
                        continue
                    convert = create_converter(node, component, version)
                migration.columns[name] = column.name, convert
        return migration

    def migrate_record(self, record: Record) -> Record:
        migrated = {}
        for name, value in record.items():
            name, convert = self.columns.get(name, (name, None))
            migrated[name] = convert(value) if convert and isinstance(value, np.ndarray) else value
        return migrated

    def migrate_block(self, block: SampleBlock) -> SampleBlock:
        columns = {}
        for name, (values, failures) in block.columns.items():
            name, convert = self.columns.get(name, (name, None))
            columns[name] = Column(_convert_all(convert, values) if convert else values, failures)
        return block._replace(columns=columns)


def _can_migrate(loader: ComponentLoader, index: int) -> bool:
    version = loader.nodes[index].get("version")
    with suppress(PluginError):  # a gallery needs no plugin that only its stored model uses
        if version is not None:
            component_class = loader.load_class(index)
            return version != component_class.version and version in component_class.migrates_from
    return False


def _convert_stored_templates(
    nodes: Sequence[StoredNode], matcher_index: int, convert: TemplateConverter
) -> None:
    """Convert the matcher's snapshot and cohorts, and disable the guards of its templates."""
    if snapshot := nodes[matcher_index].get("snapshot"):
        templates = snapshot["outputs"][TEMPLATES]
        templates[:] = [None if template is None else convert(template) for template in templates]
        # A converted template need only score as a new one does, unless that cannot be checked.
        if CROSS_SCORES in snapshot["tolerances"]:
            snapshot["tolerances"].pop(TEMPLATES, None)
    for node in nodes:
        if node["kind"] == "guard" and node["from"][0] == matcher_index:
            node["is_disabled"] = True
        score_inputs = [source for source in node["from"] if nodes[source]["kind"] != "quality"]
        if node.get("cohorts") and matcher_index in score_inputs:
            node["cohorts"] = [
                list(map(partial(_convert_all, convert), sides))
                if source == matcher_index
                else sides
                for source, sides in zip(score_inputs, node["cohorts"], strict=True)
            ]


def _convert_all(convert: TemplateConverter, templates: Iterable[Array]) -> Any:
    return stack_arrays(list(map(convert, templates)))
