"""The SVM on the likelihood ratio: Vatsa, Singh, Noore and Ross (2010), Eq. 5."""

from typing import NamedTuple

import numpy as np

from multibio import Array
from multibio.toolkit.curves import build_curve, evaluate_curve
from multibio.toolkit.scaling import (
    clip_extreme_scores,
    compute_min_max_scale,
    compute_quantile,
    drop_missing,
)
from multibio.toolkit.subsets import subsample_trials
from multibio.toolkit.svm import RbfMachine, fit_nu_svm

TRAINING_TRIALS_PER_CLASS = 400
KNOT_COUNT = 129
"""The points at which the SVM is tabulated, between the two classes' medians."""


class DecisionFunction(NamedTuple):
    """The SVM on log R, and a monotone curve that follows it. It is valid state."""

    machine: RbfMachine
    input_range: float
    """The range of log R in training, by which the machine's input is divided."""
    curve: Array

    def evaluate(self, log_ratios: Array, monotone: bool) -> Array:
        """Each trial's decision value: by `curve` if `monotone`, else by `machine`."""
        if monotone:
            return evaluate_curve(self.curve, log_ratios)
        values = RbfMachine(*self.machine).decide(log_ratios[:, None] / self.input_range)
        return np.where(np.isnan(log_ratios), np.nan, values)


def fit_decision_function(
    log_ratios: Array, genuine: Array, weight: Array, gamma: float
) -> DecisionFunction:
    """Train the SVM on the trials' log-likelihood ratios."""
    log_ratios = clip_extreme_scores(log_ratios, genuine)
    log_ratios, genuine, weight = drop_missing(log_ratios, genuine, weight)
    _, input_range = compute_min_max_scale(log_ratios)
    features, genuine, weight = subsample_trials(
        log_ratios[:, None] / input_range, genuine, weight, TRAINING_TRIALS_PER_CLASS
    )
    machine = fit_nu_svm(features, genuine, gamma, weight)

    impostor_median = compute_quantile(features[~genuine, 0], weight[~genuine], 0.5)
    genuine_median = compute_quantile(features[genuine, 0], weight[genuine], 0.5)
    knots, values = _fit_monotone_curve(machine, float(impostor_median), float(genuine_median))
    return DecisionFunction(machine, input_range, np.array([knots * input_range, values]))


def _fit_monotone_curve(machine: RbfMachine, low: float, high: float) -> Array:
    """The decision value where it increases through the margin, extrapolated linearly.

    Further out an RBF machine levels off and decays to its bias, which would rank a perfect match
    below a fair one.
    """
    knots = np.linspace(low, high, KNOT_COUNT)
    values = machine.decide(knots[:, None])
    is_within_margin = np.abs(values[1:] + values[:-1]) / 2 < 1
    is_usable_segment = (np.diff(values) > 1e-9) & is_within_margin
    if high <= low or not is_usable_segment.any():
        return build_curve(knots[:1], np.zeros(1), left_slope=1, right_slope=1)
    runs = np.split(np.arange(KNOT_COUNT), np.flatnonzero(~is_usable_segment) + 1)
    best_run = max(runs, key=lambda run: np.ptp(values[run]))
    slope = np.ptp(values[best_run]) / np.ptp(knots[best_run])
    return build_curve(knots[best_run], values[best_run], slope, slope)
