"""The record of a decision: its time, model and samples, and each step from the last node's score.

A step holds its operands, so repeating its arithmetic gives its `score` bit for bit.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from math import isfinite, nan
from typing import Any

from multibio.contracts.sample import Json
from multibio.contracts.trials import PROBE, REFERENCE
from multibio.decision.decisions import TrialDecisions
from multibio.decision.patterns import NO_MISSING_MATCHERS, Pattern
from multibio.decision.policy import Policy
from multibio.decision.trial_scores import Outcome, TrialScores
from multibio.engine.comparisons import Comparisons
from multibio.engine.samples import SampleStore
from multibio.graphs.packages import read_core_version
from multibio.io.text import MISSING_VALUE, Block, format_short_percent
from multibio.storage.stored_node import StoredNode
from multibio.verification.input_evidence import NodeResults


def describe_model(graph_name: str, content: bytes, nodes: Sequence[StoredNode]) -> Json:
    """Return a record's `model`. A plugin file has its content hash in place of a version."""
    packages = filter(None, (node.get("package") for node in nodes))
    releases = {(package["name"], package["version"] or package["hash"]) for package in packages}
    return {
        "graph": graph_name,
        "sha256": sha256(content).hexdigest(),
        "multibio": read_core_version(),
        "packages": [{"name": name, "version": version} for name, version in sorted(releases)],
    }


@dataclass(frozen=True, eq=False)
class DecidingTrial:
    """The trial at `index`, which decided a verification or an identification."""

    policy: Policy
    source: Comparisons
    node_results: NodeResults
    scores: TrialScores
    decisions: TrialDecisions
    index: int

    def build_record(
        self, model: Json, claimed_subject: str | None, rate: float, comparison_count: int
    ) -> Json:
        """`model` is from `describe_model`, and `comparison_count` comparisons share `rate`."""
        node_scores = {
            node.spec_hash: float(evidence.score[position])
            for node, indices, evidence in self.node_results
            for position in (indices == self.index).nonzero()[0]
        }
        steps = [
            *self._iter_ratio_steps(node_scores.get(self.policy.output.spec_hash, nan)),
            *self._iter_cap_steps(),
            *self._iter_decision_steps(rate, comparison_count),
        ]
        return {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "model": deepcopy(model),
            "claimed_subject": claimed_subject,
            "best_pairs": self._describe_best_pairs(node_scores),
            "steps": steps,
        }

    @property
    def _pattern(self) -> Pattern:
        pattern_index = self.scores.pattern_indices[self.index]
        patterns = list(self.policy.calibrations)
        return NO_MISSING_MATCHERS if pattern_index < 0 else patterns[pattern_index]

    def _describe_best_pairs(self, node_scores: dict[str, float]) -> list[Json]:
        """In an attempt, each input may have its own pair of samples."""
        inputs_by_pair: dict[tuple[int, ...], set[str]] = {}
        for matcher in self.policy.output.matchers:
            has_score = isfinite(node_scores.get(matcher.spec_hash, nan))
            if has_score and matcher.spec_hash not in self._pattern:
                pair = tuple(self.source.get_pairs(matcher)[self.index].tolist())
                inputs_by_pair.setdefault(pair, set()).update(matcher.modalities)
        references, probes = self.source.sides
        is_enrolled = not isinstance(references, SampleStore)
        return [
            {
                "inputs": sorted(input_names),
                "subject": references.ids[pair[REFERENCE]] if is_enrolled else None,
                "reference": references.get_content_hash(pair[REFERENCE]),
                "probe": probes.get_content_hash(pair[PROBE]),
            }
            for pair, input_names in inputs_by_pair.items()
        ]

    def _iter_ratio_steps(self, node_score: float) -> Iterator[Json]:
        output = self.policy.output
        yield _create_step("node", node_score, node=output.name)
        if self.scores.pattern_indices[self.index] < 0:
            if isfinite(node_score):
                yield _create_step("no calibration", nan)
            return
        calibration = self.policy.calibrations[self._pattern]
        calibrated_llr = calibration.slope * node_score + calibration.offset
        yield _create_step(
            "calibration",
            calibrated_llr,
            missing_matchers=[
                matcher.name for matcher in output.matchers if matcher.spec_hash in self._pattern
            ],
            slope=calibration.slope,
            offset=calibration.offset,
        )
        llr = self.scores.calibrated_llr[self.index]
        offsets = self.scores.pooling_offsets
        if self.policy.sites:
            site_llr = llr if offsets is None else llr - offsets[self.index]
            yield _create_step("site", site_llr, deduction=round(calibrated_llr - site_llr, 9))
        if offsets is not None:
            yield _create_step("pooling", llr, offset=offsets[self.index])

    def _iter_cap_steps(self) -> Iterator[Json]:
        """Yield a step for each cause that blocks an accept."""
        scores, index = self.scores, self.index
        causes: list[Json] = [{"cause": "conflict", "name": None}] if scores.conflict[index] else []
        for name, is_missing in scores.missing_evidence.items():
            check = scores.required_checks.get(name)
            if check and check.outcomes[index] != Outcome.ACCEPT:
                own_evidence = {
                    "input_score": check.scores.calibrated_llr[index],
                    "input_threshold": round(check.thresholds[index], 9),
                    "input_decision": Outcome(check.outcomes[index]).label,
                }
                causes.append({"cause": "required input", "name": name, **own_evidence})
            elif is_missing[index]:
                cause = "required input" if name in scores.required_inputs else "gate"
                causes.append({"cause": cause, "name": name})
        capped_llr = min(scores.calibrated_llr[index], scores.max_blocked_llr)  # NaN stays NaN
        for fields in causes:
            yield _create_step("cap", capped_llr, **fields, limit=scores.max_blocked_llr)
        for name, is_vetoed in scores.vetoes.items():
            if is_vetoed[index]:
                yield _create_step("veto", nan, gate=name)

    def _iter_decision_steps(self, rate: float, comparison_count: int) -> Iterator[Json]:
        """Yield the steps that change the decision, and not the score."""
        scores, decisions, index = self.scores, self.decisions, self.index
        llr = scores.llr[index]
        if scores.next_inputs and scores.next_inputs.is_awaited[index]:
            yield _create_step("next input", llr, input=scores.next_inputs.names[index])
        yield _create_step(
            "threshold",
            llr,
            threshold=decisions.thresholds[index],
            rate=rate,
            comparison_count=comparison_count,
            decision=Outcome(scores.apply_thresholds(decisions.thresholds)[index]).label,
        )
        findings = decisions.describe_findings(index)
        for finding in findings:
            yield _create_step("guard", llr, **finding)
        if findings:
            yield _create_step(
                "remaining evidence",
                llr,
                remaining_score=decisions.remaining_llr[index],
                remaining_threshold=decisions.remaining_thresholds[index],
                decision=Outcome(decisions.outcomes[index]).label,
            )


