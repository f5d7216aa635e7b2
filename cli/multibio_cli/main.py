"""The entry point. Commands import their heavy dependencies when they run, for a fast start."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Iterable
from io import TextIOWrapper
from pkgutil import resolve_name
from typing import Annotated

import typer

from multibio import Failure, MultibioError, printable
from multibio.toolkit.directories import get_cache_directory
from multibio_cli.help_panels import PanelCommand
from multibio_cli.results import COMMAND_LINE
from multibio_cli.terminal import ExitStatus

GC_THRESHOLD_ALLOCATIONS = 500_000
"""Above the number of objects that the imports create, since a collection of those takes 50 ms."""
COMMANDS = {
    "demo": "evaluation:run_demo",
    "evaluate": "evaluation:evaluate_graphs",
    "fuse": "scores:fuse_scores",
    "metrics": "scores:measure_scores",
    "train": "verification:train_model",
    "calibrate": "verification:calibrate_model",
    "verify": "verification:verify_probe",
    "template": "verification:extract_template",
    "enroll": "gallery:enroll_captures",
    "identify": "gallery:identify_probe",
    "gallery": "gallery:app",
    "cluster": "clustering:cluster_captures",
    "serve": "serve:serve_model",
    "register": "data:register_images",
    "convert": "data:convert_sample",
    "manifest": "data:write_manifest",
    "list": "registry:list_registry",
    "show": "registry:show_entry",
    "check": "registry:check_graphs",
    "schema": "registry:print_schema",
    "plugin": "plugin:app",
}
"""Each command's function or group, as "module:name" within `multibio_cli.commands`."""


def create_app(command_names: Iterable[str] = COMMANDS) -> typer.Typer:
    """Import some commands, and return an application that has only those."""
    app = typer.Typer(
        callback=_handle_global_options,
        help="Train, evaluate and deploy biometric systems that fuse several matchers or "
        "modalities. A graph is a pipeline of components from samples to a score, and a model is "
        "a trained graph. Start with `multibio demo`. For a command's options, run "
        "`multibio COMMAND --help`.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in command_names:
        command = resolve_name(f"multibio_cli.commands.{COMMANDS[name]}")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=PanelCommand)(command)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"multibio {version('multibio')}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version, and exit."),
    ] = False,
) -> None:
    pass


def run(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, or else in `sys.argv`, and exit with an `ExitStatus`."""
    gc.set_threshold(GC_THRESHOLD_ALLOCATIONS)
    atexit.register(gc.freeze)  # or the interpreter's shutdown traverses every object repeatedly
    if isinstance(sys.stdout, TextIOWrapper):
        # The stream's encoding may lack characters such as χ, or those of a subject's id.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="note: %(message)s")
    # Otherwise Matplotlib creates its own directories in the user's home.
    os.environ.setdefault("MPLCONFIGDIR", str(get_cache_directory() / "matplotlib"))
    # Otherwise pydantic searches every installed distribution for its own plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    words = sys.argv[1:] if arguments is None else arguments
    COMMAND_LINE.set(["multibio", *words])
    app = create_app(words[:1] if words and words[0] in COMMANDS else COMMANDS)
    try:
        app(arguments, prog_name="multibio")
    except MultibioError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(ExitStatus.NO_DECISION if isinstance(error, Failure) else ExitStatus.BAD_INPUT)
