"""Creating the components of stored nodes, if the installed plugins still compute the same."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from multibio.contracts.components import Component
from multibio.contracts.errors import InputError, MultibioError, PluginError
from multibio.decision.model_score import ModelScore
from multibio.graphs.catalog import Catalog
from multibio.graphs.packages import CORE_PACKAGE, describe_package, get_package
from multibio.io.serialization import hash_serialized
from multibio.storage.parameter_files import find_file, iter_candidate_paths
from multibio.storage.record_schema import find_required_nodes
from multibio.storage.snapshots.outputs import SCORES, compare_with_snapshot
from multibio.storage.stored_node import StoredNode, describe_component, find_ancestors

log = logging.getLogger("multibio")


class ComponentLoader:
    """Its methods take an index into `nodes`. Parameters' files may be below `directories`."""

    def __init__(
        self, nodes: Sequence[StoredNode], catalog: Catalog, directories: Sequence[Path] = ()
    ) -> None:
        self.nodes = nodes
        self._catalog = catalog
        self._directories = directories
        gate_indices = {index for index, node in enumerate(nodes) if node["kind"] == "gate"}
        self._enrolment_indices = find_ancestors(nodes, find_required_nodes(nodes) | gate_indices)
        """The nodes that determine those columns of a record that cannot be computed again."""
        self._components: dict[int, Any] = {}
        self._changed_outputs: dict[int, list[str]] = {}

    def load_all(self) -> list[Any]:
        """Return each node's component or None. Of several errors, raise the costliest."""
        indices = [index for index, node in enumerate(self.nodes) if "version" in node]
        for index in sorted(self._enrolment_indices.intersection(indices)):
            self.load_component(index)
        self.require_same_templates()
        for index in indices:
            self.load_component(index)
            if self.list_changed_outputs(index):
                raise self._create_output_error(index, needs_enrolment=False)
        return [self._components.get(index) for index in range(len(self.nodes))]

    def require_same_templates(self) -> None:
        for index in sorted(find_ancestors(self.nodes, find_required_nodes(self.nodes))):
            if self.has_other_templates(index):
                raise self._create_output_error(index, needs_enrolment=True)

    def has_other_templates(self, index: int) -> bool:
        return any(name != SCORES for name in self.list_changed_outputs(index))

    def load_class(self, index: int) -> type[Component]:
        node = self.nodes[index]
        if node["kind"] == "model":
            return ModelScore
        try:
            return self._catalog.load_component(node["kind"], node["method"])
        except PluginError as error:
            advice = ""
            if package := node.get("package"):
                action = "install" if package["version"] else "give --plugin"
                advice = f"; {action} {describe_package(package)}"
            message = f"it needs the plugin that has {describe_component(node)}{advice}"
            raise PluginError(f"{message}\n{error}") from error

    def load_component(self, index: int) -> Any:
        """Return the component. The stored state is migrated if it is of an earlier `version`."""
        if index not in self._components:
            self._components[index] = self._create_component(index)
        return self._components[index]

    def list_changed_outputs(self, index: int) -> list[str]:
        """Compare the component with its snapshot, unless its package is the recorded one."""
        if index not in self._changed_outputs:
            self._changed_outputs[index] = self._compare_outputs(index)
        return self._changed_outputs[index]

    def _create_component(self, index: int) -> Component:
        node = self.nodes[index]
        component_class = self.load_class(index)
        label = describe_component(node)
        version = node["version"]
        is_earlier = version != component_class.version
        if is_earlier and version not in component_class.migrates_from:
            cause = (
                f"it was made with version {version} of {label}, and version "
                f"{component_class.version} is installed"
            )
            raise self._create_error(index, cause)
        parameters = dict(node["with"])
        if is_earlier:
            parameters = call_migration(node, component_class.migrate_parameters, parameters)
        try:
            component = component_class(**self._resolve_files(index, parameters))
        except ValidationError as error:
            problem = error.errors()[0]
            cause = f"{label} refuses its stored parameter {problem['loc']}: {problem['msg']}"
            raise self._create_error(index, cause) from error
        state = node["state"]
        if is_earlier and state is not None:
            state = call_migration(node, component.migrate_state, state)
        return component if state is None else component.with_state(state)

    def _resolve_files(self, index: int, parameters: dict[str, Any]) -> dict[str, Any]:
        """A migration may rename or drop a file's parameter, so they are matched by value."""
        node = self.nodes[index]
        for name, (path, file_hash) in node["files"].items():
            for key in [key for key, value in parameters.items() if value is node["with"][name]]:
                candidates = iter_candidate_paths(path, self._directories, self._catalog)
                parameters[key] = find_file(self.load_class(index), file_hash, candidates)
                if parameters[key] is None:
                    cause = (
                        f"{path}, which {describe_component(node)} reads, has changed or is gone"
                    )
                    raise self._create_error(index, cause, InputError, "restore it")
        return parameters

    def _compare_outputs(self, index: int) -> list[str]:
        node = self.nodes[index]
        recorded = node.get("package")
        if node.get("is_disabled") or not recorded:
            return []
        if recorded == (installed := get_package(self.load_class(index))):
            return []
        assert installed
        if snapshot := node.get("snapshot"):
            marker_path = _get_marker_path(node, installed)
            with suppress(OSError):
                if marker_path.exists():
                    return []
            changed_outputs, is_conclusive = compare_with_snapshot(
                self.load_component(index), snapshot
            )
            if changed_outputs:
                return changed_outputs
            if is_conclusive:
                with suppress(OSError):
                    marker_path.parent.mkdir(parents=True, exist_ok=True)
                    marker_path.touch()
                return []
        # The built-in components are tested against the stored models of earlier releases.
        if recorded["hash"] != installed["hash"] and installed["name"] != CORE_PACKAGE:
            log.warning(
                "%s may compute other results than it did in training: it has changed%s, and "
                "synthetic inputs cannot show how. Test it on your own data; if it does, %s.",
                describe_component(node),
                self._describe_releases(index),
                _get_advice(index in self._enrolment_indices),
            )
        return []

    def _describe_releases(self, index: int) -> str:
        recorded, installed = self.nodes[index].get("package"), get_package(self.load_class(index))
        if not installed:
            return ""
        if not recorded or recorded == installed:
            return f" (in {describe_package(installed)})"
        old, new = describe_package(recorded, installed), describe_package(installed, recorded)
        if old == new:
            old, new = (f"{old} on multibio {item['multibio']}" for item in (recorded, installed))
        return f" (from {old} to {new})"

    def _create_output_error(self, index: int, needs_enrolment: bool) -> MultibioError:
        cause = (
            f"{describe_component(self.nodes[index])} computes other "
            f"{' and '.join(self.list_changed_outputs(index))} than it did in training"
        )
        return self._create_error(index, cause, needs_enrolment=needs_enrolment)

    def _create_error(
        self,
        index: int,
        cause: str,
        error_class: type[MultibioError] = PluginError,
        remedy: str = "restore that release",
        needs_enrolment: bool | None = None,
    ) -> MultibioError:
        if needs_enrolment is None:
            needs_enrolment = index in self._enrolment_indices
        advice = _get_advice(needs_enrolment)
        return error_class(f"{cause}{self._describe_releases(index)}; {remedy}, or {advice}")


def call_migration(node: StoredNode, method: Any, value: Any, version: str | None = None) -> Any:
    """Call a component's migration method on a `value` of `version`, by default the node's."""
    version = version or node["version"]
    try:
        result = method(version, value)
        if result is None:
            raise TypeError("it returned None")
    except Exception as error:
        label = f"`{method.__name__}` of {describe_component(node)}"
        raise PluginError(f"{label} fails on version {version}: {error!r}") from error
    return result


def _get_advice(needs_enrolment: bool) -> str:
    return "train again, and enrol again" if needs_enrolment else "train again"


def _get_marker_path(node: StoredNode, installed: object) -> Path:
    """The file exists if the installed release has reproduced the node's snapshot before."""
    from multibio.toolkit.directories import get_cache_directory  # it loads platformdirs

    key = hash_serialized([node["snapshot"], node["with"], node["state"], installed])
    return get_cache_directory() / "snapshots" / key
