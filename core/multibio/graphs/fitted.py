"""Nodes that are ready to run, with the results of their training."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from multibio.contracts.components import Templates
from multibio.graphs.graph import Node
from multibio.io.files import hash_file, hash_repr


@dataclass(frozen=True, eq=False)
class FittedNode(Node):
    """A node whose component has its state. Nodes with equal hashes share their outputs."""

    training_hash: str = ""
    """Identifies the data that the component's state and the cohorts came from."""
    cohorts: tuple[tuple[Templates, ...], ...] = ()
    """By score input, the cohorts that references and probes are compared with, or ()."""
    cohort_hash: str = ""
    """Identifies the samples that the cohorts came from."""
    scale: tuple[float, float] = (1.0, 0.0)
    """The slope and offset that convert a fold's scores to the units of the final node's."""
    vector_length: int = 1
    """The length of a quality node's output, which is needed for a sample that failed."""
    snapshot: Any = None
    """In a model, the component's outputs on synthetic inputs."""

    @classmethod
    def from_node(cls, node: Node, inputs: tuple[FittedNode, ...] | None = None) -> FittedNode:
        """Wrap `node`, which has no state unless it came from a stored model.

        By default, its inputs are wrapped in the same way.
        """
        if inputs is None:
            inputs = tuple(cls.from_node(source) for source in node.inputs)
        if isinstance(node, FittedNode):
            return replace(node, inputs=inputs)
        return cls(node.name, node.kind, node.method, node.component, inputs)

    @cached_property
    def extraction_hash(self) -> str:
        """Covers everything but this node's own training, on which `extract` cannot depend."""
        return hash_repr(self.spec_hash, [node.fitted_hash for node in self.inputs])

    @cached_property
    def fitted_hash(self) -> str:
        """Covers everything that this node's output depends on."""
        return hash_repr(self.extraction_hash, self.training_hash)

    @cached_property
    def sample_subgraph(self) -> FittedNode:
        """A copy with the same hashes, and only what it needs to process samples.

        It is sent to other processes. A guard's score sources would add megabytes to each task.
        """
        inputs = tuple(source.sample_subgraph for source in self.sample_inputs)
        subgraph = replace(self, inputs=inputs, snapshot=None)
        for name in ("spec_hash", "extraction_hash", "fitted_hash"):
            vars(subgraph)[name] = getattr(self, name)
        return subgraph


def hash_parameter_files(component: Any) -> dict[str, list[str]]:
    """Return the absolute path and the content hash of each parameter that is a file."""
    return {
        name: [str(value.absolute()), hash_component_file(component, value)]
        for name, value in component
        if isinstance(value, Path)
    }


def hash_component_file(component: Any, path: Path) -> str:
    """Hash a file that a component reads, together with its `companions`."""
    file_hash = hash_file(path)
    companion_hashes = [hash_file(companion) for companion in component.companions(path)]
    return hash_repr(file_hash, companion_hashes) if companion_hashes else file_hash
