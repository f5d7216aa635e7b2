"""The ROC and its error rates. A trial is accepted if its score is at or above the threshold.

A genuine trial without a score is a false rejection at every threshold. An impostor trial without
a score is excluded from the false match rate, so that failures cannot lower that rate.
"""

from collections.abc import Iterable
from functools import cached_property
from math import floor
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array

MIN_EXPECTED_FALSE_MATCHES = 3
"""The rule of three: an FMR is supported by at least 3 / FMR impostor trials."""
COUNT_ROUNDING_TOLERANCE = 1e-9
"""Keeps a product such as 0.29 * 100 from being rounded down to 28."""
TOP_THRESHOLD_RELATIVE_GAP = 2e-6
"""A threshold that rejects every score lies half this far above the highest one."""
PLOT_POINT_COUNT = 600
HISTOGRAM_BIN_COUNT = 50
SOFTPLUS_CHUNK_SIZE = 1 << 16


class PlotData(NamedTuple):
    """A subsampled ROC and the score histograms, for plotting."""

    fmr: Array
    frr: Array
    edges: Array
    """The edges of the histogram bins."""
    counts: dict[str, Array]
    """The histogram of each class."""

    @property
    def fnmr(self) -> Array:
        """The curve begins with only the genuine trials that have no score rejected."""
        unscored_rate = self.frr[0]
        return (self.frr - unscored_rate) / (1 - unscored_rate or 1)


