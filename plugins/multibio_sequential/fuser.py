"""Sequential match score fusion.

Vatsa, Singh, Noore and Ross, "On the dynamic selection of biometric fusion algorithms" (2010),
section II.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from multibio import Array, Evidence, GraphError, State, Trials
from multibio.toolkit.beliefs import (
    Masses,
    build_bayesian_masses,
    compute_log_ratio,
    pcr6,
    to_named_masses,
)
from multibio.toolkit.criteria import apply_discount_floor, select_best_setting
from multibio.toolkit.density_fuser import DensityFuser
from multibio.toolkit.subsets import subsample_trials
from multibio.toolkit.svm import RbfMachine
from multibio_sequential.decision import DecisionFunction, fit_decision_function

PCR_WEIGHT_CANDIDATES = (0.0, 1e-6, 1e-4, 1e-2, 1.0)
"""The values of Eq. 4's w that are tried."""
MAX_PCR_SOURCES = 6
"""With more sources the fitted weights are 0, since PCR6's cost doubles with each."""

Weight = Annotated[float, Field(ge=0, le=1)]


class Sequential(DensityFuser):
    """Masses from mixture densities, weighted PCR, their likelihood ratio, and an SVM on that."""

    weights: Weight | tuple[Weight, ...] | None = None
    """Eq. 4's w, for all sources or for each; fitted by default. 1 is unweighted PCR5 or PCR6."""
    gamma: float = Field(8.0, gt=0)
    """The RBF kernel's γ, for log-likelihood ratios scaled from 0 to 1."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        candidates = self._list_weight_candidates(trials.sources)
        state = {"densities": self.fit_sources(trials, genuine, weight)}
        scores, genuine, weight = subsample_trials(trials.scores, genuine, weight)
        source_masses = self.with_state(state).compute_masses(scores)

        def compute_scores(pcr_weights: Sequence[float]) -> Array:
            return compute_log_ratio(pcr6(source_masses, pcr_weights))

        pcr_weights = select_best_setting(candidates, compute_scores, genuine, weight)
        if len(candidates) > 1:
            # Like a discount, a weight w caps a source's evidence near log 1/w.
            pcr_weights = apply_discount_floor(pcr_weights, compute_scores, genuine, weight)
        decision = fit_decision_function(compute_scores(pcr_weights), genuine, weight, self.gamma)
        return state | {"weights": list(pcr_weights), "decision": decision}

    def fuse(self, trials: Trials) -> Evidence:
        masses = pcr6(self.compute_masses(trials.scores), self.state["weights"])  # Eq. 4
        decision = DecisionFunction(*self.state["decision"])
        scores = decision.evaluate(compute_log_ratio(masses), self.monotone)
        return Evidence(scores, to_named_masses(masses))

    def compute_masses(self, scores: Array) -> list[Masses]:
        """Eq. 3 for each source, with each class's accuracy as its prior."""
        source_masses = []
        for llr, densities in zip(self.log_ratios(scores), self.densities, strict=True):
            genuine_accuracy, impostor_accuracy = densities.accuracy
            prior_log_odds = np.log(genuine_accuracy / impostor_accuracy)
            source_masses.append(build_bayesian_masses(llr + prior_log_odds))
        return source_masses

    def describe(self) -> Mapping[str, Any]:
        pcr_weights = self.state["weights"]
        machine = RbfMachine(*DecisionFunction(*self.state["decision"]).machine)
        description = {
            "weights": pcr_weights,
            **super().describe(),
            "support_vectors": len(machine.support_vectors),
        }
        if self.monotone and not any(pcr_weights):
            description["note"] = "with all weights 0, it ranks trials as plr does"
        return description

    def _list_weight_candidates(self, source_count: int) -> Sequence[Sequence[float]]:
        """The settings among which training selects. Each has one weight per source."""
        if isinstance(self.weights, tuple):
            if len(self.weights) != source_count:
                raise GraphError(
                    f"`weights` has {len(self.weights)} weights for {source_count} sources"
                )
            return [self.weights]
        if self.weights is not None:
            return [[self.weights] * source_count]
        if not 1 < source_count <= MAX_PCR_SOURCES:
            return [[0.0] * source_count]
        if source_count == 2:
            return list(product(PCR_WEIGHT_CANDIDATES, repeat=2))
        # With three or more sources, PCR6 is guaranteed to be monotone only with equal weights.
        return [[candidate] * source_count for candidate in PCR_WEIGHT_CANDIDATES]
