"""The result of a verification, and the evidence behind it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from multibio.contracts.errors import Reason
from multibio.contracts.sample import Array, Json
from multibio.contracts.trials import SIDES
from multibio.decision.decisions import TrialDecisions, decide_trials
from multibio.decision.policy import Policy
from multibio.decision.trial_scores import Outcome, TrialScores
from multibio.engine.comparisons import Comparisons
from multibio.engine.samples import SampleStore
from multibio.io.text import Block, Displayable, format_short_percent
from multibio.verification.attempt_evidence import (
    format_counted_samples,
    list_counted_samples,
    list_retakes,
)
from multibio.verification.decision_record import DecidingTrial, summarize_record
from multibio.verification.failures import SIDE_NAMES, FailureJson, format_failure, list_failures
from multibio.verification.input_evidence import NodeResults, inspect_inputs
from multibio.verification.reasons import explain_decision, get_next_input

OUTCOME_RANKS = np.array([0, 2, 1])
"""By `Outcome`. Among a subject's references, an accept is preferred, and then no decision."""


@dataclass(frozen=True, repr=False)
class Decision(Displayable):
    """The result of a verification. It is truthy only for an accept. Print it to see its evidence.

    Attributes:
        decision: "accept", "reject" or "none".
        score: The natural log-likelihood ratio. No guard changes it.
        threshold: The threshold for the available evidence; None if there is no decision.
        fmr: The false match rate that the threshold is for.
        evidence: [Each node's score, the failures and more](../verification.md#verifying).
        reason: Why there is no decision, or why the score alone did not decide.
        next_input: If there is no decision, the input that is required or that a cascade needs
            next, or None.
        retake: If there is no decision, the failed samples to capture again. For a sample outside a
            quality limit, the entry has the `measure`, its `value` and the `limit`.
        record: [The time, the model, the samples and each step](../verification.md#the-record)
            from the last node's score to the decision. Equality ignores it.
    """

    decision: Literal["accept", "reject", "none"]
    score: float | None
    threshold: float | None
    fmr: float
    evidence: dict[str, Any]
    reason: str | None = None
    next_input: str | None = None
    retake: list[dict[str, Any]] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict, compare=False)

    def __bool__(self) -> bool:
        return self.decision == "accept"

    def __repr__(self) -> str:
        score = "" if self.score is None else f", score {self.score:.2f}"
        return f"<Decision: {self.decision}{score}>"

    def summary(self) -> list[Block]:
        headline = "No decision" if self.decision == "none" else self.decision.title()
        if self.threshold is not None and self.score is not None:
            headline += (
                f": the log-likelihood ratio is {self.score:.2f}, and the threshold for an FMR of "
                f"{format_short_percent(self.fmr)} is {self.threshold:.2f}"
            )
        rows = [
            [name, _format_value(score), self._format_details(name)]
            for name, score in self.evidence["scores"].items()
            if score is not None
        ]
        table = [["Node", "Score", ""], *rows] if rows else []
        failures = map(format_failure, self.evidence["missing"])
        samples = format_counted_samples(self.evidence["samples"])
        remarks = self.evidence["remarks"]
        steps = summarize_record(self.record)
        return [f"{headline}.", self.reason or "", table, samples, *steps, *failures, *remarks]

    def _format_details(self, node_name: str) -> str:
        details = self.evidence["details"].get(node_name, {})
        phrases = [f"{name} {_format_value(value)}" for name, value in details.items()]
        if branch := self.evidence["branches"].get(node_name):
            phrases.insert(0, f"took {branch}")
        return ", ".join(phrases)


