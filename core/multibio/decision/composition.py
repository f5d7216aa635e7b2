"""The policy of a graph that only combines stored models, which needs no training data.

A model's thresholds are upper bounds on the quantiles of its impostor scores. The graph's rules are
run on a grid of those quantiles, which bounds the false match rate of any rule that never falls
when a source's score rises.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

import numpy as np

from multibio.contracts.sample import Array
from multibio.decision.conflict import ConflictThresholds, find_fused_sources
from multibio.decision.patterns import Pattern, create_pattern
from multibio.decision.policy import Calibration, Policy
from multibio.decision.thresholds import FMR_GRID, Thresholds
from multibio.engine.scoring import ScoringPass
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Graph, Node, list_nodes, list_outer_nodes

MAX_GRID_SIZE = 50_000
MAX_QUANTILE_COUNT = 120
"""Per model."""
TAIL_SHARE_OF_LOWEST_FMR = 0.01
"""The share of the lowest rate that lies beyond the grid, and counts as accepted."""


def explain_training_need(graph: Graph) -> str | None:
    """Return why `graph` cannot run as a model without training, or None if it can."""
    if graph.output.output_kind != "score":
        return "it gives no score"
    for node in list_nodes(graph.end_nodes):
        if node.component and node.component.learns and not node.origin:
            return f"node '{node.name}' ({node.kind} '{node.method}') learns from data"
    for node in list_outer_nodes(graph.output):
        if node.kind in ("matcher", "quality"):
            return f"node '{node.name}' ({node.kind} '{node.method}') needs a calibration"
    return None


def compose_policy(graph: Graph) -> Policy:
    """Return the policy of a graph for which `explain_training_need` gives None."""
    output = FittedNode.from_node(graph.output)
    models = list_model_nodes(output)
    calibrations = {}
    for choice in product(*map(_iter_pattern_thresholds, models)):
        patterns, thresholds = zip(*choice, strict=True)
        thresholds_by_model = {
            model: item for model, item in zip(models, thresholds, strict=True) if item
        }
        if thresholds_by_model and (combined := _combine_thresholds(output, thresholds_by_model)):
            calibrations[frozenset().union(*patterns)] = Calibration(1.0, 0.0, combined)
    return Policy(
        output,
        calibrations,
        gates=tuple(map(FittedNode.from_node, graph.gates)),
        guards=tuple(FittedNode.from_node(guard.node) for guard in graph.guards),
        conflict_thresholds=tuple(
            ConflictThresholds.from_calibration(source, 1, 0)
            for source in find_fused_sources(output)
            if source.kind == "model"
        ),
        pooler=graph.pooler,
    )


def list_model_nodes[N: Node](output: N) -> list[N]:
    """Return the `model` nodes that `output` reads, without those inside another."""
    return [node for node in list_outer_nodes(output) if node.kind == "model"]


def _iter_pattern_thresholds(model: FittedNode) -> Iterator[tuple[Pattern, Thresholds | None]]:
    """Yield each pattern under which the model gives a score, and last that for no score."""
    policy = model.component.build_policy(model.inputs[0])
    thresholds_at_fmr = policy.get_thresholds(model.component.state["fmr"])
    for index, (pattern, calibration) in enumerate(policy.calibrations.items()):
        if not np.isnan(thresholds_at_fmr[index]):
            yield pattern, calibration.thresholds
    yield create_pattern(model.matchers), None


def _combine_thresholds(
    output: FittedNode, thresholds_by_model: Mapping[FittedNode, Thresholds]
) -> Thresholds | None:
    """Return the thresholds of `output` when only these models give a score, or None."""
    if output in thresholds_by_model:
        return thresholds_by_model[output]
    models = list(thresholds_by_model)
    lowest_fmr = max(thresholds.lowest_fmr for thresholds in thresholds_by_model.values())
    rates = np.union1d(FMR_GRID[lowest_fmr < FMR_GRID], lowest_fmr)[::-1]
    tail_rate = TAIL_SHARE_OF_LOWEST_FMR * lowest_fmr

    # Step k holds the impostor trials between the rates k and k + 1, at the score of the latter.
    step_count = min(int(MAX_GRID_SIZE ** (1 / len(models))), MAX_QUANTILE_COUNT)
    step_rates = np.geomspace(1, tail_rate, step_count + 1)
    step_masses = -np.diff(step_rates)
    step_scores = {
        model.spec_hash: np.array([thresholds.get_threshold(rate) for rate in step_rates[1:]])
        for model, thresholds in thresholds_by_model.items()
    }
    values = np.full(len(rates), -np.inf)
    for steps, masses in _iter_joint_distributions(models, step_masses):
        grid = {key: step_scores[key][row] for key, row in zip(step_scores, steps, strict=True)}
        scores = _GridScoringPass(grid, len(masses)).get_scores(output, np.arange(len(masses)))
        if np.isnan(scores).any():
            return None
        order = np.argsort(-scores)
        accepted_masses = np.cumsum(masses[order]) + len(models) * tail_rate
        highest_rejected = scores[order[np.searchsorted(accepted_masses, rates, side="right")]]
        values = np.maximum(values, np.nextafter(highest_rejected, np.inf))
    tail_scale = max(thresholds.tail_scale for thresholds in thresholds_by_model.values())
    return Thresholds(rates, values, tail_scale, lowest_fmr)


def _iter_joint_distributions(
    models: Sequence[FittedNode], step_masses: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield the steps of some grid points, shaped (models, points), and each point's mass.

    Models of different inputs are independent. Two of one input may also be fully dependent.
    """
    step_count = len(step_masses)
    steps = np.indices([step_count] * len(models)).reshape(len(models), -1)
    yield steps, step_masses[steps].prod(axis=0)
    if any(first.modalities & second.modalities for first, second in combinations(models, 2)):
        yield np.tile(np.arange(step_count), (len(models), 1)), step_masses


class _GridScoringPass(ScoringPass):
    """Runs a graph's rules on given scores of its models. A model without any gives no score."""

    def __init__(self, scores_by_hash: Mapping[str, Array], trial_count: int) -> None:
        super().__init__(range(trial_count))  # type: ignore[arg-type]
        self._scores_by_hash = scores_by_hash

    def get_scores(self, node: FittedNode, indices: Array) -> Array:
        if node.kind != "model":
            return super().get_scores(node, indices)
        scores = self._scores_by_hash.get(node.spec_hash)
        return np.full(len(indices), np.nan) if scores is None else scores[indices]
