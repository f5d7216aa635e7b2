"""What a site's trials show about a model's calibration, thresholds and guards.

Each value stays as it is, unless a bootstrap over the site's subjects contradicts it. A change that
accepts more trials needs `CONFIDENCE_LEVEL`. A stricter threshold needs only `MISS_PROBABILITY`.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.decision.thresholds import CONFIDENCE_LEVEL, Thresholds, fit_thresholds
from multibio.metrics.intervals import Bootstrap
from multibio.metrics.rates import MIN_EXPECTED_FALSE_MATCHES

MISS_PROBABILITY = 0.5
"""The share of resamples in which a threshold must miss its rate. One pair of subjects is in 40% of
them, so a single wrong label raises no threshold."""
MIN_TAIL_TRIAL_COUNT = 300
"""Fewer impostor trials, as in a small stratum, say nothing about the tail of their scores."""
OFFSET_STEPS_LLR = np.arange(0, 25.5, 0.1)


class SiteTrials(NamedTuple):
    """Trials that all have a log-likelihood ratio, with a bootstrap over their subjects."""

    llrs: Array
    genuine: Array
    pairs: Array
    bootstrap: Bootstrap

    def select_trials(self, mask: Array) -> SiteTrials:
        return SiteTrials(self.llrs[mask], self.genuine[mask], self.pairs[mask], self.bootstrap)


def resample_mean(values: Array, pairs: Array, bootstrap: Bootstrap) -> Array:
    """Return the mean of the trials' `values` in each resample, or 0 in one without trials."""
    cells = bootstrap.compute_cells(pairs)
    cell_counts = bootstrap.count_by_cell(cells)
    sums = bootstrap.resample_cell_counts(np.bincount(cells, values, len(cell_counts)))
    return sums / np.maximum(bootstrap.resample_cell_counts(cell_counts), 1)


def estimate_offset(trials: SiteTrials) -> float:
    """Return the point nearest to 0 in the confidence interval of the ratios' offset.

    The offset that minimises Cllr gives both classes the same mean posterior error. The interval
    allows for one more subject, since a bootstrap cannot vary errors that have not occurred.
    """
    if trials.genuine.all() or not trials.genuine.any():
        return 0.0
    genuine, impostor = trials.select_trials(trials.genuine), trials.select_trials(~trials.genuine)
    bootstrap = trials.bootstrap
    subject_count = bootstrap.count_cluster_pairs(bootstrap.compute_cells(genuine.pairs))

    def resample_imbalance(offset: float) -> Array:
        misses = (1 - np.tanh((genuine.llrs + offset) / 2)) / 2
        false_alarms = (1 + np.tanh((impostor.llrs + offset) / 2)) / 2
        miss_rates = resample_mean(misses, genuine.pairs, bootstrap)
        return miss_rates - resample_mean(false_alarms, impostor.pairs, bootstrap)

    direction = np.sign(np.median(resample_imbalance(0)))

    def is_in_interval(offset: float) -> bool:
        bound = np.quantile(direction * resample_imbalance(offset), 1 - CONFIDENCE_LEVEL)
        return bool(bound <= 1 / (subject_count + 1))

    if is_in_interval(0):
        return 0.0
    offsets = direction * OFFSET_STEPS_LLR
    return float(offsets[bisect_left(offsets[:-1], True, key=is_in_interval)])


def revise_thresholds(thresholds: Thresholds, trials: SiteTrials, may_loosen: bool) -> Thresholds:
    """A threshold that changes becomes the one that training on `trials` would set."""
    llrs, _, pairs, bootstrap = trials.select_trials(~trials.genuine)
    if not len(llrs):
        return thresholds
    rates, values, tail_scale, _ = thresholds
    cells = bootstrap.compute_cells(pairs)
    trial_counts = np.maximum(bootstrap.resample_trial_count([cells]), 1)
    fmrs = bootstrap.resample_accept_counts(llrs, cells, values) / trial_counts[:, None]
    is_missed = np.mean(fmrs > rates, axis=0) > MISS_PROBABILITY
    has_tail = len(llrs) >= MIN_TAIL_TRIAL_COUNT
    if has_tail:  # the rates that are too low for these trials follow the lowest one that is not
        supported_count = int((rates * len(llrs) >= MIN_EXPECTED_FALSE_MATCHES).sum())
        is_missed[supported_count:] |= is_missed[max(supported_count - 1, 0)]
    if not (may_loosen or is_missed.any()):
        return thresholds

    site_thresholds = fit_thresholds(*trials)
    if not has_tail:
        site_thresholds = site_thresholds._replace(tail_scale=tail_scale)
    site_values = np.array([site_thresholds.get_threshold(rate) for rate in rates])
    if is_missed[-1]:
        tail_scale = max(tail_scale, site_thresholds.tail_scale)
    values = np.where(is_missed, np.maximum(values, site_values), values)
    is_shown = may_loosen & (rates >= site_thresholds.tail_start_fmr)
    values = np.where(is_shown, np.minimum(values, site_values), values)
    values = np.minimum.accumulate(values[::-1])[::-1]  # a lower rate's threshold always suffices
    return thresholds._replace(values=values, tail_scale=tail_scale)
