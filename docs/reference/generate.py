"""Generates the reference pages in this directory: python docs/reference/generate.py

Each `render_*` generator yields the Markdown blocks of a page or of a section.
"""

import ast
import inspect
import re
from annotationlib import Format
from collections.abc import Iterator, Sequence
from enum import EnumType
from functools import cached_property
from importlib.metadata import distribution
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import Any, get_args, get_type_hints

import typer
from pydantic import BaseModel

import multibio
from multibio.contracts.components import SampleComponent, TrialComponent
from multibio.graphs.description import build_parameter_table, describe_component, format_traits
from multibio.graphs.kinds import KINDS
from multibio_cli.main import create_app

NOTICE = "<!-- Written by generate.py from the code. Edit the docstrings, and run it again. -->"
DOCSTRING_SECTION_PATTERN = re.compile(r"^(Args|Attributes|Returns|Example):\n", re.MULTILINE)
HELP_EXAMPLE_MARKER = "\b\nExample:"

API_NAMES_BY_SECTION = {
    "Evaluation and score fusion": "evaluate Evaluation fuse measure apply_fusion ScoreFusion Roc",
    "Verification": "train calibrate Model Decision Template trace",
    "Galleries": "Gallery Enrolment Identification Migration Duplicate",
    "Unlabelled samples": "cluster Clustering",
    "Data": "Manifest build_manifest demo_data read_image write_image register convert",
    "Graphs": "Registry",
    "Base classes for plugins": " ".join(
        ["Component SampleComponent TrialComponent", *(kind.contract for kind in KINDS.values())]
    )
    + " Pooler",
    "Types for plugins": "Sample Examples Trials Cohort Evidence GuardExamples GuardTrials "
    "BytesReader FileFormat Demo",
    "Testing plugins": "conformance_checks Check check_snapshots",
    "Errors": "MultibioError InputError NotEnrolled GraphError PluginError TrainingError "
    "Failure Reason",
}
INTERNAL_BASES = {
    "SampleComponent": ("Members of components that take samples", SampleComponent),
    "TrialComponent": ("Members of components that take scores", TrialComponent),
}
"""The title and the class of each base whose members plugins inherit, but do not import."""
INTERNAL_MEMBERS = {
    "Evaluation": "check_folder",
    "Manifest": "among bound captures codes files list_attempts",
    "Matcher": "poolable searchable",
    "Registry": "entry graph graphs list_graphs",
    "Roc": "allowing of_blocks plot_data",
    "SampleComponent": "run",
    "TrialComponent": "run",
}
"""Members that only multibio itself is meant to call."""
CONSTRUCTED_CLASSES = (
    "BytesReader Demo Evidence Examples Failure FileFormat Gallery Registry Roc Sample ScoreFusion"
)
"""The classes whose constructors users call."""


def render_pages() -> dict[str, str]:
    """Return the text of each page, by file name."""
    blocks_by_file_name = {
        "components.md": render_components(),
        "cli.md": render_command(typer.main.get_command(create_app()), ["multibio"]),
        "api.md": render_api(),
    }
    return {
        file_name: "\n\n".join([NOTICE, *filter(None, blocks)]) + "\n"
        for file_name, blocks in blocks_by_file_name.items()
    }


# api.md


def render_api() -> Iterator[str]:
    yield "# Python API"
    yield (
        "Import every name from `multibio`. The examples run in order, after the command "
        "`multibio demo` and `import multibio`. [Concepts](../concepts.md) defines the terms."
    )
    for section, names in API_NAMES_BY_SECTION.items():
        yield f"## {section}"
        for name in names.split():
            title, api_object = INTERNAL_BASES.get(name) or (name, getattr(multibio, name))
            yield f"### {title}"
            yield from render_object(name, api_object)
            if isinstance(api_object, type):
                prefix = "Component" if name in INTERNAL_BASES else name
                yield from render_members(prefix, api_object)


def render_members(prefix: str, api_class: type) -> Iterator[str]:
    for name in vars(api_class):
        if is_documented_member(api_class, name):
            yield f"#### {prefix}.{name}"
            yield from render_object(f"{prefix}.{name}", getattr(api_class, name))


def is_documented_member(api_class: type, name: str) -> bool:
    """Whether `name` is a method or a property for users, with a docstring of multibio's own."""
    is_internal = name in INTERNAL_MEMBERS.get(api_class.__name__, "").split()
    is_from_pydantic = issubclass(api_class, BaseModel) and name in vars(BaseModel)
    is_from_scikit_learn = re.fullmatch(r"set_\w+_request", name)
    if name.startswith("_") or is_internal or is_from_pydantic or is_from_scikit_learn:
        return False
    member = getattr(api_class, name)
    is_property = isinstance(member, property | cached_property)
    return (inspect.isroutine(member) or is_property) and bool(member.__doc__)


