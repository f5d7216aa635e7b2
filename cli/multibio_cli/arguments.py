"""Conversion of command-line values to the arguments of the Python API."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import multibio
from multibio import InputError
from multibio_cli.options import Device

TEMPLATE_SUFFIX = ".template"


def parse_assignment(text: str, syntax: str) -> tuple[str, str]:
    """Split NAME=VALUE. `syntax` is the expected form, for the error message."""
    name, separator, value = text.partition("=")
    if not name or not separator:
        raise InputError(f"'{text}' must have the form {syntax}")
    return name, value


def parse_assignments(texts: Iterable[str] | None, syntax: str) -> dict[str, str]:
    """Parse NAME=VALUE arguments whose names must be unique."""
    assignments = {}
    for text in texts or ():
        name, value = parse_assignment(text, syntax)
        if name in assignments:
            raise InputError(f"'{name}' is given twice")
        assignments[name] = value
    return assignments


def parse_metadata(texts: Iterable[str] | None) -> dict[str, str]:
    return parse_assignments(texts, "NAME=VALUE")


def parse_input_columns(texts: Iterable[str] | None) -> dict[str, str]:
    return parse_assignments(texts, "INPUT=COLUMN")


def parse_settings(texts: Iterable[str] | None, syntax: str = "NODE.PARAM=VALUE") -> dict[str, Any]:
    """Parse `--set` arguments, whose values are YAML."""
    assignments = parse_assignments(texts, syntax)
    return {name: multibio.parse_setting(value) for name, value in assignments.items()}


def parse_sweeps(texts: Iterable[str] | None) -> dict[str, list[Any]]:
    """Parse `--sweep` arguments into a list of values per parameter."""
    assignments = parse_assignments(texts, "NODE.PARAM=A,B")
    return {name: multibio.parse_setting(f"[{values}]") for name, values in assignments.items()}


def parse_sample_files(texts: Iterable[str] | None, model: multibio.Model) -> list[Any]:
    """Parse INPUT=FILE arguments into one attempt. An input may be repeated.

    A file without INPUT= goes to each input that it serves, and a template to its own.
    """
    files_by_input: dict[str, list[str]] = defaultdict(list)
    templates = []
    for text in texts or ():
        is_bare_path = "=" not in text or Path(text).is_file()
        input_names = model.find_inputs(text) if is_bare_path else []
        path = text
        if not input_names and not (is_bare_path and text.endswith(TEMPLATE_SUFFIX)):
            name, path = parse_assignment(text, f"INPUT=FILE, such as {model.inputs[0]}=a.png")
            input_names = [name]
        if path.endswith(TEMPLATE_SUFFIX):
            templates.append(multibio.Template.load(path))
        else:
            for name in input_names:
                files_by_input[name].append(path)
    return [files_by_input, *templates] if files_by_input else templates


def join_names(texts: Iterable[str] | None) -> str:
    """Join a repeated option, each of whose values may be a comma-separated list, into one list."""
    return ",".join(texts or ())


def load_registry(
    registry_files: Iterable[Path] | None = None, plugin_files: Iterable[Path] | None = None
) -> multibio.Registry:
    return multibio.Registry(registry_files or (), plugin_files or ())


def load_model(
    model_name: str | None, registry: multibio.Registry, device: Device
) -> multibio.Model:
    """Load the MODEL argument of a command that was given no gallery."""
    if not model_name:
        raise InputError(
            "MODEL is required without --gallery: give a file that `train` wrote, "
            "or a ready-made model's name"
        )
    return multibio.Model.load(model_name, registry, device=device)


def open_gallery(
    gallery_path: Path,
    model_name: str | None,
    registry: multibio.Registry,
    key_file: Path | None,
    device: Device,
) -> multibio.Gallery:
    """Open a gallery with the model `model_name`, or with its stored model if that is None."""
    model = None if model_name is None else multibio.Model.load(model_name, registry, device=device)
    return multibio.Gallery(
        gallery_path, model, key_file=key_file, registry=registry, device=device
    )
