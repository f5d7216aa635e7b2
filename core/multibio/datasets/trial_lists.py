"""A list of test trials, in any layout of a score file, as rows of a manifest."""

from collections import Counter
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import polars as pl

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.datasets.delimited import LINE_COLUMN, normalize_names
from multibio.datasets.manifest import Manifest
from multibio.datasets.scores.headerless import VOXCELEB_LAYOUT
from multibio.datasets.scores.inputs import ScoreFile, ScoreOptions
from multibio.datasets.scores.lfw import LFW_LAYOUT
from multibio.datasets.scores.reading import ScoreReader
from multibio.datasets.scores.schema import COVARIATE_PREFIX, ID_COLUMNS

FOLD_COLUMN = COVARIATE_PREFIX + "fold"


class TrialList(NamedTuple):
    pairs: Array
    """(reference, probe) rows of the manifest."""
    folds: Array | None
    is_benchmark: bool
    """Whether it has LFW's or VoxCeleb's layout. Those lists leave no subjects to train on."""
    notes: list[str]

    @property
    def is_full_matrix(self) -> bool:
        """Whether every probe is compared with every reference but itself, as ranks require."""
        references, probes = map(np.unique, self.pairs.T)
        full_count = len(references) * len(probes) - len(np.intersect1d(references, probes))
        return len(self.pairs) >= full_count and len(np.unique(self.pairs, axis=0)) == full_count


def read_trial_list(manifest: Manifest, path: Path) -> TrialList:
    reader = ScoreReader(ScoreFile(path), ScoreOptions(by=["fold"], is_trial_list=True))
    trials = reader.read_frame()
    rows_by_name = _index_rows(manifest)
    pairs = np.column_stack([_find_rows(trials, side, rows_by_name) for side in ID_COLUMNS])
    _validate_trials(trials, pairs, manifest, path)
    folds = None
    if FOLD_COLUMN in trials and trials[FOLD_COLUMN].n_unique() > 1:
        folds = trials[FOLD_COLUMN].cast(pl.String).rank("dense").to_numpy() - 1
    notes = [
        f"{path}: {name} is {reason}, and is left out."
        for (_, name), (_, reason) in reader.report.entries.items()
        if name.startswith("line ")
    ]
    return TrialList(pairs, folds, reader.layout in (LFW_LAYOUT, VOXCELEB_LAYOUT), notes)


def _find_rows(trials: pl.DataFrame, side: str, rows_by_name: dict[str, int]) -> Array:
    """Return the manifest row of each trial's `side`, or -1."""
    names = trials[side].cast(pl.String).str.replace_all("\\", "/", literal=True)
    rows = names.replace_strict(rows_by_name, default=None, return_dtype=pl.Int32)
    if "genuine" in trials and rows.has_nulls():
        # Embeddings have another suffix than the listed files. The label checks the match.
        stems = names.str.replace(r"\.[^.]*$", "")
        rows = rows.fill_null(stems.replace_strict(rows_by_name, default=-1, return_dtype=pl.Int32))
    return rows.fill_null(-1).to_numpy()


def _validate_trials(trials: pl.DataFrame, pairs: Array, manifest: Manifest, path: Path) -> None:
    def raise_on_first(is_invalid: Array, message: str, column: str = "reference") -> None:
        if is_invalid.any():
            trial = trials.row(int(is_invalid.argmax()), named=True)
            raise InputError(f"{path}:{trial[LINE_COLUMN]}: {message.replace('{}', trial[column])}")

    for side, rows in zip(ID_COLUMNS, pairs.T, strict=True):
        raise_on_first(rows < 0, f"'{{}}' names no single row of {manifest.name}", side)
    raise_on_first(np.equal(*pairs.T), "'{}' is compared with itself")
    if "attack" in trials:
        message = "it is an attack; remove it, or measure its score with `metrics`"
        raise_on_first((trials["attack"] != "").to_numpy(), message)
    if "genuine" in trials:
        is_contradicted = trials["genuine"].to_numpy() != np.equal(*manifest.subjects[pairs.T])
        raise_on_first(is_contradicted, f"its label contradicts the subjects in {manifest.name}")


def _index_rows(manifest: Manifest) -> dict[str, int]:
    """Map each unambiguous id, file, and trailing part of a path without its suffix, to its row.

    Ids take precedence over files, and whole paths over their trailing parts.
    """
    rows_by_name: dict[str, int] = {}
    for cells in [*map(manifest.get_column, manifest.file_columns), manifest.ids]:
        paths = [cell.replace("\\", "/") for cell in normalize_names(pl.Series(cells.tolist()))]
        rows_by_name |= _index_unique_names([_list_path_tails(path) for path in paths])
        rows_by_name |= _index_unique_names([{path} for path in paths])
    return rows_by_name


def _index_unique_names(names_by_row: list[set[str]]) -> dict[str, int]:
    counts = Counter(name for names in names_by_row for name in names)
    rows_by_name: dict[str, int] = {}
    for row, names in enumerate(names_by_row):
        rows_by_name |= {name: row for name in names if name and counts[name] == 1}
    return rows_by_name


def _list_path_tails(path: str) -> set[str]:
    parts = path.removesuffix(PurePosixPath(path).suffix).split("/")
    return {"/".join(parts[start:]) for start in range(len(parts))}
