"""Confidence intervals of error rates.

`compute_hter_margin` is Eq. 30-31 of Singh, Vatsa and Noore (2008), after Bengio and Mariéthoz. It
assumes independent trials, but the trials of one subject are correlated. `Bootstrap` accounts for
that by resampling subjects.
"""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from math import sqrt
from statistics import NormalDist
from typing import Any

import numpy as np

from multibio.contracts.sample import Array
from multibio.metrics.rates import Roc, interpolate_eer

RESAMPLE_COUNT = 1000
MAX_CLUSTER_COUNT = 512
"""More subjects than this are merged into clusters, which bounds the cost of resampling."""
EVEN_THRESHOLD_COUNT = 1024
"""A resample's curve is evaluated at this many evenly spaced corners of the ROC."""
LARGEST_STEP_COUNT = 32
"""It is also evaluated on both sides of this many of the ROC's largest steps, which ties cause."""
CHUNK_CELL_COUNT = 96
"""How many cells' weights are held at once."""
CACHED_DRAW_COUNT = 4
"""The systems of one run each create a `Bootstrap` of the same subjects."""
DENSE_CELLS_PER_CLUSTER = 4
"""From this many non-empty cells per cluster, a matrix product replaces the sum over cells."""


def compute_hter_margin(
    far: float, frr: float, impostor_count: float, genuine_count: float, confidence: float = 0.95
) -> float:
    """The half-width of the HTER's interval, from the two rates and their numbers of trials."""
    sigma = sqrt(far * (1 - far) / (4 * impostor_count) + frr * (1 - frr) / (4 * genuine_count))
    return sigma * NormalDist().inv_cdf((1 + confidence) / 2)


def compute_percentile_interval(resampled_values: Array) -> list[float] | None:
    """The central 95% of `resampled_values`, ignoring NaN. None if all of them are NaN."""
    values = resampled_values[~np.isnan(resampled_values)]
    return np.quantile(values, [0.025, 0.975]).tolist() if len(values) else None


