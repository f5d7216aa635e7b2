"""Fitting each source's mass on the ignorance, genuine ∪ impostor."""

from collections.abc import Callable, Sequence

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.criteria import apply_discount_floor, compute_det_loss, select_best_setting

NEGLIGIBLE_IGNORANCE = 1e-30
"""A mass that caps a source's evidence only at a log ratio of 69."""
IGNORANCE_CANDIDATES = (NEGLIGIBLE_IGNORANCE, 0.001, 0.03, 0.3, 0.9)
"""The masses that are tried for each source. The first is the default."""


def fit_ignorance(
    scores: Array, genuine: Array, weight: Array, fuse: Callable[[Sequence[float]], Array]
) -> list[float]:
    """Choose each source's mass on the ignorance, from training `scores` shaped (trials, sources).

    `fuse` returns the trials' fused scores under one such mass per source.

    A mass ε caps a source's evidence at log 1/ε, which limits one that is weak or redundant. The
    masses are chosen one by one, from the weakest source up. The best source keeps the smallest,
    since the fused score levels off at the sum of the caps. `apply_discount_floor` comes last.
    """
    losses = [weight[genuine] @ compute_det_loss(column, genuine, weight) for column in scores.T]
    _, *weaker_sources = np.argsort(losses, kind="stable")
    ignorances = [NEGLIGIBLE_IGNORANCE] * len(losses)
    for source in reversed(weaker_sources):
        candidates = [
            [*ignorances[:source], mass, *ignorances[source + 1 :]] for mass in IGNORANCE_CANDIDATES
        ]
        ignorances = select_best_setting(candidates, fuse, genuine, weight)
    return apply_discount_floor(ignorances, fuse, genuine, weight)
