"""The cross-validated accuracy over the folds of a trial list, as LFW reports it."""

import numpy as np

from multibio.contracts.sample import Array, Json


def compute_fold_accuracy(scores: Array, genuine: Array, folds: Array) -> Json:
    """The accuracy of each fold at the threshold that is most accurate on the other folds.

    A trial whose score is NaN counts as an error.
    """
    accuracies = []
    for fold in np.unique(folds):
        held_out = folds == fold
        threshold = _find_most_accurate_threshold(scores[~held_out], genuine[~held_out])
        is_correct = np.where(genuine, scores >= threshold, scores < threshold)
        accuracies.append(float(is_correct[held_out].mean()))
    standard_deviation = float(np.std(accuracies, ddof=1))
    return {
        "mean": float(np.mean(accuracies)),
        "sd": standard_deviation,
        "standard_error": standard_deviation / len(accuracies) ** 0.5,
        "folds": accuracies,
    }


def _find_most_accurate_threshold(scores: Array, genuine: Array) -> float:
    """The lowest threshold of maximum accuracy, midway between two scores."""
    distinct_scores = np.unique(scores[~np.isnan(scores)])
    midpoints = (distinct_scores[1:] + distinct_scores[:-1]) / 2
    thresholds = np.concatenate([[-np.inf], midpoints, [np.inf]])
    false_rejections = np.searchsorted(np.sort(scores[genuine]), thresholds)
    true_rejections = np.searchsorted(np.sort(scores[~genuine]), thresholds)
    return float(thresholds[np.argmax(true_rejections - false_rejections)])
