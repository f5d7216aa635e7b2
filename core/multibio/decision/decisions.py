"""From calibrated scores to decisions, by the thresholds and the guards."""

from dataclasses import dataclass, field

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.decision.guards import GuardFinding, run_guards
from multibio.decision.policy import Policy
from multibio.decision.trial_scores import Outcome, TrialScores


@dataclass(frozen=True, eq=False)
class TrialDecisions:
    """The decisions on a block of trials at one false match rate."""

    outcomes: Array
    thresholds: Array
    """Each trial's threshold for its score with all evidence."""
    remaining_llr: Array
    """The score without the evidence that guards withheld; NaN if none remains."""
    remaining_thresholds: Array
    findings: list[GuardFinding] = field(default_factory=list)

    @property
    def withheld(self) -> Array:
        """Where a guard withheld any evidence."""
        is_withheld = np.zeros(len(self.outcomes), bool)
        for finding in self.findings:
            is_withheld[finding.indices] = True
        return is_withheld

    def describe_findings(self, trial: int) -> list[Json]:
        descriptions = (finding.describe_trial(trial) for finding in self.findings)
        return [description for description in descriptions if description]


def decide_trials(
    policy: Policy,
    scores: TrialScores,
    fmr: float,
    comparison_count: int = 1,
    trial_mask: Array | None = None,
) -> TrialDecisions:
    """Decide each trial at `fmr`, which `comparison_count` comparisons share equally.

    Guards run on all trials, or on those of `trial_mask`.
    """
    pattern_thresholds = policy.get_thresholds(fmr, comparison_count)
    thresholds = pattern_thresholds[scores.pattern_indices]
    outcomes = scores.apply_thresholds(thresholds)
    if not policy.guards:
        return TrialDecisions(outcomes, thresholds, scores.calibrated_llr, thresholds)

    decisions = TrialDecisions(
        outcomes, thresholds, scores.calibrated_llr.copy(), thresholds.copy()
    )
    is_guarded = ~scores.rejected_at_any_threshold
    if trial_mask is not None:
        is_guarded &= trial_mask
    # A large fused margin must not hide an inflated score of a required input.
    for check in scores.required_checks.values():
        for finding in run_guards(policy, check.scores, check.thresholds, is_guarded):
            _record_finding(decisions, finding)
    _withhold_evidence(
        policy, scores, pattern_thresholds, is_guarded & ~decisions.withheld, decisions
    )
    return decisions


def _withhold_evidence(
    policy: Policy,
    scores: TrialScores,
    pattern_thresholds: Array,
    trial_mask: Array,
    decisions: TrialDecisions,
) -> None:
    """Decide each trial without the inputs that guards withhold, until no guard objects.

    A guard never causes an accept: the score with all evidence must reach its threshold too.
    """
    is_acceptable = decisions.outcomes == Outcome.ACCEPT
    pending = [(frozenset[str](), scores, trial_mask)]
    while pending:
        withheld_inputs, current_scores, current_mask = pending.pop()
        thresholds = pattern_thresholds[current_scores.pattern_indices]
        if withheld_inputs:
            outcomes = current_scores.apply_thresholds(thresholds)
            outcomes[(outcomes == Outcome.ACCEPT) & ~is_acceptable] = Outcome.NONE
            np.copyto(decisions.outcomes, outcomes, where=current_mask)
            np.copyto(decisions.remaining_llr, current_scores.calibrated_llr, where=current_mask)
            np.copyto(decisions.remaining_thresholds, thresholds, where=current_mask)
        masks_by_inputs: dict[frozenset[str], Array] = {}
        for finding in run_guards(policy, current_scores, thresholds, current_mask):
            _record_finding(decisions, finding)
            if finding.guard.modalities.isdisjoint(scores.required_inputs):
                input_names = withheld_inputs | finding.guard.modalities
                mask = masks_by_inputs.setdefault(input_names, np.zeros(len(trial_mask), bool))
                mask[finding.indices] = True
        for input_names, mask in masks_by_inputs.items():
            scoring, _ = current_scores.scoring_passes[0]
            remaining = policy.score_without(scoring.source, input_names, np.flatnonzero(mask))
            pending.append((input_names, remaining, mask))


def _record_finding(decisions: TrialDecisions, finding: GuardFinding) -> None:
    """Its trials have no decision, unless other evidence decides them later."""
    decisions.findings.append(finding)
    decisions.outcomes[finding.indices] = Outcome.NONE
    decisions.remaining_llr[finding.indices] = np.nan
    decisions.remaining_thresholds[finding.indices] = np.nan
