"""Trained fusion rules in a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibio.datasets.scores.dataset import ScoreDataset
from multibio.decision.ranges import ScoreRange
from multibio.decision.training import TrainedPolicy
from multibio.engine.table_training import TableComparisons
from multibio.graphs.catalog import Catalog
from multibio.storage.model_file import read_model, write_model
from multibio.storage.model_schema import ModelContents, System, open_model, serialize_model
from multibio.storage.snapshots.recording import add_snapshots
from multibio.toolkit.subsets import subsample_array

FILE_KIND = "score fusion"
SNAPSHOT_TRIALS_PER_CLASS = 128


class StoredSource(NamedTuple):
    """What training determined about one input column of the rules."""

    sign: int
    failure_codes: list[float]
    range: ScoreRange


class SavedRules(NamedTuple):
    sources: dict[str, StoredSource]
    forms: Mapping[str, Sequence[System]]
    """By rule. If it was trained with a cohort, a second form serves trials that have none."""


def save_rules(
    path: Path,
    dataset: ScoreDataset,
    ranges: Mapping[str, ScoreRange],
    forms: Mapping[str, Sequence[TrainedPolicy]],
    fmrs: Sequence[float],
) -> None:
    inputs = [
        {
            "name": name,
            "sign": dataset.signs[name],
            "failure_codes": dataset.failure_codes[name],
            "range": tuple(ranges[name]),
        }
        for name in dataset.table.sources
    ]
    source = _select_training_trials(dataset)
    systems = {
        name: [
            _to_stored_system(trained, source, fmrs, dataset.roles.are_detectors)
            for trained in rule_forms
        ]
        for name, rule_forms in forms.items()
    }
    write_model(path, serialize_model(FILE_KIND, ModelContents(inputs, systems)), FILE_KIND)


def load_rules(path: Path, catalog: Catalog) -> SavedRules:
    with open_model(read_model(path), str(path), FILE_KIND, catalog) as (inputs, systems):
        sources = {}
        for entry in inputs:
            score_range = ScoreRange(*entry["range"])
            sources[entry["name"]] = StoredSource(
                entry["sign"], entry["failure_codes"], score_range
            )
    return SavedRules(sources, systems)


def _select_training_trials(dataset: ScoreDataset) -> TableComparisons:
    """Return a few of each class, which show the ranges of the rules' inputs."""
    trials = dataset.select_learnable(dataset.splits.fitting_trials)
    is_genuine = dataset.table.labels[trials]
    classes = [
        subsample_array(SNAPSHOT_TRIALS_PER_CLASS, trials[mask])
        for mask in (is_genuine, ~is_genuine)
    ]
    return TableComparisons(
        dataset.table, dataset.oriented_scores, np.concatenate(classes), is_training=True
    )


def _to_stored_system(
    trained: TrainedPolicy, source: TableComparisons, fmrs: Sequence[float], is_detector: bool
) -> System:
    """It decides at the strictest supported one of `fmrs`, or else at the lowest supported rate."""
    policy, roc, _ = trained
    lowest_fmr = policy.full_evidence_thresholds.lowest_fmr
    supported_fmrs = [fmr for fmr in fmrs if fmr >= lowest_fmr] or [lowest_fmr]
    metadata = {
        "training_eer": roc.eer,
        "threshold": roc.eer_threshold,
        "fmr": min(supported_fmrs),
        "is_detector": is_detector,
        "thresholds": {
            f"{fmr:g}": policy.full_evidence_thresholds.get_threshold(fmr) for fmr in supported_fmrs
        },
    }
    return System(add_snapshots(policy, source), metadata)
