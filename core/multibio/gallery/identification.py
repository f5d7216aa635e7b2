"""Identification: one probe against all enrolled subjects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from multibio.contracts.errors import Reason
from multibio.contracts.sample import Array, Json
from multibio.contracts.trials import PROBE, REFERENCE
from multibio.decision.decisions import TrialDecisions, decide_trials
from multibio.decision.policy import Policy
from multibio.decision.trial_scores import Outcome, TrialScores
from multibio.engine.comparisons import Comparisons
from multibio.io.text import Block, Displayable, format_short_percent
from multibio.verification.attempt_evidence import list_counted_samples, list_retakes
from multibio.verification.decision import list_remarks, to_json_value
from multibio.verification.decision_record import DecidingTrial, format_llr, summarize_record
from multibio.verification.failures import format_failure, list_failures
from multibio.verification.input_evidence import InputEvidence, NodeResults, inspect_inputs
from multibio.verification.reasons import explain_decision, get_next_input


@dataclass(frozen=True, repr=False)
class Identification(Displayable):
    """The result of `Gallery.identify`. It is true only if a subject is identified.

    Attributes:
        decision: "accept", "reject" or "none".
        subject: The identified subject, or None.
        candidates: The `subject`, `score` and `threshold` of the best subjects, accepted or not.
        fpir: The false positive identification rate that the thresholds are for.
        missing: Each input of the probe that was absent, and each step that failed.
        reason: Why there is no decision, or why the best score did not decide.
        remarks: Sentences on the three attributes below, and the components' remarks on the probe.
        input_scores: Each input's own log-likelihood ratio for the first candidate.
        opposing_inputs: The inputs that are clear evidence against the first candidate.
        duplicate_inputs: The inputs in which the probe is that candidate's enrolled sample itself.
        next_input: With no decision, the input that a cascade needs next, if any.
        retake: With no decision, the samples to capture again, as in a `Decision`.
        samples: For an attempt of several samples, those that counted for the first candidate.
        record: As in a `Decision`, for the first candidate. Equality ignores it.
    """

    decision: Literal["accept", "reject", "none"]
    subject: str | None
    candidates: list[dict[str, Any]]
    fpir: float
    missing: list[dict[str, str]]
    reason: str | None = None
    remarks: Sequence[str] = ()
    input_scores: dict[str, float] = field(default_factory=dict)
    opposing_inputs: Sequence[str] = ()
    duplicate_inputs: Sequence[str] = ()
    next_input: str | None = None
    retake: Sequence[dict[str, Any]] = ()
    samples: Sequence[dict[str, Any]] = ()
    record: dict[str, Any] = field(default_factory=dict, compare=False)

    def __bool__(self) -> bool:
        return self.decision == "accept"

    def __repr__(self) -> str:
        return f"<Identification: {self.subject if self else self.decision!r}>"

    def summary(self) -> list[Block]:
        headline = {
            "accept": f"Identified as {self.subject!r}.",
            "reject": "Nobody is identified.",
            "none": "No decision.",
        }
        rows = [
            [candidate["subject"], *(format_llr(candidate[key]) for key in ("score", "threshold"))]
            for candidate in self.candidates
        ]
        table = (
            [["Candidate", "Score", f"Threshold for {format_short_percent(self.fpir)}"], *rows]
            if rows
            else []
        )
        failures = map(format_failure, self.missing)
        steps = summarize_record(self.record)
        return [headline[self.decision], self.reason or "", table, *steps, *failures, *self.remarks]


def identify_probe(
    policy: Policy,
    source: Comparisons,
    required_inputs: Sequence[str],
    fpir: float,
    sample_count: int,
    candidate_count: int,
    provenance: Json,
) -> Identification:
    """Decide on a probe against some of the `sample_count` enrolled samples, which share `fpir`."""
    node_results: NodeResults = []
    scores = policy.score(
        source, lambda *result: node_results.append(result), required_inputs, stepwise=True
    )
    llrs = scores.llr
    decisions = _decide_candidates(policy, scores, fpir, sample_count)
    subjects = source.sides[REFERENCE].ids[source.pairs[:, REFERENCE]]
    ranked_trials = _rank_subjects(subjects, scores, decisions, max(candidate_count, 1) + 1)
    # No trial is ranked if the probe is vetoed, or has no score.
    highest_trial = int(np.nan_to_num(scores.calibrated_llr, nan=-np.inf).argmax())
    best_trial, *other_trials = ranked_trials or [highest_trial]
    best_subject = subjects[best_trial]

    outcome = Outcome(decisions.outcomes[best_trial])
    failures = list_failures(source, policy, best_trial, PROBE)
    probe_failures = [{"side": "probe", **failure} for failure in failures]
    reason = explain_decision(scores, decisions, best_trial, probe_failures)
    deciding_trial = DecidingTrial(policy, source, node_results, scores, decisions, best_trial)
    record = deciding_trial.build_record(provenance, None, fpir, sample_count)
    if outcome == Outcome.ACCEPT and other_trials and llrs[other_trials[0]] == llrs[best_trial]:
        outcome = Outcome.REJECT
        runner_up = subjects[other_trials[0]]
        reason = f"{best_subject!r} and {runner_up!r} tie: is one person enrolled twice?"
        tie = {"step": "tie", "subject": runner_up, "decision": outcome.label}
        record["steps"].append(tie | {"score": to_json_value(llrs[best_trial])})

    inputs = InputEvidence(scores={}, duplicates=[], inseparable=[])
    if ranked_trials:
        subject_trials = np.flatnonzero(subjects == best_subject).tolist()
        inputs = inspect_inputs(policy, source, scores, node_results, best_trial, subject_trials)
    input_remarks = inputs.format_remarks(f"the enrolled sample of {best_subject!r}")
    candidates = [
        {
            "subject": subjects[trial],
            "score": to_json_value(llrs[trial]),
            "threshold": to_json_value(decisions.thresholds[trial]),
        }
        for trial in ranked_trials[:candidate_count]
    ]
    return Identification(
        decision=outcome.label,
        subject=best_subject if outcome == Outcome.ACCEPT else None,
        candidates=candidates,
        fpir=fpir,
        missing=[failure for failure in failures if failure["reason"] != Reason.VETOED],
        reason=reason,
        remarks=[*input_remarks, *list_remarks(source, policy, best_trial)],
        input_scores=inputs.scores,
        opposing_inputs=inputs.opposing,
        duplicate_inputs=inputs.duplicates,
        next_input=get_next_input(scores, best_trial) if outcome == Outcome.NONE else None,
        retake=list_retakes(source, policy, best_trial) if outcome == Outcome.NONE else [],
        samples=list_counted_samples(source, best_trial),
        record=record,
    )


def _decide_candidates(
    policy: Policy, scores: TrialScores, fpir: float, sample_count: int
) -> TrialDecisions:
    """Run the guards only where they can matter: on accepted trials, and on the best score."""
    llrs = np.nan_to_num(scores.llr, nan=-np.inf)
    needs_guard_check = llrs >= policy.get_thresholds(fpir, sample_count)[scores.pattern_indices]
    needs_guard_check[llrs.argmax()] = True
    return decide_trials(policy, scores, fpir, sample_count, needs_guard_check)


def _rank_subjects(
    subjects: Array, scores: TrialScores, decisions: TrialDecisions, count: int
) -> list[int]:
    """Return the best trial of each of the first `count` subjects.

    They rank by score. If any trial is accepted, they rank by the lower of the score and the
    score without withheld evidence, so that an inflated score cannot hide the accepted one.
    """
    llrs = scores.llr
    ranking_llrs = llrs
    if (decisions.outcomes == Outcome.ACCEPT).any():
        ranking_llrs = np.fmin(llrs, np.nan_to_num(decisions.remaining_llr, nan=-np.inf))
        ranking_llrs[np.isnan(llrs)] = np.nan
    order = np.lexsort([-scores.calibrated_llr, -ranking_llrs])
    trials_by_subject: dict[str, int] = {}
    for trial in order[: np.isfinite(llrs).sum()].tolist():
        trials_by_subject.setdefault(subjects[trial], trial)
        if len(trials_by_subject) == count:
            break
    return list(trials_by_subject.values())
