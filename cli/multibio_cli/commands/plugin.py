"""The commands for plugin authors: `plugin new` and `plugin check`."""

import shlex
import sys
from collections import Counter, defaultdict
from contextlib import redirect_stdout
from enum import StrEnum
from itertools import groupby
from pathlib import Path
from textwrap import indent
from typing import Annotated, Literal, TypedDict

import typer

import multibio
from multibio_cli import options
from multibio_cli.arguments import load_registry, parse_settings
from multibio_cli.terminal import ExitStatus, print_json, print_text

DETAIL_INDENT = " " * 13

app = typer.Typer(help="Create a plugin, or run its conformance checks.", no_args_is_help=True)


class ScaffoldKind(StrEnum):
    """The kinds that have a template in templates/kinds/."""

    PREPROCESSOR = "preprocessor"
    REGISTRAR = "registrar"
    IMAGE_FUSER = "image_fuser"
    QUALITY = "quality"
    GATE = "gate"
    GUARD = "guard"
    MATCHER = "matcher"
    NORMALIZER = "normalizer"
    BELIEF_FUSER = "belief_fuser"
    SELECTOR = "selector"
    READER = "reader"


class CheckResult(TypedDict):
    status: Literal["passed", "failed", "skipped"]
    detail: str


@app.command("new")
def create_plugin(
    name: Annotated[
        str,
        typer.Argument(help="The name of the component and of its package, such as palm-lines."),
    ],
    kind: Annotated[
        ScaffoldKind, typer.Option(help="The kind of component to create.")
    ] = ScaffoldKind.MATCHER,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="The package's directory. Defaults to NAME."),
    ] = None,
    json_output: options.JsonOutput = False,
) -> None:
    """Create a plugin package with a component, a graph and tests.

    \b
    Example:
      multibio plugin new palm-lines --kind matcher
    """
    from multibio_cli.scaffold import write_package

    output_directory = output_directory or Path(name)
    files = [str(path) for path in write_package(name, kind.value, output_directory)]
    if json_output:
        print_json({"folder": str(output_directory), "files": files})
        return
    commands = [f"cd {shlex.quote(str(output_directory))}", "pip install -e '.[test]'", "pytest"]
    print_text("Wrote\n" + indent("\n".join(files), "  "))
    print_text("\nNext\n" + indent("\n".join(commands), "  "))


@app.command("check")
def check_plugin(
    name: Annotated[
        str,
        typer.Argument(
            help="What to check: a component's name, a reader's .SUFFIX, an installed plugin "
            "package, or FILE.py."
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="PARAM=VALUE",
            help="Set a parameter of the component. Can be repeated.",
        ),
    ] = None,
    manifest_path: Annotated[
        Path | None,
        typer.Option(
            "--samples",
            metavar="MANIFEST",
            help="Run the checks on this manifest's samples instead of synthetic ones.",
        ),
    ] = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
    json_output: options.JsonOutput = False,
) -> None:
    """Check that a plugin's components meet their contracts.

    The exit status is 1 if any check fails.
    """
    plugin_files = list(plugin_files or ())
    if name.endswith(".py"):
        plugin_files.append(Path(name))
    parameters = parse_settings(settings, "PARAM=VALUE")
    registry = load_registry(registry_files, plugin_files)
    checks = multibio.conformance_checks(name, parameters, manifest_path, registry, device)

    results_by_target = {}
    status_counts: Counter[str] = Counter()
    for target, target_checks in groupby(checks, lambda check: check.subject):
        results = {check.name: _run_check(check) for check in target_checks}
        results_by_target[target] = results
        status_counts.update(result["status"] for result in results.values())
        if not json_output:
            _print_results(target, results)

    if json_output:
        print_json({"passed": not status_counts["failed"], "checks": results_by_target})
    else:
        statuses = ("passed", "failed", "skipped")
        print_text(", ".join(f"{status_counts[status]} {status}" for status in statuses))
    if status_counts["failed"]:
        raise typer.Exit(ExitStatus.CHECK_FAILED)


def _run_check(check: multibio.Check) -> CheckResult:
    from unittest import SkipTest

    try:
        with redirect_stdout(sys.stderr):  # a plugin's own output would corrupt that of --json
            example_origin = check()
    except SkipTest as skip:
        return CheckResult(status="skipped", detail=str(skip))
    except multibio.PluginError as error:
        return CheckResult(status="failed", detail=str(error))
    return CheckResult(status="passed", detail=f"on {example_origin}" if example_origin else "")


def _print_results(target: str, results: dict[str, CheckResult]) -> None:
    """Print one target's results. Checks with equal results share a line."""
    check_names_by_result = defaultdict(list)
    for check_name, result in results.items():
        check_names_by_result[result["status"], result["detail"]].append(check_name)
    print_text(target)
    for (status, detail), check_names in check_names_by_result.items():
        label = "FAILED" if status == "failed" else status
        line = f"  {label:8} {', '.join(check_names)}"
        if status == "skipped":
            line += f": {detail}"
        elif detail:
            line += "\n" + indent(detail, DETAIL_INDENT)
        print_text(line)
