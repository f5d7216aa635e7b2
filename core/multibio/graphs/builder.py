"""Building a graph from its registry entry, with validation of every part."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from multibio.contracts.errors import GraphError, MultibioError, suggest_name
from multibio.contracts.pooling import DEFAULT_POOLER
from multibio.graphs import limits
from multibio.graphs.catalog import Catalog
from multibio.graphs.configuration import ComponentSpec, Setting, create_component
from multibio.graphs.default_guards import GuardSite, find_guard_sites
from multibio.graphs.document import Section
from multibio.graphs.graph import Graph, GraphGuard, Node, list_nodes, map_nodes
from multibio.graphs.kinds import KINDS
from multibio.graphs.wiring import DataTypes, find_wiring_error

NO_GUARD = "none"
"""In place of a guard's name, it leaves the node's input without a guard."""
REFERENCE_KINDS = ("graph", "model")
"""The keys of the nodes that stand for several others."""

type ModelLoader = Callable[[str, Path], Graph]
"""From a model's name or file, and the directory that a file is relative to, to its graph."""


@dataclass
class BuildContext:
    """The state that the builders of a graph and of its sub-graphs share."""

    catalog: Catalog
    get_entry: Callable[[str], Section]
    load_model: ModelLoader
    location: str
    """Of the outermost graph."""
    data_types: DataTypes = field(default_factory=DataTypes)
    node_count: int = 0
    recursion_depth: int = 0
    path_lengths: dict[Node, int] = field(default_factory=dict)
    """The length of the longest path that ends at each node."""
    model_guards: list[Node] = field(default_factory=list)
    required_inputs: list[str] = field(default_factory=list)
    """These two come with the stored models among the nodes."""

    @contextmanager
    def count_node(self) -> Iterator[None]:
        """Check the limits before a node's inputs are built recursively."""
        self.node_count += 1
        self.recursion_depth += 1
        limits.NODE_COUNT.check(self.node_count, self.location)
        limits.PATH_LENGTH.check(self.recursion_depth, self.location)
        yield
        self.recursion_depth -= 1

    def check_path_length(self, node: Node) -> None:
        self.path_lengths[node] = 1 + max(
            self.path_lengths.get(source, 0) for source in node.inputs
        )
        limits.PATH_LENGTH.check(self.path_lengths[node], self.location)


def build_graph(
    name: str,
    catalog: Catalog,
    get_entry: Callable[[str], Section],
    load_model: ModelLoader,
    settings: list[Setting],
) -> Graph:
    """Build the graph `name`. `get_entry` returns the YAML of any graph by its name."""
    location = f"{get_entry(name).locate()}: graph '{name}'"
    context = BuildContext(catalog, get_entry, load_model, location)
    builder = GraphBuilder(context, (name,), settings)
    input_nodes = {
        input_name: Node(input_name, "input", input_name) for input_name in builder.input_names
    }
    output = builder.build_output(input_nodes)
    return Graph(
        name,
        builder.entry.get_text("summary"),
        tuple(builder.input_names),
        output,
        tuple(builder.list_nodes_of_kind("gate")),
        tuple(builder.build_guards(output)),
        tuple(dict.fromkeys(context.required_inputs)),
        builder.read_pooler(),
    )