class Bootstrap:
    """A subject-level bootstrap. Systems that share one get the same resamples, for paired tests.

    Each subject belongs to a *cluster*, which is that subject alone up to `MAX_CLUSTER_COUNT`
    subjects. A *cell* is the flat index of a trial's (reference cluster, probe cluster).

    A resample draws clusters with replacement. It weights a trial within one cluster by that
    cluster's draw count, and any other trial by the product of its two clusters' draw counts.

    Args:
        subjects: Each sample's subject, as an integer.
        tested: The samples that occur in trials, as indices or a mask.
        seed: Seeds the draws.
    """

    def __init__(self, subjects: Array, tested: Array, seed: int = 0) -> None:
        is_tested_subject = np.bincount(subjects[tested], minlength=subjects.max() + 1) > 0
        self._cluster_count = min(int(is_tested_subject.sum()), MAX_CLUSTER_COUNT)
        subject_clusters = (np.cumsum(is_tested_subject) - 1) % self._cluster_count
        self._sample_clusters = subject_clusters[subjects].astype(np.int32)
        self._seed = seed

    @property
    def draw_counts(self) -> Array:
        """How often each cluster is drawn, shaped (resamples, clusters)."""
        return _draw_clusters(self._cluster_count, self._seed)

    def compute_cells(self, pairs: Array) -> Array:
        """The cell of each trial, from its (reference, probe) sample indices."""
        clusters = self._sample_clusters
        return clusters[pairs[:, 0]] * self._cluster_count + clusters[pairs[:, 1]]

    def count_by_cell(self, cells: Array) -> Array:
        """The number of trials in every cell, from each trial's cell."""
        return np.bincount(cells, minlength=self._cluster_count**2)

    def count_cluster_pairs(self, cells: Array) -> int:
        """The number of distinct unordered pairs of clusters among `cells`."""
        count_matrix = self.count_by_cell(cells).reshape(self._cluster_count, -1)
        return int(np.count_nonzero(np.triu(count_matrix + count_matrix.T)))

    def resample_trial_count(self, cell_blocks: Iterable[Array]) -> Array:
        """The weighted number of trials in each resample, from blocks of each trial's cell."""
        return self.resample_cell_counts(sum(map(self.count_by_cell, cell_blocks)))

    def resample_cell_counts(self, cell_counts: Any) -> Array:
        """The weighted number of trials in each resample, from a result of `count_by_cell`."""
        nonempty_cells = np.flatnonzero(cell_counts)
        if len(nonempty_cells) < DENSE_CELLS_PER_CLUSTER * self._cluster_count:
            counts = np.take(cell_counts, nonempty_cells)
            return self._sum_weights(nonempty_cells, counts, np.zeros_like(counts, int), 1)[0]
        count_matrix = np.reshape(cell_counts, (self._cluster_count, -1)).astype(np.float32)
        within_counts = count_matrix.diagonal()
        between_counts = count_matrix - np.diag(within_counts)
        draws = self.draw_counts
        return (np.vecdot(draws @ between_counts, draws) + draws @ within_counts).astype(float)

    def resample_accept_counts(self, scores: Array, cells: Array, thresholds: Array) -> Array:
        """The weighted number of `scores` at or above each of the ascending `thresholds`.

        The result is shaped (resamples, thresholds).
        """
        total_cell_count = self._cluster_count**2
        is_counted = scores >= thresholds[0]
        # A trial's bin is the index of the highest threshold that accepts it.
        bins = np.searchsorted(thresholds, scores[is_counted], side="right") - 1
        keys, key_counts = np.unique(
            bins * total_cell_count + cells[is_counted], return_counts=True
        )
        key_bins, key_cells = np.divmod(keys, total_cell_count)
        weights = self._sum_weights(key_cells, key_counts, key_bins, len(thresholds))
        for index in range(len(weights) - 1, 0, -1):  # `cumsum` is slow along the first axis
            weights[index - 1] += weights[index]
        return weights.T

    def resample_eer(self, scores: Array, genuine: Array, cells: Array, roc: Roc) -> Array:
        """The EER in each resample, or NaN where a class is absent. `roc` is that of `scores`."""
        impostor = ~genuine & ~np.isnan(scores)
        impostor_totals = replace_zeros_with_nan(self.resample_trial_count([cells[impostor]]))
        genuine_totals = replace_zeros_with_nan(self.resample_trial_count([cells[genuine]]))
        # Most impostor scores lie far below every resample's EER threshold. Skip the thresholds
        # whose FMR exceeds `max_fmr`, and double that until the range holds every crossing.
        max_fmr = 2 * roc.eer + 0.01
        while True:
            first_corner = max(int(np.argmax(roc.curve[0] <= max_fmr)) - 1, 0)
            thresholds = _select_thresholds(roc, first_corner)
            false_matches = self.resample_accept_counts(
                scores[impostor], cells[impostor], thresholds
            )
            true_matches = self.resample_accept_counts(scores[genuine], cells[genuine], thresholds)
            fmr = false_matches / impostor_totals[:, None]
            frr = 1 - true_matches / genuine_totals[:, None]
            crosses_before_range = fmr[:, 0] < frr[:, 0]
            if first_corner == 0 or not crosses_before_range.any():
                return interpolate_eer(fmr, frr)
            max_fmr *= 2

    @cached_property
    def _weight_factors(self) -> Array:
        """`draw_counts` with a contiguous row for each cluster, and a last row of ones."""
        return np.vstack([self.draw_counts.T, np.ones(RESAMPLE_COUNT, np.float32)]).copy()

    def _sum_weights(self, cells: Array, trial_counts: Array, bins: Array, bin_count: int) -> Array:
        """Sum each cell's weight times its trial count, to the shape (bins, resamples).

        `bins` has each cell's bin, in ascending order.
        """
        references, probes = np.divmod(cells, self._cluster_count)
        probes[references == probes] = -1
        trial_counts = trial_counts.astype(np.float32)
        totals = np.zeros((bin_count, RESAMPLE_COUNT))
        for start in range(0, len(cells), CHUNK_CELL_COUNT):
            chunk = slice(start, start + CHUNK_CELL_COUNT)
            weights = self._weight_factors[references[chunk]]
            weights *= self._weight_factors[probes[chunk]]
            first_bin, last_bin = bins[chunk][[0, -1]]
            is_in_bin = np.arange(first_bin, last_bin + 1)[:, None] == bins[chunk]
            totals[first_bin : last_bin + 1] += (is_in_bin * trial_counts[chunk]) @ weights
        return totals


@lru_cache(CACHED_DRAW_COUNT)
def _draw_clusters(cluster_count: int, seed: int) -> Array:
    probabilities = np.full(cluster_count, 1 / cluster_count)
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(cluster_count, probabilities, RESAMPLE_COUNT).astype(np.float32)
    counts.flags.writeable = False
    return counts


def replace_zeros_with_nan(denominators: Array) -> Array:
    """Make a rate over no trials NaN, without a warning about division by zero."""
    return np.where(denominators, denominators, np.nan)


def _select_thresholds(roc: Roc, first_corner: int) -> Array:
    """A subset of the ROC's corners from the index `first_corner` on."""
    fmr, frr = roc.curve
    even_indices = np.linspace(first_corner, len(roc.corners) - 1, EVEN_THRESHOLD_COUNT)
    step_sizes = np.diff((frr - fmr)[first_corner:])
    step_indices = first_corner + np.argsort(step_sizes)[-LARGEST_STEP_COUNT:]
    indices = np.concatenate([even_indices.round().astype(int), step_indices, step_indices + 1])
    return roc.corners[np.unique(indices)]
