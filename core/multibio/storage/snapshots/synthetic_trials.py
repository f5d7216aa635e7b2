"""Synthetic trials for per-trial components. As with samples, their values must never change."""

from dataclasses import dataclass, field, replace

import numpy as np

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array, Json
from multibio.contracts.trials import SIDES, Cohort, Trials
from multibio.storage.snapshots.synthetic_samples import draw_uniform, round_range

TRIAL_COUNT = 128
RANGE_QUANTILES = (0.02, 0.98)
RANGE_END_SHARE = 0.05
"""The share of values at each end of a range, for measures that take only those two values."""
MISSING_SCORE_INTERVAL = 4
"""If there are several sources, one trial in so many lacks a score."""


def specify_trials(trials: Trials) -> Json:
    """Return the rounded ranges of the scores, qualities and cohort scores of training trials."""
    cohorts = []
    for source in range(trials.sources):
        sides = trials.cohort(source) if trials.has_cohort(source) else ()
        cohorts.append([[side.scores.shape[1], _find_range(side.scores)] for side in sides])
    try:
        qualities = np.concatenate(trials.qualities())
    except InputError:
        qualities = np.empty((0, 0))
    return {
        "scores": list(map(_find_range, trials.scores.T)),
        "qualities": list(map(_find_range, qualities.T)),
        "ties": trials.ties(),
        "cohorts": cohorts,
    }


@dataclass(eq=False)
class SyntheticTrials(Trials):
    """The trials that a result of `specify_trials` describes."""

    spec: Json
    indices: Array = field(default_factory=lambda: np.arange(TRIAL_COUNT))

    @property
    def sources(self) -> int:
        return len(self.spec["scores"])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: Array) -> Trials:
        return replace(self, indices=self.indices[selection])

    def score(self, source: int) -> Array:
        scores = self._draw_values(self.spec["scores"][source], "score", source)[:, 0]
        if self.sources > 1:
            period = MISSING_SCORE_INTERVAL * self.sources
            scores[self.indices % period == MISSING_SCORE_INTERVAL * source] = np.nan
        return scores

    def ids(self) -> tuple[Array, Array]:
        numbers = self.indices.astype(str)
        return "reference-" + numbers, "probe-" + numbers

    def qualities(self) -> tuple[Array, Array]:
        if not self.spec["qualities"]:
            return super().qualities()
        ranges = list(enumerate(self.spec["qualities"]))
        references, probes = (
            np.hstack([self._draw_values(ends, "quality", side, index) for index, ends in ranges])
            for side in SIDES
        )
        return references, probes

    def ties(self) -> Array:
        return self.spec["ties"]

    def has_cohort(self, source: int) -> bool:
        return bool(self.spec["cohorts"][source])

    def cohort(self, source: int) -> tuple[Cohort, Cohort]:
        if not self.has_cohort(source):
            return super().cohort(source)
        rows = np.arange(len(self))
        references, probes = (
            Cohort(self._draw_values(ends, "cohort", source, side, column_count=size), rows)
            for side, (size, ends) in enumerate(self.spec["cohorts"][source])
        )
        return references, probes

    def _draw_values(self, ends: list[float], *seed: object, column_count: int = 1) -> Array:
        low, high = ends
        uniform = draw_uniform((TRIAL_COUNT, column_count), *seed)[self.indices]
        positions = (uniform - RANGE_END_SHARE) / (1 - 2 * RANGE_END_SHARE)
        return low + (high - low) * positions.clip(0, 1)


def _find_range(values: Array) -> list[float]:
    finite_values = values[np.isfinite(values)].astype(float)
    if not finite_values.size:
        return [0.0, 1.0]
    return round_range(*np.quantile(finite_values, RANGE_QUANTILES))
