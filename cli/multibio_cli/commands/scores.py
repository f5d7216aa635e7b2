"""The commands that work on score files: `fuse` and `metrics`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import typer

import multibio
from multibio import InputError
from multibio_cli import options
from multibio_cli.arguments import (
    join_names,
    load_registry,
    parse_assignment,
    parse_assignments,
    parse_settings,
    parse_sweeps,
)
from multibio_cli.help_panels import Panel
from multibio_cli.results import write_results

ScoreFiles = Annotated[
    list[Path],
    typer.Argument(
        metavar="SCORES",
        help="One or more score files: tables, matrices, or files in the formats of bob, "
        "pyeer or Kaldi.",
    ),
]
TrainingFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--train",
        metavar="SCORES",
        help="Train on the trials in this score file, and test on SCORES. Can be repeated.",
        rich_help_panel=Panel.TRAINING,
    ),
]
TrainingSubjectsFile = Annotated[
    Path | None,
    typer.Option(
        "--train-subjects",
        metavar="FILE",
        help="Train on the subjects in this file, which has one id per line, and test on the "
        "others.",
        rich_help_panel=Panel.TRAINING,
    ),
]
SourceColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="COLUMN",
        help="Use only these columns as score sources. Separate them with commas, or repeat "
        "the option. Defaults to every column that holds scores.",
        rich_help_panel=Panel.DATA,
    ),
]
SourceMappings = Annotated[
    list[str] | None,
    typer.Option(
        "--map",
        metavar="SOURCE=COLUMN",
        help="Read the source that is named SOURCE in training from this column of SCORES. "
        "Can be repeated.",
        rich_help_panel=Panel.DATA,
    ),
]
DistanceColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--distance",
        metavar="COLUMN",
        help="Treat this column as a distance, in which a lower value is a better match. By "
        "default, the direction is inferred from the labels.",
        rich_help_panel=Panel.DATA,
    ),
]
MissingValues = Annotated[
    list[float] | None,
    typer.Option(
        "--missing",
        metavar="VALUE",
        help="Treat this value as a missing score, such as a matcher's failure code. Can be "
        "repeated.",
        rich_help_panel=Panel.DATA,
    ),
]
CountermeasureColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--countermeasure",
        metavar="COLUMN",
        help="The column with the scores of a presentation attack detector. You can name "
        "several if there is no matcher.",
        rich_help_panel=Panel.ATTACKS,
    ),
]
DetectionCost = Annotated[
    str | None,
    typer.Option(
        "--a-dcf",
        metavar="NAME|PRIORS,COSTS",
        help="The parameters of the detection cost a-DCF: asvspoof5, or three priors and then "
        "three costs, each for genuine trials, impostor trials and attacks. Defaults to "
        "0.9,0.05,0.05,1,10,20.",
        rich_help_panel=Panel.ATTACKS,
    ),
]


def fuse_scores(
    score_files: ScoreFiles,
    output_directory: options.OutputDirectory,
    rules: Annotated[
        list[str] | None,
        typer.Option(
            "--rule",
            metavar="NAME[,NAME...]",
            help="The fusion rules to compare, such as logistic,sum. `multibio list` shows them "
            "as belief fusers. Defaults to auto, which selects a rule by cross-validation.",
        ),
    ] = None,
    training_files: TrainingFiles = None,
    training_subjects_file: TrainingSubjectsFile = None,
    source_columns: SourceColumns = None,
    source_mappings: SourceMappings = None,
    distance_columns: DistanceColumns = None,
    missing_values: MissingValues = None,
    quality_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--quality",
            metavar="SOURCE=COLUMN",
            help="Weight this source by the quality measure in this column. Can be repeated.",
            rich_help_panel=Panel.DATA,
        ),
    ] = None,
    countermeasure_columns: CountermeasureColumns = None,
    detection_cost: DetectionCost = None,
    pool_attacks: Annotated[
        bool,
        typer.Option(
            "--pool-attacks",
            help="Train the rules with attacks as impostor trials, and with the detector as one "
            "more source.",
            rich_help_panel=Panel.ATTACKS,
        ),
    ] = False,
    group_columns: options.GroupColumns = None,
    fmrs: options.ReportedFmrs = None,
    save_path: Annotated[
        Path | None,
        typer.Option(
            "--save",
            metavar="MODEL",
            help="Save the trained rules to this file, for later use with --model.",
            rich_help_panel=Panel.SAVED_RULES,
        ),
    ] = None,
    model_path: Annotated[
        Path | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="Apply the rules that --save wrote to this file, without training. The scores "
            "need no labels, and --fmr sets the decision threshold.",
            rich_help_panel=Panel.SAVED_RULES,
        ),
    ] = None,
    required_sources: Annotated[
        list[str] | None,
        typer.Option(
            "--require",
            metavar="COLUMN",
            help="With --model, accept only if this source also favours a match when it is scored "
            "alone. Can be repeated.",
            rich_help_panel=Panel.SAVED_RULES,
        ),
    ] = None,
    cohort: Annotated[
        bool,
        typer.Option(
            "--cohort",
            help="With --model, normalise each score by its samples' scores against the training "
            "subjects, which SCORES must contain.",
            rich_help_panel=Panel.SAVED_RULES,
        ),
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="RULE.PARAM=VALUE",
            help="Set a parameter of a rule, such as k-of-n.k=2. Can be repeated.",
            rich_help_panel=Panel.COMPONENTS,
        ),
    ] = None,
    sweeps: options.Sweeps = None,
    ablation: options.Ablation = None,
    plugin_files: options.PluginFiles = None,
    score_format: options.ScoreFileFormat = options.ScoreFormat.CSV,
    figure_format: options.FigureFileFormat = None,
    seed: options.Seed = 0,
    no_report: options.NoReport = False,
    json_output: options.JsonOutput = False,
) -> None:
    """Fuse comparison scores, and compare fusion rules.

    Each rule combines the scores of several matchers, or sources, into one log-likelihood ratio per
    trial. Unless you specify training data, the rules are cross-validated over subjects.

    \b
    Example:
      multibio fuse scores.csv --rule logistic,sum --out fused/
    """
    protected_files = [*score_files, *(training_files or ())]
    if save_path:
        protected_files.append(save_path)
    multibio.Evaluation.check_folder(output_directory, protected_files)
    registry = load_registry(plugin_files=plugin_files)
    source_map = parse_assignments(source_mappings, "SOURCE=COLUMN")

    if model_path:
        _reject_options(
            "with --model, which applies saved rules without training or evaluating them",
            {
                "--rule": rules,
                "--train": training_files,
                "--train-subjects": training_subjects_file,
                "--distance": distance_columns,
                "--quality": quality_columns,
                "--countermeasure": countermeasure_columns,
                "--a-dcf": detection_cost,
                "--pool-attacks": pool_attacks,
                "--by": group_columns,
                "--save": save_path,
                "--set": settings,
                "--sweep": sweeps,
                "--ablation": ablation,
                "--figures": figure_format,
            },
        )
        if fmrs and len(fmrs) > 1:
            raise InputError(f"--model decides at one threshold: give one --fmr, not {len(fmrs)}")
        evaluation = multibio.apply_fusion(
            model_path,
            score_files,
            columns=join_names(source_columns),
            source_map=source_map,
            missing=missing_values or (),
            fmr=fmrs[0] if fmrs else None,
            require=join_names(required_sources),
            cohort=cohort,
            registry=registry,
        )
    else:
        _reject_options("without --model", {"--require": required_sources, "--cohort": cohort})
        if no_report and ablation is None:
            ablation = False
        evaluation = multibio.fuse(
            score_files,
            join_names(rules or ["auto"]),
            train=training_files or (),
            train_subjects=training_subjects_file,
            columns=join_names(source_columns),
            source_map=source_map,
            distances=join_names(distance_columns),
            missing=missing_values or (),
            qualities=_parse_quality_columns(quality_columns),
            countermeasure=join_names(countermeasure_columns),
            a_dcf=detection_cost or "default",
            pool_attacks=pool_attacks,
            by=group_columns or (),
            fmrs=fmrs,
            sweep=parse_sweeps(sweeps),
            ablation=ablation,
            settings=parse_settings(settings, "RULE.PARAM=VALUE"),
            save=save_path,
            registry=registry,
            seed=seed,
        )
    write_results(
        evaluation,
        output_directory,
        with_report=not no_report and not model_path,
        json_output=json_output,
        score_format=score_format,
        figure_format=figure_format,
        model_path=save_path,
    )


def _reject_options(condition: str, value_by_option: Mapping[str, object]) -> None:
    """Raise if any of the options is set. `condition` completes the error message."""
    set_options = [option for option, value in value_by_option.items() if value]
    if set_options:
        raise InputError(f"{', '.join(set_options)} cannot be used {condition}")


def _parse_quality_columns(texts: Iterable[str] | None) -> dict[str, list[str]]:
    """Parse `--quality` arguments. A source may be repeated, and may list several columns."""
    columns_by_source: dict[str, list[str]] = {}
    for text in texts or ():
        source, columns = parse_assignment(text, "SOURCE=COLUMN")
        columns_by_source.setdefault(source, []).extend(columns.split(","))
    return columns_by_source


def measure_scores(
    score_files: ScoreFiles,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="DIR",
            help="Write metrics.json and report.html to this directory. By default, no file is "
            "written.",
        ),
    ] = None,
    training_files: TrainingFiles = None,
    training_subjects_file: TrainingSubjectsFile = None,
    source_columns: SourceColumns = None,
    source_mappings: SourceMappings = None,
    distance_columns: DistanceColumns = None,
    missing_values: MissingValues = None,
    countermeasure_columns: CountermeasureColumns = None,
    detection_cost: DetectionCost = None,
    group_columns: options.GroupColumns = None,
    fmrs: options.ReportedFmrs = None,
    figure_format: options.FigureFileFormat = None,
    seed: options.Seed = 0,
    no_report: options.NoReport = False,
    json_output: options.JsonOutput = False,
) -> None:
    """Compute the error rates of the scores in score files.

    Each column of scores, or source, is measured separately. Training data is optional, and is used
    to set the thresholds.

    \b
    Example:
      multibio metrics scores.csv --fmr 0.001
    """
    if figure_format and not output_directory:
        raise InputError("--figures needs --out, the directory to write them to")
    evaluation = multibio.measure(
        score_files,
        train=training_files or (),
        train_subjects=training_subjects_file,
        columns=join_names(source_columns),
        source_map=parse_assignments(source_mappings, "SOURCE=COLUMN"),
        distances=join_names(distance_columns),
        missing=missing_values or (),
        countermeasure=join_names(countermeasure_columns),
        a_dcf=detection_cost or "default",
        by=group_columns or (),
        fmrs=fmrs,
        seed=seed,
    )
    write_results(
        evaluation,
        output_directory,
        with_report=not no_report,
        json_output=json_output,
        figure_format=figure_format,
    )
