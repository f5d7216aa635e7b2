"""The registry: every graph that the plugins and the user's YAML files define."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.errors import GraphError, InputError, MultibioError, suggest_name
from multibio.graphs import limits
from multibio.graphs.catalog import Catalog
from multibio.graphs.kinds import KINDS

if TYPE_CHECKING:
    from multibio.graphs.description import Description
    from multibio.graphs.document import Section
    from multibio.graphs.graph import Graph

log = logging.getLogger("multibio")


class Registry:
    """The built-in graphs and components, and your own.

    Args:
        files: YAML files of graphs.
        plugins: Python files of plugins that are not installed.

    Example:
        registry = multibio.Registry(["examples/correlation.yaml"], ["examples/correlation.py"])
        print(registry.describe("lbp-and-correlation"))
    """

    @validate_arguments
    def __init__(self, files: Iterable[FilePath] = (), plugins: Iterable[FilePath] = ()) -> None:
        self.catalog = Catalog(map(Path, plugins))
        self._read_errors: list[str] = []
        user_sections: dict[str, list[Section]] = defaultdict(list)
        for file in dict.fromkeys(map(Path, files)):
            _read_graphs(file, user_sections)
        for name, sections in user_sections.items():
            if name in self._sections:
                location = sections[0].locate(name)
                log.warning("%s: graph '%s' replaces the installed one", location, name)
            self._sections[name] = sections

    @cached_property
    def _sections(self) -> dict[str, list[Section]]:
        """By graph name, the `graphs` mapping of each file that defines it.

        The installed files are read on first use, since a stored model needs none.
        """
        sections: dict[str, list[Section]] = defaultdict(list)
        read_errors = []
        for path in self.catalog.entries["registry"]:
            try:
                _read_graphs(Path(path), sections)
            except GraphError as error:
                read_errors.append(str(error))
        self._read_errors = read_errors
        return sections

    @property
    def problems(self) -> list[str]:
        """The plugins and installed registries that did not load, and the name conflicts."""
        conflicts = [
            _describe_conflict(name, sections)
            for name, sections in self._sections.items()
            if len(sections) > 1
        ]
        return self.catalog.problems + self._read_errors + conflicts

    @property
    def summaries(self) -> dict[str, str]:
        """Each graph's summary, by name."""
        return {
            name: sections[0][name].get_text("summary") for name, sections in self._sections.items()
        }

    @property
    def components(self) -> dict[str, list[str]]:
        """The components' names, by kind."""
        return {kind: sorted(self.catalog.entries[kind]) for kind in KINDS}

    @property
    def models(self) -> list[str]:
        """The names of the ready-made models."""
        return sorted(self.catalog.entries["model"])

    def list_graphs(self, file: FilePath) -> list[str]:
        """Return the names of the graphs that one of `files` defines."""
        return [
            name
            for name, sections in self._sections.items()
            if any(section.file == str(Path(file)) for section in sections)
        ]

    def entry(self, name: str) -> Section:
        """Return a graph's definition, as it is written in YAML."""
        sections = self._sections.get(name)
        if not sections:
            message = f"no graph is named '{name}'; {suggest_name(name, self._sections)}"
            raise GraphError("\n".join([message, *self.problems]))
        if len(sections) > 1:
            raise GraphError(_describe_conflict(name, sections))
        return sections[0][name]

    @validate_arguments
    def graph(self, name: str, settings: Mapping[str, Any] | None = None) -> Graph:
        """Build and validate a graph. `settings` override parameters: {"fused.levels": 2}."""
        return self.graphs([name], settings)[0]

    @validate_arguments
    def graphs(
        self, names: Iterable[str], settings: Mapping[str, Any] | None = None
    ) -> list[Graph]:
        """Build and validate several graphs. Each setting must apply to at least one of them."""
        from multibio.graphs.builder import build_graph  # it imports pydantic and numpy
        from multibio.graphs.configuration import Setting

        overrides = [
            Setting(target, value, f"setting {target}")
            for target, value in (settings or {}).items()
        ]
        graphs = [
            build_graph(name, self.catalog, self.entry, self._load_model_graph, overrides)
            for name in names
        ]
        for setting in overrides:
            setting.require_used()
        return graphs

    @validate_arguments
    def check(
        self, names: Iterable[str] = (), settings: Mapping[str, Any] | None = None
    ) -> tuple[list[str], list[str]]:
        """Validate graphs without running them; with no names, every graph and every component.

        Returns:
            The names of the valid graphs, and the error messages of the others.
        """
        names = list(names)
        problems = []
        if not names:
            names = list(self.summaries)
            _, import_errors = self.catalog.load_all()
            problems = self.problems + import_errors
        valid_names = []
        for name in names:
            try:
                valid_names.append(self.graph(name).name)
            except MultibioError as error:
                problems.append(str(error))
        self.graphs(valid_names, settings)
        return valid_names, list(dict.fromkeys(problems))

    @validate_arguments
    def describe(self, name: str, settings: Mapping[str, Any] | None = None) -> Description:
        """Describe the graph `name` with its guards, and any component of that name."""
        from multibio.graphs.description import Description, describe_component, describe_graph

        info = {}
        if name in self._sections:
            info["graph"] = describe_graph(self.graph(name, settings))
        for kind, component_names in self.components.items():
            if name in component_names:
                info[kind] = describe_component(self.catalog.load_component(kind, name))
        if not info:
            hint = suggest_name(name, [*self._sections, *chain(*self.components.values())])
            message = f"no graph or component is named '{name}'; {hint}"
            raise InputError("\n".join([message, *self.problems]))
        return Description(name, info)

    def schema(self) -> dict[str, Any]:
        """Return a JSON Schema of registry files, for completion in editors."""
        from multibio.graphs.schema import build_registry_schema

        return build_registry_schema(self.catalog, self.summaries)

    def find_model_file(self, name: str, directory: Path = Path()) -> Path:
        # The file `name` in `directory` or, if there is none, that of the ready-made model.
        file = directory / name
        if not file.is_file() and name in self.models:
            return self.catalog.find("model", name)
        if not file.exists() and name == file.stem:
            hint = suggest_name(name, self.models)
            if name in self._sections:
                hint = f"train it first: multibio train {name} MANIFEST --out {name}.model"
            raise InputError(f"{name}: no such model file or ready-made model; {hint}")
        return file

    def _load_model_graph(self, name: str, directory: Path) -> Graph:
        from multibio.storage.verification_model import load_frozen_graph

        return load_frozen_graph(name, self.find_model_file(name, directory), self.catalog)


def _read_graphs(path: Path, sections: dict[str, list[Section]]) -> None:
    """Add the graphs of the file at `path` to `sections`."""
    from multibio.graphs.document import read_document  # it imports PyYAML

    document = read_document(path)
    document.validate_keys(["graphs"], "registry")
    graphs = document.get_section("graphs", "registry")
    limits.GRAPH_COUNT.check(len(graphs), str(path))
    for name in graphs:
        graphs.get_section(name, "graphs").get_text("summary")
        sections[name].append(graphs)


def _describe_conflict(name: str, sections: list[Section]) -> str:
    locations = " and ".join(section.locate(name) for section in sections)
    return f"graph '{name}' is defined at {locations}; rename one"
