"""Channels: the groups of a graph's inputs whose samples are processed together.

Most inputs are a channel by themselves. Two that are fused as images, or that one gate inspects,
are one channel, and their samples are paired in the order of capture.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from multibio.graphs.fitted import FittedNode


@dataclass(frozen=True, eq=False)
class Channel:
    inputs: frozenset[str]
    nodes: list[FittedNode]
    """The per-sample nodes of those inputs."""

    @cached_property
    def matchers(self) -> list[FittedNode]:
        return [node for node in self.nodes if node.kind == "matcher"]

    @cached_property
    def gates(self) -> list[FittedNode]:
        return [node for node in self.nodes if node.kind == "gate"]

    @cached_property
    def deciding_nodes(self) -> list[FittedNode]:
        """The nodes whose failure a decision reports."""
        return [
            node
            for node in self.nodes
            if node.kind != "guard" and not (node.kind == "gate" and node.component.enrolment_only)
        ]

    @cached_property
    def instance_count(self) -> int | None:
        """The fingers, eyes or hands that a subject has, or None if no component declares it."""
        counts = (node.instance_count for node in self.nodes)
        return min(filter(None, counts), default=None)


def find_channels(nodes: Iterable[FittedNode]) -> list[Channel]:
    sample_nodes = [node for node in nodes if not node.per_trial]
    groups: list[frozenset[str]] = []
    for node in sample_nodes:
        overlapping = [group for group in groups if group & node.modalities]
        groups = [group for group in groups if group not in overlapping]
        groups.append(node.modalities.union(*overlapping))
    return [
        Channel(inputs, [node for node in sample_nodes if node.modalities <= inputs])
        for inputs in sorted(groups, key=sorted)
    ]
