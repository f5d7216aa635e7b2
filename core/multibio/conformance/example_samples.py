"""Example samples for a per-sample component, which may reject all but its own modality.

The data is the plugin author's manifest, or else the demos' synthetic data. In order of preference,
a component gets:

1. its inputs in a graph that uses it;
2. the outputs of other components of its package, in any graph;
3. generic images, then generic vectors, unless the author gave a manifest;
4. the unprocessed files of each manifest column.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain, combinations, permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from multibio.contracts.components import Component
from multibio.contracts.errors import Failure, InputError, MultibioError, PluginError
from multibio.contracts.sample import Array, Examples, Sample
from multibio.datasets.manifest import Manifest
from multibio.datasets.pairs import Pairs
from multibio.datasets.protocol import Split
from multibio.engine.executors.threads import Workers
from multibio.engine.extraction import SampleFailure
from multibio.engine.sample_training import SampleTrainer
from multibio.engine.samples import SampleStore
from multibio.graphs.catalog import resolve_target
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Graph, Node, list_nodes
from multibio.registry import Registry
from multibio.toolkit.images import resize
from multibio.toolkit.inference import Device

type SampleExamples = Examples[tuple[Sample, ...]]
"""Each item holds one capture's samples, one per input of the component."""

SUBJECT_COUNT = 6
CAPTURES_PER_SUBJECT = 3
PREFERRED_INPUT_COUNT = 2

GENERIC_IMAGE_SHAPE = (128, 96)
GENERIC_TEXTURE_SHAPES = ((8, 6), (16, 12), (32, 24))
"""A generic image is the mean of random grids of these shapes, each enlarged to its shape."""
GENERIC_IMAGE_NOISE_STD = 0.02
GENERIC_VECTOR_LENGTH = 32
GENERIC_VECTOR_NOISE_STD = 0.3


class Candidate(NamedTuple):
    """A set of examples that is computed only if the earlier candidates are rejected."""

    origin: str
    load: Callable[[], SampleExamples]
    is_actual_input: bool = False
    """Whether a graph gives the component these inputs, so that a crash on them is its fault."""


class ExampleFiles(NamedTuple):
    origin: str
    paths: list[Path]


class GraphNodes(NamedTuple):
    """Nodes of one graph, whose outputs could be a component's inputs."""

    graph_name: str
    nodes: Sequence[Node]


