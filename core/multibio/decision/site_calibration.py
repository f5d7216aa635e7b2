"""Revising a trained policy on a site's trials. Its graph, cohorts and gates stay as they are."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from multibio.contracts.guards import Guard
from multibio.contracts.sample import Array
from multibio.decision.guard_adaptation import GuardAdapter, PerturbationCache
from multibio.decision.patterns import Pattern, create_pattern
from multibio.decision.policy import Policy
from multibio.decision.site_evidence import (
    SiteTrials,
    estimate_offset,
    resample_mean,
    revise_thresholds,
)
from multibio.decision.sites import Site
from multibio.decision.thresholds import CONFIDENCE_LEVEL, Thresholds
from multibio.decision.training import compute_pattern_llrs
from multibio.engine.cross_fitting import TrainingSubset
from multibio.engine.sample_training import SampleTrainer
from multibio.graphs.fitted import FittedNode
from multibio.io.files import hash_repr
from multibio.metrics.intervals import Bootstrap

MAX_WITHHELD_GENUINE_SHARE = 0.025
"""An input's guards learn a site that shows them to withhold more of its genuine trials."""
CURVE_END_FMR = 1e-30
"""A curve's last point, up to which it follows the extrapolation of the thresholds."""

type PatternLlrs = Mapping[Pattern, Array]


def score_patterns(policy: Policy, trainer: SampleTrainer) -> dict[Pattern, Array]:
    """Return the ratios of the trainer's trials under each pattern that has thresholds."""
    return {
        pattern: np.concatenate(
            [compute_pattern_llrs(policy, part, pattern) for part in trainer.parts]
        )
        for pattern, calibration in policy.calibrations.items()
        if calibration.thresholds
    }


