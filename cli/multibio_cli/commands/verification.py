"""The commands that make and use a model: `train`, `calibrate`, `verify` and `template`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import multibio
from multibio_cli import options
from multibio_cli.arguments import (
    TEMPLATE_SUFFIX,
    join_names,
    load_model,
    load_registry,
    open_gallery,
    parse_input_columns,
    parse_metadata,
    parse_sample_files,
    parse_settings,
)
from multibio_cli.help_panels import Panel
from multibio_cli.terminal import EXIT_STATUS_BY_DECISION, print_json, print_text, show_progress


def train_model(
    graph: Annotated[
        str,
        typer.Argument(help="The name of the graph to train. `multibio list` shows the graphs."),
    ],
    manifest_path: options.ManifestPath,
    model_path: Annotated[
        Path, typer.Option("--out", metavar="MODEL", help="The model file to write.")
    ],
    fmr: Annotated[
        float | None,
        typer.Option(
            metavar="RATE",
            help="The target false match rate. Defaults to the lowest of 0.0001, 0.001 and 0.01 "
            "for which there are enough impostor trials.",
            rich_help_panel=Panel.DECISION,
        ),
    ] = None,
    required_inputs: options.RequiredInputs = None,
    worst_of: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="Meet the target false match rate separately for each value of this column, such "
            "as each sensor or demographic group.",
            rich_help_panel=Panel.DECISION,
        ),
    ] = None,
    tolerance: Annotated[
        float,
        typer.Option(
            metavar="SD",
            help="Raise the guards' out-of-distribution threshold by SD standard deviations. "
            "Fewer trials then get no decision, and more false matches are possible.",
            rich_help_panel=Panel.DECISION,
        ),
    ] = 0,
    input_columns: options.InputColumns = None,
    settings: options.NodeSettings = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
    seed: options.Seed = 0,
    worker_count: options.WorkerCount = None,
    cache_directory: options.CacheDirectory = None,
    scheduler_address: options.SchedulerAddress = None,
    json_output: options.JsonOutput = False,
) -> None:
    """Train a graph, and save it as a model file.

    The model includes the calibration and the decision thresholds. It is trained on the training
    split of MANIFEST, or on every row if there is no split column.

    \b
    Example:
      multibio train face people.csv --fmr 0.001 --out face.model
    """
    with show_progress() as report_progress:
        model = multibio.train(
            graph,
            manifest_path,
            fmr=fmr,
            worst_of=worst_of,
            tolerance=tolerance,
            save=model_path,
            require=join_names(required_inputs),
            registry=load_registry(registry_files, plugin_files),
            settings=parse_settings(settings),
            columns=parse_input_columns(input_columns),
            seed=seed,
            workers=worker_count,
            device=device,
            cache=cache_directory,
            scheduler=scheduler_address,
            progress=report_progress,
        )
    if json_output:
        print_json({"model": str(model_path), **model.facts})
        return
    print_text(str(model))
    if not fmr:
        impostor_count = model.facts["impostor_trials"]
        print_text(
            f"That is the lowest default FMR that {impostor_count:,} impostor trials support."
        )
    print_text(f"Wrote {model_path}")


def calibrate_model(
    model_name: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model file, or a ready-made model's name.")
    ],
    manifest_path: options.ManifestPath,
    output_path: Annotated[
        Path, typer.Option("--out", metavar="NEW", help="The model file to write.")
    ],
    worst_of: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="Meet each FMR within every group of this column, such as a sensor.",
        ),
    ] = None,
    input_columns: options.InputColumns = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
    seed: options.Seed = 0,
    cache_directory: options.CacheDirectory = None,
    scheduler_address: options.SchedulerAddress = None,
    json_output: options.JsonOutput = False,
) -> None:
    """Fit a model's thresholds and guards to a site's data.

    No template changes, so every gallery keeps working. It prints the errors before and after, on
    held-out subjects.

    Example: multibio calibrate face-deep site.csv --out site.model
    """
    with show_progress() as report_progress:
        model = multibio.calibrate(
            load_model(model_name, load_registry(registry_files, plugin_files), device),
            manifest_path,
            worst_of=worst_of,
            save=output_path,
            columns=parse_input_columns(input_columns),
            seed=seed,
            cache=cache_directory,
            scheduler=scheduler_address,
            progress=report_progress,
        )
    if json_output:
        print_json({"model": str(output_path), **model.facts["calibrations"][-1]})
    else:
        print_text(
            f"{model}\nWrote {output_path}. Pass it as MODEL to `verify`, `identify`, `enroll` and "
            "`serve`; otherwise they use the gallery's stored model."
        )


def verify_probe(
    probe_files: options.ProbeFiles,
    model_name: options.ModelName = None,
    reference_files: Annotated[
        list[str] | None,
        typer.Option(
            "--reference",
            metavar="INPUT=FILE",
            help="The reference, in the same form as --probe. Give either this, or --gallery with "
            "--subject.",
        ),
    ] = None,
    gallery_path: Annotated[
        Path | None,
        typer.Option(
            "--gallery", metavar="FILE", help="The gallery in which --subject is enrolled."
        ),
    ] = None,
    subject: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The claimed identity, as the id of an enrolled subject."),
    ] = None,
    key_file: options.KeyFile = None,
    trace_directory: Annotated[
        Path | None,
        typer.Option(
            "--trace",
            metavar="DIR",
            help="Write the intermediate images and templates, and the decision's record, to this "
            "directory.",
        ),
    ] = None,
    fmr: options.DecisionFmr = None,
    required_inputs: options.RequiredInputs = None,
    metadata: options.Metadata = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
    json_output: options.JsonOutput = False,
) -> None:
    """Compare a probe with a reference or an enrolled subject.

    The exit status is 0 for an accept, 1 for a reject, and 3 for no decision.

    \b
    Example:
      multibio verify face-deep --reference a.jpg --probe b.jpg
    """
    registry = load_registry(registry_files, plugin_files)
    meta = parse_metadata(metadata)
    require = join_names(required_inputs)
    if reference_files and not gallery_path and subject is None:
        model = load_model(model_name, registry, device)
        reference = parse_sample_files(reference_files, model)
        probe = parse_sample_files(probe_files, model)
        decision = model.verify(reference, probe, meta, fmr=fmr, require=require)
        captures = {"reference": reference, "probe": probe}
    elif gallery_path and subject is not None and not reference_files:
        gallery = open_gallery(gallery_path, model_name, registry, key_file, device)
        model = gallery.model
        probe = parse_sample_files(probe_files, model)
        decision = gallery.verify(subject, probe, meta, fmr=fmr, require=require)
        captures = {"probe": probe}
    else:
        raise multibio.InputError("give either --reference, or --gallery with --subject")

    overview_path = None
    if trace_directory:
        overview_path = multibio.trace(trace_directory, model, captures, decision, meta)
    if json_output:
        print_json(asdict(decision))
    else:
        print_text(str(decision))
        if overview_path:
            print_text(f"Wrote {overview_path}, and each node's output in the same directory")
    raise typer.Exit(EXIT_STATUS_BY_DECISION[decision.decision])


def extract_template(
    model_name: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A model file, or the name of a ready-made model."),
    ],
    template_path: Annotated[
        Path, typer.Option("--out", metavar="FILE.template", help="The template file to write.")
    ],
    sample_files: options.SampleFiles = None,
    metadata: options.Metadata = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
) -> None:
    """Extract templates from samples, and save them to a file.

    You can pass that file to --probe, --reference or --sample in place of the samples. It is
    biometric data, and is not encrypted.

    \b
    Example:
      multibio template face-deep --sample a.jpg --out a.template
    """
    if template_path.suffix != TEMPLATE_SUFFIX:
        raise multibio.InputError(f"{template_path}: the name must end in {TEMPLATE_SUFFIX}")
    model = load_model(model_name, load_registry(registry_files, plugin_files), device)
    attempt = parse_sample_files(sample_files, model)
    model.template(attempt, parse_metadata(metadata)).save(template_path)
    print_text(f"Wrote {template_path}")