class ExampleSource:
    """Finds examples in `manifest`, or in the demos of `registry` if `manifest` is None."""

    def __init__(
        self, registry: Registry, manifest: Manifest | None, device: Device = "cpu"
    ) -> None:
        self.device = device
        self.registry = registry
        self._manifest = manifest

    def iter_candidates(self, component: Component) -> Iterator[Candidate]:
        """Yield sets of examples for `component`, in order of preference."""
        input_count = choose_input_count(component, PREFERRED_INPUT_COUNT)
        actual_inputs = []
        package_outputs = []
        for graph_name, graph in self._graphs.items():
            for node in (*graph.nodes, *(guard.node for guard in graph.guards)):
                if type(node.component) is type(component) and not component.validate_sources(
                    [source.component for source in node.inputs]
                ):
                    actual_inputs.append(GraphNodes(graph_name, node.sample_inputs))
                if self._is_default_guard(component, node):
                    actual_inputs.append(GraphNodes(graph_name, [node]))
                if (
                    node.inputs
                    and node.output_kind == "sample"
                    and _is_same_package(node, component)
                ):
                    package_outputs.append(GraphNodes(graph_name, [node] * input_count))

        yield from self._iter_graph_candidates(actual_inputs, is_actual_input=True)
        yield from self._iter_graph_candidates(package_outputs, is_actual_input=False)
        if self._manifest is None:
            yield Candidate(
                "generic images", partial(_generate_examples, _generate_image, input_count)
            )
            yield Candidate(
                "generic vectors", partial(_generate_examples, _generate_vector, input_count)
            )
        yield from self._iter_column_candidates(input_count)

    def iter_files(self) -> Iterator[ExampleFiles]:
        """Yield the existing files of each manifest."""
        for origin, manifest in self._iter_manifests(set()):
            sources = chain.from_iterable(manifest.files(manifest.table.columns).values())
            paths = [path for path in sources if isinstance(path, Path) and path.is_file()]
            yield ExampleFiles(origin, paths)

    @cached_property
    def _graphs(self) -> dict[str, Graph]:
        """The registry's valid graphs, by name."""
        graphs = {}
        for name in self.registry.summaries:
            with suppress(MultibioError):
                graphs[name] = self.registry.graph(name)
        return graphs

    def _is_default_guard(self, component: Component, preprocessor: Node) -> bool:
        catalog = self.registry.catalog
        entries = catalog.entries["default guard"].get(preprocessor.method, [])
        return any(type(component) is catalog.find("guard", entry.target) for entry in entries)

    def _iter_graph_candidates(
        self, choices: Sequence[GraphNodes], is_actual_input: bool
    ) -> Iterator[Candidate]:
        """Yield each distinct set of nodes once, those with the fewest upstream nodes first."""
        # Reversed, so that nodes that several graphs share are attributed to the first graph.
        distinct_choices = {
            tuple(node.spec_hash for node in choice.nodes): choice for choice in reversed(choices)
        }
        cheapest_first = sorted(
            distinct_choices.values(), key=lambda choice: len(list_nodes(choice.nodes))
        )
        for graph_name, nodes in cheapest_first:
            input_names = _get_input_names(nodes)
            for origin, manifest in self._iter_manifests(input_names):
                try:
                    manifest.files(input_names)
                except InputError:  # the author's manifest lacks one of the columns
                    continue
                load = partial(self._run_nodes, nodes, manifest)
                yield Candidate(f"{origin}, through graph '{graph_name}'", load, is_actual_input)

    def _iter_column_candidates(self, input_count: int) -> Iterator[Candidate]:
        for origin, manifest in self._iter_manifests(set()):
            column_tuples = list(permutations(manifest.file_columns, input_count))
            if not column_tuples:  # there are fewer columns than inputs
                column_tuples = [(column,) * input_count for column in manifest.file_columns]
            for columns in column_tuples:
                nodes = [Node(column, "input", column) for column in columns]
                load = partial(self._run_nodes, nodes, manifest)
                yield Candidate(f"{origin}, column {' and '.join(columns)}", load)

    def _iter_manifests(self, input_names: set[str]) -> Iterator[tuple[str, Manifest]]:
        """Yield the author's manifest, or else those of the demos that have `input_names`."""
        if self._manifest is not None:
            yield self._manifest.name, self._manifest
            return
        demos = []
        for name, entries in self.registry.catalog.entries["demo"].items():
            demo = entries[0].target
            graphs = [self._graphs[graph] for graph in demo.graphs if graph in self._graphs]
            columns = {column for graph in graphs for column in graph.inputs}
            if input_names <= columns:
                demos.append((len(columns), name, demo.generate))
        for _, name, generate_data in sorted(demos):  # the fewest modalities first
            try:
                manifest, _ = _generate_demo(resolve_target(generate_data))
            except Exception as error:
                raise PluginError(f"demo '{name}' generates no data: {error!r}") from error
            yield f"demo '{name}'", manifest

    def _run_nodes(self, nodes: Sequence[Node], manifest: Manifest) -> SampleExamples:
        """Fit and run `nodes` on a few rows of `manifest`. Raise `Failure` if most rows fail."""
        with Workers(1, device=self.device) as workers:
            captures = manifest.captures(_get_input_names(nodes))
            samples = SampleStore(captures, self.registry.catalog, workers)
            has_inputs = np.all([samples.has_inputs(node) for node in nodes], axis=0)
            rows = _select_rows(manifest.subjects, has_inputs)
            if any(node.inputs and node.component.learns for node in list_nodes(nodes)):
                split = Split(rows, Pairs.from_combinations(rows), ordered=False)
                fitted = [SampleTrainer(manifest, samples, split).fit(node)[0] for node in nodes]
            else:
                fitted = [FittedNode.from_node(node) for node in nodes]
            outputs_by_row = {row: _compute_samples(samples, fitted, row) for row in rows.tolist()}

        usable_rows = []
        failures = []
        for row, outputs in outputs_by_row.items():
            if row_failures := [output for output in outputs if isinstance(output, SampleFailure)]:
                failures.append(row_failures[-1])
            else:
                usable_rows.append(row)
        if len(failures) > len(usable_rows):
            raise Failure(failures[0].reason, failures[0].detail)
        items = [outputs_by_row[row] for row in usable_rows]
        return create_examples(items, manifest.subjects[usable_rows])


