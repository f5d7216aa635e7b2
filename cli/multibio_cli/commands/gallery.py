"""The commands that manage and search a gallery: `enroll`, `identify` and `gallery`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import multibio
from multibio_cli import options
from multibio_cli.arguments import (
    join_names,
    load_registry,
    open_gallery,
    parse_input_columns,
    parse_metadata,
    parse_sample_files,
)
from multibio_cli.help_panels import Panel, PanelCommand
from multibio_cli.terminal import (
    EXIT_STATUS_BY_DECISION,
    ExitStatus,
    print_json,
    print_table,
    print_text,
    show_progress,
)

MAX_PRINTED_FAILURES = 5
SUCCESSFUL_OUTCOMES = ("enrolled", "already enrolled")
UNSUCCESSFUL_OUTCOMES = ("failed", "refused")

GalleryOption = Annotated[Path, typer.Option("--gallery", metavar="FILE", help="The gallery file.")]
GalleryArgument = Annotated[Path, typer.Argument(metavar="GALLERY", help="The gallery file.")]

app = typer.Typer(
    help="Manage a gallery: its subjects, its log and its model.",
    no_args_is_help=True,
)


def enroll_captures(
    gallery_path: GalleryOption,
    model_name: options.ModelName = None,
    subject: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The id of the subject that --sample belongs to."),
    ] = None,
    sample_files: options.SampleFiles = None,
    manifest_path: Annotated[
        Path | None,
        typer.Option(
            "--manifest",
            metavar="FILE",
            help="Enrol every row of this manifest, or only its references if it has a role "
            "column.",
        ),
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Skip the checks that refuse a sample which matches another subject or does not "
            "match its own.",
        ),
    ] = False,
    input_columns: options.InputColumns = None,
    scheduler: options.SchedulerAddress = None,
    metadata: options.Metadata = None,
    key_file: options.KeyFile = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
    json_output: options.JsonOutput = False,
) -> None:
    """Enrol samples in a gallery.

    Give either --subject with --sample, or --manifest. The first enrolment creates the gallery, and
    needs MODEL.

    \b
    Example:
      multibio enroll face-deep --gallery g.gallery --subject ann --sample a.jpg
    """
    if manifest_path and metadata:
        raise multibio.InputError(
            "--meta is for --sample; put a manifest's metadata in its columns"
        )
    if sample_files and input_columns:
        raise multibio.InputError("--map is for --manifest; name the input in --sample INPUT=FILE")
    if sample_files and scheduler:
        raise multibio.InputError("--scheduler is for --manifest; one capture needs no cluster")
    registry = load_registry(registry_files, plugin_files)
    if subject is not None and sample_files and not manifest_path:
        gallery = open_gallery(gallery_path, model_name, registry, key_file, device)
        capture = parse_sample_files(sample_files, gallery.model)
        enrolments = [gallery.enroll(subject, capture, parse_metadata(metadata), force=force)]
    elif manifest_path and subject is None and not sample_files:
        gallery = open_gallery(gallery_path, model_name, registry, key_file, device)
        columns = parse_input_columns(input_columns)
        with show_progress() as report_progress:
            enrolments = gallery.enroll_all(
                manifest_path, columns, report_progress, force=force, scheduler=scheduler
            )
    else:
        raise multibio.InputError("give either --subject with --sample, or --manifest")

    if json_output:
        _print_enrolments_json(enrolments)
    else:
        _print_enrolments(enrolments, gallery_path)
        if sample_files:
            for remark in enrolments[0].remarks:
                print_text(f"Remark on the sample: {remark}")
    unsuccessful_count = sum(enrolment.outcome in UNSUCCESSFUL_OUTCOMES for enrolment in enrolments)
    if unsuccessful_count > len(enrolments) / 2:
        raise typer.Exit(ExitStatus.NO_DECISION)


def _print_enrolments_json(enrolments: Sequence[multibio.Enrolment]) -> None:
    outcome_counts: Counter[str] = Counter(enrolment.outcome for enrolment in enrolments)
    counts_by_key = {
        outcome.replace(" ", "_"): outcome_counts[outcome]
        for outcome in (*SUCCESSFUL_OUTCOMES, *UNSUCCESSFUL_OUTCOMES)
    }
    print_json(
        {
            **counts_by_key,
            "failures": _collect_failures(enrolments),
            "unfamiliar": _collect_unfamiliar_samples(enrolments),
        }
    )


def _print_enrolments(enrolments: Sequence[multibio.Enrolment], gallery_path: Path) -> None:
    outcome_counts = Counter(enrolment.outcome for enrolment in enrolments)
    totals = [f"{count:,} sample(s) {outcome}" for outcome, count in outcome_counts.items()]
    print_text(f"{gallery_path}: {', '.join(totals)}")

    failure_rows = [
        [failure["reason"], failure["detail"]]
        for failure in _collect_failures(enrolments)
        if failure["reason"] != multibio.Reason.MISSING
    ]
    if failure_rows:
        print_text(f"{len(failure_rows)} failure(s); --json lists all:")
        print_table(failure_rows[:MAX_PRINTED_FAILURES], indent="  ")

    if unfamiliar_samples := _collect_unfamiliar_samples(enrolments):
        example = unfamiliar_samples[0]
        print_text(
            f"{len(unfamiliar_samples):,} unfamiliar sample(s), such as input "
            f"'{example['input']}' of {example['subject']!r}, lie outside the training "
            "distribution. A similar probe may get no decision; train on such samples."
        )


def _collect_failures(enrolments: Sequence[multibio.Enrolment]) -> list[dict[str, str]]:
    return [
        {"subject": enrolment.subject, **failure}
        for enrolment in enrolments
        for failure in enrolment.failures
    ]


def _collect_unfamiliar_samples(enrolments: Sequence[multibio.Enrolment]) -> list[dict[str, str]]:
    """List the enrolled samples that lie outside the model's training distribution."""
    return [
        {"subject": enrolment.subject, "input": input_name}
        for enrolment in enrolments
        if enrolment.outcome in SUCCESSFUL_OUTCOMES
        for input_name in enrolment.unfamiliar
    ]


