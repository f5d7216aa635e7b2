"""The sentence that says why a trial was not decided by its score alone."""

from collections.abc import Sequence

import numpy as np

from multibio.contracts.errors import Reason
from multibio.decision.decisions import TrialDecisions
from multibio.decision.trial_scores import Outcome, TrialScores
from multibio.verification.failures import FailureJson


def explain_decision(
    scores: TrialScores, decisions: TrialDecisions, trial: int, failures: Sequence[FailureJson]
) -> str | None:
    """Return the most decisive cause, or None if the score alone decided."""
    is_undecided = decisions.outcomes[trial] == Outcome.NONE
    reason = (
        _explain_veto(failures)
        or _explain_low_quality(failures, is_undecided)
        or _explain_requirement(scores, trial, is_undecided)
        or _explain_guards(decisions, trial)
    )
    if reason:
        return reason
    if scores.conflict[trial]:
        return "The sources are in total conflict: one is certain of a match, and another of none."
    if not is_undecided:
        return None
    if name := get_next_input(scores, trial):
        cause = _explain_failed_probe(failures) or "The evidence so far is not decisive."
        return f"{cause} Add '{name}', and call again."
    return "There is too little evidence."


def get_next_input(scores: TrialScores, trial: int) -> str | None:
    return (scores.next_inputs and scores.next_inputs.names[trial]) or None


def _explain_failed_probe(failures: Sequence[FailureJson]) -> str | None:
    for failure in failures:
        if failure["side"] == "probe" and failure["reason"] != Reason.MISSING:
            return "The probe failed at '{step}': {detail}.".format_map(failure)
    return None


def _explain_low_quality(failures: Sequence[FailureJson], is_undecided: bool) -> str | None:
    for failure in failures:
        if is_undecided and "limit" in failure:
            return "Capture the {side} again: {detail}.".format_map(failure)
    return None


def _explain_veto(failures: Sequence[FailureJson]) -> str | None:
    for failure in failures:
        if failure["reason"] == Reason.VETOED:
            return "The gate '{step}' vetoes the {side}: {detail}.".format_map(failure)
    return None


def _explain_requirement(scores: TrialScores, trial: int, is_undecided: bool) -> str | None:
    for name, check in scores.required_checks.items():
        if check.outcomes[trial] == Outcome.REJECT:
            return (
                f"'{name}' is required, and does not favour a match by itself: its log-likelihood "
                f"ratio is {check.scores.calibrated_llr[trial]:.2f}, and must be above "
                f"{check.thresholds[trial]:.2f}."
            )
    for name, is_missing in scores.missing_evidence.items():
        if is_undecided and is_missing[trial]:
            return f"'{name}' is required, and gave no evidence."
    for name, check in scores.required_checks.items():
        if np.isnan(check.scores.calibrated_llr[trial]):
            return f"'{name}' is required, and the model gave it no score by itself."
        if check.scores.conflict[trial] and not scores.conflict[trial]:
            return f"'{name}' is required, and its own matchers are in total conflict."
    return None


def _explain_guards(decisions: TrialDecisions, trial: int) -> str | None:
    sentences = [
        f"The guard '{finding['guard']}' withholds {' and '.join(map(repr, finding['inputs']))}: "
        f"{finding['reason']}."
        for finding in decisions.describe_findings(trial)
    ]
    if not sentences:
        return None
    llr = decisions.remaining_llr[trial]
    threshold = decisions.remaining_thresholds[trial]
    if np.isnan(llr + threshold):
        sentences.append("Capture the samples again, or train on samples such as these.")
    else:
        sentences.append(
            f"The remaining evidence has a log-likelihood ratio of {llr:.2f}, against a threshold "
            f"of {threshold:.2f}."
        )
        if llr >= threshold and decisions.outcomes[trial] == Outcome.NONE:
            sentences.append("An accept also needs a match with all evidence included.")
    return " ".join(sentences)
