"""Numbering the samples and subjects of a trial frame, independently of the order of its rows."""

from functools import cached_property

import numpy as np
import polars as pl

from multibio.contracts.sample import Array
from multibio.datasets.scores.schema import ID_COLUMNS, SUBJECT_COLUMNS
from multibio.toolkit.folds import MIN_SUBJECT_COUNT

MAX_GRID_CELLS_PER_TRIAL = 3
"""Trials are looked up in a dense matrix up to this size, and otherwise by binary search."""


class SampleIndex:
    """The samples of a table. References are numbered before probes."""

    def __init__(
        self, pairs: Array, subjects: Array, subject_names: pl.Series, ids: list[pl.Series]
    ) -> None:
        self.pairs = pairs
        """Each trial's reference and probe, as sample numbers."""
        self.subjects = subjects
        """Each sample's subject number."""
        self.subject_names = subject_names
        """Empty if the subjects are unknown."""
        self.ids = ids
        """The ids of the references and of the probes. Empty unless they identify the trials."""
        if ids and (self._has_repeated_pair() or not all(side.is_unique().all() for side in ids)):
            self.ids = []

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, genuine: Array | None) -> SampleIndex:
        """If neither subjects nor ids give the subjects, each trial has a subject of its own."""
        if set(SUBJECT_COLUMNS) <= set(frame.columns):
            return _index_by_subject(frame)
        if set(ID_COLUMNS) <= set(frame.columns):
            index = _index_by_linked_ids(frame, genuine)
            if len(index.subject_names) >= MIN_SUBJECT_COUNT or genuine is None:
                return index
        pairs = np.arange(2 * len(frame), dtype=np.int32).reshape(2, -1).T
        subjects = np.tile(np.arange(len(frame), dtype=np.int32), 2)
        return cls(pairs, subjects, pl.Series([], dtype=pl.String), [])

    def list_samples(self, trials: Array) -> Array:
        """Return the samples that occur in `trials`, sorted."""
        is_used = np.zeros(len(self.subjects), bool)
        for side in self.pairs.T:
            is_used[side[trials]] = True
        return np.flatnonzero(is_used)

    def find_samples(self, side: int, ids: list[str]) -> Array:
        """Return the numbers of the references (side 0) or probes (side 1) with `ids`, or -1."""
        numbers = self._numbers_by_id[side]
        return np.array([numbers.get(sample_id, -1) for sample_id in ids], int)

    def find_trials(self, references: Array, probes: Array) -> Array:
        """Return the trial of each reference with each probe, or -1, as a matrix."""
        if self._grid is not None:
            trials = self._grid[np.ix_(references, (probes - len(self.ids[0])).clip(0))]
        else:
            keys, order = self._sorted_keys
            query_keys = references[:, None].astype(int) * len(self.subjects) + probes
            positions = np.searchsorted(keys, query_keys).clip(max=len(keys) - 1)
            trials = np.where(keys[positions] == query_keys, order[positions], -1)
        trials[references < 0] = -1
        trials[:, probes < 0] = -1
        return trials

    def compute_keys(self, trials: Array | slice) -> Array:
        """Return one integer for each trial, which sorts by reference and then by probe."""
        return self.pairs[trials, 0].astype(np.int64) * len(self.subjects) + self.pairs[trials, 1]

    @cached_property
    def _sorted_keys(self) -> tuple[Array, Array]:
        """All keys in ascending order, and the trial of each."""
        keys = self.compute_keys(slice(None))
        order = np.argsort(keys).astype(np.int32)
        return keys[order], order

    @cached_property
    def _grid(self) -> Array | None:
        reference_count, probe_count = map(len, self.ids)
        if reference_count * probe_count > MAX_GRID_CELLS_PER_TRIAL * len(self.pairs):
            return None
        grid = np.full((reference_count, probe_count), -1, np.int32)
        references, probes = self.pairs.T
        grid[references, probes - reference_count] = np.arange(len(self.pairs), dtype=np.int32)
        return grid

    @cached_property
    def _numbers_by_id(self) -> list[dict[str, int]]:
        reference_ids, probe_ids = self.ids
        return [
            {sample_id: number for number, sample_id in enumerate(reference_ids)},
            {sample_id: number for number, sample_id in enumerate(probe_ids, len(reference_ids))},
        ]

    def _has_repeated_pair(self) -> bool:
        if self._grid is None:
            return not np.diff(self._sorted_keys[0]).all()
        return bool(np.count_nonzero(self._grid >= 0) < len(self.pairs))


