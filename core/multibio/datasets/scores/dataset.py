"""A score table with all that is known about it: roles, splits, directions and failure codes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.datasets.scores.column_report import ColumnReport
from multibio.datasets.scores.direction import is_distance
from multibio.datasets.scores.inputs import ScoreInputs
from multibio.datasets.scores.roles import Roles
from multibio.datasets.scores.splitting import TableSplits, collect_subjects
from multibio.datasets.scores.table import ScoreTable
from multibio.io.files import hash_repr
from multibio.io.serialization import hash_array

type ScoreColumns = Mapping[str, Array]
"""Each source's scores in all trials of a table, oriented so that higher is more genuine."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreDataset:
    inputs: ScoreInputs
    table: ScoreTable
    roles: Roles
    splits: TableSplits
    declared_distances: list[str]
    failure_codes: dict[str, list[float]]
    """By source. They are NaN in `table`."""
    pool_attacks: bool
    notes: list[str]
    column_report: ColumnReport

    def select_learnable(self, trials: Array) -> Array:
        """Drop the attacks from `trials`, unless they are pooled with the impostor trials."""
        return trials if self.pool_attacks else self.table.drop_attacks(trials)

    def find_attack_threshold_trials(self) -> Array | None:
        """Return the dev trials if they have attacks, or else the training trials if those do."""
        for trials in (self.splits.dev, self.splits.training):
            if trials is not None and self.table.is_attack[trials].any():
                return trials
        return None

    @cached_property
    def signs(self) -> dict[str, int]:
        """For each source, -1 if it is a distance and otherwise 1, by the fitting trials."""
        table = self.table
        matcher_trials = self.select_learnable(
            table.subsample_impostors(self.splits.fitting_trials)
        )
        signs = dict.fromkeys(table.sources, 1)
        for name in self.roles.score_columns:
            if name == self.roles.countermeasure:
                trials = self.find_attack_threshold_trials()
                trials = self.splits.test if trials is None else trials
                is_positive = ~table.is_attack[trials]
            else:
                trials, is_positive = matcher_trials, table.labels[matcher_trials]
            is_declared = name in self.declared_distances
            if is_declared or is_distance(table.get_scores(name)[trials], is_positive):
                signs[name] = -1
        return signs

    @cached_property
    def oriented_scores(self) -> ScoreColumns:
        """Distances are copied, so `table` must not be modified once this has been read."""
        return orient_scores(self.table, self.signs)

    def describe_distances(self) -> list[str]:
        return [
            f"'{name}' is higher for attacks, so a score at or below its threshold is bona fide."
            if self.roles.is_detector(name)
            else f"'{name}' is lower for genuine trials, so it was read as a distance."
            for name, sign in self.signs.items()
            if sign < 0 and name not in self.declared_distances
        ]

    def describe_protocol(self, seed: int) -> Json:
        """Return `protocol` of metrics.json, without the counts of test trials."""
        files = [*self.inputs.files, *self.inputs.training_files]
        protocol: Json = {
            "data": ", ".join(file.path.name for file in files),
            "files": [str(file.path) for file in files if file.columns is None],
            "repeats": 1,
            "seed": seed,
        }
        if attack_count := int(self.table.is_attack[self.splits.test].sum()):
            protocol["attacks"] = attack_count
        if self.roles.are_detectors:
            attack_count = int((~self.table.labels[self.splits.test]).sum())
            protocol |= {"detectors": self.roles.matchers, "impostor": 0, "attacks": attack_count}
        if self.splits.training is None:
            return protocol | {"cross_validated": False}
        has_subjects = not self.table.subject_names.is_empty()
        test, training, dev = self.splits
        for name, trials in {"training": training, "test": test, "dev": dev}.items():
            if trials is not None:
                subject_count = len(collect_subjects(self.table, trials)) if has_subjects else None
                protocol[name] = {"trials": len(trials), "subjects": subject_count}
        return protocol

    def compute_hash(self) -> str:
        table = self.table
        subject_pairs = table.samples.subjects.astype(np.int32)[table.samples.pairs]
        subsets = [table.is_attack] if table.is_attack.any() else []
        if self.splits.training is not None:
            subsets += [trials for trials in self.splits if trials is not None]
        return hash_trials([*table.scores.T, table.labels, subject_pairs], subsets)


def orient_scores(table: ScoreTable, signs: Mapping[str, int]) -> ScoreColumns:
    return {
        name: table.get_scores(name) if signs[name] > 0 else -table.get_scores(name)
        for name in table.sources
    }


def hash_trials(blocks: Iterable[Array], subsets: Iterable[Array] = ()) -> str:
    """Compute `data_hash` from parsed values, so that it does not depend on any file.

    `blocks` are each source's scores, then the labels, then the pairs of subjects, cut anywhere.
    `subsets` are the mask of any attacks, and the row indices of any splits.
    """
    hasher = sha256()
    for block in blocks:
        hasher.update(np.ascontiguousarray(block).data)
    return hash_repr(hasher.hexdigest(), *map(hash_array, subsets))
