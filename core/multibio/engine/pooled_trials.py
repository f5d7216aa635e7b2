"""The held-out trials of all folds, as one block for a component's `fit`."""

from collections.abc import Callable, Sequence

import numpy as np

from multibio.contracts.sample import Array
from multibio.contracts.trials import Cohort, Trials
from multibio.toolkit.concurrency import map_concurrently


class PooledTrials(Trials):
    """Trial i is `parts[part_indices[i]]`'s trial `local_indices[i]`."""

    def __init__(
        self, parts: Sequence[Trials], part_indices: Array, local_indices: Array, folds: Array
    ) -> None:
        self._parts = parts
        self._part_indices = part_indices
        self._local_indices = local_indices
        self._folds = folds

    @property
    def sources(self) -> int:
        return self._parts[0].sources

    def __len__(self) -> int:
        return len(self._part_indices)

    def __getitem__(self, selection: Array) -> Trials:
        return PooledTrials(
            self._parts,
            self._part_indices[selection],
            self._local_indices[selection],
            self._folds[selection],
        )

    def score(self, source: int) -> Array:
        scores = map_concurrently(lambda part: part.score(source), self._split_by_part())
        return self._merge_values(scores)

    def ids(self) -> tuple[Array, Array]:
        return self._merge_sides(lambda part: part.ids())

    def qualities(self) -> tuple[Array, Array]:
        return self._merge_sides(lambda part: part.qualities())

    def ties(self) -> Array:
        return self._parts[0].ties()

    def folds(self) -> Array:
        return self._folds

    def has_cohort(self, source: int) -> bool:
        return self._parts[0].has_cohort(source)

    def cohort(self, source: int) -> tuple[Cohort, Cohort]:
        cohorts = map_concurrently(lambda part: part.cohort(source), self._split_by_part())
        references, probes = zip(*cohorts, strict=True)
        return self._merge_cohorts(references), self._merge_cohorts(probes)

    def _split_by_part(self) -> list[Trials]:
        """Return this block's trials of each part that has any; one empty part if there is none."""
        used_parts = np.flatnonzero(np.bincount(self._part_indices)).tolist() or [0]
        return [
            self._parts[part_index][self._local_indices[self._part_indices == part_index]]
            for part_index in used_parts
        ]

    def _merge_values(self, part_values: Sequence[Array]) -> Array:
        """Put the values for `_split_by_part` back into this block's order."""
        concatenated = np.concatenate(part_values)
        merged = np.empty_like(concatenated)
        merged[np.argsort(self._part_indices, kind="stable")] = concatenated
        return merged

    def _merge_sides(self, read: Callable[[Trials], tuple[Array, Array]]) -> tuple[Array, Array]:
        references, probes = zip(*map(read, self._split_by_part()), strict=True)
        return self._merge_values(references), self._merge_values(probes)

    def _merge_cohorts(self, cohorts: Sequence[Cohort]) -> Cohort:
        """Stack the parts' score matrices, and pad the smaller cohorts with NaN."""
        row_count = sum(len(cohort.scores) for cohort in cohorts)
        scores = np.full((row_count, max(cohort.scores.shape[1] for cohort in cohorts)), np.nan)
        part_rows = []
        start = 0
        for cohort in cohorts:
            sample_count, member_count = cohort.scores.shape
            scores[start : start + sample_count, :member_count] = cohort.scores
            part_rows.append(cohort.row + start)
            start += sample_count
        return Cohort(scores, self._merge_values(part_rows))