def verify_trials(
    policy: Policy,
    source: Comparisons,
    fmr: float,
    required_inputs: Iterable[str],
    provenance: Json,
    claimed_subject: str | None = None,
) -> Decision:
    """Decide on one probe against one subject's references, which share `fmr` equally."""
    node_results: NodeResults = []
    scores = policy.score(
        source, lambda *result: node_results.append(result), required_inputs, stepwise=True
    )
    scored_count = max(int(np.count_nonzero(~np.isnan(scores.calibrated_llr))), 1)
    decisions = decide_trials(policy, scores, fmr, comparison_count=scored_count)
    trial = _select_best_trial(scores, decisions)
    outcome = Outcome(decisions.outcomes[trial])
    failures = _list_trial_failures(source, policy, trial)
    inputs = inspect_inputs(policy, source, scores, node_results, trial, range(len(source)))
    findings = decisions.describe_findings(trial)
    evidence = _collect_node_results(node_results, trial) | {
        "missing": [failure for failure in failures if failure["reason"] != Reason.VETOED],
        "vetoes": [failure for failure in failures if failure["reason"] == Reason.VETOED],
        "samples": list_counted_samples(source, trial),
        "withheld": findings,
        "unfamiliar": {name: item["value"] for item in findings for name in item["inputs"]},
        "conflict": bool(scores.conflict[trial]),
        "input_scores": inputs.scores,
        "opposing_inputs": inputs.opposing,
        "duplicate_inputs": inputs.duplicates,
        "remarks": [*inputs.format_remarks("the reference"), *list_remarks(source, policy, trial)],
    }
    deciding_trial = DecidingTrial(policy, source, node_results, scores, decisions, trial)
    return Decision(
        decision=outcome.label,
        score=to_json_value(scores.llr[trial]),
        threshold=None if outcome == Outcome.NONE else to_json_value(decisions.thresholds[trial]),
        fmr=fmr,
        evidence=evidence,
        reason=explain_decision(scores, decisions, trial, failures),
        next_input=_select_next_input(scores, trial, failures) if outcome == Outcome.NONE else None,
        retake=list_retakes(source, policy, trial) if outcome == Outcome.NONE else [],
        record=deciding_trial.build_record(provenance, claimed_subject, fmr, scored_count),
    )


def _select_next_input(
    scores: TrialScores, trial: int, failures: Iterable[FailureJson]
) -> str | None:
    """Return a required input that the probe lacks, or else the input that a selector awaits."""
    for failure in failures:
        is_absent = failure["side"] == "probe" and failure["reason"] == Reason.MISSING
        if is_absent and failure["step"] in scores.required_inputs:
            return failure["step"]
    return get_next_input(scores, trial)


def list_remarks(source: Comparisons, policy: Policy, trial: int) -> list[str]:
    """Return the components' remarks on the given captures, and any mismatch of positions."""
    stores = [side for side in source.sides if isinstance(side, SampleStore)]
    remarks = [
        f"The {store.captures[row].id}: {text}"
        for store in stores
        for row, texts in sorted(store.remarks.items())
        for text in texts
    ]
    for matcher in policy.output.matchers:
        pair = source.get_pairs(matcher)[[trial]]
        for name in sorted(matcher.modalities) if source.has_other_position(matcher, pair) else ():
            reference, probe = (
                side.get_positions(name)[row].decode()
                for side, row in zip(source.sides, pair[0], strict=True)
            )
            remarks.append(
                f"The reference's '{name}' is {reference}, and the probe's is {probe}, so they "
                "are not compared."
            )
    return list(dict.fromkeys(remarks))


def to_json_value(values: Array | float) -> Any:
    """Convert to Python values, with None for a float that is not finite."""
    values = np.asarray(values)
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values), values, np.array(None))
    return values.tolist()


def _select_best_trial(scores: TrialScores, decisions: TrialDecisions) -> int:
    """Prefer a trial with a score and a threshold, then by outcome, and then by margin."""
    margins = scores.llr - decisions.thresholds
    sort_keys = [np.nan_to_num(margins), OUTCOME_RANKS[decisions.outcomes], ~np.isnan(margins)]
    return int(np.lexsort(sort_keys)[-1])


def _list_trial_failures(source: Comparisons, policy: Policy, trial: int) -> list[FailureJson]:
    return [
        {"side": SIDE_NAMES[side], **failure}
        for side in SIDES
        for failure in list_failures(source, policy, trial, side)
    ]


def _collect_node_results(node_results: NodeResults, trial: int) -> Json:
    scores, details, branches = {}, {}, {}
    for node, indices, evidence in node_results:
        for position in np.flatnonzero(indices == trial):
            scores[node.name] = to_json_value(evidence.score[position])
            node_details = {
                name: to_json_value(values[position]) for name, values in evidence.details.items()
            }
            if node.kind == "selector" and (branch := int(node_details.pop("branch"))) >= 0:
                branches[node.name] = node.filter_inputs("score")[branch].name
            if node_details:
                details[node.name] = node_details
    return {"scores": scores, "details": details, "branches": branches}


def _format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
