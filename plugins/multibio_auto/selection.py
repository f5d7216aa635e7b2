"""Selecting a normalisation and a rule by cross-validation over training subjects.

Each has a default with few parameters, which is replaced only for a significant gain.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from multibio import Array, TrainingError
from multibio.toolkit.criteria import compute_det_loss, select_best_candidate
from multibio.toolkit.folds import Folds
from multibio_auto.model import (
    FLOORED,
    NORMALIZATIONS,
    RULES,
    TrainingSet,
    combine_llrs,
    compute_source_llrs,
    fit_calibration,
    fit_rules,
)


class Split(NamedTuple):
    """The indices of training trials, and of held-out trials that share no subject with them."""

    train: Array
    test: Array


class Selection(NamedTuple):
    """The result of a cross-validation. `Selection(*stored)` restores it."""

    name: str
    losses: Mapping[str, float]
    """Each candidate's mean held-out DET loss. Empty if nothing could be compared."""


def build_splits(folds: Array, required_masks: Sequence[Array]) -> list[Split]:
    """A split for each pair of folds, so that every trial is held out once.

    `folds` is shaped (trials, 2). A split is dropped unless its training trials include one of
    each of `required_masks`.
    """
    distinct_folds, fold_indices = np.unique(folds, return_inverse=True)
    if len(distinct_folds) < 2:
        return []
    splits = []
    for train, test in Folds(fold_indices.reshape(-1, 2), len(distinct_folds)).iter_splits():
        if all(mask[train].any() for mask in required_masks):
            splits.append(Split(train, test))
    return splits


def select_normalization(
    features: TrainingSet, splits: Sequence[Split]
) -> tuple[Selection, list[Array]]:
    """Select one source's normalisation.

    It also returns, for each split, all trials' LLRs by the calibration that was fitted on it.
    """
    training_sets = [features.select_trials(split.train) for split in splits]
    fallbacks = [fit_calibration("none", training_set) for training_set in training_sets]
    calibrations = {}
    for name in NORMALIZATIONS:
        with suppress(TrainingError):  # too few trials have a cohort
            calibrations[name] = (
                fallbacks
                if name == "none"
                else [fit_calibration(name, training_set) for training_set in training_sets]
            )

    def compute_split_llrs(name: str, values_by_split: list[Array]) -> list[Array]:
        arguments = zip(calibrations[name], fallbacks, values_by_split, strict=True)
        return [compute_source_llrs(*split_arguments) for split_arguments in arguments]

    test_values = [features.values[:, split.test] for split in splits]
    held_out_scores = {
        name: [llrs[FLOORED] for llrs in compute_split_llrs(name, test_values)]
        for name in calibrations
    }
    selection = _compare_candidates(held_out_scores, features, splits, fallback_name="none")
    return selection, compute_split_llrs(selection.name, [features.values] * len(splits))


def select_rule(
    llrs_by_split: Sequence[Array], training_set: TrainingSet, splits: Sequence[Split]
) -> Selection:
    """Select the fusion rule, from each split's LLRs shaped (sources, 2, trials).

    `training_set` supplies the labels and the weights.
    """
    held_out_scores: dict[str, list[Array]] = {name: [] for name in RULES}
    for llrs, split in zip(llrs_by_split, splits, strict=True):
        rules = fit_rules(training_set._replace(values=llrs).select_trials(split.train))
        for name, (weights, offset) in rules.items():
            held_out_scores[name].append(combine_llrs(llrs[..., split.test], weights, offset))
    return _compare_candidates(held_out_scores, training_set, splits, fallback_name="product")


def _compare_candidates(
    held_out_scores: Mapping[str, list[Array]],
    training_set: TrainingSet,
    splits: Sequence[Split],
    fallback_name: str,
) -> Selection:
    """Select the first candidate, unless another's held-out DET loss is significantly lower.

    If the held-out trials lack a class, it selects `fallback_name`.
    """
    if not splits:
        return Selection(fallback_name, {})
    test_indices = np.concatenate([split.test for split in splits])
    scores = np.array([np.concatenate(by_split) for by_split in held_out_scores.values()])
    pooled = TrainingSet(
        scores, training_set.genuine[test_indices], training_set.weight[test_indices]
    )
    scores, genuine, weight = pooled.select_trials(~np.isnan(scores).any(axis=0))
    if genuine.all() or not genuine.any():
        return Selection(fallback_name, {})

    names = list(held_out_scores)
    losses = [compute_det_loss(candidate_scores, genuine, weight) for candidate_scores in scores]
    mean_losses = np.average(losses, axis=1, weights=weight[genuine]).round(5).tolist()
    best_index = select_best_candidate(losses, weight[genuine])
    return Selection(names[best_index], dict(zip(names, mean_losses, strict=True)))
