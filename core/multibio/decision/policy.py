"""A trained graph, with everything that turns its scores into decisions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from multibio.contracts.pooling import DEFAULT_POOLER
from multibio.contracts.sample import Array
from multibio.decision.channels import Channel, find_channels
from multibio.decision.conflict import ConflictThresholds, detect_conflicts
from multibio.decision.countermeasure import Countermeasure
from multibio.decision.gates import apply_gate
from multibio.decision.next_input import create_next_input_observer
from multibio.decision.patterns import (
    NO_MISSING_MATCHERS,
    Pattern,
    PatternScores,
    create_pattern,
    score_by_pattern,
)
from multibio.decision.single_input import RestrictedScoringPass, find_separable_inputs
from multibio.decision.sites import Site
from multibio.decision.thresholds import DEFAULT_FMRS, Thresholds
from multibio.decision.trial_scores import NextInputs, Outcome, RequiredInputCheck, TrialScores
from multibio.engine.comparisons import Comparisons
from multibio.engine.pooled_comparisons import PooledComparisons
from multibio.engine.scoring import ScoreObserver, ScoringPass
from multibio.engine.source import ScoreSource
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import list_nodes

BLOCKED_LLR_MARGIN = 0.1
"""How far the reported score of a blocked trial stays below the usual thresholds."""
REQUIRED_INPUT_FMR = 0.2
"""The maximum false match rate of a required input by itself, in case its calibration is poor."""


class Calibration(NamedTuple):
    """For one pattern, the linear map from scores to log-likelihood ratios, and thresholds."""

    slope: float
    offset: float
    thresholds: Thresholds | None

    def compute_llr(self, scores: Array) -> Array:
        return self.slope * scores + self.offset


@dataclass(frozen=True, eq=False)
class Policy:
    """`score` gives calibrated scores, and `decisions.decide_trials` turns them into decisions."""

    output: FittedNode
    calibrations: Mapping[Pattern, Calibration]
    gates: tuple[FittedNode, ...] = ()
    guards: tuple[FittedNode, ...] = ()
    conflict_thresholds: tuple[ConflictThresholds, ...] = ()
    countermeasure: Countermeasure | None = None
    pooler: str = DEFAULT_POOLER
    sites: tuple[Site, ...] = ()

    @cached_property
    def nodes(self) -> list[FittedNode]:
        """The nodes of the output and of the gates, in topological order."""
        return list_nodes([self.output, *self.gates])

    @cached_property
    def channels(self) -> list[Channel]:
        return find_channels(list_nodes([self.output, *self.gates, *self.guards]))

    @cached_property
    def full_evidence_thresholds(self) -> Thresholds:
        """The thresholds of the pattern with the fewest missing matchers."""
        patterns = sorted(self.calibrations, key=len)
        return next(filter(None, (self.calibrations[pattern].thresholds for pattern in patterns)))

    @cached_property
    def max_blocked_llr(self) -> float:
        """0, or less if the threshold of a default rate would accept that."""
        limits = [
            calibration.thresholds.get_threshold(max(DEFAULT_FMRS)) - BLOCKED_LLR_MARGIN
            for calibration in self.calibrations.values()
            if calibration.thresholds
        ]
        return min([0.0, *limits])

    def get_thresholds(self, fmr: float, comparison_count: int = 1) -> Array:
        """Return each pattern's threshold, when `comparison_count` comparisons share `fmr`.

        It is NaN if the pattern has too few training trials, and in a last entry for the index -1.
        """
        supported_fmr = max(fmr, self.full_evidence_thresholds.lowest_fmr)
        values = np.full(len(self.calibrations) + 1, np.nan)
        for index, (_, _, thresholds) in enumerate(self.calibrations.values()):
            if thresholds and thresholds.lowest_fmr <= supported_fmr:
                values[index] = thresholds.get_threshold(fmr / comparison_count)
        return values

    def score(
        self,
        source: ScoreSource,
        observer: ScoreObserver | None = None,
        required_inputs: Iterable[str] = (),
        stepwise: bool = False,
    ) -> TrialScores:
        """Score every trial of `source`, under the calibration for the evidence that it has.

        A trial is blocked unless each of `required_inputs` favours a match by itself. With
        `stepwise`, a trial has no decision while a selector awaits an input that its probe lacks.
        """
        indices = np.arange(len(source))
        next_inputs = None
        if stepwise and any(node.kind == "selector" for node in self.nodes):
            assert isinstance(source, Comparisons)
            next_inputs = NextInputs(np.full(len(source), "", object), np.zeros(len(source), bool))
            observer = create_next_input_observer(source, next_inputs, observer)
        create_pass = partial(ScoringPass, source, observer=observer)
        scores = self._score_trials(source, indices, create_pass, NO_MISSING_MATCHERS)
        scores.next_inputs = next_inputs
        if countermeasure := self.countermeasure:
            detector_scores = source.get_scores(countermeasure.source, indices)
            scores.calibrated_llr[:] = countermeasure.combine_llrs(
                scores.calibrated_llr, detector_scores
            )
        for name in required_inputs:
            scores.required_inputs.add(name)
            scores.missing_evidence[name] = self._find_missing_evidence(source, name, scores)
            if name in find_separable_inputs(self.output):
                check = self._check_required_input(source, name, indices)
                scores.required_checks[name] = check
                scores.blocked[check.outcomes != Outcome.ACCEPT] = True
        for gate in self.gates:
            assert isinstance(source, Comparisons)
            if not gate.component.enrolment_only:
                apply_gate(gate, source, scores)
        for is_missing in scores.missing_evidence.values():
            scores.blocked[is_missing] = True
        return scores

    def score_without(
        self, source: ScoreSource, input_names: Iterable[str], indices: Array
    ) -> TrialScores:
        """Score the trials at `indices` as if the inputs `input_names` were missing."""
        disabled_matchers = create_pattern(self.output.find_matchers(input_names))
        if len(disabled_matchers) == len(self.output.matchers):
            indices = indices[:0]
        return self._score_trials(source, indices, partial(ScoringPass, source), disabled_matchers)

    def score_in_pass(self, scoring: ScoringPass, indices: Array) -> TrialScores:
        """Score the trials at `indices` within the pass of a graph that contains this one."""
        create_pass = scoring.disable_matchers
        return self._calibrate_trials(scoring.source, indices, create_pass, NO_MISSING_MATCHERS)

    def score_input(
        self,
        source: ScoreSource,
        input_name: str,
        indices: Array,
        skipped_matchers: Pattern = NO_MISSING_MATCHERS,
    ) -> TrialScores:
        """Score the trials at `indices` by one input, and run none of `skipped_matchers`."""
        other_inputs = self.output.modalities - {input_name}
        disabled_matchers = create_pattern(self.output.find_matchers(other_inputs))
        create_pass = partial(RestrictedScoringPass, source, skipped_matchers=skipped_matchers)
        return self._score_trials(source, indices, create_pass, disabled_matchers)

    def compute_llrs(self, scoring: ScoringPass, group: PatternScores) -> Array:
        """Calibrate the scores, and subtract the largest deduction of each trial's sites."""
        pattern, indices, scores = group
        llrs = self.calibrations[pattern].compute_llr(scores)
        deductions: Array | float = 0.0
        for site in self.sites:
            if (curve := site.curves[list(self.calibrations).index(pattern)]) is not None:
                is_at_site = site.find_trials(self.guards, self.output, scoring, indices)
                deductions = np.maximum(deductions, is_at_site * np.interp(scores, *curve))
        return llrs - deductions

    def _score_trials(
        self,
        source: ScoreSource,
        trial_indices: Array,
        create_pass: Callable[[Pattern], ScoringPass],
        disabled_matchers: Pattern,
    ) -> TrialScores:
        scores = self._calibrate_trials(source, trial_indices, create_pass, disabled_matchers)
        if isinstance(source, PooledComparisons):
            offsets = scores.pooling_offsets = np.zeros(len(source))
            for scoring, indices in scores.scoring_passes:
                offsets[indices] = _sum_pooling_offsets(self, source, scoring, indices)
            scores.calibrated_llr += offsets
        return scores

    def _calibrate_trials(
        self,
        source: ScoreSource,
        trial_indices: Array,
        create_pass: Callable[[Pattern], ScoringPass],
        disabled_matchers: Pattern,
    ) -> TrialScores:
        """Calibrate the trials at `trial_indices`, and detect conflicts. Others get no score."""
        result = TrialScores.create_empty(len(source), self.max_blocked_llr)
        patterns = list(self.calibrations)
        pending = [(disabled_matchers, trial_indices)] if len(trial_indices) else []
        while pending:
            disabled_matchers, pending_indices = pending.pop()
            scoring = create_pass(disabled_matchers)
            for group in score_by_pattern(self.output, scoring, pending_indices):
                pattern, indices, _ = group
                if pattern in self.calibrations:
                    result.calibrated_llr[indices] = self.compute_llrs(scoring, group)
                    result.pattern_indices[indices] = patterns.index(pattern)
                    conflict = detect_conflicts(self.conflict_thresholds, scoring, indices)
                    result.conflict[indices] = result.blocked[indices] = conflict
                    if self.guards or isinstance(source, PooledComparisons):
                        result.scoring_passes.append((scoring, indices))
                elif supersets := [calibrated for calibrated in patterns if calibrated > pattern]:
                    pending.append((min(supersets, key=len), indices))
        return result

    def _find_missing_evidence(
        self, source: ScoreSource, input_name: str, scores: TrialScores
    ) -> Array:
        """Return where no matcher of an input has a score. It runs any that were skipped."""
        is_missing = np.ones(len(source), bool)
        for pattern_index, pattern in enumerate(self.calibrations):
            indices = np.flatnonzero(scores.pattern_indices == pattern_index)
            for matcher in self.output.find_matchers([input_name]):
                if len(indices) and matcher.spec_hash not in pattern:
                    is_missing[indices] &= np.isnan(source.get_scores(matcher, indices))
        return is_missing

    def _check_required_input(
        self, source: ScoreSource, input_name: str, indices: Array
    ) -> RequiredInputCheck:
        """Its ratio must be above 0, and meet `REQUIRED_INPUT_FMR` where that was measured."""
        pattern_thresholds = np.full(len(self.calibrations), np.finfo(float).tiny)
        for index, (_, _, measured) in enumerate(self.calibrations.values()):
            if measured and measured.rates[0] >= REQUIRED_INPUT_FMR:
                threshold = measured.get_threshold(REQUIRED_INPUT_FMR)
                pattern_thresholds[index] = max(pattern_thresholds[index], threshold)
        scores = self.score_input(source, input_name, indices)
        thresholds = pattern_thresholds[scores.pattern_indices]
        return RequiredInputCheck(scores, thresholds, scores.apply_thresholds(thresholds))


def _sum_pooling_offsets(
    policy: Policy, source: PooledComparisons, scoring: ScoringPass, indices: Array
) -> Array:
    """Sum the offsets of the channels that have given a score.

    Beside another channel, one only ever lowers the result: the graph's rule may not be a sum, and
    a second finger must not then outweigh a face that does not match.
    """
    offsets = np.full((len(source.channels), len(indices)), np.nan)
    for channel_offsets, channel in zip(offsets, source.channels, strict=True):
        for matcher in policy.output.find_matchers(channel.inputs):
            has_scored = scoring.has_scored(matcher, indices)
            np.copyto(channel_offsets, channel.offsets[indices], where=has_scored)
    is_alone = (~np.isnan(offsets)).sum(axis=0) == 1
    return np.nansum(np.where(is_alone, offsets, np.minimum(offsets, 0)), axis=0)