def _create_step(kind: str, score: float, **fields: Any) -> Json:
    step = {"step": kind, **fields, "score": score}
    for key, value in step.items():
        if isinstance(value, float):
            step[key] = float(value) if isfinite(value) else None
    return step


def summarize_record(record: Json) -> list[Block]:
    """Return a table of the steps, and a line for each enrolled sample that scored best."""
    steps = record.get("steps")
    if not steps or steps[0]["score"] is None:
        return []
    rows = [[step["step"], format_llr(step["score"]), _format_step(step)] for step in steps]
    enrolled_samples = [
        f"Best enrolled sample of {pair['subject']!r} ({', '.join(pair['inputs'])}): "
        f"{pair['reference']}"
        for pair in record["best_pairs"]
        if pair["subject"] is not None
    ]
    return [[["Step", "Score", ""], *rows], *enrolled_samples]


def format_llr(llr: float | None) -> str:
    return MISSING_VALUE if llr is None else f"{llr:.2f}"


def _format_step(step: Json) -> str:
    match step["step"]:
        case "calibration":
            text = f"slope {step['slope']:.3g}, offset {step['offset']:.3g}"
            missing_names = ", ".join(step["missing_matchers"])
            return f"{text}, without {missing_names}" if missing_names else text
        case "pooling":
            return f"offset {step['offset']:.3g}"
        case "cap":
            return f"{step['cause']} {step['name'] or ''}".strip()
        case "threshold":
            text = f"{format_llr(step['threshold'])} for {format_short_percent(step['rate'])}"
            if step["comparison_count"] > 1:
                text += f" over {step['comparison_count']:,} comparisons"
            return f"{text}: {step['decision']}"
        case "remaining evidence" if step["remaining_score"] is not None:
            return (
                f"{format_llr(step['remaining_score'])} against "
                f"{format_llr(step['remaining_threshold'])}: {step['decision']}"
            )
    return next(
        (step[key] for key in ("node", "gate", "guard", "input", "decision") if key in step), ""
    )
