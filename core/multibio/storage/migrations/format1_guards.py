"""Guards for a model of format 1, which was stored without any and holds no training image.

It gets the default guards that need no training. Its cohorts are all that remains of its training
samples, so they also give it guards of templates.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from multibio.contracts.components import Templates
from multibio.contracts.sample import Array, Examples
from multibio.graphs.catalog import Catalog
from multibio.graphs.fitted import FittedNode
from multibio.storage.node_schema import serialize_nodes
from multibio.storage.stored_node import StoredNode

COHORT_GUARD = "template-novelty"
MIN_COHORT_SIZE = 10


def attach_default_guards(
    stored_nodes: list[StoredNode], nodes: list[FittedNode], catalog: Catalog, subject_count: int
) -> None:
    """Append the guards to `nodes`, and their stored form to `stored_nodes`."""
    guards = [
        *_create_pretrained_guards(nodes, catalog),
        *_fit_cohort_guards(nodes, catalog, subject_count),
    ]
    nodes += guards
    stored_nodes += serialize_nodes(nodes)[len(stored_nodes) :]


def _create_pretrained_guards(nodes: list[FittedNode], catalog: Catalog) -> Iterator[FittedNode]:
    for node in nodes:
        if node.kind == "preprocessor" and node.method in catalog.entries["default guard"]:
            method = catalog.get_entry("default guard", node.method).target
            component = catalog.load_component("guard", method)()
            yield FittedNode(f"{node.name}.guard", "guard", method, component, (node,))


def _fit_cohort_guards(
    nodes: list[FittedNode], catalog: Catalog, subject_count: int
) -> Iterator[FittedNode]:
    """The guards of one set of inputs are fitted together."""
    examples_by_inputs: dict[frozenset[str], dict[FittedNode, Examples[Array]]] = {}
    for node in nodes:
        for matcher, cohorts in zip(node.filter_inputs("score"), node.cohorts, strict=False):
            if examples := _create_cohort_examples(matcher, cohorts, subject_count):
                examples_by_inputs.setdefault(matcher.modalities, {})[matcher] = examples
    for examples_by_matcher in examples_by_inputs.values():
        guard_class: Any = catalog.load_component("guard", COHORT_GUARD)
        for matcher, component in guard_class.fit_to_cohorts(examples_by_matcher):
            yield FittedNode(f"{matcher.name}.guard", "guard", COHORT_GUARD, component, (matcher,))


def _create_cohort_examples(
    matcher: FittedNode, cohorts: tuple[Templates, ...], subject_count: int
) -> Examples[Array] | None:
    """Return a cohort's unprojected templates, with a probably genuine pair for each probe.

    A cohort has no labels, but its members were taken from the subjects in round-robin order.
    """
    if not cohorts or len(cohorts[0]) < MIN_COHORT_SIZE:
        return None
    probes, references = cohorts
    probe_indices = np.arange(len(probes))
    if probes is references:  # the manifest had no roles
        members = list(probes)
        mate_indices = (probe_indices - subject_count) % len(probes)
    else:
        members = [*probes, *references]
        mate_indices = len(probes) + probe_indices % subject_count % len(references)
    templates = [matcher.component.unproject(member) for member in members]
    if templates[0] is None:
        return None
    positions = np.append(probe_indices, np.arange(len(members) - len(probes)))
    return Examples(
        templates, positions % subject_count, np.column_stack([mate_indices, probe_indices])
    )
