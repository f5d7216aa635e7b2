"""The plugin package that `multibio plugin new` renders from the files in templates/.

Everything specific to a component kind is in templates/kinds/KIND.py.jinja. That template renders
the component's module, and sets `graph_inputs` and `graph_nodes` for graphs.yaml.jinja.
"""

import re
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

import multibio
from multibio import InputError

TEMPLATE_BY_PATH = {
    "pyproject.toml": "pyproject.toml.jinja",
    "README.md": "README.md.jinja",
    "src/{module}/__init__.py": "hooks.py.jinja",
    "src/{module}/{kind}.py": "kinds/{kind}.py.jinja",
    "src/{module}/graphs.yaml": "graphs.yaml.jinja",
    "tests/test_conformance.py": "test_conformance.py.jinja",
    "tests/test_graph.py": "test_graph.py.jinja",
    "tests/test_outputs.py": "test_outputs.py.jinja",
}
NAME_PATTERN = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
YAML_KEYWORDS = ("true", "false", "null")


@dataclass(frozen=True)
class Plugin:
    """The names in a new plugin package. The templates read them from the variable `plugin`."""

    name: str
    """The name of its graph and of its entry point, such as "palm-lines"."""
    kind: str

    @property
    def words(self) -> list[str]:
        return re.split("[-_]", self.name)

    @property
    def distribution(self) -> str:
        return "-".join(["multibio", *self.words])

    @property
    def module(self) -> str:
        return "_".join(["multibio", *self.words])

    @property
    def hook(self) -> str:
        return "multibio_readers" if self.kind == "reader" else multibio.KINDS[self.kind].hook

    @property
    def registered_name(self) -> str:
        """The name that the hook registers: a file suffix for a reader, and otherwise `name`."""
        return "." + "".join(self.words) if self.kind == "reader" else self.name

    @property
    def object_name(self) -> str:
        """The name of the class or the function that the hook registers."""
        if self.kind == "reader":
            return "read_signal"
        return "".join(map(str.capitalize, self.words)) + multibio.KINDS[self.kind].contract

    @property
    def yaml_name(self) -> str:
        """`name` as a YAML string."""
        return f'"{self.name}"' if self.name in YAML_KEYWORDS else self.name


def write_package(name: str, kind: str, output_directory: Path) -> list[Path]:
    """Write a plugin package and return its files. If any of them exists, write none."""
    if not NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"the name '{name}' must consist of lower-case words, such as palm-lines or face3d"
        )
    plugin = Plugin(re.sub(r"^multibio[-_](?=[a-z])", "", name), kind)
    contents = _render_files(plugin, output_directory)
    for path in contents:
        if path.exists() or path.is_symlink():
            raise InputError(f"{path}: the file exists and is not overwritten; set another --out")
    _require_unused_names(plugin)
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode())
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be written: {error.strerror}") from error
    return list(contents)


def _render_files(plugin: Plugin, output_directory: Path) -> dict[Path, str]:
    environment = Environment(
        loader=PackageLoader("multibio_cli"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    variables = {
        "plugin": plugin,
        "multibio_version": version("multibio"),
        "api_version": multibio.API_VERSION,
    }
    contents = {}
    for path_pattern, template_pattern in TEMPLATE_BY_PATH.items():
        path = output_directory / path_pattern.format(module=plugin.module, kind=plugin.kind)
        template = environment.get_template(template_pattern.format(kind=plugin.kind))
        contents[path] = template.render(variables)
    return contents


def _require_unused_names(plugin: Plugin) -> None:
    """A duplicate name would break the installed graphs that refer to it."""
    registry = multibio.Registry()
    if plugin.registered_name in registry.catalog.entries[plugin.kind]:
        duplicate = f"{plugin.kind} '{plugin.registered_name}'"
    elif plugin.name in registry.summaries:
        duplicate = f"graph '{plugin.name}'"
    elif find_spec(plugin.module):
        duplicate = f"module {plugin.module}"
    else:
        return
    raise InputError(f"the {duplicate} is installed already; choose another name")
