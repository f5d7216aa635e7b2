"""Score fusion in which each source is weighted by the qualities that are tied to it.

Two models are stacked by logistic regression. In one, each class's scores are Gaussian, with a mean
and a variance that depend on quality. The other, `quality_fusion`, assumes no distribution. The
result increases with each score at any quality.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.contracts.trials import Trials
from multibio.toolkit.gaussians import Gaussians, fit_gaussians
from multibio.toolkit.logistic import fit_logistic
from multibio.toolkit.quality_fusion import QualityFusion, fit_quality_fusion
from multibio.toolkit.scaling import sum_present
from multibio.toolkit.subsets import subsample_by_class, subsample_trials

KNOT_QUANTILES = np.array([0.002, 0.2, 0.4, 0.6, 0.8, 0.998])
"""The quantiles of a quality between which its effect is linear. Beyond them it is constant."""
KNOT_TRIALS_PER_CLASS = 20_000
"""The most trials from which the knots are estimated."""
RIDGE_PENALTY = 3e-4
GENUINE_PRIOR = 0.05
"""The genuine class's share of the weight in the logistic regressions."""


class TiedFusion(NamedTuple):
    """A fitted rule. It is valid state: `TiedFusion(*stored)` restores it."""

    knots: Array
    """Shaped (measures, knots)."""
    gaussians: Sequence[Any]
    """The fields of each source's `Gaussians`."""
    regression: Sequence[Array]
    """The fields of a `QualityFusion`."""
    weights: Array
    """The weights of each source's Gaussians, of the regression, and of any extra evidence."""
    offset: float

    def __call__(self, trials: Trials, scores: Array, *extra_evidence: Array) -> Array:
        """The log-likelihood ratio of each trial.

        `scores` are the trials' scores with outliers limited. `extra_evidence` is the output of
        any other rules that were stacked in the fit.
        """
        ramps, ties = _compute_ramp_features(trials, self.knots)
        llrs = _compute_llrs(self.gaussians, self.regression, scores, ramps, ties)
        terms = [*llrs, *extra_evidence]
        return sum_present(map(np.multiply, self.weights, terms, strict=True)) + self.offset


def fit_tied_fusion(
    trials: Trials, scores: Array, genuine: Array, weight: Array, *extra_evidence: Array
) -> TiedFusion:
    """Fit the rule to labelled `trials` that have qualities. See `TiedFusion.__call__`."""
    knots = _fit_knots(trials[subsample_by_class(KNOT_TRIALS_PER_CLASS, genuine)])
    ramps, ties = _compute_ramp_features(trials, knots)
    gaussians = [
        fit_gaussians(source_scores, genuine, ramps[:, is_tied])
        for source_scores, is_tied in zip(scores.T, ties, strict=True)
    ]
    regression = fit_quality_fusion(
        scores, ramps, genuine, weight, ties, RIDGE_PENALTY, GENUINE_PRIOR
    )

    llrs = _compute_llrs(gaussians, regression, scores, ramps, ties)
    terms = np.nan_to_num(np.column_stack([*llrs, *extra_evidence]))
    weights, offset = fit_logistic(
        *subsample_trials(terms, genuine, weight), RIDGE_PENALTY, GENUINE_PRIOR
    )
    return TiedFusion(knots, gaussians, regression, weights, offset)


def _compute_llrs(
    gaussians: Sequence[Any], regression: Sequence[Array], scores: Array, ramps: Array, ties: Array
) -> list[Array]:
    """The log-likelihood ratios by each source's Gaussians, and then by the regression."""
    llrs = []
    for fields, source_scores, is_tied in zip(gaussians, scores.T, ties, strict=True):
        llrs.append(Gaussians(*fields)(source_scores, ramps[:, is_tied]))
    llrs.append(QualityFusion(*regression)(scores, ramps))
    return llrs


def _compute_measures(trials: Trials) -> Array:
    """The lower of the two sides' qualities, and then their absolute difference, as rows."""
    references, probes = trials.qualities()
    return np.vstack([np.fmin(references, probes).T, np.abs(references - probes).T])


def _fit_knots(trials: Trials) -> Array:
    knots = []
    for measure in _compute_measures(trials):
        values = measure[~np.isnan(measure)]
        knots.append(np.quantile(values if len(values) else [0], KNOT_QUANTILES))
    return np.array(knots)


def _compute_ramp_features(trials: Trials, knots: Array) -> tuple[Array, Array]:
    """A piecewise linear basis, shaped (trials, ramps), and its ties, shaped (sources, ramps).

    A ramp rises by 1 between two adjacent knots of a measure. All are 0 at the median knot, and for
    a missing quality.
    """
    knot_gaps = np.diff(knots)
    measure_indices, knot_indices = np.nonzero(knot_gaps > 0)
    starts = knots[measure_indices, knot_indices, None]
    widths = knot_gaps[measure_indices, knot_indices, None]

    def evaluate_ramps(measures: Array) -> Array:
        return ((measures[measure_indices] - starts) / widths).clip(0, 1)

    medians = np.median(knots, axis=1)[:, None]
    ramps = evaluate_ramps(_compute_measures(trials)) - evaluate_ramps(medians)
    return np.nan_to_num(ramps).T, np.tile(trials.ties(), 2)[:, measure_indices]
