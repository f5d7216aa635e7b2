"""Collection of the conformance checks of a component, a reader or a whole plugin."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from multibio.conformance.check import Check
from multibio.conformance.component import ComponentUnderTest
from multibio.conformance.example_samples import ExampleSource
from multibio.conformance.readers import ReaderUnderTest
from multibio.contracts.arguments import validate_arguments
from multibio.contracts.components import Component
from multibio.contracts.errors import GraphError, InputError, PluginError, suggest_name
from multibio.datasets.manifest import Manifest, ManifestLike
from multibio.graphs.catalog import Catalog
from multibio.graphs.document import read_document
from multibio.graphs.kinds import KINDS
from multibio.registry import Registry
from multibio.toolkit.inference import Device, require_device


@dataclass(frozen=True)
class Selection:
    """The registered names that a target refers to."""

    components: list[tuple[str, str]]
    """The kind and the name of each component."""
    readers: list[str]
    graphs: list[str]


@validate_arguments
def conformance_checks(
    target: str | type[Component],
    settings: Mapping[str, Any] | None = None,
    samples: ManifestLike | None = None,
    registry: Registry | None = None,
    device: Device = "cpu",
) -> list[Check]:
    """List the checks of a component or of a whole plugin. A check runs only when it is called.

    Args:
        target: A component's class or name, a reader's suffix, or a plugin's package or file.
        settings: The component's parameters, by name.
        samples: A manifest of example inputs, for a component that rejects the synthetic ones.
        registry: A registry with your own graphs or plugin files.
        device: Where networks run: "cpu" or "cuda".

    Example:
        print(*multibio.conformance_checks("sum"), sep="\\n")
    """
    require_device(device)
    registry = registry or Registry()
    settings = settings or {}
    manifest = None if samples is None else Manifest.read(samples)
    source = ExampleSource(registry, manifest, device)
    if not isinstance(target, str):
        return ComponentUnderTest(target.__name__, lambda: target, settings, source).list_checks()

    selection = select_target(target, registry.catalog)
    if settings and len(selection.components) > 1:
        selection = _select_by_parameters(selection, target, settings, registry.catalog)
    if settings and len(selection.components) != 1:
        raise InputError(
            f"parameters can be set for one component only, and {target} has "
            f"{len(selection.components)}"
        )
    checks = []
    for kind, name in selection.components:
        load_class = partial(registry.catalog.load_component, kind, name)
        checks += ComponentUnderTest(f"{kind} {name}", load_class, settings, source).list_checks()
    for name in selection.readers:
        checks += ReaderUnderTest(name, source).list_checks()
    for name in selection.graphs:
        checks.append(Check(f"graph {name}", "wiring", partial(_check_wiring, registry, name)))
    return checks


def select_target(target: str, catalog: Catalog) -> Selection:
    """Select the components and the reader named `target`, or else a whole plugin."""
    components = [(kind, target) for kind in KINDS if target in catalog.entries[kind]]
    readers = [target] if target in catalog.entries["reader"] else []
    if components or readers:
        return Selection(components, readers, graphs=[])

    plugin = _find_plugin(target, catalog)
    components = [
        (kind, name) for kind in KINDS for name in catalog.list_plugin_names(plugin, kind)
    ]
    readers = catalog.list_plugin_names(plugin, "reader")
    graphs: list[str] = []
    for registry_file in catalog.list_plugin_names(plugin, "registry"):
        graphs.extend(read_document(Path(registry_file)).get_section("graphs", plugin))
    if not (components or readers or graphs):
        raise InputError(f"plugin {plugin} registers no component, reader or graph to check")
    return Selection(components, readers, graphs)


def _select_by_parameters(
    selection: Selection, target: str, settings: Mapping[str, Any], catalog: Catalog
) -> Selection:
    """Of the kinds that share the name `target`, keep those whose parameters `settings` fit."""
    components = []
    for kind, name in selection.components:
        if name == target:
            fields = catalog.load_component(kind, name).model_fields
            required_names = {key for key, field in fields.items() if field.is_required()}
            if required_names <= settings.keys() <= fields.keys():
                components.append((kind, name))
    return replace(selection, components=components or selection.components)


def _find_plugin(name: str, catalog: Catalog) -> str:
    """Find a plugin by its module, its package or its file. The prefix `multibio_` is optional."""
    module = name.replace("-", "_")
    spellings = {str(Path(name)), module, f"multibio_{module}"}
    for plugin in catalog.plugins:
        package = plugin.partition(".")[0]
        if plugin in spellings or package in spellings:
            if plugin in catalog.load_errors:
                raise PluginError(catalog.load_errors[plugin])
            return plugin
    valid_names = list(catalog.plugins)
    for kind in KINDS:
        valid_names.extend(catalog.entries[kind])
    message = (
        f"no component or installed plugin is named '{name}'; {suggest_name(name, valid_names)}"
    )
    raise InputError("\n".join([message, *catalog.problems]))


def _check_wiring(registry: Registry, graph_name: str) -> None:
    try:
        registry.graph(graph_name)
    except GraphError as error:
        raise PluginError(str(error)) from error
