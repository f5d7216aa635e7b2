"""The fixed rules of score fusion, on scores brought to a common scale."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import reduce
from typing import Any, Literal

import numpy as np

from multibio import Array, BeliefFuser, State, Trials
from multibio.toolkit.scaling import (
    clip_outliers,
    compress_low_outliers,
    compute_min_max_scale,
    moments,
    sum_present,
)

MIN_LOG_ARGUMENT = 0.01
"""The normalised score below which the product rule's log is replaced by its tangent."""


class FixedRule(BeliefFuser):
    """Scales each source's scores, and combines them by a subclass's rule."""

    normalization: Literal["min-max", "z", "none"] = "min-max"
    """How each source is scaled first."""

    @abstractmethod
    def combine(self, scores: Array) -> Array:
        """One score per trial, from scaled scores shaped (sources, trials)."""

    @property
    def learns(self) -> bool:
        return self.normalization != "none"

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        outlier_bounds, scores = clip_outliers(trials.scores, genuine, weight)
        if self.normalization == "z":
            scales = [moments(column, weight) for column in scores.T]
        else:
            scales = [compute_min_max_scale(column) for column in scores.T]
        return {"fences": outlier_bounds, "scales": np.array(scales).T}

    def fuse(self, trials: Trials) -> Array:
        if not self.learns:
            return self.combine(trials.scores.T)
        scores = compress_low_outliers(trials.scores, self.state["fences"])
        locations, spreads = self.state["scales"]
        return self.combine(((scores - locations) / spreads).T)

    def describe(self) -> Mapping[str, Any]:
        if not self.learns:
            return {}
        locations, spreads = self.state["scales"]
        return {
            "normalization": self.normalization,
            "location": [float(f"{location:.4g}") for location in locations],
            "spread": [float(f"{spread:.4g}") for spread in spreads],
        }


class Sum(FixedRule):
    """The sum rule: the mean of the normalised scores that are present."""

    def combine(self, scores: Array) -> Array:
        return _average_present(scores)


class Product(FixedRule):
    """The product rule: the mean of the logs of the normalised scores that are present."""

    normalization: Literal["min-max", "none"] = "min-max"
    """How each source is scaled first."""

    def combine(self, scores: Array) -> Array:
        # Near and below 0, where the log would veto or fail, it continues along its tangent.
        clamped = np.maximum(scores, MIN_LOG_ARGUMENT)
        return _average_present(np.log(clamped) + (scores - clamped) / MIN_LOG_ARGUMENT)


class Min(FixedRule):
    """The lowest of the normalised scores that are present."""

    def combine(self, scores: Array) -> Array:
        return reduce(np.fmin, scores)


class Max(FixedRule):
    """The highest of the normalised scores that are present."""

    def combine(self, scores: Array) -> Array:
        return reduce(np.fmax, scores)


def _average_present(scores: Array) -> Array:
    present_counts = (~np.isnan(scores)).sum(axis=0)
    return sum_present(scores) / np.maximum(present_counts, 1)
