"""The declarations of the arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from multibio_cli.help_panels import Panel


class ScoreFormat(StrEnum):
    CSV = "csv"
    PARQUET = "parquet"


class FigureFormat(StrEnum):
    PDF = "pdf"
    SVG = "svg"
    PNG = "png"


# Graphs and plugins

RegistryFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--registry",
        metavar="FILE",
        help="Load additional graphs from this YAML file. Can be repeated.",
        rich_help_panel=Panel.COMPONENTS,
    ),
]
PluginFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        metavar="FILE.py",
        help="Load a plugin from this Python file, without installing it. Can be repeated.",
        rich_help_panel=Panel.COMPONENTS,
    ),
]
NodeSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NODE.PARAM=VALUE",
        help="Override a parameter of a graph's node, such as local.radius=3. `multibio show "
        "GRAPH` lists the nodes. Can be repeated.",
        rich_help_panel=Panel.COMPONENTS,
    ),
]

# Data

ManifestPath = Annotated[
    Path,
    typer.Argument(
        metavar="MANIFEST",
        help="The list of samples and their subjects: a CSV, Parquet or .npz file, or a "
        "directory with one subdirectory per subject.",
    ),
]
InputColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--map",
        metavar="INPUT=COLUMN",
        help="Read this input from a manifest column of another name, or from a .npy or .npz "
        "matrix with one row per capture. Can be repeated.",
        rich_help_panel=Panel.DATA,
    ),
]

# Evaluation

Sweeps = Annotated[
    list[str] | None,
    typer.Option(
        "--sweep",
        metavar="NODE.PARAM=A,B",
        help="Evaluate one variant for each of these values of a parameter. Repeat the option "
        "to evaluate every combination.",
        rich_help_panel=Panel.COMPONENTS,
    ),
]
Ablation = Annotated[
    bool | None,
    typer.Option(
        "--ablation/--no-ablation",
        help="Measure each source's contribution, by fitting the fusion again without it. On "
        "by default, unless --no-report is set or `fuse` has only two sources.",
        rich_help_panel=Panel.REPORT,
    ),
]
GroupColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--by",
        metavar="COLUMN",
        help="Also report the error rates for each value of this column, such as a "
        "demographic group or a sensor. Can be repeated.",
        rich_help_panel=Panel.REPORT,
    ),
]
ReportedFmrs = Annotated[
    list[float] | None,
    typer.Option(
        "--fmr",
        metavar="RATE",
        help="Report the error rates at this false match rate, such as 0.001. Can be "
        "repeated. Defaults to 0.01, 0.001 and 0.0001.",
        rich_help_panel=Panel.REPORT,
    ),
]

# Decisions

ModelName = Annotated[
    str | None,
    typer.Argument(
        metavar="MODEL",
        help="A model file, or the name of a ready-made model or of a graph that needs no "
        "training. With a gallery, it defaults to the gallery's stored model.",
    ),
]
KeyFile = Annotated[
    Path | None,
    typer.Option(
        "--key-file",
        metavar="FILE",
        help="The key file of an encrypted gallery. A new gallery is encrypted with it.",
    ),
]
ProbeFiles = Annotated[
    list[str],
    typer.Option(
        "--probe",
        metavar="INPUT=FILE",
        help="The probe: a sample, a video or a .template file. Repeat the option for more "
        "inputs or samples. INPUT= can be omitted if the model has one input.",
    ),
]
SampleFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--sample",
        metavar="INPUT=FILE",
        help="A sample, a video or a .template file. Repeat the option for more inputs or "
        "samples. INPUT= can be omitted if the model has one input.",
    ),
]
Metadata = Annotated[
    list[str] | None,
    typer.Option(
        "--meta",
        metavar="NAME=VALUE",
        help="Metadata of the samples, such as dpi=500. A prefix restricts it to one side or "
        "input, as in probe.fingerprint.dpi=500. Can be repeated.",
        rich_help_panel=Panel.DATA,
    ),
]
DecisionFmr = Annotated[
    float | None,
    typer.Option(
        "--fmr",
        metavar="RATE",
        help="Decide at the threshold for this false match rate, such as 0.001. Defaults to "
        "the model's rate.",
        rich_help_panel=Panel.DECISION,
    ),
]
RequiredInputs = Annotated[
    list[str] | None,
    typer.Option(
        "--require",
        metavar="INPUT",
        help="Accept only if this input also favours a match when it is scored alone. Can be "
        "repeated.",
        rich_help_panel=Panel.DECISION,
    ),
]

# Execution

Seed = Annotated[
    int,
    typer.Option(
        "--seed",
        metavar="N",
        min=0,
        help="The seed of all random choices, such as splits and bootstrap resamples.",
        rich_help_panel=Panel.EXECUTION,
    ),
]
WorkerCount = Annotated[
    int | None,
    typer.Option(
        "--workers",
        metavar="N",
        min=1,
        help="The number of workers. Defaults to one per core.",
        rich_help_panel=Panel.EXECUTION,
    ),
]
Device = Annotated[
    Literal["cpu", "cuda"],
    typer.Option(
        "--device",
        metavar="DEVICE",
        help="Where neural networks run: cpu, or cuda, which needs the package onnxruntime-gpu.",
        rich_help_panel=Panel.EXECUTION,
    ),
]
CacheDirectory = Annotated[
    Path | None,
    typer.Option(
        "--cache",
        metavar="DIR",
        help="Store templates and scores in this directory, and reuse them in later runs.",
        rich_help_panel=Panel.EXECUTION,
    ),
]
SchedulerAddress = Annotated[
    str | None,
    typer.Option(
        "--scheduler",
        metavar="ADDRESS",
        help="Run feature extraction and comparison on the Dask cluster that has this "
        "scheduler address.",
        rich_help_panel=Panel.EXECUTION,
    ),
]

# Output

OutputDirectory = Annotated[
    Path,
    typer.Option(
        "--out", metavar="DIR", help="The directory for the scores, metrics.json and report.html."
    ),
]
ScoreFileFormat = Annotated[
    ScoreFormat,
    typer.Option(
        "--format",
        metavar="csv|parquet",
        help="The format of the score file that is written.",
        rich_help_panel=Panel.REPORT,
    ),
]
FigureFileFormat = Annotated[
    FigureFormat | None,
    typer.Option(
        "--figures",
        metavar="pdf|svg|png",
        help="Also write each plot to its own file in this format, and each table as LaTeX "
        "and Markdown.",
        rich_help_panel=Panel.REPORT,
    ),
]
NoReport = Annotated[
    bool,
    typer.Option("--no-report", help="Do not write report.html.", rich_help_panel=Panel.REPORT),
]
JsonOutput = Annotated[
    bool,
    typer.Option(
        "--json", help="Print the result as one JSON object, and nothing else, on standard output."
    ),
]