class Roc:
    """The trade-off between false matches and false rejections. NaN is a missing score.

    Args:
        scores: One score per trial. A higher score is a better match.
        genuine: Whether each trial is genuine.

    Example:
        roc = multibio.Roc([0.9, 0.7, 0.4, 0.1], [True, False, True, False])
        print(roc.eer, roc.gar(0.01))
    """

    genuine: Array
    """The finite scores of the genuine trials, ascending."""
    impostor: Array
    """The finite scores of the impostor trials, ascending."""
    genuine_trial_count: int
    """It includes the genuine trials without a score."""

    def __init__(self, scores: Array, genuine: Array) -> None:
        self._load_scores([(np.asarray(scores, float), np.asarray(genuine, bool))], len(scores))

    @classmethod
    def of_blocks(cls, blocks: Iterable[tuple[Array, Array]], trials: int) -> Roc:
        """Build a ROC from `blocks` of (scores, genuine), with at most `trials` trials in total."""
        roc = cls.__new__(cls)
        roc._load_scores(blocks, trials)
        return roc

    def _load_scores(self, blocks: Iterable[tuple[Array, Array]], max_trial_count: int) -> None:
        genuine_blocks = []
        buffer = np.empty(max_trial_count)
        trial_count = 0
        for scores, genuine in blocks:
            genuine_indices = np.flatnonzero(genuine)
            genuine_blocks.append(scores[genuine_indices])
            block_buffer = buffer[trial_count : trial_count + len(scores)]
            block_buffer[:] = scores
            # The sort moves these to the end, which is faster than indexing with a mask.
            block_buffer[genuine_indices] = np.inf
            trial_count += len(scores)

        genuine_scores = np.concatenate(genuine_blocks)
        self.genuine = np.sort(genuine_scores[np.isfinite(genuine_scores)])
        self.genuine_trial_count = len(genuine_scores)
        sorted_scores = buffer[:trial_count]
        sorted_scores.sort()
        finite_start = sorted_scores.searchsorted(-np.inf, "right")
        finite_stop = sorted_scores.searchsorted(np.inf)
        self.impostor = sorted_scores[finite_start:finite_stop]
        if not self.genuine_trial_count:
            raise InputError("error rates need genuine trials, and there are none")
        if not len(self.impostor):
            raise InputError("error rates need scored impostor trials, and there are none")

    def count_false_matches(self, threshold: Array | float) -> Array:
        return len(self.impostor) - np.searchsorted(self.impostor, threshold)

    def count_false_rejections(self, threshold: Array | float) -> Array:
        unscored_count = self.genuine_trial_count - len(self.genuine)
        return unscored_count + np.searchsorted(self.genuine, threshold)

    @cached_property
    def corners(self) -> Array:
        """The thresholds at the curve's vertices: each genuine score, and the next float above."""
        distinct_scores = np.unique(self.genuine)
        next_floats = np.nextafter(distinct_scores, np.inf)
        interleaved = np.column_stack([distinct_scores, next_floats]).ravel()
        return np.concatenate([[-np.inf], interleaved, [np.inf]])

    @cached_property
    def curve(self) -> tuple[Array, Array]:
        """The false match rate and the false rejection rate at each of `corners`."""
        return self._compute_rates(self.corners)

    @property
    def eer(self) -> float:
        """The equal error rate."""
        return float(interpolate_eer(*self.curve))

    @property
    def eer_threshold(self) -> float:
        """The threshold at which the false match and false rejection rates are closest."""
        false_match_count = self._count_allowed_false_matches(self.eer)
        curve_fmr, curve_frr = self.curve
        crossing_index = int(np.argmax(curve_fmr <= curve_frr))
        crossing_corners = self.corners[max(crossing_index - 1, 0) : crossing_index + 1]
        candidates = np.append(
            self.allowing([false_match_count, false_match_count + 1]),
            self._center_thresholds(crossing_corners),
        )
        fmr, frr = self._compute_rates(candidates)
        # Ties in the gap go to the lower sum of the rates, and then to the lower FMR.
        order = np.lexsort([fmr, fmr + frr, np.abs(fmr - frr)])
        return float(candidates[order[0]])

    @cached_property
    def cllr(self) -> float:
        """The log-likelihood-ratio cost in bits, with the scores read as natural-log ratios."""
        genuine_scores = self.genuine if len(self.genuine) else np.zeros(1)
        genuine_cost = _compute_mean_softplus(-genuine_scores)
        impostor_cost = _compute_mean_softplus(self.impostor)
        return float((genuine_cost + impostor_cost) / np.log(4))

    @property
    def min_cllr(self) -> float:
        """The Cllr after the best monotonic recalibration, computed on the ROC's convex hull."""
        if not len(self.genuine):
            return 1.0
        fmr, frr = self.curve
        unscored_rate = frr[0]
        fnmr = (frr - unscored_rate) / (1 - unscored_rate)
        # Each segment of the hull is a bin of scores, with a probability mass under each class.
        class_masses = np.abs(np.diff(_compute_convex_hull(fmr, fnmr), axis=0))
        bin_masses = class_masses.sum(axis=1, keepdims=True)
        costs = np.log2(bin_masses / np.where(class_masses > 0, class_masses, bin_masses))
        return float((class_masses * costs).sum() / 2)

    @property
    def lowest_fmr(self) -> float:
        """The lowest false match rate that the impostor trials support, by the rule of three."""
        return min(1.0, MIN_EXPECTED_FALSE_MATCHES / len(self.impostor))

    def threshold(self, fmr: float) -> float:
        """The threshold with the fewest false rejections at a false match rate of at most `fmr`."""
        return float(self.allowing(self._count_allowed_false_matches(fmr)))

    def gar(self, fmr: float) -> float:
        """The genuine accept rate at `threshold(fmr)`."""
        false_rejections = self.count_false_rejections(self.threshold(fmr))
        return float(1 - false_rejections / self.genuine_trial_count)

    def plot_data(self) -> PlotData:
        """The score histograms and the curve. A long curve is subsampled, least at low FRR."""
        fmr, frr = self.curve
        if len(fmr) > 4 * PLOT_POINT_COUNT:
            positions = np.geomspace(1, len(fmr), PLOT_POINT_COUNT).round().astype(int)
            indices = np.unique(positions) - 1
            fmr, frr = fmr[indices], frr[indices]
        class_scores = {"impostor": self.impostor, "genuine": self.genuine}
        extrema = np.concatenate(
            [scores[[0, -1]] for scores in class_scores.values() if len(scores)]
        )
        padding = max(1e-9 * np.abs(extrema).max(), 1e-300)  # so that the bins hold the extrema
        edges = np.linspace(
            extrema.min() - padding, extrema.max() + padding, HISTOGRAM_BIN_COUNT + 1
        )
        histograms = {
            name: np.diff(np.searchsorted(scores, edges)) for name, scores in class_scores.items()
        }
        return PlotData(fmr, frr, edges, histograms)

    def allowing(self, false_matches: ArrayLike) -> Array:
        """For each count in `false_matches`, the lowest threshold with at most that many."""
        allowed_counts = np.asarray(false_matches)
        impostor_count = len(self.impostor)
        highest_rejected = self.impostor.take(impostor_count - 1 - allowed_counts, mode="clip")
        accepts_all = allowed_counts >= impostor_count
        thresholds = np.where(accepts_all, -np.inf, np.nextafter(highest_rejected, np.inf))
        return self._center_thresholds(thresholds)

    def _compute_rates(self, thresholds: Array) -> tuple[Array, Array]:
        fmr = self.count_false_matches(thresholds) / len(self.impostor)
        frr = self.count_false_rejections(thresholds) / self.genuine_trial_count
        return fmr, frr

    def _count_allowed_false_matches(self, fmr: float) -> int:
        return floor(fmr * len(self.impostor) + COUNT_ROUNDING_TOLERANCE)

    def _center_thresholds(self, thresholds: Array) -> Array:
        """Finite thresholds with the same decisions, midway between the two adjacent scores."""
        lower = np.full(thresholds.shape, np.nan)  # the highest rejected score, if any
        upper = np.full(thresholds.shape, np.nan)  # the lowest accepted score, if any
        for scores in filter(len, (self.genuine, self.impostor)):
            index = np.searchsorted(scores, thresholds)
            below = np.where(index > 0, scores.take(index - 1, mode="clip"), np.nan)
            above = np.where(index < len(scores), scores.take(index, mode="clip"), np.nan)
            lower = np.fmax(lower, below)
            upper = np.fmin(upper, above)
        top_gap = TOP_THRESHOLD_RELATIVE_GAP * np.maximum(1, np.abs(lower))
        upper = np.where(np.isnan(upper), lower + top_gap, upper)
        midpoints = np.maximum(lower / 2 + upper / 2, np.nextafter(lower, np.inf))
        return np.where(np.isnan(lower), upper, midpoints)