def create_examples(items: Sequence[Any], subjects: Array) -> Examples[Any]:
    """Create `Examples` whose trials are all pairs of distinct `items`."""
    pairs = np.array(list(combinations(range(len(items)), 2)), int).reshape(-1, 2)
    return Examples(items, np.asarray(subjects, int), pairs)


def choose_input_count(component: Component, preferred_count: int) -> int:
    """Clamp `preferred_count` to the arity of `component`."""
    min_count, max_count = component.arity
    return max(min_count, min(max_count or preferred_count, preferred_count))


def _compute_samples(samples: SampleStore, nodes: list[FittedNode], row: int) -> tuple[Any, ...]:
    run = samples.create_run(nodes, row)
    return tuple(run.compute_sample(node) for node in nodes)


def _get_input_names(nodes: Sequence[Node]) -> set[str]:
    return {name for node in nodes for name in node.modalities}


def _is_same_package(node: Node, component: Component) -> bool:
    node_package = type(node.component).__module__.partition(".")[0]
    return node_package == type(component).__module__.partition(".")[0]


def _select_rows(subjects: Array, has_inputs: Array) -> Array:
    """Select the first rows of the `SUBJECT_COUNT` subjects that have the most usable rows."""
    rows_by_subject = [
        np.flatnonzero(has_inputs & (subjects == subject))[:CAPTURES_PER_SUBJECT]
        for subject in np.unique(subjects)
    ]
    rows_by_subject.sort(key=len, reverse=True)
    return np.concatenate(rows_by_subject[:SUBJECT_COUNT])


@cache
def _generate_demo(
    generate_data: Callable[[Path, int], Path],
) -> tuple[Manifest, TemporaryDirectory[str]]:
    """The directory is returned so that the cache keeps it, and its files, until the exit."""
    directory = TemporaryDirectory(prefix="multibio-")
    manifest_path = generate_data(Path(directory.name), 0)
    return Manifest.read(manifest_path), directory


def _generate_examples(
    generate_array: Callable[[np.random.Generator, np.random.Generator], Array], input_count: int
) -> SampleExamples:
    """Generate examples from a pattern per subject, and noise per sample."""
    noise_rng = np.random.default_rng(0)
    subjects = np.arange(SUBJECT_COUNT).repeat(CAPTURES_PER_SUBJECT)
    items = []
    for row, subject in enumerate(subjects):
        samples = []
        for _ in range(input_count):
            subject_rng = np.random.default_rng(subject)
            samples.append(Sample(generate_array(subject_rng, noise_rng), id=str(row)))
        items.append(tuple(samples))
    return create_examples(items, subjects)


def _generate_image(subject_rng: np.random.Generator, noise_rng: np.random.Generator) -> Array:
    layers = [
        resize(subject_rng.random(shape), GENERIC_IMAGE_SHAPE) for shape in GENERIC_TEXTURE_SHAPES
    ]
    pixels = noise_rng.normal(np.mean(layers, axis=0), GENERIC_IMAGE_NOISE_STD).clip(0, 1)
    return (255 * pixels).astype(np.uint8)


def _generate_vector(subject_rng: np.random.Generator, noise_rng: np.random.Generator) -> Array:
    subject_mean = subject_rng.normal(size=GENERIC_VECTOR_LENGTH)
    return noise_rng.normal(subject_mean, GENERIC_VECTOR_NOISE_STD).astype(np.float32)
