"""Writing an evaluation's files over those of an earlier run, and never over any others."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from multibio.contracts.arguments import FilePath
from multibio.contracts.errors import InputError
from multibio.contracts.sample import Json
from multibio.io.files import create_overwrite_error, write_file

METRICS_FILE = "metrics.json"
RESULT_FILES = (METRICS_FILE, "scores.csv", "scores.parquet", "report.html")
FIGURE_FILE_PATTERN = re.compile(r"figures/[a-z0-9-]+\.(pdf|svg|png|tex|md)")

type FileWriter = Callable[[Path], None]


def list_replaceable_files(directory: Path, protected_paths: Iterable[FilePath]) -> set[str]:
    """Return the files that an earlier run wrote beside its metrics.json.

    Raise `InputError` if a result would replace another file, or one of `protected_paths`.
    """
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory}: not a directory")
    result_paths = {(directory / name).resolve() for name in ("", *RESULT_FILES)}
    for path in protected_paths:
        if Path(path).resolve() in result_paths:
            raise InputError(
                f"{Path(path).resolve()}: it is one of the inputs or a model, and the results go "
                "there; write elsewhere"
            )
    try:
        metrics = json.loads((directory / METRICS_FILE).read_bytes())
        own_files = {METRICS_FILE, *metrics["multibio_files"]}
    except OSError, ValueError, KeyError, TypeError:
        own_files = set()
    figure_files = [name for name in own_files if FIGURE_FILE_PATTERN.fullmatch(str(name))]
    existing_files = [n for n in (*RESULT_FILES, *figure_files) if (directory / n).exists()]
    for name in existing_files:
        if name not in own_files:
            raise create_overwrite_error(directory / name)
    return set(existing_files) - {METRICS_FILE}


def write_results(directory: Path, metrics: Json, writers: Mapping[str, FileWriter]) -> list[Path]:
    """Write metrics.json and the files of `writers`, and delete the earlier run's other files."""
    old_files = list_replaceable_files(directory, metrics["protocol"].get("files", ()))
    old_score_files = [name for name in old_files if name.startswith("scores")]
    if old_score_files and not any(name.startswith("scores") for name in writers):
        raise InputError(
            f"{directory / old_score_files[0]}: it belongs to the results there; write elsewhere"
        )
    for name in writers:
        if name not in old_files and (directory / name).exists():
            raise create_overwrite_error(directory / name)
    # metrics.json lists the other files first, so that an interrupted save can be replaced.
    _write_metrics(directory, metrics, [*writers, *old_files])
    for name, write in writers.items():
        write(directory / name)
    for name in old_files - writers.keys():
        (directory / name).unlink()
    _write_metrics(directory, metrics, list(writers))
    return [directory / name for name in (METRICS_FILE, *writers)]


def _write_metrics(directory: Path, metrics: Json, files: list[str]) -> None:
    text = json.dumps({**metrics, "multibio_files": sorted(set(files))}, indent=2, allow_nan=False)
    write_file(directory / METRICS_FILE, f"{text}\n".encode())
