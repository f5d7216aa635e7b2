"""A base class for belief fusers that start from each source's score densities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from multibio.contracts.components import BeliefFuser
from multibio.contracts.sample import Array
from multibio.contracts.trials import Trials
from multibio.toolkit.densities import Densities, fit_densities


class DensityFuser(BeliefFuser):
    """A belief fuser that models each source's genuine and impostor score densities.

    A subclass's `fit` stores the result of `fit_sources` under the key "densities".
    """

    components: int = Field(6, ge=1, le=16)
    """The most Gaussians in a class's density. The estimator prunes those that it does not need."""
    monotone: bool = True
    """Whether a higher score is always stronger evidence. With the raw densities it is not."""

    def fit_sources(self, trials: Trials, genuine: Array, weight: Array) -> list[Densities]:
        """Fit each source's densities. It takes the arguments of `fit`."""
        return [
            fit_densities(source_scores, genuine, weight, self.components)
            for source_scores in trials.scores.T
        ]

    @property
    def densities(self) -> list[Densities]:
        """Each source's fitted densities, from the state."""
        return [Densities(*stored) for stored in self.state["densities"]]

    def log_ratios(self, scores: Array) -> list[Array]:
        """Each source's log-likelihood ratios, from `scores` shaped (trials, sources)."""
        return [
            densities.compute_llr(source_scores, self.monotone)
            for densities, source_scores in zip(self.densities, scores.T, strict=True)
        ]

    def describe(self) -> Mapping[str, Any]:
        sources = self.densities
        return {
            "genuine_components": [source.genuine.shape[1] for source in sources],
            "impostor_components": [source.impostor.shape[1] for source in sources],
            "accuracy": np.round([source.accuracy for source in sources], 3).tolist(),
        }
