"""Fitting a policy on held-out scores, from graph copies that saw neither subject of a trial."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from multibio.contracts.errors import TrainingError
from multibio.contracts.sample import Array
from multibio.contracts.trials import REFERENCE, has_equal_values
from multibio.decision.conflict import ConflictThresholds, find_fused_sources
from multibio.decision.guard_training import fit_guards
from multibio.decision.patterns import NO_MISSING_MATCHERS, Pattern, PatternScores, score_by_pattern
from multibio.decision.policy import Calibration, Policy
from multibio.decision.thresholds import Thresholds, fit_thresholds, tighten_thresholds
from multibio.engine.cross_fitting import Trainer
from multibio.engine.sample_training import SampleTrainer
from multibio.engine.scoring import ScoringPass
from multibio.engine.source import ScoreSource
from multibio.graphs.graph import GraphGuard, Node
from multibio.metrics.intervals import Bootstrap
from multibio.metrics.rates import Roc
from multibio.toolkit.concurrency import map_concurrently
from multibio.toolkit.logistic import fit_line


class TrainedPolicy(NamedTuple):
    """A policy, and its errors on held-out subjects."""

    policy: Policy
    roc: Roc
    """Of every trial, with whatever evidence it had."""
    full_evidence_roc: Roc
    """Of the pattern with the fewest missing matchers."""


class DevTrials(NamedTuple):
    """The trials of a `dev` split, which set the thresholds and nothing else."""

    name: str
    source: ScoreSource
    genuine: Array
    pairs: Array
    bootstrap: Bootstrap


def train_policy(
    output: Node,
    trainer: Trainer,
    patterns: Iterable[Pattern],
    gates: Iterable[Node] = (),
    guards: Iterable[GraphGuard] = (),
    thresholds: bool = True,
    strata: Array | None = None,
) -> TrainedPolicy:
    """Fit the graph of `output`, and calibrate it for `patterns` and those that occur in training.

    With `thresholds=False`, the policy can score trials and not decide them. With each sample's
    stratum number in `strata`, the thresholds also hold within each stratum.
    """
    fitted_output = trainer.fit(output).final
    observed_scores = _compute_held_out_scores(output, trainer, NO_MISSING_MATCHERS)
    calibrations = {}
    held_out_llrs = {}
    for pattern in dict.fromkeys([*patterns, *observed_scores]):
        pattern_scores = observed_scores
        if pattern:
            pattern_scores = _compute_held_out_scores(output, trainer, pattern)
        if pattern not in pattern_scores:
            continue
        if line := fit_line(pattern_scores[pattern], trainer.genuine):
            calibration = Calibration(*line, None)
            llrs = held_out_llrs[pattern] = calibration.compute_llr(pattern_scores[pattern])
            if thresholds:
                calibration = Calibration(*line, _fit_stratified_thresholds(llrs, trainer, strata))
            calibrations[pattern] = calibration
    if not calibrations:
        trainer.require_samples(fitted_output)
        raise TrainingError(
            f"{trainer.name}: training needs both genuine and impostor trials with scores"
        )

    policy = Policy(
        fitted_output,
        calibrations,
        gates=tuple(trainer.fit(gate).final for gate in gates),
        conflict_thresholds=_fit_conflict_thresholds(output, trainer),
    )
    if guards:
        assert isinstance(trainer, SampleTrainer)
        policy = replace(policy, guards=fit_guards(guards, policy, trainer, held_out_llrs))

    observed_llrs = np.full(len(trainer.genuine), np.nan)
    for pattern in observed_scores.keys() & held_out_llrs.keys():
        np.copyto(observed_llrs, held_out_llrs[pattern], where=~np.isnan(observed_scores[pattern]))
    return _summarize_training(policy, observed_llrs, held_out_llrs, trainer.genuine)


def refit_thresholds(policy: Policy, dev: DevTrials, strata: Array | None = None) -> TrainedPolicy:
    """Return `policy` with thresholds from `dev`. A pattern that `dev` cannot show gets none."""
    calibrations = {}
    dev_llrs = {}
    for pattern, calibration in policy.calibrations.items():
        llrs = compute_pattern_llrs(policy, dev.source, pattern)
        thresholds = None
        if not np.isnan(llrs[~dev.genuine]).all():
            dev_llrs[pattern] = llrs
            thresholds = _fit_stratified_thresholds(llrs, dev, strata)
        calibrations[pattern] = calibration._replace(thresholds=thresholds)
    if not dev_llrs:
        raise TrainingError(f"{dev.name}: no impostor trial of the dev split has a score")
    observed_llrs = policy.score(dev.source).calibrated_llr
    refitted_policy = replace(policy, calibrations=calibrations)
    return _summarize_training(refitted_policy, observed_llrs, dev_llrs, dev.genuine)


def compute_pattern_llrs(policy: Policy, source: ScoreSource, pattern: Pattern) -> Array:
    """Return the ratios without the matchers of `pattern`, and NaN where others are missing too."""
    llrs = np.full(len(source), np.nan)
    scoring = ScoringPass(source, pattern)
    for group in score_by_pattern(policy.output, scoring, np.arange(len(source))):
        if group.pattern == pattern:
            llrs[group.indices] = policy.compute_llrs(scoring, group)
    return llrs


def describe_fitted_nodes(nodes: Iterable[Node], policy: Policy) -> dict[str, Any]:
    """Return each fitted component's non-empty `describe`, by its name in `nodes`."""
    components = {node.spec_hash: node.component for node in (*policy.nodes, *policy.guards)}
    descriptions = {}
    for node in nodes:
        component = components.get(node.spec_hash)
        if component and (description := component.describe()):
            descriptions[node.name] = dict(description)
    return descriptions


