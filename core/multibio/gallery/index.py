"""All samples of a gallery in memory, kept up to date with its store, and the search among them."""

from threading import Lock

import numpy as np

from multibio.contracts.sample import Array
from multibio.engine.samples import SampleStore
from multibio.gallery.enrolled import EnrolledSamples
from multibio.gallery.growable_array import GrowableArray
from multibio.gallery.search_vectors import GROUP_COUNT, SearchVectors
from multibio.storage.gallery.blocks import SampleBlock
from multibio.storage.gallery.store import Cursor, Store
from multibio.verification.records import RecordLayout

MAX_EXHAUSTIVE_SAMPLES = 2000
"""Up to this many samples, a probe is compared with all."""
MAX_EXHAUSTIVE_BATCH_SAMPLES = GROUP_COUNT**2 // 4
"""The same limit for a batch of probes, as in the clash check."""


class GalleryIndex:
    """Removed samples stay in memory, excluded from searches, until they are the majority."""

    def __init__(self, layout: RecordLayout, expected_size: int = 0) -> None:
        self.enrolled = EnrolledSamples(layout, expected_size)
        self.sample_count = 0
        """Without the removed samples."""
        self._cursor: Cursor | None = None
        self._rows_by_block: dict[int, range] = {}
        self._is_live = GrowableArray(expected_size)
        self._lock = Lock()
        self._search_vectors = [
            SearchVectors(matcher, expected_size)
            for matcher in layout.policy.output.matchers
            if matcher.component.searchable
        ]
        self._unsearchable_rows = GrowableArray()
        """The rows that have no template with search vectors."""

    @property
    def row_count(self) -> int:
        """The number of rows, with those of removed samples."""
        return self._is_live.size

    def is_live(self, row: int) -> bool:
        return bool(self._is_live.rows[row])

    def list_live_rows(self) -> Array:
        return np.flatnonzero(self._is_live.rows)

    def synchronize(self, store: Store) -> GalleryIndex:
        """Apply the store's changes, and return this index or a new one. Calls must not overlap."""
        needs_rebuild = 2 * self.sample_count < len(self.enrolled) - MAX_EXHAUSTIVE_SAMPLES
        with store.read_changes(None if needs_rebuild else self._cursor) as changes:
            index = self
            if changes.removed is None:
                index = GalleryIndex(self.enrolled.layout, changes.sample_count)
            index._cursor = None  # if a block is damaged, the next call starts again
            for block_id, block in changes.added:
                index._add_block(block_id, block)
            for block_id in (changes.removed or set()) & index._rows_by_block.keys():
                index._remove_block(block_id)
            index._cursor = changes.cursor
        return index

    def find_candidates(
        self, samples: SampleStore, probe_rows: Array, shortlist_size: int
    ) -> tuple[EnrolledSamples, Array]:
        """Return the references for the captures at `probe_rows`, and their rows."""
        usable_vectors = []
        if self.sample_count > max(MAX_EXHAUSTIVE_SAMPLES, shortlist_size):
            usable_vectors = [
                (row, vectors)
                for row in probe_rows
                for vectors in self._select_search_vectors(samples, row)
            ]
        if not usable_vectors:
            return self.enrolled, self.list_live_rows()
        shortlists = [self._unsearchable_rows.rows]
        for row, vectors in usable_vectors:
            (template,), _ = samples.get_templates(vectors.matcher, np.array([row]))
            best = vectors.find_best(
                template, shortlist_size, self._find_removed_templates(vectors)
            )
            shortlists.append(vectors.sample_rows.rows[best])
        rows = np.unique(np.concatenate(shortlists)).astype(int)
        rows = rows[self._is_live.rows[rows]]
        return self.enrolled.select_rows(rows), np.arange(len(rows))

    def find_likely_pairs(self, samples: SampleStore, probes: Array, row_range: range) -> Array:
        """Return the (row, probe) pairs that could match, among the live rows of `row_range`."""
        is_eligible = np.array(self._is_live.rows[: row_range.stop], bool)
        is_eligible[: row_range.start] = False
        uses_shortlist = np.zeros(len(probes), bool)
        if np.count_nonzero(is_eligible) > MAX_EXHAUSTIVE_BATCH_SAMPLES:
            uses_shortlist[:] = [bool(self._select_search_vectors(samples, row)) for row in probes]
        pairs = _pair_all(np.flatnonzero(is_eligible), probes[~uses_shortlist])
        if uses_shortlist.any():
            pairs = np.concatenate([pairs, *self._find_shortlists(samples, probes[uses_shortlist])])
        pairs = pairs[pairs[:, 0] < row_range.stop]  # another thread may have added rows
        return np.unique(pairs[is_eligible[pairs[:, 0]]], axis=0)

    def _add_block(self, block_id: int, block: SampleBlock) -> None:
        row_range = range(len(self.enrolled), len(self.enrolled) + len(block.subjects))
        rows = np.array(row_range, np.int32)
        is_searchable = np.zeros(len(rows), bool)
        with self._lock:
            self.enrolled.extend(block)
            for vectors in self._search_vectors:
                _, template_indices = self.enrolled.get_templates(vectors.matcher, rows)
                vectors.sample_rows.extend(rows[template_indices >= 0])
                is_searchable |= template_indices >= 0
            self._unsearchable_rows.extend(rows[~is_searchable])
            self._is_live.extend(np.ones(len(rows), bool))
        self._rows_by_block[block_id] = row_range
        self.sample_count += len(rows)

    def _remove_block(self, block_id: int) -> None:
        rows = self._rows_by_block.pop(block_id)
        self._is_live.rows[rows.start : rows.stop] = False
        self.sample_count -= len(rows)

    def _find_shortlists(self, samples: SampleStore, probes: Array) -> list[Array]:
        """Return (row, probe) pairs: the unsearchable rows, and each matcher's shortlists."""
        shortlists = [_pair_all(self._unsearchable_rows.rows, probes)]
        for vectors in self._search_vectors:
            templates, template_indices = samples.get_templates(vectors.matcher, probes)
            if len(templates) and len(vectors):
                best = vectors.find_best_per_group(templates, self._find_removed_templates(vectors))
                rows = vectors.sample_rows.rows[best]
                row_probes = probes[template_indices >= 0].repeat(rows.shape[1])
                shortlists.append(np.column_stack([rows.ravel(), row_probes]))
        return shortlists

    def _find_removed_templates(self, vectors: SearchVectors) -> Array:
        """Return their indices. A removal rewrites its block, so most are copies of live ones."""
        with self._lock:
            if self.sample_count == self.row_count:
                return np.zeros(0, int)
            removed_rows = np.flatnonzero(~self._is_live.rows)
            _, template_indices = self.enrolled.get_templates(vectors.matcher, removed_rows)
        return template_indices[template_indices >= 0]

    def _select_search_vectors(self, samples: SampleStore, probe: int) -> list[SearchVectors]:
        """Return those for which the probe has a template, if they cover all its inputs."""
        usable_vectors = []
        for vectors in self._search_vectors:
            _, (template_index,) = samples.get_templates(vectors.matcher, np.array([probe]))
            if template_index >= 0:
                usable_vectors.append(vectors)
        model_inputs = self.enrolled.layout.policy.output.modalities
        covered_inputs = {name for vectors in usable_vectors for name in vectors.matcher.modalities}
        if (samples.captures[probe].inputs.keys() & model_inputs) - covered_inputs:
            return []
        with self._lock:
            for vectors in usable_vectors:
                vectors.update(self.enrolled)
        return [vectors for vectors in usable_vectors if len(vectors)]


def _pair_all(rows: Array, probes: Array) -> Array:
    return np.reshape(np.meshgrid(rows, probes), (2, -1)).T.astype(int)