def encode_categories(*columns: pl.Series) -> tuple[pl.Series, Array]:
    """Return the sorted values of categorical `columns`, and each cell's index among them."""
    categories = pl.concat([column.unique() for column in columns]).unique()
    names = categories.cast(pl.String)
    order = names.arg_sort().to_numpy()
    physical_codes = categories.to_physical().to_numpy()
    ranks = np.empty(physical_codes.max() + 1, np.int32)
    ranks[physical_codes[order]] = np.arange(len(order))
    return names[order], np.array([ranks[column.to_physical().to_numpy()] for column in columns])


def _index_by_subject(frame: pl.DataFrame) -> SampleIndex:
    """A sample is a distinct (subject, id) on one side. Without ids, a subject has one sample."""
    subject_names, subject_codes = encode_categories(*frame.select(SUBJECT_COLUMNS))
    sides, subjects, ids = [], [], []
    first_number = 0
    for side, side_subjects in zip(ID_COLUMNS, subject_codes, strict=True):
        id_column = frame[side] if side in frame else frame[f"{side}_subject"]
        id_names, (id_codes,) = encode_categories(id_column)
        sample_keys, samples = _number_samples(side_subjects, id_codes, len(id_names))
        sides.append(first_number + samples)
        subjects.append(sample_keys // len(id_names))
        ids.append(id_names.gather(sample_keys % len(id_names)))
        first_number += len(sample_keys)
    return SampleIndex(np.array(sides, np.int32).T, np.concatenate(subjects), subject_names, ids)


def _number_samples(subjects: Array, ids: Array, id_count: int) -> tuple[Array, Array]:
    """Return the distinct values of subject * id_count + id, and each trial's index among them."""
    subject_by_id = np.empty(id_count, np.int64)
    subject_by_id[ids] = subjects
    if not np.array_equal(subject_by_id.astype(np.int32)[ids], subjects):  # subjects share an id
        return np.unique(subjects.astype(np.int64) * id_count + ids, return_inverse=True)
    keys, sample_by_id = np.unique(
        subject_by_id * id_count + np.arange(id_count), return_inverse=True
    )
    return keys, sample_by_id.astype(np.int32)[ids]


def _index_by_linked_ids(frame: pl.DataFrame, genuine: Array | None) -> SampleIndex:
    """Samples that genuine trials link are one subject, which is named after the first of them."""
    from scipy.sparse import coo_array, csgraph

    id_names, id_codes = encode_categories(*frame.select(ID_COLUMNS))
    reference_codes, references = np.unique(id_codes[0], return_inverse=True)
    probe_codes, probes = np.unique(id_codes[1], return_inverse=True)
    edges = id_codes[:, :0] if genuine is None else id_codes[:, genuine]
    adjacency = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(len(id_names),) * 2)
    _, id_subjects = csgraph.connected_components(adjacency, directed=False)
    subjects = id_subjects[np.concatenate([reference_codes, probe_codes])].astype(int)
    _, first_samples = np.unique(subjects, return_index=True)
    pairs = np.array([references, probes + len(reference_codes)], np.int32).T
    ids = [id_names.gather(reference_codes), id_names.gather(probe_codes)]
    return SampleIndex(pairs, subjects, pl.concat(ids).gather(first_samples), ids)