@dataclass(frozen=True, eq=False)
class SiteCalibrator:
    """Each array has a value for each trial of `trainer`, except `strata`."""

    policy: Policy
    fmr: float
    trainer: SampleTrainer
    llrs: PatternLlrs
    """The ratios of `policy`, for the patterns of which the site has enough trials."""
    withheld_masks: Mapping[frozenset[str], Array]
    """By a guard's inputs, where `policy` withholds their evidence."""
    strata: Array | None
    """Each sample's stratum number, if the thresholds must also hold within strata."""
    may_loosen: bool
    _perturbation_cache: PerturbationCache = field(default_factory=dict)

    def fit_policy(self, subset: TrainingSubset) -> Policy:
        """Return the policy as revised on the trials of `subset`."""
        policy = self.policy
        guards = [guard for guard in policy.guards if self._needs_adaptation(guard, subset)]
        input_names = [name for guard in guards for name in guard.modalities]
        matchers = create_pattern(policy.output.find_matchers(input_names))
        site_patterns = [pattern for pattern in policy.calibrations if matchers - pattern]

        familiar_llrs = {key: llrs for key, llrs in self.llrs.items() if key not in site_patterns}
        calibrations = dict(policy.calibrations)
        # With sites, the ratios and thresholds also serve conditions that these trials lack.
        may_loosen = self.may_loosen and not policy.sites
        revisions = self._revise_patterns(policy, familiar_llrs, subset, may_loosen)
        for pattern, thresholds in revisions.items():
            offset = 0.0
            if pattern in familiar_llrs and not policy.sites:
                offset = min(
                    estimate_offset(self._select_trials(familiar_llrs[pattern], subset)),
                    self._measure_loosening(calibrations[pattern].thresholds, thresholds),
                )
            calibrations[pattern] = calibrations[pattern]._replace(
                offset=calibrations[pattern].offset + offset,
                thresholds=thresholds._replace(values=thresholds.values + offset),
            )
        policy = replace(policy, calibrations=calibrations)
        return self._add_site(policy, guards, site_patterns, subset) if guards else policy

    def _measure_loosening(self, stored: Thresholds | None, revised: Thresholds) -> float:
        """Return by how much the site has lowered the threshold, or 0.

        A larger offset would loosen the limits at a fixed ratio, such as those of a required input
        and of enrolment, beyond what the site's impostors show.
        """
        assert stored is not None
        return max(stored.get_threshold(self.fmr) - revised.get_threshold(self.fmr), 0.0)

    @cached_property
    def _unnormalized_llrs(self) -> PatternLlrs:
        return score_patterns(replace(self.policy, sites=()), self.trainer)

    def _needs_adaptation(self, guard: FittedNode, subset: TrainingSubset) -> bool:
        if type(guard.component).adapt is Guard.adapt:
            return False
        trainer = self.trainer
        has_inputs = trainer.samples.has_inputs(guard)[trainer.pairs].all(axis=1)
        mask = subset.trial_mask & trainer.genuine & has_inputs
        is_withheld = self.withheld_masks[guard.modalities][mask]
        bootstrap = Bootstrap(trainer.subjects, subset.rows)
        shares = resample_mean(is_withheld, trainer.pairs[mask], bootstrap)
        return bool(np.quantile(shares, 1 - CONFIDENCE_LEVEL) > MAX_WITHHELD_GENUINE_SHARE)

    def _add_site(
        self,
        policy: Policy,
        guards: list[FittedNode],
        patterns: list[Pattern],
        subset: TrainingSubset,
    ) -> Policy:
        """Adapt `guards`, and deduct from the site's scores until the thresholds hold there."""
        llrs = {key: self._unnormalized_llrs[key] for key in patterns if key in self.llrs}
        revisions = self._revise_patterns(policy, llrs, subset, may_loosen=False)
        curves: list[Array | None] = []
        llr_curves = {}
        for pattern, (slope, offset, thresholds) in policy.calibrations.items():
            if pattern not in patterns or thresholds is None:
                curves.append(None)
                continue
            site_values, deductions = _fit_deductions(thresholds, revisions[pattern])
            curves.append(np.array([(site_values - offset) / slope, deductions]))
            llr_curves[pattern] = site_values, deductions

        adapted_guards = {}
        domains = {}
        for guard in guards if llrs else ():
            state = GuardAdapter(
                guard, policy, self.trainer, llrs, subset, llr_curves, self._perturbation_cache
            ).adapt_state()
            if state is not None:
                adapted_guards[guard] = replace(
                    guard,
                    component=guard.component.with_state(state),
                    training_hash=hash_repr(guard.training_hash, subset.key),
                    snapshot=None,
                )
                site_count = sum(guard.spec_hash in site.domains for site in policy.sites)
                domains[guard.spec_hash] = site_count + 1
        new_guards = tuple(adapted_guards.get(guard, guard) for guard in policy.guards)
        return replace(policy, guards=new_guards, sites=(*policy.sites, Site(domains, curves)))

    def _select_trials(self, llrs: Array, subset: TrainingSubset) -> SiteTrials:
        trainer = self.trainer
        bootstrap = Bootstrap(trainer.subjects, subset.rows)
        trials = SiteTrials(llrs, trainer.genuine, trainer.pairs, bootstrap)
        return trials.select_trials(subset.trial_mask & ~np.isnan(llrs))

    def _revise_patterns(
        self, policy: Policy, llrs: PatternLlrs, subset: TrainingSubset, may_loosen: bool
    ) -> dict[Pattern, Thresholds]:
        """Return every pattern's thresholds.

        Those without `llrs` rise as much as any that shares a matcher, whose inflated impostor
        scores add as much evidence beside other inputs.
        """
        stored = {
            key: item.thresholds for key, item in policy.calibrations.items() if item.thresholds
        }
        tables = {key: _tabulate_thresholds(item, self.fmr) for key, item in stored.items()}
        revisions = {
            key: self._revise_in_strata(tables[key], self._select_trials(item, subset), may_loosen)
            for key, item in llrs.items()
        }
        for pattern in tables.keys() - llrs.keys():
            rates, values, _, _ = tables[pattern]
            for other in llrs:
                if create_pattern(policy.output.matchers) - pattern - other:
                    increases = _list_values(revisions[other], rates) - _list_values(
                        tables[other], rates
                    )
                    values = np.maximum(values, tables[pattern].values + increases)
            revisions[pattern] = tables[pattern]._replace(values=np.maximum.accumulate(values))
        return {
            key: stored[key] if np.array_equal(item.values, tables[key].values) else item
            for key, item in revisions.items()
        }

    def _revise_in_strata(
        self, thresholds: Thresholds, trials: SiteTrials, may_loosen: bool
    ) -> Thresholds:
        """Return the highest thresholds that all trials, or those within one stratum, need."""
        revisions = [revise_thresholds(thresholds, trials, may_loosen)]
        if self.strata is not None:
            references, probes = self.strata[trials.pairs].T
            for stratum in np.union1d(references, probes):
                stratum_trials = trials.select_trials((references == stratum) & (probes == stratum))
                revisions.append(revise_thresholds(thresholds, stratum_trials, may_loosen))
        return thresholds._replace(
            values=np.max([revision.values for revision in revisions], axis=0),
            tail_scale=max(revision.tail_scale for revision in revisions),
        )


def _list_values(thresholds: Thresholds, rates: Array) -> Array:
    return np.maximum.accumulate([thresholds.get_threshold(rate) for rate in rates])


def _tabulate_thresholds(thresholds: Thresholds, fmr: float) -> Thresholds:
    """Fill in the extrapolations and `fmr`, so that each rate's threshold can change by itself."""
    lowest_fmr = thresholds.lowest_fmr
    rates = np.union1d(thresholds.rates, max(fmr, lowest_fmr))[::-1]
    return Thresholds(rates, _list_values(thresholds, rates), thresholds.tail_scale, lowest_fmr)


def _fit_deductions(thresholds: Thresholds, site_thresholds: Thresholds) -> tuple[Array, Array]:
    """Return the site's thresholds, and by how much each exceeds the model's for the same rate."""
    rates = np.append(site_thresholds.rates, CURVE_END_FMR)
    values, site_values = _list_values(thresholds, rates), _list_values(site_thresholds, rates)
    is_strictest = np.diff(values, append=np.inf) > 0  # of the rates that share a threshold
    return site_values[is_strictest], (site_values - values)[is_strictest]
