"""Joining several score files into one trial frame."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import polars as pl

from multibio.contracts.errors import InputError
from multibio.datasets.labels import CLASS_WORDS
from multibio.datasets.scores.column_report import ColumnReport
from multibio.datasets.scores.inputs import ScoreFile, ScoreOptions
from multibio.datasets.scores.reading import ScoreReader
from multibio.datasets.scores.schema import (
    COVARIATE_PREFIX,
    FIELDS,
    ID_COLUMNS,
    SUBJECT_COLUMNS,
    UNNAMED_SOURCE,
    is_descriptive,
    list_sources,
)

KEY_COLUMNS = (*ID_COLUMNS, *SUBJECT_COLUMNS, "trial", "repeat")
CLASS_IN_FILE_NAME = re.compile(
    rf"(?<![a-z])(?<!non-)(?<!non_)({'|'.join(CLASS_WORDS)})s?(?![a-z])"
)
SOURCE_NAMINGS: list[Callable[[Path], str]] = [
    lambda path: path.stem,
    lambda path: f"{path.absolute().parent.name}/{path.stem}",
    str,
]
"""The ways to name a source after its file. The first that gives distinct names is used."""

type ClassFiles = dict[bool, Path]
"""A file of genuine scores under True, and its file of impostor scores under False."""


class NamedFrame(NamedTuple):
    name: str
    """Its file or files, for messages."""
    frame: pl.DataFrame
    unnamed_source: str | None = None
    """The source that is named after its file, if there is exactly one."""


def has_unique_keys(frame: pl.DataFrame, keys: list[str]) -> bool:
    return bool(keys) and frame.select(keys).hash_rows().n_unique() == len(frame)


def read_and_join(
    files: Sequence[ScoreFile], options: ScoreOptions, notes: list[str], report: ColumnReport
) -> NamedFrame:
    """Read `files` into one trial frame, and add to `notes` and `report`."""
    class_files = _pair_class_files(file.path for file in files)
    single_class_paths = {path for pair in class_files.values() for path in pair.values()}
    readers = [ScoreReader(file, options, file.path in single_class_paths) for file in files]
    with ThreadPoolExecutor() as pool:
        frames = list(pool.map(ScoreReader.read_frame, readers))
    frames_by_path = {}
    for file, reader, frame in zip(files, readers, frames, strict=True):
        if not frame.width:
            raise _create_no_source_error(str(file.path), reader.report)
        if frame.is_empty():
            raise InputError(f"{file.path}: it has no trials")
        report.entries.update(reader.report.entries)
        notes += reader.notes
        frames_by_path[file.path] = NamedFrame(str(file.path), frame)
    _stack_class_files(frames_by_path, class_files)
    named_frames = _name_sources(frames_by_path)
    joined = named_frames[0]
    for named_frame in named_frames[1:]:
        joined = _join_frames(joined, named_frame, notes)
    if not list_sources(joined.frame):
        raise _create_no_source_error(joined.name, report)
    unnamed_sources = [named.unnamed_source for named in named_frames if named.unnamed_source]
    return joined._replace(unnamed_source=unnamed_sources[0] if len(unnamed_sources) == 1 else None)


def _create_no_source_error(location: str, report: ColumnReport) -> InputError:
    left_out = [
        f"'{name}' ({reason})"
        for (_, name), (is_used, reason) in report.entries.items()
        if not is_used
    ]
    details = f" Left out: {', '.join(left_out)}" if left_out else ""
    return InputError(f"{location}: no column holds scores; if it has no header, add one.{details}")


def _pair_class_files(paths: Iterable[Path]) -> dict[Path, ClassFiles]:
    """Pair the files whose names differ only in a class word, under the name without that word."""
    class_files: dict[Path, ClassFiles] = defaultdict(dict)
    for path in paths:
        if match := CLASS_IN_FILE_NAME.search(path.stem.lower()):
            common_stem = (path.stem[: match.start()] + path.stem[match.end() :]).strip("-_. ")
            common_path = path.parent / f"{common_stem or UNNAMED_SOURCE}.txt"
            class_files[common_path][CLASS_WORDS[match[1]]] = path
    return {common_path: pair for common_path, pair in class_files.items() if len(pair) == 2}


def _stack_class_files(frames: dict[Path, NamedFrame], class_files: dict[Path, ClassFiles]) -> None:
    """Replace each pair of `frames` by one labelled frame, unless they have their own labels."""
    for common_path, pair in class_files.items():
        columns = {column for path in pair.values() for column in frames[path].frame.columns}
        if columns & {"genuine", *SUBJECT_COLUMNS}:
            continue
        genuine = frames.pop(pair[True]).frame.with_columns(genuine=True)
        impostor = frames.pop(pair[False]).frame.with_columns(genuine=False)
        name = f"{pair[True]} and {pair[False]}"
        if genuine.columns != impostor.columns:
            raise InputError(f"{name} are two halves of one list, but their columns differ")
        frames[common_path] = NamedFrame(name, pl.concat([genuine, impostor]))


def _name_sources(frames: dict[Path, NamedFrame]) -> list[NamedFrame]:
    """Name an unnamed source after its file, and prefix the file to names that collide."""
    sources = {path: list_sources(named.frame) for path, named in frames.items()}
    source_counts = Counter(name for names in sources.values() for name in names)
    for format_name in SOURCE_NAMINGS:
        file_names = {path: format_name(path) for path in frames if sources[path]}
        all_names = [*file_names.values(), *source_counts, *FIELDS]
        if len(set(all_names)) == len(all_names):
            break
    renamed_frames = []
    for path, (name, frame, _) in frames.items():
        new_names = {s: f"{file_names[path]}:{s}" for s in sources[path] if source_counts[s] > 1}
        if UNNAMED_SOURCE in frame:
            new_names[UNNAMED_SOURCE] = file_names[path]
        unnamed_source = new_names.get(UNNAMED_SOURCE)
        renamed_frames.append(NamedFrame(name, frame.rename(new_names), unnamed_source))
    return renamed_frames


def _join_frames(first: NamedFrame, second: NamedFrame, notes: list[str]) -> NamedFrame:
    name = f"{first.name} and {second.name}"
    left, right = first.frame, second.frame
    shared = [column for column in left.columns if is_descriptive(column) and column in right]
    keys = [column for column in KEY_COLUMNS if column in shared]
    if shared and left.select(shared).equals(right.select(shared)):
        if not has_unique_keys(left, keys):
            notes.append(f"{name} have no unique trial ids, so rows were paired in order.")
        return NamedFrame(name, left.hstack(right.drop(shared)))
    for named in (first, second):
        if not has_unique_keys(named.frame, keys):
            raise InputError(
                f"{name} cannot be joined: their rows differ, and {named.name} has no unique "
                "trial ids. To train on one and test on the other, use --train"
            )
    left, right = _drop_unlisted_scores(left, right, keys, name, notes)
    joined = left.join(right, keys, "full", coalesce=True, suffix="#", maintain_order="left_right")
    if len(joined) == len(left) + len(right):
        raise InputError(
            f"{name} have no trial in common. Do they belong together? To train on one, use --train"
        )
    if gap_count := 2 * len(joined) - len(left) - len(right):
        notes.append(
            f"{gap_count:,} trials are in only one of {name}; the gaps are missing scores."
        )
    return NamedFrame(name, _merge_shared_columns(joined, shared, keys, name))


def _drop_unlisted_scores(
    left: pl.DataFrame, right: pl.DataFrame, keys: list[str], name: str, notes: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """If one frame is a trial list, as Kaldi's, restrict the other frame to its trials."""
    for trial_list, scores in [(left, right), (right, left)]:
        if list_sources(trial_list) or "genuine" in scores:
            continue
        listed_scores = scores.join(trial_list, keys, "semi")
        if 0 < len(listed_scores) < len(scores):
            count = len(scores) - len(listed_scores)
            notes.append(f"{count:,} scores of {name} are of no listed trial, and are left out.")
            return trial_list, listed_scores
    return left, right


def _merge_shared_columns(
    joined: pl.DataFrame, shared: list[str], keys: list[str], name: str
) -> pl.DataFrame:
    """Merge each shared column with its copy, and require that every trial has every field."""
    for column in shared:
        if column in keys:
            continue
        if trial := _find_trial(joined, pl.col(column) != pl.col(f"{column}#"), keys):
            header = column.removeprefix(COVARIATE_PREFIX)
            raise InputError(f"{name} disagree on '{header}' for the trial {trial}")
        joined = joined.with_columns(pl.coalesce(column, f"{column}#")).drop(f"{column}#")
    for column in joined.columns:
        if column == "attack" or column.startswith(COVARIATE_PREFIX):
            joined = joined.with_columns(joined[column].fill_null(""))
        elif column in FIELDS and (trial := _find_trial(joined, pl.col(column).is_null(), keys)):
            raise InputError(f"{name}: the trial {trial} has no '{column}'")
    return joined


def _find_trial(frame: pl.DataFrame, condition: pl.Expr, keys: list[str]) -> str | None:
    """Return the keys of the first trial that meets `condition`, as text."""
    trials = frame.filter(condition).select(keys)
    return ", ".join(trials.row(0)) if len(trials) else None
