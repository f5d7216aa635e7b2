"""Combining a spoof detector's score with the matchers' LLR, so that a trial must pass both."""

from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.graphs.fitted import FittedNode
from multibio.metrics.rates import Roc
from multibio.toolkit.gaussians import Gaussians, fit_gaussians


class Countermeasure(NamedTuple):
    """The detector's source, and the model of its scores in genuine trials and in attacks."""

    source: FittedNode
    model: Gaussians

    def combine_llrs(self, matcher_llrs: Array, scores: Array) -> Array:
        """Return the LLR against an impostor or an attack: a smooth minimum of the two LLRs.

        A high value of one cannot compensate for the other. If either is NaN, so is the result.
        """
        with np.errstate(invalid="ignore"):
            return -np.logaddexp(-matcher_llrs, -self.model(scores))


def fit_countermeasure(
    source: FittedNode,
    logistic_line: tuple[float, float],
    matcher_llrs: Array,
    scores: Array,
    genuine: Array,
    is_attack: Array,
) -> Countermeasure:
    """Fit on genuine, impostor and attack trials.

    The model is one Gaussian per class, or `logistic_line` if that gives a lower minCllr.
    """
    is_relevant = genuine | is_attack
    candidates = [
        Countermeasure(source, fit_gaussians(scores[is_relevant], genuine[is_relevant])),
        Countermeasure(source, Gaussians.from_line(*logistic_line)),
    ]

    def compute_min_cllr(candidate: Countermeasure) -> float:
        return Roc(candidate.combine_llrs(matcher_llrs, scores), genuine).min_cllr

    return min(candidates, key=compute_min_cllr)
