"""Normalisers with one location and one spread for all trials."""

import numpy as np
from pydantic import Field

from multibio import Array, Normalizer, State, Trials
from multibio.toolkit.scaling import compute_min_max_scale, compute_robust_scale, moments


class _AffineNormalizer(Normalizer):
    """A subclass's `fit` stores a location and a spread under the key "scale"."""

    def normalize(self, trials: Trials) -> Array:
        location, spread = self.state["scale"]
        return (trials.score(0) - location) / spread


class MinMax(_AffineNormalizer):
    """Maps the training scores onto 0 to 1. Scores beyond them are not clipped."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        return {"scale": list(compute_min_max_scale(trials.score(0)))}


class ZScore(_AffineNormalizer):
    """Gives the training scores a mean of 0 and a standard deviation of 1."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        return {"scale": list(moments(trials.score(0), weight))}


class Tanh(_AffineNormalizer):
    """Maps scores into 0 to 1 by a tanh about the genuine median, which is robust to outliers."""

    slope: float = Field(0.01, gt=0)
    """The tanh's slope per robust standard deviation of the genuine scores."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        return {"scale": list(compute_robust_scale(trials.score(0)[genuine], weight[genuine]))}

    def normalize(self, trials: Trials) -> Array:
        return (np.tanh(self.slope * super().normalize(trials)) + 1) / 2
