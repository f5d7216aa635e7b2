"""Running guards on scored trials."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from multibio.contracts.errors import PluginError, Reason
from multibio.contracts.guards import GuardTrials
from multibio.contracts.sample import Array, Json
from multibio.contracts.trials import PROBE, REFERENCE
from multibio.decision.patterns import create_pattern
from multibio.decision.policy import Policy
from multibio.decision.trial_scores import TrialScores
from multibio.engine.comparisons import Comparisons
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.extraction import SampleFailure
from multibio.engine.scoring import ScoringPass
from multibio.engine.stacking import stack_vectors
from multibio.graphs.fitted import FittedNode

TRIALS_PER_CALL = 1 << 16
"""It bounds the memory of a guard's (trials, features) matrices."""
SINGLE_SAMPLE_MARGIN_LLR = 8.0
"""A sample is reported at enrolment if a guard would withhold a match this far above threshold."""


class GuardFinding(NamedTuple):
    """The trials in which one guard withholds its input's evidence."""

    guard: FittedNode
    indices: Array
    values: Array
    """NaN where the guard failed on the probe, or gave no value."""
    limits: Array

    def describe_trial(self, trial: int) -> Json | None:
        """Return the finding for one trial as JSON values, or None if it has none."""
        positions = np.flatnonzero(self.indices == trial)
        if not len(positions):
            return None
        value = float(self.values[positions[0]])
        limit = float(self.limits[positions[0]])
        if np.isnan(value) or np.isnan(limit):
            reason = "it could not assess the samples"
        else:
            reason = (
                f"{self.guard.component.quantity} is {value:.3g}, above the limit of {limit:.3g}"
            )
        return {
            "guard": self.guard.name,
            "inputs": sorted(self.guard.modalities),
            "value": value if np.isfinite(value) else None,
            "limit": limit if np.isfinite(limit) else None,
            "reason": reason,
        }


def run_guards(
    policy: Policy, scores: TrialScores, thresholds: Array, trial_mask: Array
) -> Iterator[GuardFinding]:
    """Run the guards on the trials of `trial_mask`. A trial gets only its first finding."""
    is_pending = trial_mask & ~np.isnan(thresholds)
    for scoring, scored_indices in scores.scoring_passes:
        for guard in policy.guards:
            indices = scored_indices[is_pending[scored_indices]]
            indices = indices[_has_guarded_evidence(policy, guard, scoring, indices)]
            for start in range(0, len(indices), TRIALS_PER_CALL):
                chunk = indices[start : start + TRIALS_PER_CALL]
                finding = _run_guard(
                    guard, scoring, chunk, scores.calibrated_llr[chunk], thresholds[chunk]
                )
                if len(finding.indices):
                    is_pending[finding.indices] = False
                    yield finding


def find_withheld_without_reference(
    guard: FittedNode, outputs: Sequence[Array | SampleFailure], threshold: float
) -> Array:
    """Return, for each sample's guard output, whether it is withheld with an unknown reference."""
    has_features = np.array([not isinstance(output, SampleFailure) for output in outputs])
    is_withheld = np.zeros(len(outputs), bool)
    if has_features.any():
        probes = stack_vectors(outputs, 0)[has_features]
        score = threshold + SINGLE_SAMPLE_MARGIN_LLR
        trials = GuardTrials.of(np.full(probes.shape, np.nan), probes, score, threshold)
        values, limits = measure_trials(guard, trials)
        is_withheld[has_features] = values > limits
    return is_withheld


def measure_trials(guard: FittedNode, trials: GuardTrials) -> tuple[Array, Array]:
    """Call the guard's `measure`, and return one value and one limit per trial."""
    with wrap_component_errors(guard, "measuring"):
        values, limits = guard.component.measure(trials)
        if np.shape(values) != (len(trials),):
            raise PluginError(f"gave values of shape {np.shape(values)} for {len(trials)} trials")
        return np.asarray(values, float), np.broadcast_to(np.asarray(limits, float), len(trials))


def _has_guarded_evidence(
    policy: Policy, guard: FittedNode, scoring: ScoringPass, indices: Array
) -> Array:
    """Return where a guarded matcher has given a score, so that no skipped branch is run."""
    inspected = guard.inputs[0]
    if inspected.spec_hash in create_pattern(policy.output.matchers):
        return scoring.has_scored(inspected, indices)
    matchers = policy.output.find_matchers(guard.modalities)
    has_evidence = np.zeros(len(indices), bool)
    for matcher in matchers:
        has_evidence |= scoring.has_scored(matcher, indices)
    return has_evidence


def _run_guard(
    guard: FittedNode, scoring: ScoringPass, indices: Array, llrs: Array, thresholds: Array
) -> GuardFinding:
    """A trial is withheld unless its value is within the limit, so NaN fails safe.

    A stored template lacks the features of a guard that its model did not have. If both sides lack
    them, the guard does not apply.
    """
    source = scoring.source
    assert isinstance(source, Comparisons)
    probe_reasons = source.get_failure_reasons(guard, indices, PROBE)
    is_measurable = probe_reasons == ""
    lacks_features = probe_reasons == Reason.MISSING
    if lacks_features.any():
        reference_reasons = source.get_failure_reasons(guard, indices[lacks_features], REFERENCE)
        is_measurable[lacks_features] = reference_reasons == ""

    values = np.full(len(indices), np.nan)
    limits = np.full(len(indices), np.nan)
    if is_measurable.any():
        first_position = is_measurable.argmax()
        side_with_features = REFERENCE if lacks_features[first_position] else PROBE
        (features,), _ = source.get_outputs(guard, indices[[first_position]], side_with_features)
        trials = GuardTrials(
            llrs,
            thresholds,
            indices,
            partial(_load_features, source, guard, len(features)),
            lambda selected, number: scoring.get_scores(guard.inputs[1 + number], selected),
        )
        values[is_measurable], limits[is_measurable] = measure_trials(guard, trials[is_measurable])
    is_withheld = ~(values <= limits) & (is_measurable | ~lacks_features)
    return GuardFinding(guard, indices[is_withheld], values[is_withheld], limits[is_withheld])


def _load_features(
    source: Comparisons, guard: FittedNode, feature_count: int, indices: Array, side: int
) -> Array:
    outputs, output_indices = source.get_outputs(guard, indices, side)
    return stack_vectors(outputs, feature_count)[output_indices]
