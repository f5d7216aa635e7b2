"""Score fusion by each source's likelihood ratio."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from multibio import Array, Evidence, State, Trials
from multibio.toolkit.beliefs import (
    Masses,
    build_bayesian_masses,
    compute_log_ratio,
    dempster,
    discount_masses,
    to_named_masses,
)
from multibio.toolkit.density_fuser import DensityFuser
from multibio.toolkit.ignorance import NEGLIGIBLE_IGNORANCE, fit_ignorance
from multibio.toolkit.scaling import sum_present
from multibio.toolkit.subsets import subsample_trials


class Plr(DensityFuser):
    """The product of the sources' likelihood ratios, as a log.

    It is the PLR baseline of Vatsa, Singh, Noore and Ross (2010).
    """

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        return {"densities": self.fit_sources(trials, genuine, weight)}

    def fuse(self, trials: Trials) -> Array:
        return sum_present(self.log_ratios(trials.scores))


class DempsterShafer(DensityFuser):
    """Dempster's rule on discounted likelihoods. The score is log m(genuine) / m(impostor)."""

    ignorance: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Each source's mass on genuine ∪ impostor, which caps its evidence; fitted by default."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        state = {"densities": self.fit_sources(trials, genuine, weight)}
        if self.ignorance is not None:
            return state | {"ignorance": [self.ignorance] * trials.sources}
        scores, genuine, weight = subsample_trials(trials.scores, genuine, weight)
        llrs = self.with_state(state).log_ratios(scores)

        def compute_scores(ignorances: Sequence[float]) -> Array:
            return compute_log_ratio(_combine_by_dempster(llrs, ignorances))

        return state | {"ignorance": fit_ignorance(scores, genuine, weight, compute_scores)}

    def fuse(self, trials: Trials) -> Evidence:
        masses = _combine_by_dempster(self.log_ratios(trials.scores), self.state["ignorance"])
        return Evidence(compute_log_ratio(masses), to_named_masses(masses))

    def describe(self) -> Mapping[str, Any]:
        ignorances = self.state["ignorance"]
        description = {"ignorance": ignorances, **super().describe()}
        if max(ignorances) <= NEGLIGIBLE_IGNORANCE:
            description["note"] = "with so little ignorance, it ranks trials almost as plr does"
        return description


def _combine_by_dempster(llrs: Sequence[Array], ignorances: Sequence[float]) -> Masses:
    sources = [
        discount_masses(build_bayesian_masses(llr), ignorance)
        for llr, ignorance in zip(llrs, ignorances, strict=True)
    ]
    return dempster(sources)
