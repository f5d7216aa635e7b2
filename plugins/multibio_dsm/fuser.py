"""DSm match score fusion: Singh, Vatsa and Noore (2008), section 4.2."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from multibio import Array, Evidence, State, Trials
from multibio.toolkit.beliefs import (
    GENUINE,
    DsmModel,
    Masses,
    compute_log_ratio,
    discount_masses,
    hybrid_dsm,
    to_named_masses,
)
from multibio.toolkit.density_fuser import DensityFuser
from multibio.toolkit.ignorance import NEGLIGIBLE_IGNORANCE, fit_ignorance
from multibio.toolkit.subsets import subsample_trials
from multibio_dsm.masses import (
    ConflictModel,
    compute_monotone_masses,
    compute_paper_masses,
    fit_conflict_model,
)


class Dsm(DensityFuser):
    """Turns each score into belief masses, and combines them by the hybrid DSm rule."""

    model: DsmModel = "free"
    """Whether genuine ∩ impostor may hold mass ("free") or is empty ("shafer")."""
    ignorance: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Each source's mass on genuine ∪ impostor, by default fitted for each. The paper has 0.001."""
    decide_on: Literal["ratio", "genuine"] = "ratio"
    """The fused score: log m(genuine) / m(impostor), or log m(genuine) alone."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        densities = self.fit_sources(trials, genuine, weight)
        conflicts = [
            fit_conflict_model(source_scores, genuine, weight, source_densities)
            for source_scores, source_densities in zip(trials.scores.T, densities, strict=True)
        ]
        state = {"densities": densities, "conflicts": conflicts}
        if self.ignorance is not None:
            return state | {"ignorance": [self.ignorance] * trials.sources}
        scores, genuine, weight = subsample_trials(trials.scores, genuine, weight)
        source_masses = self.with_state(state).compute_masses(scores)

        def compute_scores(ignorances: Sequence[float]) -> Array:
            return self._compute_score(self._combine_masses(source_masses, ignorances))

        return state | {"ignorance": fit_ignorance(scores, genuine, weight, compute_scores)}

    def fuse(self, trials: Trials) -> Evidence:
        masses = self._combine_masses(self.compute_masses(trials.scores), self.state["ignorance"])
        return Evidence(self._compute_score(masses), to_named_masses(masses))

    def compute_masses(self, scores: Array) -> list[Masses]:
        """Eq. 25-26: each source's log masses, before they are discounted by its ignorance."""
        assign_masses = compute_monotone_masses if self.monotone else compute_paper_masses
        sources = zip(scores.T, self.densities, self.state["conflicts"], strict=True)
        return [
            assign_masses(source_scores, densities, ConflictModel(*conflict))
            for source_scores, densities, conflict in sources
        ]

    def describe(self) -> Mapping[str, Any]:
        ignorances = self.state["ignorance"]
        description = {"ignorance": ignorances, **super().describe()}
        is_free_ratio = self.model == "free" and self.decide_on == "ratio"
        if is_free_ratio and max(ignorances) <= NEGLIGIBLE_IGNORANCE:
            description["note"] = "with so little ignorance, it ranks trials almost as plr does"
        return description

    def _combine_masses(
        self, source_masses: Sequence[Masses], ignorances: Sequence[float]
    ) -> Masses:
        """Eq. 23-24: the hybrid rule, on the discounted masses."""
        discounted = [
            discount_masses(masses, ignorance)
            for masses, ignorance in zip(source_masses, ignorances, strict=True)
        ]
        return hybrid_dsm(discounted, self.model)

    def _compute_score(self, masses: Masses) -> Array:
        """The value that Eq. 28 compares with a threshold."""
        return compute_log_ratio(masses) if self.decide_on == "ratio" else masses[GENUINE]
