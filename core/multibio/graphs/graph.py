"""The definition of a graph: nodes that hold their components and refer to their inputs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

from multibio.contracts.pooling import DEFAULT_POOLER
from multibio.graphs.kinds import KINDS
from multibio.io.files import hash_repr

BUILT_IN_OUTPUT_KINDS = {"input": "sample", "model": "score"}


@dataclass(frozen=True, eq=False)
class Node:
    """One step of a graph, before training."""

    name: str
    kind: str
    """A key of `KINDS`, "input" or "model"."""
    method: str
    """The component's registered name, or the input's name."""
    component: Any = None
    """None for an input, and for a column of a score table."""
    inputs: tuple[Self, ...] = ()
    origin: str = ""
    """For a frozen node, which is never trained again, an id of the model that it came from."""

    @property
    def output_kind(self) -> str:
        return BUILT_IN_OUTPUT_KINDS.get(self.kind) or KINDS[self.kind].output_kind

    @property
    def per_trial(self) -> bool:
        """Whether it computes scores from other scores. All other nodes process samples."""
        return self.output_kind == "score" and self.kind != "matcher"

    @property
    def has_projection(self) -> bool:
        """Whether it runs in two steps: `extract`, which needs no training, and `project`."""
        return self.kind in ("matcher", "guard")

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The component's parameters, as JSON values."""
        return {} if self.component is None else self.component.model_dump(mode="json")

    @cached_property
    def spec_hash(self) -> str:
        """Equal for nodes with the same component, parameters and inputs, however trained."""
        input_hashes = [node.spec_hash for node in self.inputs]
        return hash_repr(self.kind, self.method, self.settings, input_hashes, self.origin)

    @property
    def sample_inputs(self) -> tuple[Self, ...]:
        """The inputs that its component runs on. A guard's other inputs supply scores."""
        return self.inputs[:1] if self.kind == "guard" else self.inputs

    @cached_property
    def modalities(self) -> frozenset[str]:
        """The names of the graph inputs that it depends on. A column of scores is an input too."""
        if not self.inputs:
            return frozenset([self.method])
        return frozenset().union(*(node.modalities for node in self.sample_inputs))

    @cached_property
    def instance_count(self) -> int | None:
        """That of its component or of an ancestor's, or None if none declares it."""
        counts = (getattr(node.component, "instance_count", None) for node in self.walk())
        return min(filter(None, counts), default=None)

    @cached_property
    def matchers(self) -> list[Self]:
        """The matchers among this node and its ancestors."""
        return [node for node in self.walk() if node.kind == "matcher"]

    def find_matchers(self, input_names: Iterable[str]) -> list[Self]:
        """Return those of `matchers` that depend on any of `input_names`."""
        names = set(input_names)
        return [matcher for matcher in self.matchers if matcher.modalities & names]

    @property
    def quorum(self) -> int | None:
        """For a decision-level rule, how many of its sources must accept."""
        if self.kind != "belief_fuser":
            return None
        return self.component.get_quorum(len(self.filter_inputs("score")))

    def filter_inputs(self, output_kind: str) -> list[Self]:
        """Return the inputs whose `output_kind` is "sample", "score" or "quality"."""
        return [node for node in self.inputs if node.output_kind == output_kind]

    def walk(self, visited_hashes: set[str] | None = None) -> Iterator[Self]:
        """Yield this node and its ancestors in topological order, each once."""
        visited_hashes = set() if visited_hashes is None else visited_hashes
        if self.spec_hash not in visited_hashes:
            visited_hashes.add(self.spec_hash)
            for node in self.inputs:
                yield from node.walk(visited_hashes)
            yield self


def list_nodes[N: Node](final_nodes: Iterable[N]) -> list[N]:
    """Return `final_nodes` and their ancestors in topological order, each once."""
    visited_hashes: set[str] = set()
    return [node for final_node in final_nodes for node in final_node.walk(visited_hashes)]


