"""Adapting a fitted guard to a site."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from multibio.contracts.components import State
from multibio.contracts.guards import GuardExamples, Perturbation
from multibio.contracts.sample import Array
from multibio.decision.guard_training import GuardFitter, ScoredSamples
from multibio.decision.patterns import Pattern
from multibio.decision.policy import Policy
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.cross_fitting import TrainingSubset
from multibio.engine.sample_training import SampleTrainer
from multibio.graphs.fitted import FittedNode

type DeductionCurves = Mapping[Pattern, tuple[Array, Array]]
"""By pattern, increasing log-likelihood ratios and what the site's trials lose at each."""
type PerturbationCache = dict[tuple[str, Perturbation, int], ScoredSamples]


class GuardAdapter(GuardFitter):
    """Builds a site's `GuardExamples`, whose ratios have lost the site's deduction."""

    def __init__(
        self,
        guard: FittedNode,
        policy: Policy,
        trainer: SampleTrainer,
        llrs: Mapping[Pattern, Array],
        subset: TrainingSubset,
        curves: DeductionCurves,
        cache: PerturbationCache,
    ) -> None:
        """`cache` is shared by the subsets of one site, so each sample is perturbed once."""
        super().__init__(guard, policy, trainer, llrs, subset)
        self._curve = curves[self._pattern]
        self._cache = cache

    def adapt_state(self) -> State | None:
        """Return the state of the guard when it has also learned these samples, or None."""
        examples = self._create_training_examples([])
        with wrap_component_errors(self._guard, "adapting"):
            state: State | None = self._guard.component.adapt(examples)
        return state

    def _create_examples(self, scored: ScoredSamples) -> GuardExamples:
        llrs = scored.llrs - np.interp(scored.llrs, *self._curve)
        return super()._create_examples(scored._replace(llrs=llrs))

    def _create_perturbed_examples(
        self, perturbation: Perturbation, sample_count: int
    ) -> GuardExamples:
        """The graph has seen none of the site's subjects, so all are held out."""
        key = self._guard.spec_hash, perturbation, sample_count
        if key not in self._cache:
            is_at_site = self._trainer.sample_folds >= 0
            self._cache[key] = self._score_perturbed(perturbation, is_at_site, sample_count)
        return self._create_examples(_select_rows(self._cache[key], self._rows))


def _select_rows(scored: ScoredSamples, rows: Array) -> ScoredSamples:
    is_selected = np.isin(scored.rows, rows)
    new_indices = is_selected.cumsum() - 1
    pair_mask = is_selected[scored.pairs].all(axis=1)
    return ScoredSamples(
        list(compress(scored.features, is_selected)),
        scored.rows[is_selected],
        new_indices[scored.pairs[pair_mask]],
        scored.llrs[pair_mask],
        scored.source_scores[pair_mask],
    )
