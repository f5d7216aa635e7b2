"""The commands that inspect the registry: `list`, `show`, `check` and `schema`."""

from pathlib import Path
from typing import Annotated

import typer

from multibio import InputError, MultibioError
from multibio_cli import options
from multibio_cli.arguments import load_registry, parse_settings
from multibio_cli.terminal import print_json, print_table, print_text

REGISTRY_FILE_SUFFIXES = (".yaml", ".yml")


def list_registry(
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    json_output: options.JsonOutput = False,
) -> None:
    """List the graphs, ready-made models and components.

    Any plugin that does not load is listed too.
    """
    registry = load_registry(registry_files, plugin_files)
    if json_output:
        print_json(
            {
                "graphs": registry.summaries,
                "models": registry.models,
                "components": registry.components,
                "problems": registry.problems,
            }
        )
        return
    print_text("Graphs")
    print_table(list(registry.summaries.items()), indent="  ")
    print_text(f"\nReady-made models\n  {', '.join(registry.models)}")
    print_text("\nComponents")
    rows = [[kind, ", ".join(names)] for kind, names in registry.components.items() if names]
    print_table(rows, indent="  ")
    if registry.problems:
        print_text("\nProblems")
        print_table([[problem] for problem in registry.problems], indent="  ")


def show_entry(
    name: Annotated[str, typer.Argument(help="The name of a graph or a component.")],
    settings: options.NodeSettings = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    json_output: options.JsonOutput = False,
) -> None:
    """Show a graph's nodes, or a component's parameters."""
    registry = load_registry(registry_files, plugin_files)
    description = registry.describe(name, parse_settings(settings))
    if json_output:
        print_json(description.info)
    else:
        print_text(str(description))


def check_graphs(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            help="The names of the graphs to validate, or YAML files that define them. Defaults "
            "to every graph."
        ),
    ] = None,
    settings: options.NodeSettings = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    json_output: options.JsonOutput = False,
) -> None:
    """Validate graphs without running them.

    Without arguments, the command also imports every component, and reports those that fail.
    """
    target_files = []
    graph_names = []
    for target in targets or ():
        if target.lower().endswith(REGISTRY_FILE_SUFFIXES):
            target_files.append(Path(target))
        else:
            graph_names.extend(target.split(","))

    registry = load_registry([*(registry_files or ()), *target_files], plugin_files)
    if target_files and not graph_names:
        graph_names = [
            name for file in dict.fromkeys(target_files) for name in registry.list_graphs(file)
        ]
        if not graph_names:
            raise InputError(f"{target_files[0]}: it defines no graph")
    valid_names, problems = registry.check(graph_names, parse_settings(settings))
    if json_output:
        print_json({"sound": valid_names, "problems": problems})
    else:
        graph_count = len(graph_names or registry.summaries)
        print_text(f"{len(valid_names)} of {graph_count} graphs are valid")
    if problems:
        raise MultibioError("\nerror: ".join(problems))


def print_schema(
    registry_files: options.RegistryFiles = None, plugin_files: options.PluginFiles = None
) -> None:
    """Print the JSON Schema of the YAML files that define graphs.

    An editor can use it for completion and validation.
    """
    print_json(load_registry(registry_files, plugin_files).schema())
