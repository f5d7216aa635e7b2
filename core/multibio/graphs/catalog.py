"""Plugin discovery. A broken plugin is recorded, and stops only the work that needs it."""

import pkgutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib.metadata import Distribution, EntryPoint, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import pluggy

from multibio.contracts import hooks
from multibio.contracts.errors import InputError, PluginError, suggest_name
from multibio.graphs.kinds import KINDS
from multibio.graphs.packages import find_package_path, hash_package, register_package

if TYPE_CHECKING:
    from multibio.contracts.components import Component
    from multibio.contracts.pooling import Pooler

SECTIONS_BY_HOOK = {kind.hook: name for name, kind in KINDS.items()} | {
    "multibio_default_guards": "default guard",
    "multibio_poolers": "pooler",
    "multibio_readers": "reader",
    "multibio_writers": "writer",
    "multibio_models": "model",
    "multibio_superseded_models": "superseded model",
    "multibio_demos": "demo",
    "multibio_registries": "registry",
}


class Entry(NamedTuple):
    plugin: str
    target: Any
    """The registered object, or the string "module:name"."""


class Catalog:
    """Everything that the installed plugins and the plugin `files` register."""

    def __init__(self, files: Iterable[str | Path] = ()) -> None:
        self.entries: dict[str, dict[str, list[Entry]]] = {
            section: defaultdict(list) for section in SECTIONS_BY_HOOK.values()
        }
        """By section and name. More than one entry is a name conflict."""
        self.plugins: list[str] = []
        """Each plugin's module name or file."""
        self.load_errors: dict[str, str] = {}
        """The error message of each plugin that did not load."""
        self.files = list(dict.fromkeys(map(Path, files)))
        self._sources: dict[str, tuple[ModuleType, Distribution | None]] = {}
        """The module and the distribution of each plugin that has loaded."""
        self._manager = pluggy.PluginManager("multibio")
        self._manager.add_hookspecs(hooks)
        for entry_point in sorted(entry_points(group="multibio"), key=lambda point: point.value):
            self._add_plugin(entry_point.value, entry_point.load, entry_point)
        for file in self.files:
            if not file.is_file():
                raise InputError(f"{file}: no such plugin file")
            self._add_plugin(str(file), partial(_import_file, file))

    @property
    def problems(self) -> list[str]:
        """The plugins that did not load, and the name conflicts."""
        problems = list(self.load_errors.values())
        for section, entries_by_name in self.entries.items():
            for name, entries in entries_by_name.items():
                if len(entries) > 1:
                    problems.append(_describe_conflict(section, name, entries))
        return problems

    def find(self, section: str, name: str) -> Any:
        """Return what is registered under `name`, and import it if necessary."""
        entry = self.get_entry(section, name)
        try:
            return resolve_target(entry.target)
        except (Exception, SystemExit) as error:
            raise PluginError(
                f"{section} '{name}' of {entry.plugin} does not load: {_format_error(error)}"
            ) from error

    def get_entry(self, section: str, name: str) -> Entry:
        """Return the only entry of `name`, or raise `PluginError`."""
        entries = self.entries[section].get(name)
        if not entries:
            hint = suggest_name(name, self.entries[section])
            message = f"no {section} is named '{name}'; {hint}"
            raise PluginError("\n".join([message, *self.load_errors.values()]))
        if len(entries) > 1:
            raise PluginError(_describe_conflict(section, name, entries))
        return entries[0]

    def load_component(self, kind: str, name: str) -> type[Component]:
        """Return a component's class, validated against the contract of its kind."""
        component_class = self.find(kind, name)
        contract = KINDS[kind].contract
        base_class = resolve_target(f"multibio:{contract}")
        if not (isinstance(component_class, type) and issubclass(component_class, base_class)):
            raise PluginError(f"{kind} '{name}' must be a subclass of multibio.{contract}")
        undefined_members = sorted(vars(component_class)["__abstractmethods__"])
        direction = getattr(component_class, "direction", None)
        if kind == "matcher" and direction not in ("similarity", "distance"):
            undefined_members.append(
                "direction = 'similarity' or 'distance', with no type annotation"
            )
        if undefined_members:
            raise PluginError(f"{kind} '{name}' must define {', '.join(undefined_members)}")
        if isinstance(getattr(component_class, "migrates_from", ()), str):
            raise PluginError(f"{kind} '{name}' must define migrates_from as a tuple of versions")
        register_package(component_class, *self._sources[self.get_entry(kind, name).plugin])
        return component_class

    def load_pooler(self, name: str) -> Pooler:
        return self.find("pooler", name)()

    def load_all(self) -> tuple[dict[tuple[str, str], type[Component]], list[str]]:
        """Import every component, reader and writer.

        Returns:
            The component classes by (kind, name), and an error message for each failed import.
        """
        classes = {}
        problems = []
        for section in (*KINDS, "reader", "writer"):
            for name in sorted(self.entries[section]):
                try:
                    if section in KINDS:
                        classes[section, name] = self.load_component(section, name)
                    else:
                        self.find(section, name)
                except PluginError as error:
                    problems.append(str(error))
        return classes, problems

    def list_plugin_names(self, plugin: str, section: str) -> list[str]:
        """Return the names that `plugin` registers in `section`."""
        return [
            name
            for name, entries in self.entries[section].items()
            if any(entry.plugin == plugin for entry in entries)
        ]

    def list_package_paths(self) -> list[Path]:
        """Return the directory of each plugin package, and each plugin file."""
        return [find_package_path(module) for module, _ in self._sources.values()]

    def _add_plugin(
        self, plugin: str, import_module: Callable[[], Any], entry_point: EntryPoint | None = None
    ) -> None:
        self.plugins.append(plugin)
        try:
            module = import_module()
            targets_by_section = self._call_hooks(plugin, module)
        except (Exception, SystemExit) as error:
            self.load_errors[plugin] = f"plugin {plugin} did not load: {_format_error(error)}"
            return
        if entry_point:
            self._sources[plugin] = sys.modules[entry_point.module], entry_point.dist
        else:
            self._sources[plugin] = module, None
        for section, targets in targets_by_section.items():
            for name, target in targets.items():
                self.entries[section][name].append(Entry(plugin, target))

    def _call_hooks(self, plugin: str, module: object) -> dict[str, dict[str, Any]]:
        """Return what the hooks of `module` register, by section and name."""
        api_version = getattr(module, "MULTIBIO_API", 1)
        if api_version != hooks.API_VERSION:
            raise PluginError(
                f"it is written for plugin API {api_version!r}, and this multibio has "
                f"{hooks.API_VERSION}; upgrade the older of the two"
            )
        self._manager.register(module, plugin)
        targets_by_section = {}
        for hook in self._manager.get_hookcallers(module) or []:
            if hook.name not in SECTIONS_BY_HOOK:
                hint = suggest_name(hook.name, SECTIONS_BY_HOOK)
                raise PluginError(f"no hook is named '{hook.name}'; {hint}")
            for implementation in hook.get_hookimpls():
                if implementation.plugin is module:
                    targets = _parse_hook_result(hook.name, implementation.function())
                    targets_by_section[SECTIONS_BY_HOOK[hook.name]] = targets
        for hook_name, section in SECTIONS_BY_HOOK.items():
            if hasattr(module, hook_name) and section not in targets_by_section:
                raise PluginError(f"{hook_name} needs the decorator @multibio.hookimpl")
        return targets_by_section


