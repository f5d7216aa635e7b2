"""The runner behind `evaluate`, `fuse` and `measure`.

They read and split their data into a `TrialSource`. The runner then trains, scores and measures
each `System` on it, once and in that order.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from operator import methodcaller
from typing import Any

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Json
from multibio.evaluation.options import RunOptions
from multibio.evaluation.provenance import describe_provenance
from multibio.evaluation.results import Evaluation
from multibio.evaluation.sources.base import MatcherScores, TrialSource
from multibio.evaluation.system_run import SystemRun
from multibio.evaluation.systems.base import System
from multibio.evaluation.variants import choose_variants
from multibio.io.memory import release_free_memory
from multibio.metrics.paired_differences import compare_systems
from multibio.metrics.trial_set import MAX_IN_MEMORY_TRIAL_COUNT
from multibio.toolkit.concurrency import map_concurrently

MAX_CONCURRENT_SYSTEMS = 4
"""Each holds its own arrays of the training trials, or of a block."""
MAX_CONCURRENTLY_MEASURED_TRIALS = 20_000_000
"""Summed over systems, each of which holds a sorted copy of its scores."""


def run_evaluation[TrainingData, Comparisons: MatcherScores](
    source: TrialSource[TrainingData, Comparisons],
    systems: Sequence[System[TrainingData, Comparisons]],
    options: RunOptions,
    *,
    baselines: Sequence[System[TrainingData, MatcherScores]] = (),
    variants: Mapping[str, Sequence[str]] | None = None,
) -> Evaluation:
    """`baselines` are the input columns. `variants` has each swept system's variants, by name."""
    runs = {system.name: SystemRun(system, source, options) for system in systems}
    baseline_runs: dict[str, SystemRun[TrainingData, Any]] = {}
    for baseline in baselines:
        name = f"{baseline.name} (source)" if baseline.name in runs else baseline.name
        baseline_runs[name] = SystemRun(baseline, source, options)
    all_runs = runs | baseline_runs

    _train_systems(source, all_runs)
    trial_count = source.trial_set.trial_count
    is_large = trial_count > MAX_IN_MEMORY_TRIAL_COUNT
    if is_large:
        release_free_memory()
    _score_systems(source, all_runs)
    if is_large:
        release_free_memory()
    thread_count = max(MAX_CONCURRENTLY_MEASURED_TRIALS // trial_count, 1)
    results = _map_runs(SystemRun.measure, all_runs, thread_count)
    measurements = {name: result for name, result in results.items() if result is not None}

    if measurements.keys().isdisjoint(runs):
        raise InputError(f"{source.name}: no {source.negative_class} has a score")
    metrics: Json = {
        "multibio": version("multibio"),
        "protocol": source.trial_set.counts | source.describe_protocol(),
        "notes": _collect_notes(source, all_runs.values()),
        "systems": {name: measurements[name].figures for name in runs if name in measurements},
    }
    if measured_baselines := [name for name in baseline_runs if name in measurements]:
        metrics["sources"] = {name: measurements[name].figures for name in measured_baselines}
    metrics["comparisons"] = compare_systems(measurements)
    metrics |= source.compute_extra_metrics(metrics["systems"], runs.keys() - measurements.keys())
    if variants is not None:
        held_out = {name: [r.held_out for r in run.training_results] for name, run in runs.items()}
        metrics["sweeps"] = choose_variants(variants, held_out)
    end_nodes = {system.name: system.end_nodes for system in systems if system.end_nodes}
    metrics["provenance"] = describe_provenance(options, source.get_data_hash(), end_nodes)
    return Evaluation(
        metrics,
        tables=source.create_score_tables({name: run.scores for name, run in runs.items()}),
        plot_data={name: measurement.plot_data for name, measurement in measurements.items()},
    )


def _train_systems(source: TrialSource[Any, Any], runs: Mapping[str, SystemRun[Any, Any]]) -> None:
    """The runs are the inner loop, so that they share fitted nodes."""
    for training_data in source.iter_training_data():
        _map_runs(methodcaller("train", training_data), runs, MAX_CONCURRENT_SYSTEMS)


def _score_systems(source: TrialSource[Any, Any], runs: Mapping[str, SystemRun[Any, Any]]) -> None:
    """The runs are the inner loop, so that they share a block's comparisons."""
    for block in source.iter_blocks():
        _map_runs(methodcaller("score", block), runs, MAX_CONCURRENT_SYSTEMS)


def _map_runs[R](
    step: Callable[[SystemRun[Any, Any]], R],
    runs: Mapping[str, SystemRun[Any, Any]],
    max_thread_count: int,
) -> dict[str, R]:
    return dict(zip(runs, map_concurrently(step, runs.values(), max_thread_count), strict=True))


def _collect_notes(source: TrialSource[Any, Any], runs: Iterable[SystemRun[Any, Any]]) -> list[str]:
    notes = source.trial_set.notes + source.list_notes()
    for run in runs:
        notes += run.system.notes
        if run.error is not None:
            notes.append(f"'{run.system.name}' is left out: {run.error}.")
    return list(dict.fromkeys(notes))