def render_object(name: str, api_object: Any) -> Iterator[str]:
    is_class = isinstance(api_object, type)
    if name in CONSTRUCTED_CLASSES.split() or (callable(api_object) and not is_class):
        yield f"`{name}{format_signature(api_object)}`"
    summary, *sections = DOCSTRING_SECTION_PATTERN.split(inspect.cleandoc(api_object.__doc__))
    yield summary.strip()
    if is_class and "Attributes" not in sections:
        yield format_table(["Attribute", "Meaning"], list_attribute_docstrings(api_object))
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield format_docstring_section(title, dedent(body).strip())


def list_attribute_docstrings(api_class: type) -> list[list[str]]:
    """Return a row for each public attribute that is followed by a docstring in the source."""
    (class_definition,) = ast.parse(inspect.getsource(api_class)).body
    rows = []
    for statements in pairwise(class_definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=text)):
                if not name.startswith("_"):
                    rows.append([f"`{name}`", " ".join(text.split())])
    return rows


def format_signature(function: Any) -> str:
    """Format the parameters of `function`, without `self` and without annotations."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("<factory>", "{}")


def format_docstring_section(title: str, body: str) -> str:
    if title == "Example":
        return f"```python\n{body}\n```"
    if title == "Returns":
        return f"**Returns:** {' '.join(body.split())}"
    rows = []
    for entry in re.split(r"\n(?=\S)", body):  # an entry's continuation lines are indented
        name, description = " ".join(entry.split()).split(": ", 1)
        rows.append([f"`{name}`", description])
    return format_table(["Argument" if title == "Args" else "Attribute", "Meaning"], rows)


# components.md


def render_components() -> Iterator[str]:
    yield "# Components"
    yield "Set a parameter in a node's `with`, or by `--set NODE.PARAM=VALUE`."
    catalog = multibio.Registry().catalog
    built_in_plugins = [entry_point.value for entry_point in distribution("multibio").entry_points]
    names_by_kind = {
        kind: sorted(
            name for plugin in built_in_plugins for name in catalog.list_plugin_names(plugin, kind)
        )
        for kind in KINDS
    }
    index_rows = [
        [f"`{kind}`", ", ".join(f"[{name}](#{name})" for name in names)]
        for kind, names in names_by_kind.items()
    ]
    yield format_table(["Kind", "Components"], index_rows)
    for kind, names in names_by_kind.items():
        yield f"## {kind}"
        for name in names:
            yield f"### {name}"
            yield from render_component(kind, catalog.load_component(kind, name))


def render_component(kind: str, component_class: type[multibio.Component]) -> Iterator[str]:
    description = describe_component(component_class)
    yield description["summary"]
    yield format_traits(kind, description)
    if table := build_parameter_table(description):
        header, *rows = table
        formatted_rows = [
            [f"`{name}`", type_name, f"`{default}`", meaning]
            for name, type_name, default, meaning in rows
        ]
        yield format_table(header, formatted_rows)


# cli.md


def render_command(command: Any, words: list[str]) -> Iterator[str]:
    """Render `command`, which is invoked as `words`, and then its subcommands."""
    subcommands = getattr(command, "commands", {})
    yield f"## {' '.join(words)}" if len(words) > 1 else "# Command line"
    description, _, example = inspect.cleandoc(command.help or "").partition(HELP_EXAMPLE_MARKER)
    yield description.strip()
    if not subcommands:
        usages = [
            format_usage(parameter)
            for parameter in command.params
            if parameter.required or is_argument(parameter)
        ]
        yield f"```\n{' '.join([*words, *usages, '[OPTIONS]'])}\n```"
    if example:
        yield f"Example: `{example.strip()}`"

    type_hints = get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
    rows = []
    for parameter in command.params:
        choices = "" if parameter.metavar else format_choices(type_hints[parameter.name])
        meaning = (parameter.help or "") + choices
        rows.append([f"`{format_usage(parameter)}`", format_default(parameter), meaning])
    yield format_table(["Argument or option", "Default", "Meaning"], rows)
    for name, subcommand in subcommands.items():
        yield from render_command(subcommand, [*words, name])


def is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def format_usage(parameter: Any) -> str:
    metavar = parameter.metavar or parameter.name.upper()
    if is_argument(parameter):
        is_variadic = parameter.nargs < 0
        if is_variadic:
            metavar += "..."
        return metavar if parameter.required else f"[{metavar}]"
    flags = " / ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {metavar}"


def format_choices(type_hint: Any) -> str:
    """List the values of an enumeration, or of an optional one. Other types have none."""
    for candidate in (type_hint, *get_args(type_hint)):
        if isinstance(candidate, EnumType):
            return f" One of {', '.join(f'`{value}`' for value in candidate)}."
    return ""


def format_default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if parameter.default in (None, "") or parameter.default is False:
        return ""
    return f"`{parameter.default}`"


# Markdown


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = []
    for cells in [header, ["---"] * len(header), *rows]:
        lines.append(f"| {' | '.join(map(escape_cell, cells))} |")
    return "\n".join(lines)


def escape_cell(text: str) -> str:
    return text.replace("|", r"\|").replace("*", r"\*")


if __name__ == "__main__":
    for file_name, text in render_pages().items():
        Path(__file__).with_name(file_name).write_text(text, encoding="utf-8")
