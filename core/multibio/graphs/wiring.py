"""Validation of a node's inputs: their kinds, their number and their data types."""

from collections.abc import Sequence

from multibio.graphs.graph import Node
from multibio.graphs.kinds import KINDS, format_arity


def find_wiring_error(node: Node, source_names: Sequence[str]) -> str | None:
    """Return why `node` cannot take its inputs, which the YAML calls `source_names`, or None."""
    if node.kind == "guard":
        return _find_guard_wiring_error(node, source_names)
    input_kinds = KINDS[node.kind].input_kinds
    needs_cohort = node.per_trial and node.component.cohort == "required"
    for name, source in zip(source_names, node.inputs, strict=True):
        if source.output_kind not in input_kinds:
            return (
                f"a {node.kind} takes {input_kinds[0]}s, but '{name}' gives "
                f"{source.output_kind} values"
            )
        if needs_cohort and source.per_trial:
            return f"'{node.method}' needs a cohort, so '{name}' must be a matcher"
    minimum, maximum = node.component.arity
    count = len(node.filter_inputs("score") if node.per_trial else node.inputs)
    if count < minimum or (maximum is not None and count > maximum):
        expected = format_arity(node.component.arity)
        return f"'{node.method}' takes {expected} {input_kinds[0]}(s), not {count}"
    if (node.quorum or 0) > count:
        return f"'{node.method}' needs {node.quorum} sources to accept, and has only {count}"
    return node.component.validate_sources([source.component for source in node.inputs])


def _find_guard_wiring_error(guard: Node, source_names: Sequence[str]) -> str | None:
    inspected, *score_sources = guard.inputs
    if inspected.output_kind != "sample" and inspected.kind != "matcher":
        return (
            f"a guard inspects a sample or a matcher's template, and '{source_names[0]}' has none"
        )
    for name, source in zip(source_names[1:], score_sources, strict=True):
        if source.output_kind != "score":
            return f"a guard's further inputs must give scores, and '{name}' does not"
    return None


class DataTypes:
    """The data type of each node's samples, such as "image", as far as the components declare it.

    A node's type comes from its own component or else from the first component that reads it.
    """

    def __init__(self) -> None:
        self._types: dict[str, str] = {}
        self._origins: dict[str, str] = {}
        """By `spec_hash`, the declaration that the type came from, for error messages."""

    def get_type(self, node: Node) -> str | None:
        return self._types.get(node.spec_hash)

    def declare_type(self, node: Node, data_type: str, origin: str) -> str | None:
        """Set the type of the samples of `node`. Return the earlier declaration if it differs."""
        if self._types.setdefault(node.spec_hash, data_type) != data_type:
            return self._origins[node.spec_hash]
        self._origins.setdefault(node.spec_hash, origin)
        return None

    def add_node(self, node: Node, source_names: Sequence[str]) -> str | None:
        """Record what the component of `node` takes and gives. Return any type error."""
        if node.per_trial or node.component is None:
            return None
        input_type = node.component.takes
        if input_type:
            origin = f"'{node.method}' takes {input_type} data"
            for name, source in zip(source_names, node.sample_inputs, strict=False):
                if source.kind == "matcher":
                    return f"{origin}, but '{name}' gives a template"
                if conflict := self.declare_type(source, input_type, f"{origin} from '{name}'"):
                    return f"{origin}, but {conflict}"
        output_type = node.component.gives or input_type
        if output_type and node.output_kind == "sample":
            self.declare_type(node, output_type, f"'{node.name}' gives {output_type} data")
        return None
