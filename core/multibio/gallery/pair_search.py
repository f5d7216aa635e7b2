"""The search for matching pairs within one set of samples, for clustering and for duplicates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from math import ceil
from typing import NamedTuple

import numpy as np

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.decision.decisions import decide_trials
from multibio.decision.trial_scores import Outcome, TrialScores
from multibio.engine.comparisons import COMPARISONS_PER_TASK, Comparisons
from multibio.engine.executors.threads import Workers
from multibio.engine.source import find_unique_rows
from multibio.gallery.enrolled import EnrolledSamples
from multibio.gallery.enrolled_probes import EnrolledProbes
from multibio.gallery.search_vectors import SearchVectors
from multibio.graphs.fitted import FittedNode
from multibio.verification.batch_runner import TASKS_PER_WORKER, BatchRunner

NEIGHBOR_COUNT = 16
"""The samples that each matcher with search vectors pairs a sample with."""
MAX_EXHAUSTIVE_SAMPLES = 10_000
"""Without search vectors all pairs are compared, which are 50 million at this limit."""
MIN_THRESHOLD_LLR = 0.0
"""A model with no training errors has thresholds at which the evidence is against a match."""
NO_DECISION_MARGIN_LLR = -2.0
"""The margin of a pair that has no score, or whose match a guard withholds."""


class PairScores(NamedTuple):
    pairs: Array
    """Rows, the lower first."""
    llrs: Array
    margins: Array
    """By pair and rate, the ratio minus the threshold. It is at least 0 only for an accept."""


class PairSearch:
    """Finds and scores pairs among the ascending `rows` of `samples`."""

    def __init__(self, samples: EnrolledSamples, rows: Array, runner: BatchRunner) -> None:
        self._samples = samples
        self._rows = rows
        self._runner = runner
        # The gates have passed every sample, and one need not have their inputs.
        self._policy = replace(samples.layout.policy, gates=())
        self._probes = EnrolledProbes(samples, runner)
        self._search_vectors = [
            SearchVectors(matcher, len(samples))
            for matcher in self._policy.output.matchers
            if matcher.component.searchable
        ]
        self._block_size = max(TASKS_PER_WORKER * runner.workers.count, 4) * COMPARISONS_PER_TASK

    def find_matches(self, labels: Array, fmrs: Sequence[float]) -> PairScores:
        """Return the pairs of different `labels` that are accepted at any of `fmrs`."""
        unindexed_rows = self._find_unindexed_rows()
        validate_exhaustive_size(len(unindexed_rows))
        neighbor_pairs = self._find_neighbor_pairs(labels, self._rows)
        # A row without vectors for one input may still have them for another.
        neighbor_pairs = neighbor_pairs[~np.isin(neighbor_pairs, unindexed_rows).all(axis=1)]
        pair_count = len(neighbor_pairs) + len(unindexed_rows) * (len(unindexed_rows) - 1) // 2
        blocks = chain(self._split_pairs(neighbor_pairs), self._iter_all_pairs(unindexed_rows))
        return self._select_matches(blocks, pair_count, labels, fmrs)

    def find_neighbor_matches(
        self, labels: Array, probes: Array, fmrs: Sequence[float]
    ) -> PairScores:
        """As `find_matches`, among the nearest neighbours of the rows `probes`."""
        pairs = self._find_neighbor_pairs(labels, probes)
        return self._select_matches(self._split_pairs(pairs), len(pairs), labels, fmrs)

    def compute_margins(self, pairs: Array, fmr: float) -> Array:
        order = np.argsort(pairs[:, 1], kind="stable")  # so that a block has few probes
        block_margins = [
            self._score_block(block, [fmr]).margins[:, 0]
            for block in self._split_pairs(pairs[order])
        ]
        margins = np.empty(len(pairs))
        margins[order] = np.concatenate([np.empty(0), *block_margins])
        return margins

    def _select_matches(
        self, blocks: Iterator[Array], pair_count: int, labels: Array, fmrs: Sequence[float]
    ) -> PairScores:
        """The result is sorted by descending margin."""
        matches = [PairScores(np.empty((0, 2), int), np.empty(0), np.empty((0, len(fmrs))))]
        finished_count = 0
        for block in blocks:
            if len(pairs := block[labels[block[:, 0]] != labels[block[:, 1]]]):
                scores = self._score_block(pairs, fmrs)
                is_match = (scores.margins >= 0).any(axis=1)
                matches.append(PairScores(*(field[is_match] for field in scores)))
            finished_count += len(block)
            self._runner.report_progress("Comparing", finished_count, pair_count)
        pairs, llrs, margins = map(np.concatenate, zip(*matches, strict=True))
        order = np.argsort(-margins.max(axis=1), kind="stable")
        return PairScores(pairs[order], llrs[order], margins[order])

    def _score_block(self, pairs: Array, fmrs: Sequence[float]) -> PairScores:
        reference_rows, reference_indices = find_unique_rows(pairs[:, 0])
        references = self._samples.select_rows(reference_rows)
        trial_pairs = np.column_stack([reference_indices, pairs[:, 1]])
        scores = self._policy.score(Comparisons(self._probes, trial_pairs, references))
        margins = np.column_stack([self._decide_margins(scores, fmr) for fmr in fmrs])
        return PairScores(pairs, scores.llr, margins)

    def _decide_margins(self, scores: TrialScores, fmr: float) -> Array:
        """The guards run on the pairs that reach the threshold."""
        # As a share of the model's rate, which every calibrated pattern of inputs supports.
        shared_fmr = max(fmr, self._runner.fmr)
        comparison_count = ceil(shared_fmr / fmr)
        thresholds = self._policy.get_thresholds(shared_fmr, comparison_count)
        margins = scores.llr - np.maximum(thresholds[scores.pattern_indices], MIN_THRESHOLD_LLR)
        decisions = decide_trials(self._policy, scores, shared_fmr, comparison_count, margins >= 0)
        remaining_thresholds = np.maximum(decisions.remaining_thresholds, MIN_THRESHOLD_LLR)
        margins = np.fmin(margins, decisions.remaining_llr - remaining_thresholds)
        margins[decisions.outcomes == Outcome.NONE] = NO_DECISION_MARGIN_LLR
        return margins

    def _find_unindexed_rows(self) -> Array:
        """Return the rows with a template of an input for which they have no search vector."""
        output = self._policy.output
        is_unindexed = np.zeros(len(self._rows), bool)
        for name in output.modalities:
            has_template, has_vector = np.zeros((2, len(self._rows)), bool)
            for matcher in output.find_matchers([name]):
                is_extracted = self._get_template_indices(matcher, self._rows) >= 0
                has_template |= is_extracted
                has_vector |= is_extracted & matcher.component.searchable
            is_unindexed |= has_template & ~has_vector
        return self._rows[is_unindexed]

    def _find_neighbor_pairs(self, labels: Array, probes: Array) -> Array:
        """Return distinct pairs, sorted by their second row."""
        pair_codes = [np.empty(0, int)]
        for vectors in self._search_vectors:
            first_rows, second_rows = self._search_matcher(vectors, labels, probes)
            lower_rows = np.minimum(first_rows, second_rows)
            pair_codes.append(np.maximum(first_rows, second_rows) * len(labels) + lower_rows)
        codes = np.sort(np.concatenate(pair_codes))  # np.unique hashes, which is far slower
        higher_rows, lower_rows = np.divmod(codes[np.diff(codes, prepend=-1) > 0], len(labels))
        return np.column_stack([lower_rows, higher_rows])

    def _search_matcher(
        self, vectors: SearchVectors, labels: Array, probes: Array
    ) -> tuple[Array, Array]:
        """Return the probe's row and the neighbour's row of each pair."""
        from multibio.gallery.neighbor_search import find_neighbors  # it imports numba

        vectors.update(self._samples)
        rows = np.concatenate([probes, self._rows[~np.isin(self._rows, probes)]])
        template_indices = self._get_template_indices(vectors.matcher, rows)
        has_template = template_indices >= 0
        rows, template_indices = rows[has_template], template_indices[has_template]
        probe_count = int(has_template[: len(probes)].sum())
        if not probe_count:
            return rows[:0], rows[:0]
        neighbors = find_neighbors(
            *vectors.get_codes(template_indices),
            labels[rows],
            probe_count,
            NEIGHBOR_COUNT,
            Workers(self._runner.thread_count, self._runner.progress),
        )
        probe_indices, ranks = np.nonzero(neighbors >= 0)
        return rows[probe_indices], rows[neighbors[probe_indices, ranks]]

    def _get_template_indices(self, matcher: FittedNode, rows: Array) -> Array:
        _, template_indices = self._samples.get_templates(matcher, rows)
        return template_indices

    def _split_pairs(self, pairs: Array) -> Iterator[Array]:
        for start in range(0, len(pairs), self._block_size):
            yield pairs[start : start + self._block_size]

    def _iter_all_pairs(self, rows: Array) -> Iterator[Array]:
        probes_per_block = ceil(self._block_size / max(len(rows), 1))
        for start in range(1, len(rows), probes_per_block):
            probes = rows[start : start + probes_per_block]
            probe_indices, reference_indices = np.nonzero(probes[:, None] > rows)
            yield np.column_stack([rows[reference_indices], probes[probe_indices]])


def compute_pair_fmr(fpir: float, sample_count: int, model_fmr: float) -> float:
    """Return the false match rate at which at most the share `fpir` of samples match a stranger."""
    return min(fpir / max(sample_count, 1), model_fmr)


def validate_fpir(fpir: float) -> None:
    if not 0 < fpir < 1:
        raise InputError(f"fpir is a fraction between 0 and 1, not {fpir}")


def validate_exhaustive_size(sample_count: int) -> None:
    if sample_count > MAX_EXHAUSTIVE_SAMPLES:
        raise InputError(
            f"{sample_count:,} samples have an input whose matchers have no search vectors, so all "
            f"their pairs must be compared; the limit is {MAX_EXHAUSTIVE_SAMPLES:,} samples"
        )