def interpolate_eer(fmr: Array, frr: Array) -> Array:
    """The rate at which `fmr` equals `frr`, by linear interpolation along the last axis."""
    gaps = fmr - frr
    crossing_index = np.argmax(gaps <= 0, axis=-1)[..., None]
    segment = np.concatenate([np.maximum(crossing_index - 1, 0), crossing_index], axis=-1)
    gap_before, gap_after = np.moveaxis(np.take_along_axis(gaps, segment, -1), -1, 0)
    frr_before, frr_after = np.moveaxis(np.take_along_axis(frr, segment, -1), -1, 0)
    fraction = gap_before / np.maximum(gap_before - gap_after, np.finfo(float).tiny)
    return frr_before + fraction * (frr_after - frr_before)


def _compute_mean_softplus(values: Array) -> float:
    """The mean of log(1 + exp(values)), in chunks to bound the temporary arrays."""
    total = 0.0
    for chunk in np.array_split(values, len(values) // SOFTPLUS_CHUNK_SIZE + 1):
        total += (np.maximum(chunk, 0) + np.log1p(np.exp(-np.abs(chunk)))).sum()
    return total / len(values)


def _compute_convex_hull(fmr: Array, fnmr: Array) -> Array:
    """The vertices of the lower convex hull of a curve with descending `fmr` (monotone chain)."""
    hull: list[tuple[float, float]] = []
    for x, y in dict.fromkeys(zip(fmr.tolist(), fnmr.tolist(), strict=True)):
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            turns_clockwise = (x1 - x0) * (y - y0) < (y1 - y0) * (x - x0)
            if turns_clockwise:
                break
            hull.pop()
        hull.append((x, y))
    return np.array(hull)
