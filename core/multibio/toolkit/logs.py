"""Sums, products and quotients of numbers that are given as logs and may underflow as floats.

Without subtraction, floats lose no precision until they underflow. So a formula runs on floats for
the trials where that cannot happen, which is several times faster, and on `LogNumber` for the rest.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf, log
from typing import Any, NamedTuple

import numpy as np

from multibio.contracts.sample import Array

MIN_FLOAT_LOG = -600.0
"""The log of the smallest product that is computed in floats."""
TRIALS_PER_BLOCK = 8192
"""Few enough that a formula's terms stay in the CPU cache."""

type Number = Any
"""An array of floats, or a `LogNumber`."""
type Formula = Callable[[Mapping[int, dict[int, Number]]], dict[int, Number]]
"""From each source's numbers by key, under the source's index, to results by key."""


@dataclass(frozen=True, slots=True)
class LogNumber:
    """An array of non-negative numbers, held as their logs. Here 0 / 0 is 0."""

    logs: Array

    def __add__(self, other: LogNumber) -> LogNumber:
        return LogNumber(np.logaddexp(self.logs, other.logs))

    def __mul__(self, other: LogNumber | float) -> LogNumber:
        if isinstance(other, LogNumber):
            return LogNumber(self.logs + other.logs)
        log_factor = log(other) if other else -inf
        return LogNumber(self.logs + log_factor)

    def __truediv__(self, other: LogNumber) -> LogNumber:
        return LogNumber(self.logs - np.maximum(other.logs, np.finfo(float).min))


class _Block(NamedTuple):
    """Trials that have the same sources, and can be computed in the same number type."""

    trials: Array | slice
    source_indices: Sequence[int]
    fits_float: bool


def evaluate_in_log_domain(
    formula: Formula, sources: Sequence[Mapping[int, Array]]
) -> dict[int, Array]:
    """Evaluate `formula` for each trial. `sources` and the results hold logs.

    The formula gets the sources that are not NaN, and may multiply up to two numbers of each. A
    trial with no source gets NaN.
    """
    smallest_logs = np.array([reduce(np.minimum, source.values()) for source in sources])
    has_no_source = np.isnan(smallest_logs).all(axis=0)
    initial_result = np.where(has_no_source, np.nan, -inf)
    results: defaultdict[int, Array] = defaultdict(initial_result.copy)
    for trials, source_indices, fits_float in _iter_blocks(smallest_logs):
        to_number = np.exp if fits_float else LogNumber
        operands = {}
        for index in source_indices:
            operands[index] = {key: to_number(logs[trials]) for key, logs in sources[index].items()}
        for key, result in formula(operands).items():
            results[key][trials] = np.log(result) if fits_float else result.logs
    return dict(sorted(results.items()))


def _iter_blocks(smallest_logs: Array) -> Iterator[_Block]:
    """Group the trials, by each source's `smallest_logs` shaped (sources, trials)."""
    source_count, trial_count = smallest_logs.shape
    all_sources = range(source_count)
    fits_float = 2 * reduce(np.add, np.fmin(smallest_logs, 0)) > MIN_FLOAT_LOG
    group_keys = np.vstack([~np.isnan(smallest_logs), fits_float])
    if group_keys.all():
        for start in range(0, max(trial_count, 1), TRIALS_PER_BLOCK):
            yield _Block(slice(start, start + TRIALS_PER_BLOCK), all_sources, fits_float=True)
        return

    # An empty block of all sources gives the results the same keys, whichever are missing.
    yield _Block(slice(0), all_sources, fits_float=True)
    order = np.lexsort(group_keys)
    group_starts = np.flatnonzero(np.diff(group_keys[:, order]).any(axis=0)) + 1
    for group in np.split(order, group_starts):
        *is_present, group_fits_float = group_keys[:, group[0]]
        source_indices = np.flatnonzero(is_present).tolist()
        if not source_indices:
            continue
        for start in range(0, len(group), TRIALS_PER_BLOCK):
            yield _Block(group[start : start + TRIALS_PER_BLOCK], source_indices, group_fits_float)


def softplus(values: Array) -> Array:
    """log(1 + exp(values)), without overflow."""
    return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))