def _compute_held_out_scores(
    output: Node, trainer: Trainer, disabled_matchers: Pattern
) -> dict[Pattern, Array]:
    """Return, for each pattern that occurs, its trials' scores and NaN for the other trials."""
    fold_copies = trainer.fit(output).fold_copies

    def score_part(index: int) -> list[PatternScores]:
        part = trainer.parts[index]
        scoring = ScoringPass(part, disabled_matchers)
        return list(score_by_pattern(fold_copies[index], scoring, np.arange(len(part))))

    part_groups = map_concurrently(score_part, range(len(trainer.parts)))
    scores: dict[Pattern, Array] = defaultdict(lambda: np.full(len(trainer.genuine), np.nan))
    start = 0
    for part, groups in zip(trainer.parts, part_groups, strict=True):
        for group in groups:
            scores[group.pattern][start + group.indices] = group.scores
        start += len(part)
    return dict(scores)


def _fit_stratified_thresholds(
    llrs: Array, trials: Trainer | DevTrials, strata: Array | None
) -> Thresholds:
    pooled = fit_thresholds(llrs, trials.genuine, trials.pairs, trials.bootstrap)
    if strata is None:
        return pooled
    is_within_stratum = has_equal_values(strata, trials.pairs)
    trial_strata = np.where(is_within_stratum, strata[trials.pairs[:, REFERENCE]], -1)
    is_scored_impostor = ~trials.genuine & ~np.isnan(llrs)
    stratum_rocs = [
        Roc(np.where(trial_strata == stratum, llrs, np.nan), trials.genuine)
        for stratum in np.unique(trial_strata[is_scored_impostor & is_within_stratum])
    ]
    return tighten_thresholds(pooled, stratum_rocs)


def _fit_conflict_thresholds(output: Node, trainer: Trainer) -> tuple[ConflictThresholds, ...]:
    return tuple(
        ConflictThresholds.from_calibration(trainer.fit(source).final, *line)
        for source in find_fused_sources(output)
        if (line := fit_line(trainer.compute_held_out_scores(source), trainer.genuine))
    )


def _summarize_training(
    policy: Policy, observed_llrs: Array, llrs_by_pattern: Mapping[Pattern, Array], genuine: Array
) -> TrainedPolicy:
    full_evidence_llrs = llrs_by_pattern[min(llrs_by_pattern, key=len)]
    return TrainedPolicy(policy, Roc(observed_llrs, genuine), Roc(full_evidence_llrs, genuine))
