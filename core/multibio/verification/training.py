"""Training a graph into a model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from multibio.contracts.arguments import FilePath, Names, parse_names, validate_arguments
from multibio.datasets.duplicates import drop_duplicate_rows
from multibio.datasets.manifest import Bindings, Manifest, ManifestLike
from multibio.datasets.protocol import create_dev_split, create_training_split, require_trials
from multibio.decision.single_input import validate_required_inputs
from multibio.decision.thresholds import select_supported_fmr
from multibio.engine.executors.threads import Progress
from multibio.engine.sample_training import SampleTrainer
from multibio.graphs.configuration import create_component
from multibio.graphs.graph import Graph
from multibio.metrics.rates import MIN_EXPECTED_FALSE_MATCHES
from multibio.registry import Registry
from multibio.storage.model_file import require_replaceable
from multibio.storage.model_schema import System
from multibio.storage.snapshots.recording import add_graph_snapshots
from multibio.storage.verification_model import MODEL_KIND, serialize_verification_model
from multibio.toolkit.inference import Device
from multibio.verification.graph_training import (
    build_scoring_graphs,
    create_dev_trials,
    expand_manifest,
    open_sample_store,
    train_graph,
)
from multibio.verification.metadata import ModelMetadata
from multibio.verification.model import Model


@validate_arguments
def train(
    graph: str,
    manifest: ManifestLike,
    *,
    fmr: float | None = None,
    require: Names = (),
    worst_of: str | None = None,
    tolerance: float = 0,
    save: FilePath | None = None,
    registry: Registry | None = None,
    settings: Mapping[str, Any] | None = None,
    columns: Bindings | None = None,
    seed: int = 0,
    workers: int | None = None,
    device: Device = "cpu",
    cache: FilePath | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Model:
    """Train a graph into a model. The arguments that are not listed are those of `evaluate`.

    Args:
        graph: The name of the graph.
        manifest: The samples. The training split is used, or every row if there is no `split`. A
            `dev` split sets the thresholds.
        fmr: The target false match rate. The default is the lowest of 0.01%, 0.1% and 1% that the
            data supports.
        require: Inputs that must each favour a match when scored alone, in every decision of the
            model.
        worst_of: A column, such as the sensor. The target rate is then met separately for each of
            its values.
        tolerance: The guards' parameter `tolerance`. A higher value makes them withhold fewer
            trials.
        save: A file to write the model to. If it cannot be replaced, the error is raised before
            training.

    Returns:
        The model.

    Example:
        model = multibio.train("lbp", "multibio-demo/data/synthetic-0.csv", fmr=0.01)
    """
    registry = registry or Registry()
    if save:
        require_replaceable(Path(save), MODEL_KIND)
    (full_graph,) = build_scoring_graphs(registry, [graph], settings)
    validate_required_inputs(parse_names(require), full_graph.output)
    required_inputs = list(dict.fromkeys([*full_graph.required, *parse_names(require)]))
    manifest, bindings = Manifest.read(manifest).bound(columns)
    trained_graph = full_graph.within(
        [*manifest.among(full_graph.inputs, bindings), *required_inputs]
    )
    if tolerance:
        trained_graph = _set_guard_tolerance(trained_graph, tolerance)
    captures = manifest.captures(trained_graph.inputs, bindings)

    split = create_training_split(manifest)
    require_trials(manifest, split, "training")
    dev = create_dev_split(manifest)
    if dev and dev.rows[0] in split.rows:  # with no training rows, the dev rows train
        dev = None
    impostor_count, _ = (dev or split).pairs.count(manifest.subjects)
    select_supported_fmr(
        fmr, MIN_EXPECTED_FALSE_MATCHES / impostor_count, manifest.name
    )  # fails before the work
    strata = np.unique(manifest.get_column(worst_of), return_inverse=True)[1] if worst_of else None

    with open_sample_store(
        captures, registry.catalog, workers, progress, cache, scheduler, device
    ) as samples:
        expand_manifest(manifest, samples)
        content_ids = samples.find_duplicates(np.union1d(split.rows, (dev or split).rows))
        split = drop_duplicate_rows(manifest, content_ids, split)
        dev_trials = None
        if dev:
            dev = drop_duplicate_rows(manifest, content_ids, dev)
            dev_trials = create_dev_trials(manifest, samples, dev, seed)
        trainer = SampleTrainer(manifest, samples, split, seed)
        policy, roc, full_evidence_roc = train_graph(trained_graph, trainer, dev_trials, strata)
        policy = add_graph_snapshots(policy, trainer)

    fmr = select_supported_fmr(fmr, full_evidence_roc.lowest_fmr, manifest.name)
    threshold = policy.full_evidence_thresholds.get_threshold(fmr)
    matcher_failures = samples.get_failures_by_row(policy.output.matchers)
    metadata = ModelMetadata(
        graph=trained_graph.name,
        inputs=list(trained_graph.inputs),
        absent=[name for name in full_graph.inputs if name not in trained_graph.inputs],
        required=required_inputs,
        fmr=fmr,
        threshold=threshold,
        subjects=len(np.unique(manifest.subjects[split.rows])),
        samples=len(split.rows),
        failed_samples=len(set(split.rows.tolist()).intersection(*matcher_failures)),
        impostor_trials=len(full_evidence_roc.impostor),
        training_eer=roc.eer,
        training_cllr=roc.cllr,
        eer_threshold=roc.eer_threshold,
        training_fnmr=float(np.mean(full_evidence_roc.genuine < threshold)),
        guards=[guard.name for guard in policy.guards],
    )
    content = serialize_verification_model(System(policy, metadata))
    model = Model(content, registry, str(save or "the model"), workers, device=device)
    if save:
        model.save(save)
    return model


def _set_guard_tolerance(graph: Graph, tolerance: float) -> Graph:
    guards = []
    for guard in graph.guards:
        component_class = type(guard.node.component)
        if "tolerance" in component_class.model_fields and not guard.node.origin:
            parameters = guard.node.settings | {"tolerance": tolerance}
            component = create_component(component_class, parameters, lambda _: "tolerance")
            guard = guard._replace(node=replace(guard.node, component=component))
        guards.append(guard)
    return replace(graph, guards=tuple(guards))
