"""Score fusion by a classifier that takes the scores as its features.

In the state, "fences" holds the sources' outlier bounds.
"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field

from multibio import Array, BeliefFuser, State, Trials
from multibio.toolkit.linear import LinearFusion, fit_linear
from multibio.toolkit.logistic import fit_linear_svm, fit_logistic
from multibio.toolkit.scaling import clip_outliers, compress_low_outliers, compute_min_max_scale
from multibio.toolkit.subsets import subsample_trials
from multibio.toolkit.svm import RbfMachine, fit_nu_svm
from multibio.toolkit.tied_fusion import TiedFusion, fit_tied_fusion

LINEAR_TRIALS_PER_CLASS = 10_000
RBF_TRIALS_PER_CLASS = 600


class WeightedSum(BeliefFuser):
    """The base class of the two linear rules."""

    ridge: float = Field(1e-3, gt=0)
    """The penalty on the weights of standardised scores; a higher one makes them more equal."""
    prior: float = Field(0.01, gt=0, lt=1)
    """The genuine class's share of the weight. A low one concentrates the fit on low FMRs."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        outlier_bounds, scores = clip_outliers(trials.scores, genuine, weight)
        scores, genuine, weight = subsample_trials(scores, genuine, weight, LINEAR_TRIALS_PER_CLASS)
        fusion = fit_linear(scores, genuine, weight, self._fit_coefficients)
        return {"fences": outlier_bounds, "linear": fusion}

    def fuse(self, trials: Trials) -> Array:
        return self._linear_fusion(self._compress_outliers(trials.scores))

    def describe(self) -> Mapping[str, Any]:
        return {"weights": [float(f"{slope:.3g}") for slope in self._linear_fusion.slopes]}

    @property
    def _linear_fusion(self) -> LinearFusion:
        return LinearFusion(*self.state["linear"])

    def _compress_outliers(self, scores: Array) -> Array:
        return compress_low_outliers(scores, self.state["fences"])

    def _fit_coefficients(
        self, scores: Array, genuine: Array, weight: Array
    ) -> tuple[Array, float]:
        return fit_logistic(scores, genuine, weight, self.ridge, self.prior)


class Logistic(WeightedSum):
    """A weighted sum, with positive weights from logistic regression. They follow any qualities."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        if not trials.ties().any():
            return super().fit(trials, genuine, weight)
        outlier_bounds, scores = clip_outliers(trials.scores, genuine, weight)
        return {"fences": outlier_bounds, "tied": fit_tied_fusion(trials, scores, genuine, weight)}

    def fuse(self, trials: Trials) -> Array:
        if "tied" not in self.state:
            return super().fuse(trials)
        return TiedFusion(*self.state["tied"])(trials, self._compress_outliers(trials.scores))

    def describe(self) -> Mapping[str, Any]:
        if "tied" not in self.state:
            return super().describe()
        return {"note": "each trial's qualities set the weights"}


class Svm(WeightedSum):
    """A support vector machine's decision value: linear with positive weights, or RBF."""

    ridge: float = Field(0.03, gt=0)
    """The linear machine's penalty on its weights; a higher one gives a wider margin."""
    kernel: Literal["linear", "rbf"] = "linear"
    """An RBF machine is not monotone: far from its support vectors it decays to its bias."""
    gamma: float = Field(8.0, gt=0)
    """The RBF kernel's γ, for scores scaled from 0 to 1."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        state = dict(super().fit(trials, genuine, weight))
        if self.kernel == "linear":
            return state
        _, scores = clip_outliers(trials.scores, genuine, weight)
        state["spreads"] = np.array([compute_min_max_scale(column)[1] for column in scores.T])
        scores, genuine, weight = subsample_trials(scores, genuine, weight, RBF_TRIALS_PER_CLASS)
        features = self.with_state(state)._compute_features(scores)
        return state | {"machine": fit_nu_svm(features, genuine, self.gamma, weight)}

    def fuse(self, trials: Trials) -> Array:
        if self.kernel == "linear":
            return super().fuse(trials)
        machine = RbfMachine(*self.state["machine"])
        decision_values = machine.decide(self._compute_features(trials.scores))
        return np.where(np.isnan(trials.scores).all(axis=1), np.nan, decision_values)

    def describe(self) -> Mapping[str, Any]:
        if self.kernel == "linear":
            return super().describe()
        machine = RbfMachine(*self.state["machine"])
        nu = None if machine.nu is None else machine.nu[0]
        return {"support_vectors": len(machine.support_vectors), "nu": nu}

    def _fit_coefficients(
        self, scores: Array, genuine: Array, weight: Array
    ) -> tuple[Array, float]:
        return fit_linear_svm(scores, genuine, weight, self.ridge, self.prior)

    def _compute_features(self, scores: Array) -> Array:
        """The RBF machine's inputs. A missing score becomes its source's neutral score, 0."""
        centred = self._compress_outliers(scores) - self._linear_fusion.neutral_scores
        return np.nan_to_num(centred / self.state["spreads"])
