"""Error rates with presentation attacks, after ISO/IEC 30107-3 and the SASV challenge.

An attack without a score is excluded, like an impostor trial without one.
"""

from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.metrics.a_dcf import DetectionCost
from multibio.metrics.detectors import compute_accept_rates
from multibio.metrics.intervals import Bootstrap
from multibio.metrics.rate_intervals import (
    compute_rate_interval,
    compute_zero_error_bound,
    count_subject_pairs,
    summarize_rate,
)
from multibio.metrics.rates import Roc


class AttackTrials(NamedTuple):
    """Test trials of three classes: genuine, zero-effort impostor, and presentation attack."""

    genuine: Array
    attack_types: Array
    """Each trial's attack type, or "" if it is bona fide."""
    subjects: Array
    """Shaped (trials, 2). Both sides of an attack have the claimed subject."""
    cells: Array
    """Each trial's cell in `bootstrap`."""
    bootstrap: Bootstrap

    @property
    def is_attack(self) -> Array:
        return self.attack_types != ""

    def compute_curve_metrics(self, scores: Array, cost: DetectionCost) -> Json:
        """The SASV-EER, the spoof EER and the minimum a-DCF; empty if no attack has a score."""
        is_attack = self.is_attack
        pooled_roc = Roc(scores, self.genuine)
        if np.isnan(scores[is_attack]).all():
            return {}
        impostor_roc = Roc(scores[~is_attack], self.genuine[~is_attack])
        is_genuine_or_attack = self.genuine | is_attack
        attack_roc = Roc(scores[is_genuine_or_attack], self.genuine[is_genuine_or_attack])
        return {
            "sasv_eer": pooled_roc.eer,
            "sasv_eer_interval": self.compute_eer_interval(scores, pooled_roc),
            "spoof_eer": attack_roc.eer,
            "min_a_dcf": cost.compute_minimum(impostor_roc, attack_roc),
        }

    def compute_iapmr(self, scores: Array, accepted: Array) -> Json:
        """The proportion of attacks that are `accepted`, overall and by attack type."""
        is_scored_attack = self.is_attack & ~np.isnan(scores)
        error_counts = self.bootstrap.count_by_cell(self.cells[is_scored_attack & accepted])
        trial_counts = self.bootstrap.count_by_cell(self.cells[is_scored_attack])
        unit_count = count_subject_pairs([self.subjects[is_scored_attack]])
        details = summarize_rate(error_counts, trial_counts, self.bootstrap, unit_count)
        iapmr = details.pop("rate")
        details["by_kind"] = compute_accept_rates(
            self.attack_types[is_scored_attack], accepted[is_scored_attack]
        )
        return {"iapmr": iapmr, "attacks": details}

    def compute_eer_interval(self, scores: Array, roc: Roc) -> list[float] | None:
        resampled_eers = self.bootstrap.resample_eer(scores, self.genuine, self.cells, roc)
        is_scored_negative = ~self.genuine & ~np.isnan(scores)
        unit_count = min(
            count_subject_pairs([self.subjects[self.genuine]]),
            count_subject_pairs([self.subjects[is_scored_negative]]),
        )
        return compute_rate_interval(roc.eer, resampled_eers, compute_zero_error_bound(unit_count))