def list_outer_nodes[N: Node](output: N) -> list[N]:
    """Return `output` and its ancestors, except those that it reads only through a `model` node."""
    nodes = {output.spec_hash: output}
    pending: list[N] = [output]
    while pending:
        node = pending.pop()
        if node.kind == "model":
            continue
        for source in cast("tuple[N, ...]", node.inputs):
            if source.spec_hash not in nodes:
                nodes[source.spec_hash] = source
                pending.append(source)
    return list(nodes.values())


def map_nodes[N: Node](nodes: Iterable[N], convert: Callable[[N], N]) -> dict[str, N]:
    """Convert `nodes`, in topological order, and wire each to its converted inputs.

    Returns:
        The converted nodes, by the `spec_hash` of the originals.
    """
    converted: dict[str, N] = {}
    for node in nodes:
        inputs = tuple(converted[source.spec_hash] for source in node.inputs)
        converted[node.spec_hash] = convert(replace(node, inputs=inputs))
    return converted


class GraphGuard(NamedTuple):
    """A guard of a graph."""

    node: Node
    for_images: bool | None = None
    """None, except for a default guard of an input whose data type is undeclared. Training keeps
    that only if the samples are images (True), or only if they are not (False)."""


@dataclass(frozen=True, eq=False)
class Graph:
    """A validated graph, with its sub-graphs expanded. `Registry.graph` returns one."""

    name: str
    summary: str
    inputs: tuple[str, ...]
    output: Node
    gates: tuple[Node, ...] = ()
    guards: tuple[GraphGuard, ...] = ()
    required: tuple[str, ...] = ()
    """The inputs that the models among its nodes require."""
    pooler: str = DEFAULT_POOLER

    @property
    def end_nodes(self) -> list[Node]:
        """The output, the gates and the guards."""
        return [self.output, *self.gates, *(guard.node for guard in self.guards)]

    @property
    def nodes(self) -> list[Node]:
        """The nodes of the output and of the gates, in topological order."""
        return list_nodes([self.output, *self.gates])

    def within(self, inputs: Iterable[str]) -> Graph:
        """Return the graph without the nodes that need an input other than `inputs`.

        If that would remove the output, a mandatory gate or a score that a guard reads, return the
        graph unchanged.
        """
        available_inputs = set(inputs)
        if available_inputs >= set(self.inputs):
            return self
        replacements = _prune_nodes(self.nodes, available_inputs)
        gates = [
            gate
            for gate in self.gates
            if gate.component.mandatory or gate.modalities <= available_inputs
        ]
        if any(node.spec_hash not in replacements for node in (self.output, *gates)):
            return self
        output = replacements[self.output.spec_hash]
        used_inputs = output.modalities.union(*(gate.modalities for gate in gates))
        guards = [guard for guard in self.guards if guard.node.modalities <= used_inputs]
        guard_sources = [source for guard in guards for source in guard.node.inputs]
        if any(source.modalities - used_inputs for source in guard_sources):
            return self
        return replace(
            self,
            inputs=tuple(name for name in self.inputs if name in used_inputs),
            output=output,
            gates=tuple(gates),
            guards=tuple(guards),
        )


def _prune_nodes(nodes: list[Node], available_inputs: set[str]) -> dict[str, Node]:
    """Map the `spec_hash` of each node that can run on `available_inputs` to its pruned form."""
    replacements: dict[str, Node] = {}
    for node in nodes:
        sources = [
            replacements[source.spec_hash]
            for source in node.inputs
            if source.spec_hash in replacements
        ]
        score_sources = [source for source in sources if source.output_kind == "score"]
        if node.modalities <= available_inputs:
            replacements[node.spec_hash] = node
        elif node.origin:  # a stored model stays whole, and copes with absent inputs itself
            if node.modalities & available_inputs:
                replacements[node.spec_hash] = node
        elif (node.quorum or 1) > 1 and len(score_sources) < len(node.filter_inputs("score")):
            continue  # without a source, it would be another rule
        elif node.per_trial and len(score_sources) >= node.component.arity[0]:
            replacements[node.spec_hash] = replace(node, inputs=tuple(sources))
        elif node.per_trial and len(score_sources) == 1:
            replacements[node.spec_hash] = score_sources[0]
    return replacements
