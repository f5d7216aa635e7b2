"""Decision thresholds that meet a false match rate (FMR) on new subjects, with safety margins."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.metrics.intervals import Bootstrap
from multibio.metrics.rates import MIN_EXPECTED_FALSE_MATCHES, Roc

DEFAULT_FMRS = (0.01, 0.001, 0.0001)
FMR_GRID = np.array(
    [float(f"{step}e-{decade}") for decade in range(1, 10) for step in (5, 3, 2, 1.5, 1, 0.7)]
)
"""The decreasing rates at which thresholds are measured. A rate between two gets the stricter."""
CONFIDENCE_LEVEL = 0.95
CANDIDATE_THRESHOLD_COUNT = 400
TAIL_SCORE_COUNT = 50
"""The number of highest impostor scores from which the tail's scale is estimated."""


class Thresholds(NamedTuple):
    """Thresholds for decreasing false match rates, down to the lowest that training supports."""

    rates: Array
    values: Array
    tail_scale: float
    """The minimum rise of the threshold when the rate falls by a factor of e."""
    tail_start_fmr: float
    """The lowest rate that the number of training subject pairs supports."""

    @property
    def lowest_fmr(self) -> float:
        return float(self.rates[-1])

    def get_threshold(self, fmr: float) -> float:
        """Return the threshold for `fmr`.

        The highest impostor scores come from a few look-alikes, whom training may lack. So below
        `tail_start_fmr`, it is at least the exponential extrapolation from every higher rate.
        """
        is_higher_rate = self.rates > fmr
        measured_threshold = self.values[~is_higher_rate][:1]
        is_origin = is_higher_rate & (self.rates <= self.tail_start_fmr)
        extrapolations = self.values[is_origin] + self.tail_scale * np.log(
            self.rates[is_origin] / fmr
        )
        return float(np.max([*extrapolations, *measured_threshold]))


def fit_thresholds(llrs: Array, genuine: Array, pairs: Array, bootstrap: Bootstrap) -> Thresholds:
    """Fit thresholds to the held-out log-likelihood ratios of some trials.

    Two 95% upper bounds on the false match rate must meet each rate: the Poisson bound on the
    count, and a bootstrap over subjects, because some subjects match others far too often.
    """
    roc = Roc(llrs, genuine)
    impostor_count = len(roc.impostor)
    is_impostor = ~genuine & ~np.isnan(llrs)
    cells = bootstrap.compute_cells(pairs[is_impostor])
    subject_pair_fmr = min(
        MIN_EXPECTED_FALSE_MATCHES / bootstrap.count_cluster_pairs(cells), FMR_GRID[0]
    )
    tail_start_fmr = max(roc.lowest_fmr, subject_pair_fmr)
    rates = np.union1d(FMR_GRID[roc.lowest_fmr < FMR_GRID], [roc.lowest_fmr, tail_start_fmr])[::-1]

    ranks = np.geomspace(1, rates[0] * impostor_count + 1, CANDIDATE_THRESHOLD_COUNT)
    false_match_counts = np.unique(ranks.astype(int))[::-1] - 1
    candidates = np.unique(roc.allowing(false_match_counts))

    resampled_totals = np.maximum(bootstrap.resample_trial_count([cells]), 1)
    resampled_fmrs = bootstrap.resample_accept_counts(llrs[is_impostor], cells, candidates)
    bootstrap_bounds = np.quantile(
        resampled_fmrs / resampled_totals[:, None], CONFIDENCE_LEVEL, axis=0
    )
    poisson_bounds = compute_poisson_bound(roc.count_false_matches(candidates))
    meets_rate = bootstrap_bounds <= rates[:, None]
    meets_rate &= poisson_bounds <= impostor_count * rates[:, None]
    meets_rate[:, -1] = True  # the last candidate accepts no impostor trial

    tail_scores = roc.impostor[-TAIL_SCORE_COUNT:]
    # The share of impostors above a true log-likelihood ratio x falls at least as fast as exp(-x).
    tail_scale = max(1.0, float(tail_scores.mean() - tail_scores[0]))
    return Thresholds(rates, candidates[meets_rate.argmax(axis=1)], tail_scale, tail_start_fmr)


def compute_poisson_bound(counts: Array) -> Array:
    """Return the upper bound on a Poisson mean, by Wilson and Hilferty's formula, rounded up.

    Importing SciPy for the exact bound would take longer than a small run.
    """
    n = counts + 1
    z = NormalDist().inv_cdf(CONFIDENCE_LEVEL)
    return n * (1 - 1 / (9 * n) + z / (3 * np.sqrt(n))) ** 3 + 0.03 / np.sqrt(n)


def tighten_thresholds(pooled: Thresholds, strata: Sequence[Roc]) -> Thresholds:
    """Raise the `pooled` thresholds until each of `strata` meets the rates too.

    A stratum gets no safety margin, since the maximum over several is conservative already. Below
    the rates that it supports, its threshold rises as that of a true likelihood ratio would. For
    strata that training lacked, no threshold is below 0.
    """
    values = np.maximum([pooled.get_threshold(rate) for rate in pooled.rates], 0)
    for roc in strata:
        supported_rates = np.maximum(pooled.rates, roc.lowest_fmr)
        measured_values = np.array([roc.threshold(rate) for rate in supported_rates])
        values = np.maximum(values, measured_values + np.log(supported_rates / pooled.rates))
    return pooled._replace(values=values, tail_start_fmr=pooled.lowest_fmr)


def validate_fmrs(fmrs: Sequence[float] | None) -> Sequence[float]:
    """Return `fmrs`, or the default rates if there are none."""
    for fmr in fmrs or ():
        if not 0 < fmr < 1:
            raise InputError(f"a false match rate is a fraction between 0 and 1, not {fmr}")
    return fmrs or DEFAULT_FMRS


def select_supported_fmr(requested_fmr: float | None, lowest_fmr: float, location: str) -> float:
    """Return `requested_fmr` or else the lowest default rate, if it is at least `lowest_fmr`."""
    candidates = DEFAULT_FMRS if requested_fmr is None else validate_fmrs([requested_fmr])
    if supported_fmrs := [fmr for fmr in candidates if fmr >= lowest_fmr]:
        return min(supported_fmrs)
    fmr = max(candidates)
    raise InputError(
        f"{location}: a false match rate of {fmr:g} needs {MIN_EXPECTED_FALSE_MATCHES / fmr:,.0f} "
        f"impostor training trials, and there are {MIN_EXPECTED_FALSE_MATCHES / lowest_fmr:,.0f}. "
        f"They support --fmr {_round_up_rate(lowest_fmr):g} at the lowest; add subjects or samples "
        "for less"
    )


def _round_up_rate(rate: float) -> float:
    """Round up to two significant digits."""
    unit = 10 ** np.floor(np.log10(rate) - 1)
    return min(1.0, float(np.ceil(rate / unit - 1e-9) * unit))