def resolve_target(target: Any) -> Any:
    """Import the object that a string "module:name" names. Return any other value unchanged."""
    return pkgutil.resolve_name(target) if isinstance(target, str) else target


def _format_error(error: BaseException) -> str:
    return str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"


def _parse_hook_result(hook_name: str, result: Any) -> dict[str, Any]:
    section = SECTIONS_BY_HOOK[hook_name]
    if section == "registry":
        if not isinstance(result, list | tuple):
            raise PluginError(f"{hook_name} must return a list of paths")
        return {str(path): Path(path) for path in result}
    if not (isinstance(result, Mapping) and all(isinstance(name, str) for name in result)):
        raise PluginError(f"{hook_name} must return a dict by name")
    if section == "demo" and not all(isinstance(demo, hooks.Demo) for demo in result.values()):
        raise PluginError(f"{hook_name} must give a multibio.Demo for each name")
    if section in ("model", "superseded model"):
        return {name: Path(path) for name, path in result.items()}
    return dict(result)


def _describe_conflict(section: str, name: str, entries: list[Entry]) -> str:
    plugins = " and ".join(entry.plugin for entry in entries)
    return f"{section} '{name}' is registered by {plugins}; rename or uninstall one"


def _import_file(file: Path) -> object:
    spec = spec_from_file_location(f"multibio_file_{file.stem}", file)
    if spec is None or spec.loader is None:
        raise PluginError("it is not a Python file")
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    hash_package(module)  # now, since the file may be edited while this process runs
    return module
