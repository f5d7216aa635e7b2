"""The test that pins the outputs of a plugin's components between its releases."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import SkipTest

from multibio.conformance.collection import select_target
from multibio.conformance.component import get_suite_class
from multibio.conformance.example_samples import ExampleSource
from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.components import TrialComponent
from multibio.contracts.errors import InputError, PluginError
from multibio.datasets.manifest import Manifest, ManifestLike
from multibio.graphs.catalog import Catalog
from multibio.graphs.configuration import create_component
from multibio.graphs.fitted import FittedNode
from multibio.io.files import wrap_read_errors, write_new_file
from multibio.io.serialization import decode, encode
from multibio.registry import Registry
from multibio.storage.component_loader import ComponentLoader
from multibio.storage.component_migration import migrate_nodes
from multibio.storage.node_schema import serialize_nodes
from multibio.storage.snapshots.outputs import compare_with_snapshot
from multibio.storage.snapshots.recording import take_sample_snapshot, take_trial_snapshot


@validate_arguments
def check_snapshots(
    target: str,
    directory: FilePath,
    settings: Mapping[str, Any] | None = None,
    samples: ManifestLike | None = None,
    registry: Registry | None = None,
) -> None:
    """Raise `PluginError` if a component's outputs differ from those in its snapshot file.

    The files of the versions in `migrates_from` test its migration. If the current `version` has no
    file, that is written, and `unittest.SkipTest` is raised. The other arguments are those of
    `conformance_checks`.

    Args:
        target: A component's name, or a plugin's package or file.
        directory: The directory of the snapshot files, to keep under version control.
    """
    registry = registry or Registry()
    catalog = registry.catalog
    source = ExampleSource(registry, None if samples is None else Manifest.read(samples))
    components = select_target(target, catalog).components
    if not components:
        raise InputError(f"{target} has no component")
    new_paths = []
    for kind, name in components:
        component_class = catalog.load_component(kind, name)
        for version in (*component_class.migrates_from, component_class.version):
            path = Path(directory, f"{kind}.{name}.{version}.snapshot")
            if path.exists():
                _compare_with_file(path, catalog)
            elif version == component_class.version:
                component = create_component(component_class, settings or {}, lambda _: target)
                write_new_file(path, _serialize_snapshot(kind, name, component, source))
                new_paths.append(str(path))
    if new_paths:
        raise SkipTest(f"wrote {', '.join(new_paths)}; later runs compare with that, so commit it")


def _serialize_snapshot(kind: str, name: str, component: Any, source: ExampleSource) -> bytes:
    suite = get_suite_class(component).create(component, source)
    if isinstance(component, TrialComponent):
        snapshot = take_trial_snapshot(suite.fitted, suite.examples)
    else:
        captures = suite.examples.items
        snapshot = take_sample_snapshot(suite.fitted, captures, lambda: captures)
    if snapshot is None:
        raise PluginError(f"{kind} '{name}' gives no stable output, so it has no snapshot")
    (node,) = serialize_nodes([FittedNode(name, kind, name, suite.fitted, snapshot=snapshot)])
    return encode(node)


def _compare_with_file(path: Path, catalog: Catalog) -> None:
    try:
        with wrap_read_errors(path):
            node = decode(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: not a snapshot, or a damaged one: {error}") from error
    loader = ComponentLoader([node], catalog, [path.parent])
    advice = "raise its `version`, or delete the file if that version is unreleased"
    if migrate_nodes(loader):
        advice = "correct its migration, or delete the file if models must be trained again"
    changed_outputs, _ = compare_with_snapshot(loader.load_component(0), node["snapshot"])
    if changed_outputs:
        raise PluginError(
            f"{path}: {node['kind']} '{node['method']}' now computes other "
            f"{' and '.join(changed_outputs)}; {advice}"
        )