class GraphBuilder:
    """Builds one use of one graph. Each sub-graph gets a builder of its own."""

    def __init__(
        self,
        context: BuildContext,
        graph_stack: tuple[str, ...],
        settings: list[Setting],
        path_prefix: str = "",
    ) -> None:
        """`graph_stack` has the names of the enclosing graphs, and last the name of this one."""
        limits.SUBGRAPH_DEPTH.check(len(graph_stack), context.location)
        self._context = context
        self._graph_stack = graph_stack
        self._settings = settings
        self._path_prefix = path_prefix
        self._label = f"graph '{graph_stack[-1]}'"
        self.entry = context.get_entry(graph_stack[-1])
        self.entry.validate_keys(["summary", "inputs", "nodes", "output", "pooler"], self._label)
        self._input_types = self._read_input_types()
        self.input_names = list(self._input_types)
        self._specs = self.entry.get_section("nodes", self._label)
        self.nodes: dict[str, Node] = {}
        """The inputs and the built nodes, by name. `sub.node` is a node of the sub-graph `sub`."""
        self._unfinished_names: list[str] = []
        self._used_names: set[str] = set()

    def build_output(self, input_nodes: Mapping[str, Node]) -> Node:
        """Build every node on `input_nodes`, and return the output node."""
        self._add_inputs(input_nodes)
        for name in self._specs:
            self._build_node(name)
        location = f"{self.entry.locate('output')}: {self._label}: output"
        output = self._resolve_source(self.entry.get_name("output", self._label), location)
        if output.output_kind == "score":  # a graph without a score may offer several samples
            for name in self._specs:
                if name not in self._used_names and self.nodes[name].kind not in ("gate", "guard"):
                    raise self._create_node_error(name, "nothing uses it, and it is not the output")
        for name in self.input_names:
            if name not in self._used_names:
                raise self._create_inputs_error(f"nothing uses the input '{name}'")
        return output

    def list_nodes_of_kind(self, kind: str) -> list[Node]:
        """Return the distinct nodes of `kind`, with those of sub-graphs."""
        nodes = {node.spec_hash: node for node in self.nodes.values() if node.kind == kind}
        return list(nodes.values())

    def build_guards(self, output: Node) -> list[GraphGuard]:
        """Return the guards in the YAML. An input without one gets its models' and the default."""
        declared_guards = self.list_nodes_of_kind("guard")
        guards = {node.spec_hash: GraphGuard(node) for node in declared_guards}
        for name in self.input_names:
            if any(name in node.modalities for node in declared_guards):
                continue
            for node in self._context.model_guards:
                if name in node.modalities:
                    guards.setdefault(node.spec_hash, GraphGuard(node))
            for site in find_guard_sites(output, name, self._context.data_types):
                node = self._build_default_guard(site)
                guards.setdefault(node.spec_hash, GraphGuard(node, site.for_images))
        return [guard for guard in guards.values() if guard.node.method != NO_GUARD]

    def read_pooler(self) -> str:
        if "pooler" not in self.entry:
            return DEFAULT_POOLER
        name = self.entry.get_name("pooler", self._label)
        try:
            self._context.catalog.get_entry("pooler", name)
        except MultibioError as error:
            raise GraphError(f"{self.entry.locate('pooler')}: {self._label}: {error}") from error
        return name

    def _read_input_types(self) -> dict[str, str | None]:
        """`inputs` is a list of names, or a mapping from names to data types."""
        inputs = self.entry.get("inputs")
        if isinstance(inputs, Section) and inputs:
            limits.NAME_COUNT.check(len(inputs), f"{inputs.locate()}: {self._label}")
            return {name: inputs.get_name(name, self._label) for name in inputs}
        names = self.entry.get_names("inputs", self._label)
        if len(set(names)) < len(names):
            raise self._create_inputs_error("inputs must differ")
        return dict.fromkeys(names)

    def _add_inputs(self, input_nodes: Mapping[str, Node]) -> None:
        for name in self._specs:
            if name in input_nodes or "." in name:
                cause = "a node's name must differ from the inputs and have no dot"
                raise self._create_node_error(name, cause)
        for name, data_type in self._input_types.items():
            if "." in name:
                raise self._create_inputs_error(f"the name of the input '{name}' has a dot")
            if data_type:
                origin = f"the input '{name}' is {data_type} data"
                data_types = self._context.data_types
                if conflict := data_types.declare_type(input_nodes[name], data_type, origin):
                    raise self._create_inputs_error(f"{origin}, but {conflict}")
        self.nodes.update(input_nodes)

    def _resolve_source(self, name: str, location: str) -> Node:
        """Return the input or node `name`, and build it if necessary."""
        local_name = name.partition(".")[0]
        self._used_names.add(local_name)
        if local_name in self._specs:
            self._build_node(local_name)
        if name not in self.nodes:
            valid_names = {*self.nodes, *self._specs} - set(self._unfinished_names[-1:])
            hint = suggest_name(name, valid_names)
            raise GraphError(f"{location}: no input or node is named '{name}'; {hint}")
        return self.nodes[name]

    def _build_node(self, name: str) -> None:
        if name in self.nodes:
            return
        if name in self._unfinished_names:
            cycle = [*self._unfinished_names[self._unfinished_names.index(name) :], name]
            raise self._create_node_error(name, f"it depends on itself: {' <- '.join(cycle)}")
        spec = self._specs.get_section(name, self._label)
        spec.validate_keys([*KINDS, *REFERENCE_KINDS, "from", "with"], self._describe_node(name))
        kinds = [key for key in spec if key not in ("from", "with")]
        if len(kinds) != 1:
            choices = ", ".join([*KINDS, *REFERENCE_KINDS])
            raise self._create_node_error(name, f"needs exactly one of {choices}")
        self._unfinished_names.append(name)
        with self._context.count_node():
            if kinds == ["graph"]:
                self.nodes[name] = self._build_subgraph(name, spec)
            elif kinds == ["model"]:
                self.nodes[name] = self._build_model(name, spec)
            else:
                self.nodes[name] = self._build_component_node(name, kinds[0], spec)
        self._unfinished_names.pop()

    def _build_component_node(self, name: str, kind: str, spec: Section) -> Node:
        label = self._describe_node(name)
        path = self._path_prefix + name
        component_spec = ComponentSpec(kind, spec.get_name(kind, label), spec.locate(kind))
        parameters = self._read_parameters(name, spec)
        for parameter, value in parameters.items():
            component_spec.set_parameter(parameter, value, parameters.locate(parameter))
        component_spec.apply_settings(self._settings, path)
        component = self._create_component(component_spec, self._specs.locate(name), label)

        source_names = spec.get_names("from", label)
        location = self._locate_node(name, "from")
        sources = tuple(self._resolve_source(source, location) for source in source_names)
        node = Node(path, kind, component_spec.method, component, sources)
        self._context.check_path_length(node)
        cause = find_wiring_error(node, source_names)
        if cause := cause or self._context.data_types.add_node(node, source_names):
            raise self._create_node_error(name, cause, "from")
        return node

    def _build_default_guard(self, site: GuardSite) -> Node:
        location = self.entry.locate()
        label = f"{self._label}, default guard '{site.name}'"
        try:
            method = self._context.catalog.get_entry("default guard", site.role).target
        except MultibioError as error:
            raise GraphError(f"{location}: {label}: {error}") from error
        component_spec = ComponentSpec("guard", method, location)
        component_spec.apply_settings(self._settings, site.name)
        component = self._create_component(component_spec, location, label)
        return Node(site.name, "guard", component_spec.method, component, (site.source,))

    def _create_component(self, spec: ComponentSpec, node_location: str, label: str) -> object:
        if spec.kind == "guard" and spec.method == NO_GUARD:
            return None
        try:
            component_class = self._context.catalog.load_component(spec.kind, spec.method)
        except MultibioError as error:
            raise GraphError(f"{spec.locations[spec.kind]}: {label}: {error}") from error
        return create_component(
            component_class,
            spec.parameters,
            lambda parameter: f"{spec.locations.get(parameter, node_location)}: {label}",
        )

    def _build_subgraph(self, name: str, spec: Section) -> Node:
        graph_name = spec.get_name("graph", self._describe_node(name))
        graph_stack = (*self._graph_stack, graph_name)
        if graph_name in self._graph_stack:
            cause = f"a graph contains itself: {' > '.join(graph_stack)}"
            raise self._create_node_error(name, cause)
        try:
            self._context.get_entry(graph_name)
        except GraphError as error:
            raise self._create_node_error(name, str(error), "graph") from error
        parameters = self._read_parameters(name, spec)
        settings = [
            Setting(key, value, parameters.locate(key)) for key, value in parameters.items()
        ]
        builder = GraphBuilder(
            self._context, graph_stack, settings + self._settings, f"{self._path_prefix}{name}."
        )
        location = self._locate_node(name, "from")
        source_names = self._map_subgraph_inputs(name, spec, builder.input_names)
        output = builder.build_output(
            {
                input_name: self._resolve_source(source_name, location)
                for input_name, source_name in source_names.items()
            }
        )
        for setting in settings:
            setting.require_used()
        self.nodes |= {f"{name}.{inner_name}": node for inner_name, node in builder.nodes.items()}
        return output

    def _build_model(self, name: str, spec: Section) -> Node:
        """Copy a stored model's frozen nodes into this graph, as `name.node`."""
        model_name = spec.get_name("model", self._describe_node(name))
        if "with" in spec:
            raise self._create_node_error(name, "a model is frozen, and has no parameters", "with")
        try:
            model = self._context.load_model(model_name, Path(spec.file).parent)
        except MultibioError as error:
            raise self._create_node_error(name, str(error), "model") from error
        sources = self._resolve_model_inputs(name, spec, model)

        def copy_node(node: Node) -> Node:
            if node.kind == "input":
                return sources[node.method]
            local_name = f"{name}.{node.name}".removesuffix(".")
            node = replace(node, name=self._path_prefix + local_name)
            source_names = [source.name for source in node.inputs]
            if cause := self._context.data_types.add_node(node, source_names):
                raise self._create_node_error(name, cause, "from")
            if node.kind == "guard":
                self._context.model_guards.append(node)
            else:
                self.nodes[local_name] = node
            return node

        for input_name in model.required:
            self._context.required_inputs += sorted(sources[input_name].modalities)
        return map_nodes(list_nodes(model.end_nodes), copy_node)[model.output.spec_hash]

    def _resolve_model_inputs(self, name: str, spec: Section, model: Graph) -> dict[str, Node]:
        location = self._locate_node(name, "from")
        source_names = self._map_subgraph_inputs(name, spec, list(model.inputs))
        sources = {key: self._resolve_source(item, location) for key, item in source_names.items()}
        distinct_samples = {
            source.spec_hash for source in sources.values() if source.output_kind == "sample"
        }
        if len(distinct_samples) < len(sources):
            cause = f"model '{model.name}' takes a different sample for each of its inputs"
            raise self._create_node_error(name, cause, "from")
        return sources

    def _map_subgraph_inputs(self, name: str, spec: Section, inputs: list[str]) -> dict[str, str]:
        """Map each of a sub-graph's `inputs` to its source's name, which by default is the same."""
        label = self._describe_node(name)
        kind = "graph" if "graph" in spec else "model"
        source_names = {input_name: input_name for input_name in inputs}
        if "from" not in spec:
            return source_names
        if isinstance(mapping := spec["from"], Section):
            mapping.validate_keys(inputs, f"{label}: inputs of '{spec[kind]}'")
            return source_names | {key: mapping.get_name(key, label) for key in mapping}
        listed_names = spec.get_names("from", label)
        if len(listed_names) != len(inputs):
            cause = f"{kind} '{spec[kind]}' takes {', '.join(inputs)}"
            raise self._create_node_error(name, cause, "from")
        return dict(zip(inputs, listed_names, strict=True))

    def _read_parameters(self, name: str, spec: Section) -> Section:
        if "with" not in spec:
            return Section(spec.file, spec.line)
        return spec.get_section("with", self._describe_node(name))

    def _describe_node(self, name: str) -> str:
        return f"{self._label}, node '{name}'"

    def _locate_node(self, name: str, key: str = "") -> str:
        spec = self._specs[name]
        location = spec.locate(key) if key and key in spec else self._specs.locate(name)
        return f"{location}: {self._describe_node(name)}"

    def _create_node_error(self, name: str, cause: str, key: str = "") -> GraphError:
        return GraphError(f"{self._locate_node(name, key)}: {cause}")

    def _create_inputs_error(self, cause: str) -> GraphError:
        return GraphError(f"{self.entry.locate('inputs')}: {self._label}: {cause}")
