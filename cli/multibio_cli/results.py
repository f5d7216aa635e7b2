"""The output of an evaluation: its files, and its summary in the terminal."""

from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path

import multibio
from multibio_cli.options import FigureFormat, ScoreFormat
from multibio_cli.terminal import print_json, print_text

COMMAND_LINE: ContextVar[Sequence[str]] = ContextVar("command_line", default=())
"""The running command's arguments, which an evaluation's provenance records."""


def write_results(
    evaluation: multibio.Evaluation,
    output_directory: Path | None,
    *,
    with_report: bool,
    json_output: bool,
    score_format: ScoreFormat = ScoreFormat.CSV,
    figure_format: FigureFormat | None = None,
    model_path: Path | None = None,
) -> None:
    """Save `evaluation` to `output_directory`, if there is one, and print its summary.

    `model_path` is a model file that the command has written, and is listed with the other files.
    """
    if "provenance" in evaluation.metrics:
        evaluation.metrics["provenance"]["command"] = list(COMMAND_LINE.get())
    written_paths = []
    if output_directory:
        files = evaluation.save(
            output_directory,
            format=score_format.value,
            report=with_report,
            figures=figure_format.value if figure_format else None,
        )
        written_paths = _collapse_subdirectories(files, output_directory)
    if model_path:
        written_paths.append(model_path)

    if json_output:
        print_json(evaluation.metrics)
        return
    print_text(str(evaluation))
    if written_paths:
        print_text(f"Wrote {', '.join(map(str, written_paths))}")


def _collapse_subdirectories(files: Sequence[Path], output_directory: Path) -> list[Path]:
    """Replace the files in each subdirectory of `output_directory` with that subdirectory."""
    paths = [file if file.parent == output_directory else file.parent for file in files]
    return list(dict.fromkeys(paths))
