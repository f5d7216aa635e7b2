"""Checking new samples against a gallery, so that one person has one id, and one id one person."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.decision.decisions import decide_trials
from multibio.decision.single_input import find_separable_inputs
from multibio.decision.trial_scores import Outcome, TrialScores
from multibio.engine.comparisons import Comparisons
from multibio.engine.samples import SampleStore
from multibio.gallery.enrolled import EnrolledSamples
from multibio.gallery.index import GalleryIndex
from multibio.gallery.sqlite_store import SqliteStore
from multibio.storage.gallery.blocks import SampleRow
from multibio.storage.gallery.ids import quote_id
from multibio.storage.gallery.store import Cursor
from multibio.verification.input_evidence import OPPOSING_LLR
from multibio.verification.records import RecordLayout

MIN_OWN_LLR = 0.0
"""The log-likelihood ratio that a new sample must reach against one of its subject's samples."""


class Comparison(NamedTuple):
    """A new sample against a reference."""

    subject: str
    """The reference's."""
    reference_row: int
    llr: float
    is_accepted: Callable[[int], bool]
    """Whether the trial is accepted among a given number of enrolled samples."""
    input_llrs: dict[str, float]
    """Each input's own ratio, if the reference is of the same subject and the input has one."""


type ComparisonsByRow = dict[int, list[Comparison]]


