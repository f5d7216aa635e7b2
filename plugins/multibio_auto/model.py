"""From score features to one log-likelihood ratio (LLR), for a given normalisation and rule."""

from typing import Any, NamedTuple

import numpy as np

from multibio import Array
from multibio.toolkit.logistic import fit_logistic
from multibio.toolkit.logs import softplus
from multibio.toolkit.scaling import compute_quantile, sum_present
from multibio.toolkit.subsets import require_both_classes
from multibio_auto.features import (
    FEATURE_COUNT,
    MEAN_CENTRED,
    NEG_LOG_FMR,
    SCORE,
    T_NORM,
    TOP_MEAN_CENTRED,
    TOP_T_NORM,
    TOP_Z_NORM,
    Z_NORM,
)

RIDGE_PENALTY = 3e-4
GENUINE_PRIOR = 0.01
"""The genuine class's share of the weight in every logistic regression."""
LINEAR, FLOORED = 0, 1
"""The rows of a source's LLRs: without a floor, and with one."""
SLOPE_BELOW_FLOOR = 0.01
"""Above zero, so that scores there keep their order."""
SLOPE_ABOVE_SPOOF_LIMIT = 1e-3
"""Above zero, so that scores there keep their order."""
BAD_CAPTURE_IMPOSTOR_QUANTILE = 0.8
"""A genuine trial that scores below this quantile counts as a bad capture, as few others do."""

NORMALIZATIONS: dict[str, list[tuple[int, ...]]] = {
    "rivals": [(TOP_Z_NORM, TOP_T_NORM), (TOP_MEAN_CENTRED,)],
    "s-norm": [(Z_NORM, T_NORM), (MEAN_CENTRED,)],
    "mix": [(feature,) for feature in range(FEATURE_COUNT)],
    "none": [(SCORE,), (NEG_LOG_FMR,)],
}
"""The inputs of a source's logistic regression, each a sum of features. The first normalisation is
the default."""

RULES = {
    "product": (1, 0, 0),
    "blend": (1 / 3, 1 / 3, 1 / 3),
    "weighted": (0, 1, 0),
    "linear": (0, 0, 1),
}
"""Each rule as a mixture of three base rules: the sum of floored LLRs, their weighted sum, and the
weighted sum of LLRs without floors. The first rule is the default."""


class TrainingSet(NamedTuple):
    """Training trials. The last axis of `values` runs over them."""

    values: Array
    genuine: Array
    weight: Array

    def select_trials(self, selection: Array) -> TrainingSet:
        """The trials that `selection`, a mask or indices, selects."""
        return TrainingSet(
            self.values[..., selection], self.genuine[selection], self.weight[selection]
        )


class SourceCalibration(NamedTuple):
    """The map from one source's features to an LLR."""

    slopes: Array
    """One for each feature."""
    offset: float
    floor: float
    """The log of the fraction of genuine trials that score as impostors do, after a bad capture."""

    def compute_llrs(self, features: Array) -> Array:
        """The `LINEAR` and the `FLOORED` LLR of each trial: (2, trials)."""
        used_rows = np.flatnonzero(self.slopes)  # the other features may be NaN
        linear: Any = self.offset + sum(self.slopes[row] * features[row] for row in used_rows)
        floored = self.floor + softplus(linear - self.floor) + SLOPE_BELOW_FLOOR * linear
        return np.array([linear, floored])


def fit_calibration(normalization: str, features: TrainingSet) -> SourceCalibration:
    """Fit one source's calibration on the features that `normalization` uses."""
    basis = np.zeros((len(NORMALIZATIONS[normalization]), FEATURE_COUNT))
    for index, rows in enumerate(NORMALIZATIONS[normalization]):
        basis[index, rows] = 1
    used_features = features.values[basis.any(axis=0)]
    values, genuine, weight = features.select_trials(~np.isnan(used_features.sum(axis=0)))
    require_both_classes(genuine)
    inputs = (basis @ np.nan_to_num(values)).T
    slopes, offset = fit_logistic(inputs, genuine, weight, RIDGE_PENALTY, GENUINE_PRIOR)
    return SourceCalibration(slopes @ basis, offset, _fit_floor(inputs @ slopes, genuine, weight))


def _fit_floor(scores: Array, genuine: Array, weight: Array) -> float:
    """The log of the fraction of genuine trials that are bad captures, with Laplace smoothing."""
    level = BAD_CAPTURE_IMPOSTOR_QUANTILE
    is_bad_capture = genuine & (
        scores <= compute_quantile(scores[~genuine], weight[~genuine], level)
    )
    # Bad captures score as impostors do, so only the fraction `level` of them is counted.
    fraction = (weight[is_bad_capture].sum() + 1) / (level * (weight[genuine].sum() + 2))
    return float(np.log(min(fraction, 1)))


def compute_source_llrs(
    calibration: SourceCalibration, fallback: SourceCalibration, features: Array
) -> Array:
    """One source's LLRs by `calibration`, or by `fallback` for a trial without a cohort."""
    llrs = calibration.compute_llrs(features)
    needs_fallback = np.isnan(llrs[LINEAR]) & ~np.isnan(features[SCORE])
    if needs_fallback.any():
        llrs[:, needs_fallback] = fallback.compute_llrs(features[:, needs_fallback])
    return llrs


def fit_rules(training_set: TrainingSet) -> dict[str, tuple[Array, float]]:
    """Each rule's weights, shaped (sources, 2), and its offset.

    The training values are LLRs shaped (sources, 2, trials).
    """
    llrs, genuine, weight = training_set
    base_weights = np.zeros((3, len(llrs), 2))
    base_offsets = np.zeros(3)
    base_weights[0, :, FLOORED] = 1
    for base_rule, row in ((1, FLOORED), (2, LINEAR)):
        inputs = np.nan_to_num(llrs[:, row].T)
        slopes, offset = fit_logistic(inputs, genuine, weight, RIDGE_PENALTY, GENUINE_PRIOR)
        base_weights[base_rule, :, row] = slopes
        base_offsets[base_rule] = offset
    return {
        name: (np.tensordot(mixture, base_weights, 1), float(mixture @ base_offsets))
        for name, mixture in RULES.items()
    }


def combine_llrs(llrs: Array, weights: Array, offset: float) -> Array:
    """The weighted sum of `llrs`, shaped (sources, 2, trials), leaving out missing sources."""
    terms = (
        source_weights[LINEAR] * source_llrs[LINEAR]
        + source_weights[FLOORED] * source_llrs[FLOORED]
        for source_weights, source_llrs in zip(weights, llrs, strict=True)
    )
    return sum_present(terms) + offset


def apply_spoof_hypotheses(llr: Array, leave_one_out_llrs: Array, probability: float) -> Array:
    """The LLR against an impostor who fools each source with `probability` ε, and at most one.

    A fooled source scores as in a genuine trial, so it cancels from the likelihood ratio:
    1 / LR = 1 / LR(all sources) + ε Σ 1 / LR(all but source i). `leave_one_out_llrs` has the logs
    of the latter, shaped (sources, trials). A source that is present alone is not limited.
    """
    excess = np.fmax(np.log(probability) + llr - leave_one_out_llrs, -np.inf)  # NaN adds nothing
    largest = np.maximum(excess.max(axis=0), 0)
    penalty = largest + np.log(np.exp(-largest) + sum(np.exp(excess - largest)))
    return llr - (1 - SLOPE_ABOVE_SPOOF_LIMIT) * penalty
