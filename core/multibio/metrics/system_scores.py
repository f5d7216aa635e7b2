"""One system's scores on a `TrialSet`: its ROC, its error rates and their intervals."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.metrics.error_counts import compute_error_rates, count_errors
from multibio.metrics.identification import SearchBlock
from multibio.metrics.intervals import compute_hter_margin, replace_zeros_with_nan
from multibio.metrics.rate_intervals import compute_rate_interval, compute_zero_error_bound
from multibio.metrics.rates import Roc
from multibio.metrics.trial_set import TrialBlock, TrialSet

MAX_RESAMPLED_IMPOSTOR_COUNT = 4_000_000
"""The bootstrap of the EER subsamples the impostor trials to about this many."""

type TrialFilter = Callable[[TrialBlock], Array | slice]
"""Selects trials of a block, by a mask or a slice."""


def select_all_trials(_: TrialBlock) -> slice:
    return slice(None)


class _AcceptMasks(Sequence[Array]):
    """Each block's mask is computed on access, so that only one is in memory."""

    def __init__(self, scores: Sequence[Array], block_thresholds: Sequence[float]) -> None:
        self._scores = scores
        self._block_thresholds = block_thresholds

    def __len__(self) -> int:
        return len(self._block_thresholds)

    def __getitem__(self, index: Any) -> Any:
        return self._scores[index] >= self._block_thresholds[index]


