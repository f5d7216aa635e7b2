"""The base class of the guards that measure the novelty that two samples share.

Two samples that share something which training lacked, such as a sensor or a mask, match far too
well. One such sample against a familiar one does not. So the shared novelty is the smaller of the
two samples' OOD scores. Above an onset, each standard deviation of it is assumed to raise the
log-likelihood ratio by a fixed amount, and the evidence is withheld if that explains the match.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from multibio import Array, Guard, GuardExamples, GuardTrials, State
from multibio_guards.outliers import OodScorer

INFLATION_LLR_PER_DEVIATION = 6.0
MAX_WITHHELD_GENUINE_SHARE = 0.02
MAX_TYPICAL_OOD_SCORE = 2.0
REJECTED_TRIAL_LIMIT_LLR = 8.0
"""The inflation from which a trial below the threshold gets no decision in place of a reject."""


class NoveltyGuard(Guard):
    """Its state has an `OodScorer` per section of the descriptor, the `onset` and the `slope`.

    Those describe one *domain*, the training samples. `adapt` adds another to the list `sites`.
    """

    quantity: ClassVar[str] = "the part of the score that a shared artefact may explain"

    tolerance: float = 0
    """Raises the novelty that is ignored by this many standard deviations."""

    def measure(self, trials: GuardTrials) -> tuple[Array, Array]:
        """A site's domain judges only pairs that are typical of it. Others are judged as before."""
        values, limits = self.measure_domain(trials, 0)
        if len(self.domains) == 1:
            return values, limits
        domains = np.fmin(*map(self._find_nearest_domains, (trials.references, trials.probes)))
        for index in range(1, len(self.domains)):
            max_novelty = max(self.domains[index]["onset"], MAX_TYPICAL_OOD_SCORE)
            mask = (domains == index) & (self._compute_shared_novelty(trials, index) <= max_novelty)
            if mask.any():
                values[mask], limits[mask] = self.measure_domain(trials[mask], index)
        return values, limits

    def find_domains(self, features: Array) -> Array:
        """A site's scores are held to a stricter standard, so it gets all that is typical of it."""
        return self._find_nearest_domains(features, MAX_TYPICAL_OOD_SCORE)

    def _find_nearest_domains(self, features: Array, min_training_score: float = -np.inf) -> Array:
        shape = len(features), len(self.domains), len(self.state["parts"])
        ood_scores = features[:, : len(self.scorers)].reshape(shape).max(axis=2)
        ood_scores[:, 0] = np.maximum(ood_scores[:, 0], min_training_score)
        return np.where(np.isnan(ood_scores[:, 0]), np.nan, ood_scores.argmin(axis=1))

    def measure_domain(self, trials: GuardTrials, index: int) -> tuple[Array, Array]:
        """The value is how much of the log-likelihood ratio the shared novelty may explain."""
        domain = self.domains[index]
        excess = np.maximum(self._compute_shared_novelty(trials, index) - domain["onset"], 0)
        margins = trials.scores - trials.thresholds
        return domain["slope"] * excess, np.where(margins >= 0, margins, REJECTED_TRIAL_LIMIT_LLR)

    def _compute_shared_novelty(self, trials: GuardTrials, domain: int) -> Array:
        section_count = len(self.state["parts"])
        columns = slice(domain * section_count, (domain + 1) * section_count)
        return np.fmin(trials.references[:, columns], trials.probes[:, columns]).max(axis=1)

    def describe(self) -> dict[str, Any]:
        return {"onset": self.state["onset"]}

    @cached_property
    def domains(self) -> list[State]:
        return [self.state, *self.state.get("sites", ())]

    @cached_property
    def scorers(self) -> list[OodScorer]:
        """Those of every domain, in order."""
        return [OodScorer(*fields) for domain in self.domains for fields in domain["parts"]]

    def add_site(self, domain: State) -> State:
        return {**self.state, "sites": [*self.domains[1:], domain]}

    def fit_limits(
        self, ood_scores: Sequence[Array], examples: GuardExamples, affected_share: float
    ) -> dict[str, float]:
        """Return the `onset` and the `slope`, from each descriptor's held-out OOD scores.

        At most `affected_share` of the genuine trials exceed the onset.
        """
        genuine_scores = np.column_stack(ood_scores)[examples.pairs[examples.genuine]]
        shared_novelty = np.fmax.reduce(genuine_scores.min(axis=1), axis=1)
        margins = examples.scores[examples.genuine] - examples.threshold
        min_onset = np.nanquantile(shared_novelty, 1 - affected_share)
        slope = INFLATION_LLR_PER_DEVIATION
        onset = compute_onset(shared_novelty, margins, slope, min_onset, MAX_WITHHELD_GENUINE_SHARE)
        return {"onset": onset + self.tolerance, "slope": slope}


def can_fit_novelty(examples: GuardExamples) -> bool:
    return len(np.unique(examples.folds)) > 1 and bool(examples.genuine.any())


def compute_onset(
    values: Array, margins: Array, slope: float, min_onset: float, withheld_share: float
) -> float:
    """Return the lowest onset at which at most `withheld_share` of some genuine trials is withheld.

    A trial is withheld if `slope` times its value's excess over the onset exceeds its margin.
    """
    is_valid = ~np.isnan(values + margins)
    critical_onsets = np.where(margins >= 0, values - margins / slope, -np.inf)[is_valid]
    if not len(critical_onsets):
        return float(min_onset)
    rank = int(withheld_share * len(critical_onsets))
    return float(max(min_onset, np.sort(critical_onsets)[::-1][rank]))
