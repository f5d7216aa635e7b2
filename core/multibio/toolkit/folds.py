"""Subject-disjoint folds, for cross-validation that keeps every impostor trial.

Subjects are split into folds. For each pair of folds, a copy of a graph is fitted on the other
subjects and scores the trials between the two folds. Those trials are that copy's *part*. So every
training trial is scored by a graph that was fitted on neither of its subjects.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from multibio.contracts.errors import TrainingError
from multibio.contracts.sample import Array

MAX_FOLD_COUNT = 5
MIN_SUBJECT_COUNT = 4
"""With fewer, holding out two folds would leave no impostor trial to fit on."""


def choose_fold_count(subject_count: int, dataset_name: str) -> int:
    """The number of folds for a training split. Raises `TrainingError` if it is too small."""
    if subject_count < MIN_SUBJECT_COUNT:
        raise TrainingError(
            f"{dataset_name}: training needs at least {MIN_SUBJECT_COUNT} subjects, "
            f"and the training split has {subject_count}"
        )
    return min(MAX_FOLD_COUNT, subject_count)


def assign_folds(subjects: Array, strata: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's fold, of `count`. A subject's rows share one, and each stratum is spread out."""
    _, first_rows, subject_indices = np.unique(subjects, return_index=True, return_inverse=True)
    subject_order = np.lexsort([rng.permutation(len(first_rows)), strata[first_rows]])
    subject_folds = np.argsort(subject_order) % count
    return subject_folds[subject_indices]


class Folds:
    """Trials, sorted into held-out parts by the folds of their reference and their probe."""

    def __init__(self, sides: Array, count: int, crossed: bool = True) -> None:
        """`sides` holds each trial's two folds, of `count`, and is shaped (trials, 2).

        Unless `crossed`, there is one part, and no fold is held out of its copy.
        """
        fold_pairs = list(combinations(range(count), 2)) if crossed else []
        self.count = count
        self.held_out: Sequence[tuple[int, ...]] = fold_pairs or [()]
        """For each part, the folds that its copy is not fitted on."""
        self.part_by_fold_pair = _build_part_table(fold_pairs, count)
        """The part of a trial, indexed by its two folds."""

        trial_parts = self.part_by_fold_pair[sides[:, 0], sides[:, 1]]
        self.order = np.argsort(trial_parts, kind="stable")
        """The trials' indices, sorted by part."""
        self.part = trial_parts[self.order]
        """Each trial's part, in `order`."""
        self.sides = sides[self.order]
        """Each trial's two folds, in `order`."""

    def split(self, values: Array) -> list[Array]:
        """Split `values`, one per trial in `order`, into the parts."""
        part_starts = np.searchsorted(self.part, range(1, len(self.held_out)))
        return np.split(values, part_starts)

    def iter_splits(self) -> Iterator[tuple[Array, Array]]:
        """The training and the test indices of each part that has trials.

        Its training trials share no subject with its own.
        """
        for held_out, test_indices in zip(self.held_out, self.split(self.order), strict=True):
            if len(test_indices):
                is_training = ~np.isin(self.sides, held_out).any(axis=1)
                yield np.sort(self.order[is_training]), test_indices


def _build_part_table(fold_pairs: Sequence[tuple[int, int]], count: int) -> Array:
    table = np.zeros((count, count), np.int8)
    for part, (first, second) in enumerate(fold_pairs):
        table[first, second] = table[second, first] = part
    # A trial within one fold joins the part that holds out that fold and the next.
    for fold in range(count):
        table[fold, fold] = table[fold, (fold + 1) % count]
    return table
