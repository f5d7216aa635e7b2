"""The command that groups unlabelled captures by person: `cluster`."""

from pathlib import Path
from typing import Annotated

import typer

import multibio
from multibio_cli import options
from multibio_cli.arguments import load_model, load_registry, parse_input_columns, parse_metadata
from multibio_cli.terminal import ExitStatus, print_json, print_text, show_progress


def cluster_captures(
    model_name: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model file, or a ready-made model's name.")
    ],
    source_path: Annotated[
        Path,
        typer.Argument(
            metavar="DIRECTORY",
            help="A directory of samples, a .npy matrix, or a manifest, which needs no subjects.",
        ),
    ],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The CSV file of ids and clusters.")
    ],
    input_name: Annotated[
        str | None,
        typer.Option(
            "--input", metavar="INPUT", help="The samples' input, if the model has several."
        ),
    ] = None,
    fpir: Annotated[
        float,
        typer.Option(
            metavar="RATE", help="The share of captures that may match one of a stranger."
        ),
    ] = 0.2,
    input_columns: options.InputColumns = None,
    metadata: options.Metadata = None,
    device: options.Device = "cpu",
    scheduler: options.SchedulerAddress = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    json_output: options.JsonOutput = False,
) -> None:
    """Group unlabelled samples by person."""
    model = load_model(model_name, load_registry(registry_files, plugin_files), device)
    with show_progress() as report_progress:
        clustering = multibio.cluster(
            model,
            source_path,
            parse_metadata(metadata),
            input_name=input_name,
            columns=parse_input_columns(input_columns),
            fpir=fpir,
            save=output_path,
            progress=report_progress,
            scheduler=scheduler,
        )
    if json_output:
        print_json(
            {
                "captures": len(clustering.ids),
                "cluster_sizes": clustering.sizes,
                "failures": clustering.failures,
            }
        )
    else:
        print_text(f"{clustering}\nWrote {output_path}")
    if len(clustering.failures) > len(clustering.ids) / 2:
        raise typer.Exit(ExitStatus.NO_DECISION)
