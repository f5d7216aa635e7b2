"""95% intervals of error rates that stay valid when errors are few or absent.

A bootstrap repeats only the errors that occurred, so with none its interval is 0 to 0. The bounds
here count independent *units*: subjects for genuine trials and attacks, and pairs of subjects for
impostor trials. The trials of one unit may all fail together.
"""

from collections.abc import Iterable
from math import sqrt
from statistics import NormalDist

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.metrics.intervals import (
    Bootstrap,
    compute_percentile_interval,
    replace_zeros_with_nan,
)

TAIL_PROBABILITY = 0.025
MAX_UNIT_COUNT = 4_000_000
"""Counting stops at this many units, which bounds memory. The zero-error bound is then 1e-6."""


def count_subject_pairs(blocks: Iterable[Array]) -> int:
    """The distinct unordered pairs in blocks of subject indices shaped (trials, 2).

    A subject paired with itself counts once, so for genuine trials this is the number of subjects.
    """
    distinct_keys = np.empty(0, np.int64)
    for block in blocks:
        references, probes = block.astype(np.int64).T
        keys = np.minimum(references, probes) << 32 | np.maximum(references, probes)
        keys = np.sort(np.concatenate([distinct_keys, keys]))  # `np.unique` hashes, and is slower
        distinct_keys = keys[np.diff(keys, prepend=-1) != 0]
        if len(distinct_keys) >= MAX_UNIT_COUNT:
            return MAX_UNIT_COUNT
    return len(distinct_keys)


def compute_zero_error_bound(unit_count: int) -> float:
    """Clopper and Pearson's upper bound on a rate, for no error in `unit_count` units."""
    return float(1 - TAIL_PROBABILITY ** (1 / unit_count))


def compute_rate_interval(
    rate: float, resampled_rates: Array, zero_error_bound: float
) -> list[float] | None:
    """The bootstrap's interval of `rate`, widened where few units have errors.

    It also spans Wilson's interval for the effective sample size that the bootstrap's variance
    implies. With no error there is no variance to show that size, so `zero_error_bound` applies.
    """
    percentiles = compute_percentile_interval(resampled_rates)
    if percentiles is None:
        return None
    endpoints = [*percentiles, rate]
    variance = float(np.nanvar(resampled_rates))
    if rate in (0, 1):
        endpoints.append(abs(rate - zero_error_bound))
    elif variance > 0:
        endpoints += _compute_wilson_interval(rate, rate * (1 - rate) / variance)
    return [min(endpoints), max(endpoints)]


def _compute_wilson_interval(rate: float, sample_size: float) -> tuple[float, float]:
    z_squared_over_n = NormalDist().inv_cdf(TAIL_PROBABILITY) ** 2 / sample_size
    center = rate + z_squared_over_n / 2
    margin = sqrt(z_squared_over_n * rate * (1 - rate) + z_squared_over_n**2 / 4)
    denominator = 1 + z_squared_over_n
    return (center - margin) / denominator, (center + margin) / denominator


def compute_difference_interval(differences: Array, zero_error_bound: float) -> list[float] | None:
    """The interval of a paired difference of rates, from its value in each resample.

    Two systems that differ on no tested subject may still differ on up to `zero_error_bound`.
    """
    percentiles = compute_percentile_interval(differences)
    return [-zero_error_bound, zero_error_bound] if percentiles == [0, 0] else percentiles


def summarize_rate(
    cell_errors: Array, cell_trials: Array, bootstrap: Bootstrap, unit_count: int
) -> Json:
    """A rate with its counts and its interval, from two results of `Bootstrap.count_by_cell`.

    A small group may be absent from many resamples, so the interval also spans Clopper and
    Pearson's for independent trials.
    """
    from scipy.special import betaincinv

    error_count = int(cell_errors.sum())
    trial_count = int(cell_trials.sum())
    if not trial_count:
        return {"rate": None, "errors": 0, "trials": 0, "interval": None}
    rate = error_count / trial_count
    correct_count = trial_count - error_count
    low = betaincinv(error_count, correct_count + 1, TAIL_PROBABILITY) if error_count else 0
    high = betaincinv(error_count + 1, correct_count, 1 - TAIL_PROBABILITY) if correct_count else 1
    resampled_totals = replace_zeros_with_nan(bootstrap.resample_cell_counts(cell_trials))
    resampled_rates = bootstrap.resample_cell_counts(cell_errors) / resampled_totals
    bounds = compute_rate_interval(rate, resampled_rates, compute_zero_error_bound(unit_count))
    endpoints = [float(low), float(high), *(bounds or ())]
    return {
        "rate": rate,
        "errors": error_count,
        "trials": trial_count,
        "interval": [min(endpoints), max(endpoints)],
    }
