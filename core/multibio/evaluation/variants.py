"""Variants of a system: with other parameter values (sweeps), or without a source (ablations)."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean
from typing import Any

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Json
from multibio.graphs.graph import Graph, Node
from multibio.metrics.training_summary import HeldOutMetrics

type Sweep = Mapping[str, Iterable[Any]]
"""For each NODE.PARAM, the values to compare."""


def expand_sweep[S: (Graph, Node)](
    build_systems: Callable[[Mapping[str, Any]], list[S]], settings: Mapping[str, Any], sweep: Sweep
) -> tuple[list[S], dict[str, list[str]]]:
    """Return a system for every combination of values, and the names of each system's variants.

    `build_systems` takes settings. Values that do not change a system make no variant of it.
    """
    values_by_target = {target: list(values) for target, values in sweep.items()}
    for target, values in values_by_target.items():
        if len(values) < 2 or target in settings:
            raise InputError(
                f"a sweep of '{target}' needs two or more values, and no setting beside it"
            )
    distinct_variants: dict[str, dict[tuple[str, ...], tuple[S, Json]]] = defaultdict(dict)
    for values_tuple in product(*values_by_target.values()):
        combination = dict(zip(values_by_target, values_tuple, strict=True))
        for system in build_systems({**settings, **combination}):
            distinct_variants[system.name].setdefault(_hash_system(system), (system, combination))

    systems: list[S] = []
    variant_names = {}
    for name, variants in distinct_variants.items():
        variant_systems = [system for system, _ in variants.values()]
        if len(variants) == 1:
            systems += variant_systems
            continue
        labels = _format_labels([combination for _, combination in variants.values()])
        variant_names[name] = [f"{name}[{label}]" for label in labels]
        for system, variant_name in zip(variant_systems, variant_names[name], strict=True):
            systems.append(replace(system, name=variant_name))
    return systems, variant_names


def _hash_system(system: Graph | Node) -> tuple[str, ...]:
    if isinstance(system, Node):
        return (system.spec_hash,)
    end_nodes = [system.output, *system.gates, *(guard.node for guard in system.guards)]
    return tuple(node.spec_hash for node in end_nodes)


def _format_labels(combinations: list[Json]) -> list[str]:
    """Name only the settings that vary. Commas are removed, since they separate system names."""
    first = combinations[0]
    varied_targets = [t for t in first if any(other[t] != first[t] for other in combinations)]
    labels = []
    for combination in combinations:
        parts = []
        for target in varied_targets:
            value = combination[target]
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            parts.append(f"{target}={text}")
        labels.append(" ".join(parts).replace(",", ""))
    return labels


def choose_variants(
    variants: Mapping[str, Sequence[str]], held_out: Mapping[str, Sequence[HeldOutMetrics]]
) -> Json:
    """Choose the variant of each trained system with the lowest held-out EER, and then Cllr.

    `held_out` has one entry for each repeat in which a system was trained.
    """

    def compute_cost(name: str) -> tuple[float, float]:
        repeats = held_out[name]
        return fmean(repeat.eer or 0 for repeat in repeats), fmean(
            repeat.cllr or 0 for repeat in repeats
        )

    return {
        system_name: {"variants": list(names), "chosen": min(names, key=compute_cost)}
        for system_name, names in variants.items()
        if all(held_out[name] for name in names)
    }


def list_ablated_outputs(output: Node) -> dict[str, Node]:
    """Return, for each source of a belief fuser, the output without it and its qualities."""
    sources = output.filter_inputs("score")
    if output.kind != "belief_fuser" or len(sources) < 2:
        return {}
    outputs = {}
    for removed_source in sources:
        other_sources = [source for source in sources if source is not removed_source]
        modalities = frozenset().union(*(source.modalities for source in other_sources))
        qualities = [
            node for node in output.filter_inputs("quality") if node.modalities & modalities
        ]
        if len(other_sources) >= output.component.arity[0]:
            outputs[removed_source.name] = replace(output, inputs=(*other_sources, *qualities))
        elif len(other_sources) == 1:
            outputs[removed_source.name] = other_sources[0]
    return outputs
