"""Seeded subsampling, for fits whose cost must not grow with the training data."""

import numpy as np

from multibio.contracts.errors import TrainingError
from multibio.contracts.sample import Array

DEFAULT_TRIALS_PER_CLASS = 4000


def subsample_array(count: int, values: Array) -> Array:
    """A seeded sample of up to `count` entries of `values`, in their original order."""
    indices = np.random.default_rng(0).choice(len(values), min(count, len(values)), replace=False)
    return values[np.sort(indices)]


def subsample_by_subject(count: int, subjects: Array, samples_per_subject: int = 4) -> Array:
    """The indices of up to `count` samples. `subjects` holds each sample's subject.

    They are drawn from `count // samples_per_subject` subjects, and from at least two.
    """
    subject_count = max(count // samples_per_subject, 2)
    selected_subjects = subsample_array(subject_count, np.unique(subjects))
    return subsample_array(count, np.flatnonzero(np.isin(subjects, selected_subjects)))


def subsample_by_class(count: int, genuine: Array) -> Array:
    """The indices of up to `count` genuine trials, and then of up to `count` impostor trials."""
    require_both_classes(genuine)
    genuine_indices = subsample_array(count, np.flatnonzero(genuine))
    impostor_indices = subsample_array(count, np.flatnonzero(~genuine))
    return np.concatenate([genuine_indices, impostor_indices])


def require_both_classes(genuine: Array) -> None:
    """Raise `TrainingError` unless the labels include both genuine and impostor trials."""
    if genuine.all() or not genuine.any():
        genuine_count = np.count_nonzero(genuine)
        raise TrainingError(
            "it needs both genuine and impostor training trials in every fold, and has "
            f"{genuine_count} genuine and {len(genuine) - genuine_count} impostor; "
            "train on more subjects that have two or more usable samples"
        )


def subsample_trials(
    scores: Array,
    genuine: Array,
    weight: Array | None = None,
    count: int = DEFAULT_TRIALS_PER_CLASS,
) -> tuple[Array, Array, Array]:
    """The scores, labels and weights of the trials that `select_hard_examples` selects."""
    indices, weight = select_hard_examples(scores, genuine, weight, count)
    return scores[indices], genuine[indices], weight


def select_hard_examples(
    scores: Array,
    genuine: Array,
    weight: Array | None = None,
    count: int = DEFAULT_TRIALS_PER_CLASS,
) -> tuple[Array, Array]:
    """The indices of about `count` trials of each class, and weights that make them stand for all.

    `scores` is shaped (trials, sources). Half of the selected trials are those nearest to the other
    class, since these few determine low error rates. The other half is a sample of the rest.
    """
    require_both_classes(genuine)
    if weight is None:
        weight = np.ones(len(scores))
    half_count = count // 2
    index_groups = []
    weight_groups = []
    for class_mask, sign in ((genuine, -1), (~genuine, 1)):
        indices = np.flatnonzero(class_mask)
        if len(indices) <= count:
            index_groups.append(indices)
            weight_groups.append(weight[indices])
            continue
        order = np.argpartition(_compute_difficulty(scores[indices], sign), -half_count)
        easy = indices[np.sort(order[:-half_count])]
        hard = indices[np.sort(order[-half_count:])]
        sampled = subsample_array(half_count, easy)
        sampled_weight = weight[sampled] * weight[easy].sum() / weight[sampled].sum()
        index_groups += [sampled, hard]
        weight_groups += [sampled_weight, weight[hard]]
    return np.concatenate(index_groups), np.concatenate(weight_groups)


def _compute_difficulty(class_scores: Array, sign: int) -> Array:
    """How far each trial lies towards the other class, whose direction is `sign`."""
    z_scores = sign * np.nan_to_num([_compute_z_scores(column) for column in class_scores.T])
    return z_scores.max(axis=0) + z_scores.mean(axis=0)


def _compute_z_scores(scores: Array) -> Array:
    present_scores = scores[~np.isnan(scores)]
    if not len(present_scores):
        return scores
    return (scores - present_scores.mean()) / (present_scores.std() or 1)