def identify_probe(
    gallery_path: GalleryOption,
    probe_files: options.ProbeFiles,
    model_name: options.ModelName = None,
    candidate_count: Annotated[
        int, typer.Option("--top", metavar="N", min=1, help="The number of candidates to list.")
    ] = 5,
    fpir: Annotated[
        float | None,
        typer.Option(
            metavar="RATE",
            help="The target false positive identification rate. Defaults to the false match rate.",
            rich_help_panel=Panel.DECISION,
        ),
    ] = None,
    fmr: options.DecisionFmr = None,
    required_inputs: options.RequiredInputs = None,
    metadata: options.Metadata = None,
    key_file: options.KeyFile = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
    json_output: options.JsonOutput = False,
) -> None:
    """Search a gallery for the subject of a probe.

    The exit status is 0 if a subject is identified, 1 if nobody is, and 3 for no decision.

    \b
    Example:
      multibio identify --gallery people.gallery --probe b.jpg
    """
    registry = load_registry(registry_files, plugin_files)
    gallery = open_gallery(gallery_path, model_name, registry, key_file, device)
    identification = gallery.identify(
        parse_sample_files(probe_files, gallery.model),
        parse_metadata(metadata),
        top=candidate_count,
        fpir=fpir,
        fmr=fmr,
        require=join_names(required_inputs),
    )
    if json_output:
        print_json(asdict(identification))
    else:
        print_text(str(identification))
    raise typer.Exit(EXIT_STATUS_BY_DECISION[identification.decision])


@app.command("list")
def list_subjects(
    gallery_path: GalleryArgument,
    key_file: options.KeyFile = None,
    json_output: options.JsonOutput = False,
) -> None:
    """List the enrolled subjects and their sample counts."""
    sample_counts = multibio.Gallery(gallery_path, key_file=key_file).subjects()
    if json_output:
        print_json({"subjects": sample_counts})
        return
    rows = [[subject, str(count)] for subject, count in sample_counts.items()]
    print_table([["Subject", "Samples"], *rows])