class ClashCheck:
    """Compares `new_samples`, by their rows in `samples`, with a gallery and with each other.

    `update` does the comparisons, and a repeated call only those for what the gallery has gained.
    So nearly all are done before the write transaction, and the last call within it.
    """

    def __init__(
        self,
        layout: RecordLayout,
        fmr: float,
        samples: SampleStore,
        new_samples: Mapping[int, SampleRow],
        attempts: Iterable[Iterable[int]],
    ) -> None:
        self._attempt_numbers = np.full(len(samples.captures), -1)
        for number, rows in enumerate(attempts):
            self._attempt_numbers[list(rows)] = number
        self._layout = layout
        self._fmr = fmr
        self._samples = samples
        self._new_samples = new_samples
        # A reference need not have a gate's inputs, and must not evade the check by lacking them.
        self._policy = replace(layout.policy, gates=())
        self._cursor: Cursor | None = None
        self._index: GalleryIndex | None = None
        self._searched_row_count = 0
        self._pending_rows: list[int] = []
        """The new samples that the gallery does not hold already."""
        self._own_comparisons: ComparisonsByRow = defaultdict(list)
        self._gallery_comparisons: ComparisonsByRow = defaultdict(list)
        self._batch_comparisons: ComparisonsByRow = defaultdict(list)

    def update(self, store: SqliteStore, get_index: Callable[[], GalleryIndex]) -> bool:
        """Compare with the gallery's current samples. Return False if they had not changed."""
        cursor = store.get_cursor()
        if cursor == self._cursor:
            return False
        own_samples = store.read_samples({sample.subject for sample in self._new_samples.values()})
        stored_keys = {sample[:2] for sample in own_samples}
        pending_rows = [
            row for row, sample in self._new_samples.items() if sample[:2] not in stored_keys
        ]
        if pending_rows != self._pending_rows:
            self._pending_rows = pending_rows
            self._index = None
            self._compare_within_batch()
        if pending_rows:
            self._compare_with_own_samples(own_samples)
            self._search_gallery(get_index())
        self._cursor = cursor
        return True

    def find_clash(self, row: int, accepted_rows: set[int]) -> str | None:
        """Return why `row` must be refused after `accepted_rows`, as of the last `update`."""
        if self._index is None:
            return None
        subject = self._new_samples[row].subject
        comparisons = list(self._iter_comparisons(self._index, row, accepted_rows))
        own_llr = max((own.llr for own in comparisons if own.subject == subject), default=None)
        # As in `identify`, so at most the share `fmr` of new people match someone by chance.
        sample_count = self._index.sample_count + len(accepted_rows) + 1
        for other in sorted(comparisons, key=lambda comparison: -comparison.llr):
            if own_llr is not None and other.llr <= own_llr:
                break
            if other.is_accepted(sample_count):
                return f"it matches {quote_id(other.subject)}, who is enrolled already"
        if own_llr is not None and own_llr < MIN_OWN_LLR:
            return f"it does not match the samples that {quote_id(subject)} has"
        if name := _find_opposing_input(comparisons):
            return f"its {name!r} does not match the samples that {quote_id(subject)} has"
        return None

    def _iter_comparisons(
        self, index: GalleryIndex, row: int, accepted_rows: set[int]
    ) -> Iterator[Comparison]:
        """Yield the comparisons of `row` with the samples that are enrolled before it."""
        yield from self._own_comparisons[row]
        for comparison in self._gallery_comparisons[row]:
            if index.is_live(comparison.reference_row):
                yield comparison
        for comparison in self._batch_comparisons[row]:
            if comparison.reference_row in accepted_rows:
                yield comparison

    def _compare_within_batch(self) -> None:
        self._batch_comparisons.clear()
        if len(self._pending_rows) > 1:
            rows = np.array(self._pending_rows)
            references = EnrolledSamples.from_samples(
                self._layout, [self._new_samples[row] for row in rows]
            )
            earlier, later = np.triu_indices(len(rows), 1)
            pairs = np.column_stack([earlier, rows[later]])
            # One attempt may hold several fingers or eyes, which do not match each other.
            is_sibling = self._attempt_numbers[rows[earlier]] == self._attempt_numbers[rows[later]]
            multi_instance_inputs = [
                name
                for channel in self._policy.channels
                for name in channel.inputs
                if (channel.instance_count or 1) > 1
            ]
            results = self._batch_comparisons
            self._compare(references, rows, pairs[~is_sibling], results)
            self._compare(references, rows, pairs[is_sibling], results, multi_instance_inputs)

    def _compare_with_own_samples(self, own_samples: list[SampleRow]) -> None:
        self._own_comparisons.clear()
        pending_subjects = {self._new_samples[row].subject for row in self._pending_rows}
        if own_samples := [sample for sample in own_samples if sample.subject in pending_subjects]:
            rows = np.array(self._pending_rows)
            references = EnrolledSamples.from_samples(self._layout, own_samples)
            reference_indices, probe_indices = np.nonzero(
                references.ids[:, None] == self._get_subjects(rows)
            )
            pairs = np.column_stack([reference_indices, rows[probe_indices]])
            self._compare(references, np.arange(len(references)), pairs, self._own_comparisons)

    def _search_gallery(self, index: GalleryIndex) -> None:
        if index is not self._index:  # its rows are numbered anew
            self._index = index
            self._searched_row_count = 0
            self._gallery_comparisons.clear()
        unsearched_rows = range(self._searched_row_count, index.row_count)
        pairs = index.find_likely_pairs(
            self._samples, np.array(self._pending_rows), unsearched_rows
        )
        if len(pairs):
            reference_rows, pairs[:, 0] = np.unique(pairs[:, 0], return_inverse=True)
            references = index.enrolled.select_rows(reference_rows)
            self._compare(references, reference_rows, pairs, self._gallery_comparisons)
        self._searched_row_count = unsearched_rows.stop

    def _compare(
        self,
        references: EnrolledSamples,
        reference_rows: Array,
        pairs: Array,
        results: ComparisonsByRow,
        ignored_inputs: Sequence[str] = (),
    ) -> None:
        """Score (reference index, new row) `pairs`, and add to `results` those that can matter."""
        source = Comparisons(self._samples, pairs, references)
        scores = self._policy.score_without(source, ignored_inputs, np.arange(len(pairs)))
        thresholds = self._policy.get_thresholds(self._fmr)[scores.pattern_indices]
        can_match = scores.apply_thresholds(thresholds) == Outcome.ACCEPT
        subjects = references.ids[pairs[:, 0]]
        is_own = (subjects == self._get_subjects(pairs[:, 1])) & ~np.isnan(scores.calibrated_llr)
        input_llrs = self._score_inputs(source, np.flatnonzero(is_own), ignored_inputs)
        for trial in np.flatnonzero(can_match | is_own).tolist():
            reference_index, row = pairs[trial].tolist()
            results[row].append(
                Comparison(
                    subjects[trial],
                    int(reference_rows[reference_index]),
                    scores.calibrated_llr[trial],
                    partial(self._is_accepted, scores, trial),
                    input_llrs.get(trial, {}),
                )
            )

    def _is_accepted(self, scores: TrialScores, trial: int, sample_count: int) -> bool:
        thresholds = self._policy.get_thresholds(self._fmr, sample_count)
        if scores.calibrated_llr[trial] < thresholds[scores.pattern_indices[trial]]:
            return False
        trial_mask = np.arange(len(scores.calibrated_llr)) == trial
        decisions = decide_trials(self._policy, scores, self._fmr, sample_count, trial_mask)
        return bool(decisions.outcomes[trial] == Outcome.ACCEPT)

    def _score_inputs(
        self, source: Comparisons, trials: Array, ignored_inputs: Sequence[str]
    ) -> dict[int, dict[str, float]]:
        """For each of `trials`, return the ratio of each input that has one by itself."""
        input_llrs: dict[int, dict[str, float]] = defaultdict(dict)
        output = self._policy.output
        if len(trials) and len(output.modalities) > 1:
            for name in set(find_separable_inputs(output)).difference(ignored_inputs):
                llrs = self._policy.score_input(source, name, trials).calibrated_llr
                for trial in np.flatnonzero(~np.isnan(llrs)).tolist():
                    input_llrs[trial][name] = llrs[trial]
        return input_llrs

    def _get_subjects(self, rows: Array) -> Array:
        subjects = np.empty(len(self._samples.captures), object)
        for row, (subject, _, _) in self._new_samples.items():
            subjects[row] = subject
        return subjects[rows]


def _find_opposing_input(comparisons: list[Comparison]) -> str | None:
    """Return an input that is clear evidence against every sample of its subject.

    Other inputs may outweigh it in the fused ratio, but its owner could then verify by it alone.
    """
    best_llrs: dict[str, float] = {}
    for comparison in comparisons:
        for name, llr in comparison.input_llrs.items():
            best_llrs[name] = max(llr, best_llrs.get(name, -np.inf))
    return next((name for name, llr in best_llrs.items() if llr <= OPPOSING_LLR), None)
