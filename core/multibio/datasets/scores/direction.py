"""Telling distances from similarities."""

import numpy as np

from multibio.contracts.sample import Array

MARGIN_STANDARD_ERRORS = 2
MAX_AUC_MARGIN = 0.25


def is_distance(scores: Array, genuine: Array) -> bool:
    """Whether the AUC is significantly below 0.5, by the Mann-Whitney test."""
    is_scored = ~np.isnan(scores)
    genuine_scores = scores[is_scored & genuine]
    impostor_scores = np.sort(scores[is_scored & ~genuine])
    if not len(genuine_scores) or not len(impostor_scores):
        return False
    mean_below = impostor_scores.searchsorted(genuine_scores, "left").mean()
    mean_not_above = impostor_scores.searchsorted(genuine_scores, "right").mean()
    auc = (mean_below + mean_not_above) / 2 / len(impostor_scores)
    standard_error = np.sqrt((1 / len(genuine_scores) + 1 / len(impostor_scores)) / 12)
    return bool(auc < 0.5 - min(MARGIN_STANDARD_ERRORS * standard_error, MAX_AUC_MARGIN))
