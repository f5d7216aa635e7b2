"""The steps that `train` and `evaluate` share: building graphs, opening workers, and training."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from multibio.contracts.arguments import FilePath
from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.contracts.trials import has_equal_values
from multibio.datasets.captures import Capture
from multibio.datasets.manifest import Manifest
from multibio.datasets.pairs import MAX_TRAINING_TRIALS
from multibio.datasets.protocol import Split
from multibio.datasets.tables import TRIAL_COLUMNS
from multibio.decision.patterns import iter_missing_input_patterns
from multibio.decision.training import DevTrials, TrainedPolicy, refit_thresholds, train_policy
from multibio.engine.attempts import expand_attempts, stack_attempts
from multibio.engine.cache import Cache
from multibio.engine.comparisons import Comparisons
from multibio.engine.executors.selection import open_workers
from multibio.engine.executors.threads import Progress, Workers
from multibio.engine.readers import load_readers
from multibio.engine.sample_training import SampleTrainer
from multibio.engine.samples import SampleStore
from multibio.graphs.catalog import Catalog
from multibio.graphs.graph import Graph
from multibio.metrics.intervals import Bootstrap
from multibio.registry import Registry
from multibio.toolkit.inference import Device, require_device


def build_scoring_graphs(
    registry: Registry, names: list[str], settings: Mapping[str, Any] | None
) -> list[Graph]:
    """Build the graphs `names`, each of which must output a score."""
    graphs = registry.graphs(names, settings)
    if not graphs:
        raise InputError("name at least one graph")
    for graph in graphs:
        if graph.output.output_kind != "score":
            raise InputError(f"graph '{graph.name}' is a part for other graphs: it gives no score")
        if graph.name in (*TRIAL_COLUMNS, "repeat"):
            raise InputError(f"a graph cannot be named '{graph.name}', like a column of the scores")
    return graphs


def train_graph(
    graph: Graph, trainer: SampleTrainer, dev: DevTrials | None = None, strata: Array | None = None
) -> TrainedPolicy:
    patterns = iter_missing_input_patterns(graph.output)
    trained = train_policy(
        graph.output, trainer, patterns, graph.gates, graph.guards, strata=strata
    )
    trained = trained._replace(policy=replace(trained.policy, pooler=graph.pooler))
    return refit_thresholds(trained.policy, dev, strata) if dev else trained


def expand_manifest(manifest: Manifest, samples: SampleStore) -> Array:
    """Give each sample of a multi-sample file a row. Return the rows of each row's attempt.

    Training sees only the manifest's own rows, and so only the first sample of such a file.
    """
    attempts = manifest.list_attempts()
    attempt_indices = np.empty(len(manifest), int)
    for index, rows in enumerate(attempts):
        attempt_indices[rows] = index
    return stack_attempts(expand_attempts(samples, attempts))[attempt_indices]


def create_dev_trials(
    manifest: Manifest, samples: SampleStore, split: Split, seed: int
) -> DevTrials:
    pairs, _ = split.pairs.sample(manifest.subjects, MAX_TRAINING_TRIALS)
    return DevTrials(
        name=manifest.name,
        source=Comparisons(samples, pairs),
        genuine=has_equal_values(manifest.subjects, pairs),
        pairs=pairs,
        bootstrap=Bootstrap(manifest.subjects, split.rows, seed),
    )


@contextmanager
def open_sample_store(
    captures: list[Capture],
    catalog: Catalog,
    worker_count: int | None,
    progress: Progress | None,
    cache_directory: FilePath | None,
    scheduler: str | None,
    device: Device = "cpu",
) -> Iterator[SampleStore]:
    """Yield a store that runs on local threads or, with a `scheduler` address, on a cluster."""
    cache = None
    if cache_directory is not None:
        cache = Cache(cache_directory, load_readers(captures, catalog), device)
    if scheduler:
        captures = [capture.with_absolute_paths() for capture in captures]
    else:
        require_device(device)
    with open_workers(Workers(worker_count, progress, device), catalog, scheduler) as workers:
        yield SampleStore(captures, catalog, workers, cache)
