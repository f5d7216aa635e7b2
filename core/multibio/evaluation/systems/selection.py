"""Resolving the names given to `evaluate` to graphs to train, stored models or untrained graphs."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from multibio.contracts.errors import GraphError, InputError
from multibio.datasets.manifest import Manifest
from multibio.decision.composition import explain_training_need
from multibio.evaluation.sources.manifest import ManifestSource
from multibio.evaluation.systems.graphs import GraphSystem, ModelSystem, UntrainedGraphSystem
from multibio.evaluation.variants import Sweep, expand_sweep
from multibio.graphs.graph import Graph, GraphGuard
from multibio.registry import Registry
from multibio.verification.graph_training import build_scoring_graphs
from multibio.verification.model import Model


def list_model_files(names: list[str], registry: Registry) -> list[str]:
    return [name for name in names if name not in registry.summaries and Path(name).is_file()]


def select_graphs(
    names: list[str],
    model_names: list[str],
    registry: Registry,
    settings: Mapping[str, Any],
    sweep: Sweep,
    has_training_data: bool,
) -> GraphSelection:
    """Without training data, any of `names` means its ready-made model, if it has one."""
    models = {}
    for name in names:
        if name in model_names or (not has_training_data and _runs_as_model(name, registry)):
            models[name] = Model.load(name, registry)
    graph_names = [name for name in names if name not in models]
    if (settings or sweep) and not graph_names:
        raise InputError("settings are for graphs that are trained here, and not for a model")
    built_graphs: list[Graph] = []
    variants: dict[str, list[str]] = {}
    if graph_names or not models:
        build_graphs = partial(build_scoring_graphs, registry, graph_names)
        built_graphs, variants = expand_sweep(build_graphs, settings, sweep)
    graphs_by_name = {graph.name: graph for graph in built_graphs}
    graphs_by_name |= {name: _to_graph(name, model) for name, model in models.items()}
    graphs = []
    for name in names:
        graphs += [graphs_by_name[variant] for variant in variants.get(name, [name])]
    untrained_names = []
    if not has_training_data:
        untrained_names = [graph.name for graph in built_graphs if not _needs_labels(graph)]
    return GraphSelection(graphs, models, untrained_names, variants)


class GraphSelection(NamedTuple):
    graphs: list[Graph]
    """Of all systems, in the order of the request."""
    models: dict[str, Model]
    untrained_names: list[str]
    variants: dict[str, list[str]]

    @property
    def needs_training(self) -> bool:
        return len(self.graphs) > len(self.models) + len(self.untrained_names)

    def list_inputs(self, manifest: Manifest, bindings: Mapping[str, str]) -> list[str]:
        """A graph needs all of its inputs. A model takes those that the manifest has."""
        inputs = [name for g in self.graphs if g.name not in self.models for name in g.inputs]
        for model in self.models.values():
            inputs += manifest.among(model.inputs, bindings)
        return inputs

    def create_systems(self, source: ManifestSource) -> list[GraphSystem]:
        systems: list[GraphSystem] = []
        for graph in self.graphs:
            if graph.name in self.models:
                systems.append(ModelSystem(graph, source, self.models[graph.name]))
            elif graph.name in self.untrained_names:
                systems.append(UntrainedGraphSystem(graph, source))
            else:
                systems.append(GraphSystem(graph, source))
        return systems


def _runs_as_model(name: str, registry: Registry) -> bool:
    if name in registry.models:
        return True
    with suppress(GraphError):  # it is reported when the graph is built with its settings
        return explain_training_need(registry.graph(name)) is None
    return False


def _needs_labels(graph: Graph) -> bool:
    for node in graph.nodes:
        component = node.component
        if component is None or node.origin:
            continue
        uses_cohort = getattr(component, "cohort", "unused") != "unused"
        if uses_cohort or (component.learns and component.supervised):
            return True
    return False


def _to_graph(name: str, model: Model) -> Graph:
    summary = "A model that was trained before"
    policy = model.policy
    guards = tuple(map(GraphGuard, policy.guards))
    return Graph(name, summary, tuple(model.inputs), policy.output, policy.gates, guards)
