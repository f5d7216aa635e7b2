"""The calibrated scores of a block of trials, with everything that can forbid an accept."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.engine.scoring import ScoringPass


class Outcome(IntEnum):
    """A decision, as it is stored in arrays."""

    REJECT = 0
    ACCEPT = 1
    NONE = 2

    @property
    def label(self) -> Any:
        return self.name.lower()


class RequiredInputCheck(NamedTuple):
    """One required input's own scores, and each trial's threshold and `Outcome` for them."""

    scores: TrialScores
    thresholds: Array
    outcomes: Array


class NextInputs(NamedTuple):
    """For each trial, the input that a selector would take next, or "", and whether it needs it."""

    names: Array
    is_awaited: Array


@dataclass(eq=False)
class TrialScores:
    """The result of `Policy.score`. It depends on no threshold and on no guard."""

    calibrated_llr: Array
    """The log-likelihood ratio, or NaN where there is no score."""
    pattern_indices: Array
    """The index of the calibration that gave it, or -1."""
    conflict: Array
    vetoed: Array
    blocked: Array
    """Where a conflict, a gate without a result or a required input forbids an accept."""
    max_blocked_llr: float
    required_inputs: set[str] = field(default_factory=set)
    missing_evidence: dict[str, Array] = field(default_factory=dict)
    """For each required input and each gate, the trials in which it gave no evidence."""
    required_checks: dict[str, RequiredInputCheck] = field(default_factory=dict)
    scoring_passes: list[tuple[ScoringPass, Array]] = field(default_factory=list)
    """Each pass with the indices of the trials that it scored. Guards run on these."""
    next_inputs: NextInputs | None = None
    pooling_offsets: Array | None = None
    """For attempts of several samples, the part of `calibrated_llr` that pooling added."""
    vetoes: dict[str, Array] = field(default_factory=dict)
    """For each gate, its part of `vetoed`."""

    @classmethod
    def create_empty(cls, trial_count: int, max_blocked_llr: float) -> TrialScores:
        return cls(
            calibrated_llr=np.full(trial_count, np.nan),
            pattern_indices=np.full(trial_count, -1, np.int16),
            conflict=np.zeros(trial_count, bool),
            vetoed=np.zeros(trial_count, bool),
            blocked=np.zeros(trial_count, bool),
            max_blocked_llr=max_blocked_llr,
        )

    @property
    def llr(self) -> Array:
        """The reported score: at most `max_blocked_llr` if blocked, and NaN if vetoed."""
        llr = self.calibrated_llr.copy()
        llr[self.blocked] = np.minimum(llr[self.blocked], self.max_blocked_llr)
        llr[self.vetoed] = np.nan
        return llr

    @property
    def rejected_at_any_threshold(self) -> Array:
        """Where a gate vetoes, or a required input does not favour a match."""
        is_rejected = self.vetoed.copy()
        for check in self.required_checks.values():
            is_rejected |= check.outcomes == Outcome.REJECT
        return is_rejected

    def apply_thresholds(self, thresholds: Array) -> Array:
        """Return each trial's `Outcome` at its threshold, without guards."""
        outcomes = np.full(len(thresholds), Outcome.NONE, np.int8)
        outcomes[(self.calibrated_llr >= thresholds) & ~self.blocked] = Outcome.ACCEPT
        lacks_evidence = self.blocked & ~self.conflict
        outcomes[(self.calibrated_llr < thresholds) & ~lacks_evidence] = Outcome.REJECT
        if self.next_inputs:
            outcomes[self.next_inputs.is_awaited] = Outcome.NONE
        outcomes[self.rejected_at_any_threshold] = Outcome.REJECT
        return outcomes