class SystemScores:
    """The `scores` of a system, one array for each block of `trial_set`, with NaN for a failure.

    An argument named `accepted` is likewise one mask for each block.
    """

    def __init__(self, trial_set: TrialSet, scores: Sequence[Array]) -> None:
        self.trial_set = trial_set
        self.scores = scores
        self.roc = self.compute_roc(select_all_trials)

    def compute_roc(self, select: TrialFilter) -> Roc:
        def iter_selected_trials() -> Iterator[tuple[Array, Array]]:
            for block, scores in self._iter_blocks():
                selection = select(block)
                yield scores[selection], block.genuine[selection]

        return Roc.of_blocks(iter_selected_trials(), self.trial_set.trial_count)

    def apply_thresholds(self, thresholds: Sequence[float]) -> Sequence[Array]:
        """The accepted trials of each block, given one threshold for each repeat."""
        return _AcceptMasks(self.scores, [thresholds[repeat] for repeat in self._block_repeats])

    def compute_rates(
        self, accepted: Sequence[Array], select: TrialFilter = select_all_trials
    ) -> Json:
        counts: Counter[str] = Counter()
        for (block, scores), block_accepted in zip(self._iter_blocks(), accepted, strict=True):
            selection = select(block)
            counts.update(
                count_errors(scores[selection], block_accepted[selection], block.genuine[selection])
            )
        return compute_error_rates(counts)

    def compute_rates_with_intervals(self, accepted: Sequence[Array], repeat_count: int) -> Json:
        rates = self.compute_rates(accepted)
        hter = rates["hter"]
        # Repeats reuse the same subjects, so the sample size is that of one repeat.
        impostor_count = len(self.roc.impostor) / repeat_count
        genuine_count = self.roc.genuine_trial_count / repeat_count
        hter_margin = compute_hter_margin(rates["fmr"], rates["frr"], impostor_count, genuine_count)
        fmr_bound, frr_bound = self._zero_error_bounds
        hter_bound = (fmr_bound + frr_bound) / 2
        hter_upper_limit = min(1.0, hter + hter_margin) if hter else hter_bound
        resampled_fmr, resampled_frr = self._resample_error_rates(accepted)
        resampled_hter = (resampled_fmr + resampled_frr) / 2
        return rates | {
            "hter_interval": [max(0.0, hter - hter_margin), hter_upper_limit],
            "hter_bootstrap": compute_rate_interval(hter, resampled_hter, hter_bound),
            "fmr_bootstrap": compute_rate_interval(rates["fmr"], resampled_fmr, fmr_bound),
            "frr_bootstrap": compute_rate_interval(rates["frr"], resampled_frr, frr_bound),
        }

    @cached_property
    def resampled_eer(self) -> Array:
        """The EER in each resample of the trial set's bootstrap."""
        keep_probability = MAX_RESAMPLED_IMPOSTOR_COUNT / self.trial_set.counts["impostor"]
        rng = np.random.default_rng(self.trial_set.seed)
        parts = []
        for block, scores in self._iter_blocks():
            selection: Array | slice = slice(None)
            if keep_probability < 1:
                selection = block.genuine | (rng.random(len(scores)) < keep_probability)
            cells = self.trial_set.compute_cells(block, selection)
            parts.append((scores[selection], block.genuine[selection], cells))
        scores, genuine, cells = map(np.concatenate, zip(*parts, strict=True))
        return self.trial_set.bootstrap.resample_eer(scores, genuine, cells, self.roc)

    @property
    def eer_zero_error_bound(self) -> float:
        """The upper bound on the EER if no error occurs. The EER lies between FMR and FRR."""
        return max(self._zero_error_bounds)

    def iter_search_blocks(self) -> Iterator[SearchBlock]:
        """The trials as searches. Each repeat has its own range of probe indices."""
        subjects = self.trial_set.subjects
        probe_sides = [1] if self.trial_set.ordered else [1, 0]
        for block, scores in self._iter_blocks():
            for probe_side in probe_sides:
                probes = block.pairs[:, probe_side] + block.repeat * len(subjects)
                reference_subjects = subjects[block.pairs[:, 1 - probe_side]]
                yield SearchBlock(scores, probes, reference_subjects, block.genuine)

    @cached_property
    def _block_repeats(self) -> list[int]:
        return [repeat for repeat, test in enumerate(self.trial_set.tests) for _ in test]

    def _iter_blocks(self) -> Iterator[tuple[TrialBlock, Array]]:
        return zip(self.trial_set, self.scores, strict=True)

    @cached_property
    def _zero_error_bounds(self) -> tuple[float, float]:
        """The upper bounds on the FMR and on the FRR if no error occurs."""
        unit_counts = self.trial_set.subject_pair_counts
        impostor_unit_count = unit_counts["impostor"]
        if len(self.roc.impostor) < self.trial_set.counts["impostor"]:
            impostor_unit_count = self.trial_set.count_subject_pairs(self._iter_impostor_masks())
        fmr_bound = compute_zero_error_bound(impostor_unit_count)
        frr_bound = compute_zero_error_bound(unit_counts["genuine"])
        return fmr_bound, frr_bound

    def _iter_impostor_masks(self) -> Iterator[Array]:
        """For each block, the impostor trials that have a score."""
        return (~block.genuine & ~np.isnan(scores) for block, scores in self._iter_blocks())

    def _resample_error_rates(self, accepted: Sequence[Array]) -> tuple[Array, Array]:
        """The FMR and the FRR in each resample."""
        false_match_counts = self._resample_trial_count(
            ~block.genuine & mask for block, mask in zip(self.trial_set, accepted, strict=True)
        )
        false_rejection_counts = self._resample_trial_count(
            block.genuine & ~mask for block, mask in zip(self.trial_set, accepted, strict=True)
        )
        impostor_totals, genuine_totals = self._resampled_totals
        return false_match_counts / impostor_totals, false_rejection_counts / genuine_totals

    @cached_property
    def _resampled_totals(self) -> tuple[Array, Array]:
        """The denominators of the FMR and of the FRR in each resample."""
        impostor_totals = self._resample_trial_count(self._iter_impostor_masks())
        genuine_totals = self._resample_trial_count(block.genuine for block in self.trial_set)
        return replace_zeros_with_nan(impostor_totals), replace_zeros_with_nan(genuine_totals)

    def _resample_trial_count(self, masks: Iterable[Array]) -> Array:
        cell_blocks = (
            self.trial_set.compute_cells(block, mask)
            for block, mask in zip(self.trial_set, masks, strict=True)
        )
        return self.trial_set.bootstrap.resample_trial_count(cell_blocks)
