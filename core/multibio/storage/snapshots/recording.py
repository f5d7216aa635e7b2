"""Taking the snapshots of trained components. No snapshot holds a value of a training subject."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from multibio.contracts.components import Gate, SampleComponent
from multibio.contracts.sample import Array, Json, Sample
from multibio.contracts.trials import Trials
from multibio.decision.policy import Policy
from multibio.engine.comparisons import Comparisons
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.sample_training import SampleTrainer, sample_evenly_by_subject
from multibio.engine.scoring import NodeTrials, ScoringPass
from multibio.engine.source import ScoreSource
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import list_nodes, map_nodes
from multibio.io.serialization import decode, encode
from multibio.storage.snapshots.outputs import (
    CROSS_SCORES,
    SCORES,
    TEMPLATES,
    Snapshot,
    compute_outputs,
    compute_scores,
    create_inputs,
    ignore_warnings,
    measure_differences,
    run_on_captures,
)
from multibio.storage.snapshots.synthetic_samples import (
    EXTREME_LEVELS,
    LEVELS,
    PATTERNS,
    Captures,
    add_rounding_errors,
    serialize_captures,
    specify_samples,
)
from multibio.storage.snapshots.synthetic_trials import specify_trials

SPECIFYING_SUBJECT_COUNT = 5
MAX_INSPECTED_ROW_COUNT = 20
SPECIFYING_PAIR_COUNT = 16
MIN_TOLERANCE = 0.02
MIN_SCORE_TOLERANCE = 0.01
ROUNDING_SAFETY_FACTOR = 3
"""A tolerance is this multiple of the difference that simulated rounding errors cause."""
MAX_TOLERANCE = 0.5
"""An output that needs a larger tolerance is unstable, and is not compared."""


def add_graph_snapshots(policy: Policy, trainer: SampleTrainer) -> Policy:
    """Return the policy of a graph, with a snapshot in each node that `trainer` has fitted."""
    genuine_pairs = trainer.pairs[trainer.genuine]
    step = max(len(genuine_pairs) // SPECIFYING_PAIR_COUNT, 1)
    references, probes = genuine_pairs[::step][:SPECIFYING_PAIR_COUNT].T
    pairs = np.reshape(np.meshgrid(references, probes), (2, -1)).T
    source = Comparisons(trainer.samples, pairs)
    return add_snapshots(policy, source, partial(_load_training_captures, trainer))


def add_snapshots(
    policy: Policy,
    source: ScoreSource,
    load_captures: Callable[[FittedNode], Captures] = lambda _: (),
) -> Policy:
    """`source` has some training trials, and `load_captures` gives a node's training inputs."""
    scoring = ScoringPass(source)

    def add_snapshot(node: FittedNode) -> FittedNode:
        if node.component is None or node.kind == "model" or node.snapshot:
            return node
        if node.per_trial:
            trials = NodeTrials(scoring, node, np.arange(len(source)))
            return replace(node, snapshot=take_trial_snapshot(node.component, trials))
        fallback = partial(_compute_upstream_captures, node)
        with wrap_component_errors(node, "generating synthetic inputs"):
            snapshot = take_sample_snapshot(node.component, load_captures(node), fallback)
        return replace(node, snapshot=snapshot)

    nodes = map_nodes(list_nodes([policy.output, *policy.gates, *policy.guards]), add_snapshot)
    return replace(
        policy,
        output=nodes[policy.output.spec_hash],
        gates=tuple(nodes[gate.spec_hash] for gate in policy.gates),
        guards=tuple(nodes[guard.spec_hash] for guard in policy.guards),
    )


def take_trial_snapshot(component: Any, training_trials: Trials) -> Snapshot | None:
    return _select_snapshot(component, [partial(specify_trials, training_trials)])


def take_sample_snapshot(
    component: SampleComponent, training_captures: Captures, load_fallback: Callable[[], Captures]
) -> Snapshot | None:
    """Try the component's own synthetic inputs, each of `PATTERNS`, and last the fallback.

    `training_captures` are of different subjects. Only the others may be stored.
    """
    count = len(LEVELS) + (len(EXTREME_LEVELS) if isinstance(component, Gate) else 0)
    own_captures = [component.generate_synthetic_inputs(seed) for seed in range(count)]

    def specify_inputs(pattern: str) -> Json:
        specs = list(map(specify_samples, zip(*training_captures, strict=True)))
        return {"specs": specs, "pattern": pattern, "count": count}

    candidates: list[Callable[[], Json]] = [partial(specify_inputs, name) for name in PATTERNS]
    if all(own_captures):
        own_inputs = serialize_captures(own_captures)
        candidates.insert(0, lambda: own_inputs)
    candidates.append(lambda: serialize_captures(load_fallback()[:count]))
    return _select_snapshot(component, candidates)


