"""The cascade, our own selector, after Wald's sequential probability ratio test.

Wald's bounds hold for true likelihood ratios, and fitted ones are least accurate in the tails. So
each stage takes its bounds from the tails of its own training evidence.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from multibio import Array, Evidence, Selector, State, Trials
from multibio.toolkit.linear import LinearFusion, fit_linear
from multibio.toolkit.logistic import fit_logistic
from multibio.toolkit.scaling import compress_low_outliers, compute_outlier_bounds
from multibio.toolkit.subsets import subsample_trials
from multibio_cascade.bounds import estimate_upper_bound

RIDGE_PENALTY = 1e-3
GENUINE_PRIOR = 0.01
"""The genuine class's share of the weight in each stage's logistic regression."""


class Stage(NamedTuple):
    """The log-likelihood ratio of the sources so far, and the bounds at which it ends a trial."""

    fusion: LinearFusion
    reject_bound: float
    accept_bound: float


class Cascade(Selector):
    """Runs its sources in the order given, cheapest first, until the evidence is decisive.

    A trial's branch is the last source that gave it a score. If the trial is undecided then, and
    the probe lacks a later source's input, the decision asks for that input.
    """

    false_accepts: float = Field(1e-5, gt=0, lt=1)
    """The share of impostor trials that may stop early as genuine. Keep it well below your FMR."""
    false_rejects: float = Field(1e-3, gt=0, lt=1)
    """The share of genuine trials that may stop early as impostors."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        outlier_bounds = compute_outlier_bounds(trials.scores, genuine, weight)
        scores = compress_low_outliers(trials.scores, outlier_bounds)
        early_exit_count = max(trials.sources - 1, 1)
        stages = [
            self._fit_stage(scores[:, : source + 1], genuine, weight, early_exit_count)
            for source in range(trials.sources)
        ]
        return {"fences": outlier_bounds, "stages": stages}

    def select(self, trials: Trials) -> Evidence:
        outlier_bounds = self.state["fences"]
        scores = np.full((len(trials), trials.sources), np.nan)
        llrs = np.full(len(trials), np.nan)
        branches = np.full(len(trials), -1)
        is_undecided = np.ones(len(trials), bool)
        for source, (fusion, reject_bound, accept_bound) in enumerate(self.state["stages"]):
            new_scores = trials[is_undecided].score(source)
            scores[is_undecided, source] = compress_low_outliers(new_scores, outlier_bounds[source])
            has_score = ~np.isnan(scores[:, source])
            stage_llrs = LinearFusion(*fusion)(scores[has_score, : source + 1])
            llrs[has_score] = stage_llrs
            branches[has_score] = source
            is_undecided[has_score] = (reject_bound < stage_llrs) & (stage_llrs < accept_bound)
            if not is_undecided.any():
                break
        return Evidence(llrs, {"branch": branches, "undecided": is_undecided})

    def describe(self) -> Mapping[str, Any]:
        early_stages = [Stage(*stored) for stored in self.state["stages"][:-1]]
        return {
            "reject_below": [round(stage.reject_bound, 2) for stage in early_stages],
            "accept_above": [round(stage.accept_bound, 2) for stage in early_stages],
        }

    def _fit_stage(
        self, scores: Array, genuine: Array, weight: Array, early_exit_count: int
    ) -> Stage:
        """Fit a stage on the sources so far. The early exits share each error rate equally."""
        fit_regression = partial(fit_logistic, ridge=RIDGE_PENALTY, prior=GENUINE_PRIOR)
        fusion = fit_linear(*subsample_trials(scores, genuine, weight), fit_regression)
        terms = fusion.compute_terms(scores)
        false_reject_rate = self.false_rejects / early_exit_count
        false_accept_rate = self.false_accepts / early_exit_count
        lower = -estimate_upper_bound(-terms[genuine], weight[genuine], false_reject_rate)
        upper = estimate_upper_bound(terms[~genuine], weight[~genuine], false_accept_rate)
        return Stage(fusion, min(lower + fusion.offset, 0.0), max(upper + fusion.offset, 0.0))
