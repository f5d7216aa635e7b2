"""Cohort normalisation: a score standardised by its samples' scores against other subjects.

The probe's side is T-norm, which compensates for a poor capture; the reference's side is Z-norm;
the mean of the two is the symmetric S-norm.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from multibio import Array, Cohort, Normalizer, State, Trials
from multibio.toolkit.logistic import fit_logistic
from multibio.toolkit.subsets import require_both_classes

PROBE_WEIGHT_BY_SIDE = {"reference": 0.0, "both": 0.5, "probe": 1.0}
"""The weight of the probe's side, for each fixed value of `side`."""
RIDGE_PENALTY = 1e-5
"""The penalty of the regression that weights the two sides."""
MIN_PRIOR = 1e-6
"""It keeps a variance positive where all of a sample's cohort scores are equal."""


def compute_cohort_moments(cohort: Cohort) -> Array:
    """The mean and the variance of each trial's cohort scores: (2, trials)."""
    scores = cohort.scores
    counts = np.full(len(scores), scores.shape[1])
    sums = scores.sum(axis=1)
    if np.isnan(sums).any():
        counts = (~np.isnan(scores)).sum(axis=1)
        scores = np.nan_to_num(scores)
        sums = scores.sum(axis=1)
    means = sums / np.where(counts, counts, np.nan)
    squared_deviation_sums = np.maximum(np.einsum("ij,ij->i", scores, scores) - sums * means, 0)
    variances = np.nan_to_num(squared_deviation_sums) / np.maximum(counts - 1, 1)
    return np.take([means, variances], cohort.row, axis=1)


class CohortNormalizer(Normalizer):
    """Standardises a matcher's score by its samples' scores against training subjects."""

    cohort = "required"

    side: Literal["learned", "probe", "reference", "both"] = "learned"
    """Whose cohort scores are used; "learned" fits a mix of the two sides in training."""
    prior: float = Field(0.5, ge=0, le=1)
    """The share of a sample's cohort variance that is taken from the median training sample."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        has_score = ~np.isnan(trials.score(0))
        trials, genuine, weight = trials[has_score], genuine[has_score], weight[has_score]
        require_both_classes(genuine)
        median_variances = []
        for cohort in trials.cohort(0):
            _, variances = compute_cohort_moments(cohort)
            median_variances.append(float(np.median(variances)) or 1.0)

        if self.side == "learned":
            features = np.nan_to_num(self._standardize_scores(trials, median_variances))
            slopes, _ = fit_logistic(features, genuine, weight, ridge=RIDGE_PENALTY)
            probe_weight = float(slopes[1] / slopes.sum())
        else:
            probe_weight = PROBE_WEIGHT_BY_SIDE[self.side]
        return {"typical": median_variances, "probe_share": probe_weight}

    def normalize(self, trials: Trials) -> Array:
        z_norm, t_norm = self._standardize_scores(trials, self.state["typical"]).T
        return z_norm + self.state["probe_share"] * (t_norm - z_norm)

    def describe(self) -> Mapping[str, Any]:
        return {"probe_share": round(self.state["probe_share"], 3)}

    def _standardize_scores(self, trials: Trials, median_variances: Sequence[float]) -> Array:
        """The Z-normalised and the T-normalised scores: (trials, 2)."""
        columns = []
        for cohort, median_variance in zip(trials.cohort(0), median_variances, strict=True):
            means, variances = compute_cohort_moments(cohort)
            variances += max(self.prior, MIN_PRIOR) * (median_variance - variances)
            columns.append((trials.score(0) - means) / np.sqrt(variances))
        return np.column_stack(columns)
