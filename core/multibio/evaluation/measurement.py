"""`measure`: the error rates of precomputed scores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from multibio.contracts.arguments import FilePath, Names, parse_names, validate_arguments
from multibio.datasets.scores.inputs import Labels, ScoreInputs, ScoreOptions, Scores
from multibio.datasets.scores.loading import load_scores
from multibio.datasets.scores.streaming import spill_scores
from multibio.decision.thresholds import validate_fmrs
from multibio.engine.executors.threads import Workers
from multibio.evaluation.options import RunOptions
from multibio.evaluation.provenance import record_arguments
from multibio.evaluation.results import Evaluation
from multibio.evaluation.runner import run_evaluation
from multibio.evaluation.sources.base import MatcherScores, TrialSource
from multibio.evaluation.sources.spilled import SpilledSource
from multibio.evaluation.sources.table import TableSource
from multibio.evaluation.systems.columns import create_column_systems
from multibio.metrics.a_dcf import DetectionCost
from multibio.metrics.detectors import REPORTED_APCERS


@validate_arguments
def measure(
    scores: Scores,
    *,
    labels: Labels = None,
    train: Scores = (),
    train_labels: Labels = None,
    train_subjects: FilePath | Iterable[str] | None = None,
    columns: Names = (),
    source_map: Mapping[str, str] | None = None,
    distances: Names = (),
    missing: Iterable[float] = (),
    countermeasure: Names | None = None,
    a_dcf: str | Sequence[float] = "default",
    by: Names = (),
    fmrs: Sequence[float] | None = None,
    seed: int = 0,
) -> Evaluation:
    """Give the error rates of each source of scores as it is. The arguments are those of `fuse`.

    Returns:
        The figures.

    Example:
        print(multibio.measure({"score": [0.9, 0.7, 0.4, 0.1]}, labels=[1, 0, 1, 0]))
    """
    options = RunOptions(
        arguments=record_arguments(locals()),
        call="measure",
        fmrs=validate_fmrs(fmrs),
        by=parse_names(by),
        seed=seed,
        detection_cost=DetectionCost.parse(a_dcf),
    )
    inputs = ScoreInputs.from_arguments(
        scores, labels=labels, train=train, train_labels=train_labels, train_subjects=train_subjects
    )
    score_options = ScoreOptions(
        columns=parse_names(columns),
        countermeasures=parse_names(countermeasure or ()),
        by=options.by,
        source_map=source_map or {},
        distances=parse_names(distances),
        missing=list(missing),
    )
    source: TrialSource[Any, MatcherScores]
    if spilled := spill_scores(inputs, score_options):
        source = SpilledSource(spilled, score_options, options)
        dataset = source.sample
    else:
        dataset = load_scores(inputs, score_options)
        if dataset.roles.are_detectors and not fmrs:
            options = replace(options, fmrs=REPORTED_APCERS)
        source = TableSource(dataset, options)
    with Workers():
        return run_evaluation(source, create_column_systems(dataset), options)
