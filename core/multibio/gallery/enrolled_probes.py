"""Samples in columns as the probe side of comparisons, with no object for each sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from multibio.contracts.components import Templates
from multibio.contracts.sample import Array
from multibio.engine.samples import SampleStore
from multibio.gallery.enrolled import EnrolledSamples
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Node
from multibio.verification.batch_runner import BatchRunner


class EnrolledProbes(SampleStore):
    """It has no captures, and itself stores only the probes' scores against cohorts."""

    def __init__(self, samples: EnrolledSamples, runner: BatchRunner) -> None:
        super().__init__([], runner.catalog, runner.workers, can_spill=False)
        self._samples = samples
        self.ids = samples.ids

    def has_inputs(self, node: Node) -> Array:
        return self._samples.has_inputs(node)

    def get_positions(self, input_name: str) -> Array:
        if input_name not in self._positions:
            self._positions[input_name] = self._samples.get_positions(input_name)
        return self._positions[input_name]

    def get_outputs(
        self, nodes: Sequence[FittedNode], rows: Array, projected: bool = True
    ) -> list[list[Any]]:
        return self._samples.get_outputs(nodes, rows)

    def get_templates(self, matcher: FittedNode, rows: Array) -> tuple[Templates, Array]:
        """They are a copy of `rows` alone, since a cluster is sent all that are returned."""
        return self._samples.select_rows(rows).get_templates(matcher, np.arange(len(rows)))
