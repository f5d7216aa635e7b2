"""The commands that evaluate graphs: `evaluate` and `demo`."""

from pathlib import Path
from typing import Annotated

import typer

import multibio
from multibio_cli import options
from multibio_cli.arguments import load_registry, parse_input_columns, parse_settings, parse_sweeps
from multibio_cli.help_panels import Panel
from multibio_cli.results import write_results
from multibio_cli.terminal import show_progress

SYNTHETIC_DATA_NOTE = "The data is synthetic: these metrics do not predict accuracy on real people."


def evaluate_graphs(
    graphs: Annotated[
        str,
        typer.Argument(
            help="The graphs to train and test, or the model files to test, separated by commas."
        ),
    ],
    manifest_path: options.ManifestPath,
    output_directory: options.OutputDirectory,
    pretrained: Annotated[
        bool,
        typer.Option(
            "--pretrained",
            help="Test the ready-made models that have these names, and do not train the graphs.",
        ),
    ] = False,
    group_columns: options.GroupColumns = None,
    repeats: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Evaluate on N random splits of the subjects into training and test, and ignore "
            "any split column.",
            rich_help_panel=Panel.TRAINING,
        ),
    ] = None,
    train_per_subject: Annotated[
        int | None,
        typer.Option(
            metavar="K",
            help="Train on K samples of every subject and test on the rest, so that the same "
            "subjects are in both splits.",
            rich_help_panel=Panel.TRAINING,
        ),
    ] = None,
    trial_list_path: Annotated[
        Path | None,
        typer.Option(
            "--trials",
            metavar="FILE",
            help="Test only the trials in this file: a table, or a list in the format of LFW or "
            "VoxCeleb.",
            rich_help_panel=Panel.TRAINING,
        ),
    ] = None,
    fmrs: options.ReportedFmrs = None,
    cost: Annotated[
        bool | None,
        typer.Option(
            help="Measure the latency of one verification. On by default if a graph has a "
            "selector.",
            rich_help_panel=Panel.REPORT,
        ),
    ] = None,
    input_columns: options.InputColumns = None,
    settings: options.NodeSettings = None,
    sweeps: options.Sweeps = None,
    ablation: options.Ablation = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
    score_format: options.ScoreFileFormat = options.ScoreFormat.CSV,
    figure_format: options.FigureFileFormat = None,
    seed: options.Seed = 0,
    worker_count: options.WorkerCount = None,
    cache_directory: options.CacheDirectory = None,
    scheduler_address: options.SchedulerAddress = None,
    no_report: options.NoReport = False,
    json_output: options.JsonOutput = False,
) -> None:
    """Train and test graphs, and compare their error rates.

    Each graph is trained on the training subjects of MANIFEST, and tested on the others. Without a
    split column, a random half of the subjects is used for training.

    \b
    Example:
      multibio evaluate lbp,gabor people.csv --out out/
    """
    multibio.Evaluation.check_folder(output_directory)
    if ablation is None:
        ablation = not no_report
    with show_progress() as report_progress:
        evaluation = multibio.evaluate(
            graphs,
            manifest_path,
            registry=load_registry(registry_files, plugin_files),
            settings=parse_settings(settings),
            sweep=parse_sweeps(sweeps),
            ablation=ablation,
            columns=parse_input_columns(input_columns),
            pretrained=pretrained,
            by=group_columns or (),
            repeats=repeats,
            train_per_subject=train_per_subject,
            trials=trial_list_path,
            fmrs=fmrs,
            seed=seed,
            cost=cost,
            workers=worker_count,
            device=device,
            cache=cache_directory,
            scheduler=scheduler_address,
            progress=report_progress,
        )
    write_results(
        evaluation,
        output_directory,
        with_report=not no_report,
        json_output=json_output,
        score_format=score_format,
        figure_format=figure_format,
    )


def run_demo(
    name: Annotated[
        str,
        typer.Argument(help="The demo to run: faces, multimodal, or one that a plugin registers."),
    ] = "faces",
    output_directory: Annotated[
        Path,
        typer.Option(
            "--out", metavar="DIR", help="The directory for the synthetic data and the results."
        ),
    ] = Path("multibio-demo"),
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
    seed: options.Seed = 0,
    no_report: options.NoReport = False,
    json_output: options.JsonOutput = False,
) -> None:
    """Generate synthetic data, and evaluate graphs on it.

    The results are in report.html. The data is used by the examples in the manual.
    """
    multibio.Evaluation.check_folder(output_directory)
    registry = load_registry(plugin_files=plugin_files)
    with show_progress() as report_progress:
        report_progress("Generating synthetic data", 0, 1)
        manifest_path, graphs = multibio.demo_data(name, output_directory / "data", seed, registry)
        group_columns = registry.catalog.find("demo", name).by
        evaluation = multibio.evaluate(
            graphs,
            manifest_path,
            registry=registry,
            by=group_columns,
            device=device,
            progress=report_progress,
        )
    evaluation.metrics["notes"].append(SYNTHETIC_DATA_NOTE)
    write_results(evaluation, output_directory, with_report=not no_report, json_output=json_output)
