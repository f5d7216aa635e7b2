"""The metrics of a score table's presentation attacks."""

from collections.abc import Mapping

import numpy as np

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array, Json
from multibio.datasets.scores.dataset import ScoreDataset
from multibio.datasets.scores.samples import encode_categories
from multibio.datasets.scores.table import ScoreTable
from multibio.evaluation.distances import negate_thresholds
from multibio.evaluation.options import RunOptions
from multibio.metrics.attacks import AttackTrials
from multibio.metrics.detectors import (
    compute_detection_rates,
    compute_detector_metrics,
    count_presentations,
)
from multibio.metrics.intervals import Bootstrap
from multibio.metrics.rates import Roc


def create_attack_trials(dataset: ScoreDataset, seed: int) -> AttackTrials:
    table, test = dataset.table, dataset.splits.test
    pairs = table.samples.pairs[test]
    # Both sides of an attack count as the subject whom it claims to be.
    pairs = np.where(table.is_attack[test, None], pairs[:, :1], pairs)
    return _create_trials(table, test, table.labels[test], pairs, seed)


def measure_countermeasure(dataset: ScoreDataset, options: RunOptions) -> Json:
    """Return `countermeasure` of metrics.json for a detector beside matchers."""
    table, name = dataset.table, dataset.roles.countermeasure
    assert name is not None
    scores = dataset.oriented_scores[name]
    test = _select_presentations(table, dataset.splits.test, scores)
    _require_scored_classes(name, table, test, scores[test], "test")
    trials = dataset.find_attack_threshold_trials()
    trials = test if trials is None else _select_presentations(table, trials, scores)
    _require_scored_classes(name, table, trials, scores[trials], "training")
    trials = trials[~np.isnan(scores[trials])]
    threshold = Roc(scores[trials], ~table.is_attack[trials]).eer_threshold
    is_negated = dataset.signs[name] < 0
    metrics = _measure_detector(table, test, scores[test], threshold, options)
    return _describe_detector(name, is_negated) | (
        negate_thresholds(metrics) if is_negated else metrics
    )


def add_detector_metrics(
    name: str,
    metrics: Json,
    dataset: ScoreDataset,
    scores: Array,
    accepted: Mapping[str, Array],
    options: RunOptions,
) -> None:
    """Add to the `metrics` of a column or a rule of a `PresentationTable`.

    `accepted` has the decisions at the trained thresholds, by the keys of `at_fmr`.
    """
    table, test = dataset.table, dataset.splits.test
    _require_scored_classes(name, table, test, scores, "test")
    metrics["countermeasure"] = _describe_detector(name, metrics.get("direction") == "distance")
    metrics["countermeasure"] |= _measure_detector(
        table, test, scores, metrics["threshold"], options
    )
    is_scored = ~np.isnan(scores)
    attack_types = _get_attack_types(table, test[is_scored])
    for key, point in metrics["at_fmr"].items():
        point["trained"] |= compute_detection_rates(attack_types, accepted[key][is_scored])


def _describe_detector(name: str, is_negated: bool) -> Json:
    return {"column": name, "higher_is": "attack" if is_negated else "bona fide"}


def _measure_detector(
    table: ScoreTable, trials: Array, scores: Array, threshold: float, options: RunOptions
) -> Json:
    """`scores` has one for each of `trials`. They and `threshold` are higher for bona fide."""
    is_scored = ~np.isnan(scores)
    non_responses = count_presentations(_get_attack_types(table, trials[~is_scored]))
    trials, scores = trials[is_scored], scores[is_scored]
    references, probes = table.samples.pairs[trials].T
    samples = np.where(table.is_attack[trials], references, probes)
    is_bona_fide = _get_attack_types(table, trials) == ""
    pairs = np.column_stack([samples, samples])
    presentations = _create_trials(table, trials, is_bona_fide, pairs, options.seed)
    groups = {
        name: _get_text(table, table.find_covariate_columns(name)[-1], trials)
        for name in options.by
    }
    metrics = compute_detector_metrics(scores, presentations.attack_types, threshold, groups)
    interval = presentations.compute_eer_interval(scores, Roc(scores, is_bona_fide))
    return metrics | {"eer_interval": interval, "no_score": non_responses}


def _create_trials(
    table: ScoreTable, trials: Array, genuine: Array, pairs: Array, seed: int
) -> AttackTrials:
    bootstrap = Bootstrap(table.samples.subjects, pairs.ravel(), seed)
    return AttackTrials(
        genuine,
        _get_attack_types(table, trials),
        table.samples.subjects[pairs],
        bootstrap.compute_cells(pairs),
        bootstrap,
    )


def _require_scored_classes(
    name: str, table: ScoreTable, trials: Array, scores: Array, split_name: str
) -> None:
    counts = {"attacks": 0}
    if "attack" in table.frame:
        counts = count_presentations(_get_attack_types(table, trials[~np.isnan(scores)]))
    if not all(counts.values()):
        description = "bona fide" if counts["attacks"] else "an attack"
        raise InputError(
            f"{table.name}: no {split_name} trial is {description} with a score in '{name}'"
        )


def _select_presentations(table: ScoreTable, trials: Array, scores: Array) -> Array:
    """Keep one trial of each distinct probe and score, however many references it met."""
    presentations = np.column_stack([table.samples.pairs[trials, 1], scores[trials]])
    _, first_indices = np.unique(presentations, axis=0, return_index=True)
    return trials[first_indices]


def _get_attack_types(table: ScoreTable, trials: Array) -> Array:
    return _get_text(table, "attack", trials)


def _get_text(table: ScoreTable, column: str, trials: Array) -> Array:
    names, (codes,) = encode_categories(table.frame[column])
    return np.array(names.to_list())[codes[trials]]
