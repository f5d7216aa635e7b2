"""The size limits of a registry. Each is far above real use."""

from typing import NamedTuple

from multibio.contracts.errors import GraphError


class Limit(NamedTuple):
    maximum: int
    unit: str

    def check(self, count: int, location: str) -> None:
        if count > self.maximum:
            raise self.create_error(location)

    def create_error(self, location: str) -> GraphError:
        return GraphError(f"{location}: past the limit of {self.maximum:,} {self.unit}")


FILE_BYTES = Limit(1_000_000, "bytes of YAML")
VALUE_COUNT = Limit(50_000, "keys and values, with every alias expanded")
NESTING_DEPTH = Limit(32, "levels of nesting, with every alias expanded")
VALUE_LENGTH = Limit(4_000, "characters in one value")
NAME_COUNT = Limit(100, "names in one list")
GRAPH_COUNT = Limit(1_000, "graphs in one file")
NODE_COUNT = Limit(500, "nodes in a graph, with its sub-graphs expanded")
SUBGRAPH_DEPTH = Limit(16, "graphs inside one another")
PATH_LENGTH = Limit(64, "nodes that follow one another")
