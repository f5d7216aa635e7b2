"""`evaluate`: graphs and models on a manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from multibio.contracts.arguments import FilePath, Names, parse_names, validate_arguments
from multibio.datasets.manifest import Bindings, Manifest, ManifestLike
from multibio.datasets.protocol import pair_attempts, split_manifest
from multibio.decision.thresholds import validate_fmrs
from multibio.engine.executors.threads import Progress
from multibio.evaluation.options import RunOptions
from multibio.evaluation.provenance import record_arguments
from multibio.evaluation.results import Evaluation
from multibio.evaluation.runner import run_evaluation
from multibio.evaluation.sources.manifest import ManifestSource
from multibio.evaluation.systems.selection import list_model_files, select_graphs
from multibio.evaluation.timing import measure_latencies
from multibio.evaluation.variants import Sweep
from multibio.registry import Registry
from multibio.toolkit.inference import Device
from multibio.verification.graph_training import open_sample_store


@validate_arguments
def evaluate(
    graphs: Names,
    manifest: ManifestLike,
    *,
    registry: Registry | None = None,
    settings: Mapping[str, Any] | None = None,
    sweep: Sweep | None = None,
    ablation: bool = False,
    columns: Bindings | None = None,
    pretrained: bool = False,
    by: Names = (),
    repeats: int | None = None,
    train_per_subject: int | None = None,
    trials: FilePath | None = None,
    fmrs: Sequence[float] | None = None,
    cost: bool | None = None,
    seed: int = 0,
    workers: int | None = None,
    device: Device = "cpu",
    cache: FilePath | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Train and test graphs on a manifest, and compare their error rates.

    Args:
        graphs: The names of the graphs, or the files of models to test without training.
        manifest: A manifest file, a directory with one subdirectory per subject, a data frame, or a
            dict of columns.
        registry: A `Registry` with your own graphs or plugin files.
        settings: Parameters to override, such as `{"fused.levels": 2}`.
        sweep: Values of parameters to compare, such as `{"local.radius": [1, 2, 3]}`.
        ablation: Whether to measure each source's contribution, by fitting the last fusion again
            without it.
        columns: By input name, the manifest column to read, or a matrix with one row per capture.
            By default, an input reads the column of its own name.
        pretrained: Whether the names select ready-made models instead of graphs. They also do if
            there is no training data.
        by: Columns for whose values the error rates are also reported separately.
        repeats: The number of random splits of the subjects into training and test.
        train_per_subject: Train on this many samples of every subject, as the papers do.
        trials: A file that lists the test trials.
        fmrs: The false match rates at which to report. The default is 1%, 0.1% and 0.01%.
        cost: Whether to measure the latency of one verification. By default, it is measured if a
            graph has a selector.
        seed: The seed of the splits, the folds and the bootstrap.
        workers: The number of workers. The default is one per core.
        device: Where networks run: "cpu" or "cuda".
        cache: A directory that keeps templates and scores between runs.
        scheduler: The address of a Dask scheduler.
        progress: A callback that receives a label, the completed count and the total count.

    Returns:
        An `Evaluation` with the metrics and the scores.

    Example:
        result = multibio.evaluate("lbp", "multibio-demo/data/synthetic-0.csv")
        print(result.metrics["systems"]["lbp"]["eer"])
    """
    options = RunOptions(
        arguments=record_arguments(locals()),
        call="evaluate",
        fmrs=validate_fmrs(fmrs),
        by=parse_names(by),
        seed=seed,
        ablation=ablation,
    )
    registry = registry or Registry()
    names = parse_names(graphs)
    model_names = names if pretrained else list_model_files(names, registry)
    manifest, bindings = Manifest.read(manifest).bound(columns)
    splits = split_manifest(
        manifest,
        repeats=repeats,
        train_per_subject=train_per_subject,
        trials=trials,
        seed=seed,
        needs_training=len(model_names) < len(names),
    )
    if trials is None:
        splits = replace(splits, test=[pair_attempts(manifest, test) for test in splits.test])
    selection = select_graphs(
        names, model_names, registry, settings or {}, sweep or {}, splits.has_training_data
    )
    captures = manifest.captures(selection.list_inputs(manifest, bindings), bindings)
    splits.require_trials(manifest, selection.needs_training)

    with open_sample_store(
        captures, registry.catalog, workers, progress, cache, scheduler, device
    ) as samples:
        source = ManifestSource(manifest, splits, samples, options, selection.needs_training)
        systems = selection.create_systems(source)
        result = run_evaluation(source, systems, options, variants=selection.variants)
        system_metrics = result.metrics["systems"]
        if cost is None:
            cost = any(metrics["branches"] for metrics in system_metrics.values())
        if cost:
            policies = {system.name: system.policies[0] for system in systems}
            for name, latencies in measure_latencies(policies, samples, source.trial_set).items():
                system_metrics[name]["milliseconds"] = latencies
    result.metrics["protocol"].update(
        models=list(selection.models), untrained=selection.untrained_names
    )
    return replace(result, graphs=selection.graphs)