class _AccessedMeta(Mapping[str, str]):
    """Metadata that copies each item that is read to `accessed`."""

    def __init__(self, meta: Mapping[str, str], accessed: dict[str, str]) -> None:
        self._meta = meta
        self._accessed = accessed

    def __getitem__(self, key: str) -> str:
        self._accessed[key] = self._meta[key]
        return self._meta[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._meta)

    def __len__(self) -> int:
        return len(self._meta)


def _select_snapshot(component: Any, candidates: Iterable[Callable[[], Json]]) -> Snapshot | None:
    """Return the first conclusive snapshot, or else the first of any use."""
    snapshots = []
    for create_candidate in candidates:
        with suppress(Exception):  # a component need not cope with synthetic inputs
            snapshot = _take_snapshot(component, decode(encode(create_candidate())))
            if snapshot["is_conclusive"]:
                return snapshot
            if snapshot["tolerances"]:
                snapshots.append(snapshot)
    return next(iter(snapshots), None)


def _take_snapshot(component: Any, stored_inputs: Json) -> Snapshot:
    for spec in stored_inputs.get("specs", ()):
        spec["meta"] = _AccessedMeta(spec["meta"], spec.setdefault("accessed_meta", {}))
    inputs = create_inputs(stored_inputs)
    if "pattern" in stored_inputs:  # a detector's search of noise is slow, so one failure ends it
        with ignore_warnings():
            if run_on_captures(component, inputs[:1])[0] is None:
                raise ValueError(f"it rejects the pattern {stored_inputs['pattern']}")
    outputs = compute_outputs(component, inputs)
    for spec in stored_inputs.get("specs", ()):
        spec["meta"] = dict(spec.pop("accessed_meta"))
    if templates := outputs.get(TEMPLATES):
        outputs[SCORES] = compute_scores(component, templates, templates)

    main_name, main_output = next(iter(outputs.items()))
    differences = {}
    if not isinstance(inputs, Trials):
        perturbed = [list(map(add_rounding_errors, capture)) for capture in inputs]
        differences = measure_differences(component, perturbed, outputs)
    if main_name not in differences:  # it may accept only exact values
        differences = measure_differences(component, inputs, outputs)
    tolerances = {}
    for name, difference in differences.items():
        minimum = MIN_SCORE_TOLERANCE if name == SCORES else MIN_TOLERANCE
        if ROUNDING_SAFETY_FACTOR * difference <= MAX_TOLERANCE:
            tolerances[name] = max(minimum, ROUNDING_SAFETY_FACTOR * difference)
    is_stable = main_name in tolerances or CROSS_SCORES in tolerances
    return Snapshot(
        inputs=stored_inputs,
        outputs=outputs,
        tolerances=dict(sorted(tolerances.items())),
        is_conclusive=is_stable and _has_variation(main_output),
    )


def _has_variation(arrays: Sequence[Array | None]) -> bool:
    items = arrays[0] if len(arrays) == 1 else arrays
    finite_items = [item[np.isfinite(item)] for item in items if item is not None]  # type: ignore[union-attr]
    return len({item.tobytes() for item in finite_items if item.size}) > 1


def _load_training_captures(trainer: SampleTrainer, node: FittedNode) -> Captures:
    """Return the inputs of `node` for a few training subjects."""
    samples = trainer.samples
    rows = trainer.subsets[0].rows
    rows = rows[samples.has_inputs(node)[rows]]
    row_count = min(MAX_INSPECTED_ROW_COUNT, len(np.unique(trainer.subjects[rows])))

    def iter_captures() -> Iterator[list[Any]]:
        for row in sample_evenly_by_subject(rows, trainer.subjects, row_count).tolist():
            run = samples.create_run(node.sample_inputs, row)
            capture = [run.compute_sample(source) for source in node.sample_inputs]
            if all(isinstance(sample, Sample) for sample in capture):
                yield capture

    return list(islice(iter_captures(), SPECIFYING_SUBJECT_COUNT))


def _compute_upstream_captures(node: FittedNode) -> Captures:
    """Return what the sources of `node` give for their snapshots' inputs, notes included."""
    columns = []
    for source in node.sample_inputs:
        if not source.snapshot:
            return []
        with ignore_warnings():
            columns.append(
                run_on_captures(source.component, create_inputs(source.snapshot["inputs"]))
            )
    captures = zip(*columns, strict=True)
    return [capture for capture in captures if all(isinstance(item, Sample) for item in capture)]