@app.command("remove")
def remove_subjects(
    gallery_path: GalleryArgument,
    subjects: Annotated[list[str], typer.Argument(help="The ids of the subjects to remove.")],
    forget: Annotated[
        bool,
        typer.Option(
            "--forget",
            help="Also erase the ids from the change log. This works for subjects that were "
            "removed earlier too.",
        ),
    ] = False,
    key_file: options.KeyFile = None,
    json_output: options.JsonOutput = False,
) -> None:
    """Remove subjects, and erase their templates."""
    gallery = multibio.Gallery(gallery_path, key_file=key_file)
    sample_count = gallery.remove(*subjects, forget=forget)
    if json_output:
        print_json({"removed": subjects, "samples": sample_count})
        return
    message = f"Erased {sample_count} sample(s) of {len(set(subjects))} subject(s)"
    if forget:
        message += ", and their ids from the log"
    print_text(message)


@app.command("migrate", cls=PanelCommand)
def migrate_gallery(
    gallery_path: GalleryArgument,
    model_name: Annotated[
        str,
        typer.Option(
            "--model",
            metavar="NEW",
            help="The new model: a file, or the name of a ready-made model.",
        ),
    ],
    manifest_path: Annotated[
        Path | None,
        typer.Option(
            "--manifest",
            metavar="FILE",
            help="A manifest of the original samples that were enrolled. Omit it if the new model "
            "makes the same templates, as a calibrated model does.",
        ),
    ] = None,
    drop_unmoved: Annotated[
        bool,
        typer.Option(
            "--drop-unmoved",
            help="Continue if some subjects cannot be migrated, and erase their old templates.",
        ),
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Use each row of an enrolled subject without verifying that it is a sample of "
            "that subject.",
        ),
    ] = False,
    input_columns: options.InputColumns = None,
    device: options.Device = "cpu",
    scheduler: options.SchedulerAddress = None,
    key_file: options.KeyFile = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    json_output: options.JsonOutput = False,
) -> None:
    """Move a gallery to another model.

    New templates are extracted from the original samples. If a subject cannot be migrated, the
    gallery is left unchanged, and the exit status is 3.

    \b
    Example:
      multibio gallery migrate g.gallery --model new.model --manifest people.csv
    """
    registry = load_registry(registry_files, plugin_files)
    gallery = open_gallery(gallery_path, None, registry, key_file, device)
    with show_progress() as report_progress:
        migration = gallery.migrate(
            multibio.Model.load(model_name, registry, device=device),
            manifest_path,
            parse_input_columns(input_columns),
            report_progress,
            drop_unmoved=drop_unmoved,
            force=force,
            scheduler=scheduler,
        )
    if json_output:
        print_json(asdict(migration))
    else:
        print_text(str(migration))
    if not migration:
        raise typer.Exit(ExitStatus.NO_DECISION)


@app.command("duplicates")
def list_duplicates(
    gallery_path: GalleryArgument,
    model_name: options.ModelName = None,
    fpir: Annotated[
        float,
        typer.Option(
            metavar="RATE",
            help="The false positive identification rate: the fraction of samples that may "
            "falsely match another subject. A higher rate lists more pairs.",
        ),
    ] = 0.01,
    scheduler: options.SchedulerAddress = None,
    key_file: options.KeyFile = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    json_output: options.JsonOutput = False,
) -> None:
    """List pairs of subjects who may be the same person.

    The pairs are for review, and the gallery is not changed.
    """
    registry = load_registry(registry_files, plugin_files)
    gallery = open_gallery(gallery_path, model_name, registry, key_file, "cpu")
    with show_progress() as report_progress:
        duplicates = gallery.duplicates(fpir, report_progress, scheduler=scheduler)
    if json_output:
        print_json({"duplicates": [duplicate._asdict() for duplicate in duplicates]})
        return
    print_text(f"{len(duplicates):,} pair(s) of subjects may be one person.")
    if rows := [[*subjects, f"{score:.2f}"] for subjects, score in duplicates]:
        print_table([["Subject", "Other subject", "Score"], *rows])


@app.command("log")
def show_log(
    gallery_path: GalleryArgument,
    key_file: options.KeyFile = None,
    json_output: options.JsonOutput = False,
) -> None:
    """Show the log of enrolments, removals and migrations."""
    entries = multibio.Gallery(gallery_path, key_file=key_file).log()
    if json_output:
        print_json({"log": entries})
        return
    rows = [
        [
            entry["time"],
            entry["action"],
            entry["subject"] or "(forgotten)",
            str(entry["samples"]),
            " ".join(entry["hashes"]),
        ]
        for entry in entries
    ]
    print_table([["Time", "Action", "Subject", "Samples", "Hashes"], *rows])
