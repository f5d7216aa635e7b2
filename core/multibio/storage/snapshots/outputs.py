"""Computing a component's outputs, and comparing them with those of its snapshot."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple, TypedDict

import numpy as np

from multibio.contracts.components import Gate, Matcher, TrialComponent
from multibio.contracts.errors import Failure, InputError, Reason
from multibio.contracts.guards import Guard, GuardTrials
from multibio.contracts.sample import Array, Json, Sample
from multibio.engine.scoring import to_evidence
from multibio.engine.stacking import stack_arrays
from multibio.storage.snapshots.synthetic_samples import Captures, create_captures, draw_uniform
from multibio.storage.snapshots.synthetic_trials import SyntheticTrials

type Outputs = dict[str, list[Array | None]]
"""By name, an array for each capture, or None if it failed. All trials are one array."""

# The names of outputs. Each array among a sample's notes is an output too.
VALUES = "outputs"
VETOES = "vetoes"
TEMPLATES = "templates"
SCORES = "scores"
"""A matcher's and a guard's are those of the snapshot's templates, so `extract` has no effect."""
CROSS_SCORES = "cross scores"
"""Those of new templates against the snapshot's. They also test packed bits, and templates that
rounding reorders or resizes."""

STORED_ELEMENT_COUNT = 256
OUTLIER_SHARE = 0.02
"""The share of an array's elements that may differ by any amount, as rounding flips a bit."""
MAX_MEASURE_COUNT = 16
"""An output of up to so many elements may mix units, so each element has its own scale."""
MAGNITUDE_WEIGHT = 0.1
MIN_RELATIVE_SCALE = 1e-6
GUARD_LLR_RANGE = (0.0, 20.0)
GUARD_THRESHOLD_LLR = 5.0


class Snapshot(TypedDict):
    """Its keys are stored in models."""

    inputs: Json
    outputs: Outputs
    tolerances: dict[str, float]
    """The largest accepted difference, for each output that is stable under rounding."""
    is_conclusive: bool
    """Whether a stable output varies between the inputs."""


class SnapshotComparison(NamedTuple):
    changed_outputs: list[str]
    is_conclusive: bool


def compare_with_snapshot(component: Any, snapshot: Snapshot) -> SnapshotComparison:
    differences = measure_differences(
        component, create_inputs(snapshot["inputs"]), snapshot["outputs"]
    )
    tolerances = snapshot["tolerances"]
    changed_outputs = {
        TEMPLATES if name == CROSS_SCORES else name
        for name, tolerance in tolerances.items()
        if differences.get(name, 0) > tolerance
    }
    is_complete = all(name in differences or name.startswith("note") for name in tolerances)
    return SnapshotComparison(sorted(changed_outputs), snapshot["is_conclusive"] and is_complete)


def create_inputs(stored_inputs: Json) -> Any:
    if "scores" in stored_inputs:
        return SyntheticTrials(stored_inputs)
    return create_captures(stored_inputs)


def compute_outputs(component: Any, inputs: Any) -> Outputs:
    """Run `component` on `Trials` or on `Captures`."""
    with ignore_warnings():
        if isinstance(component, TrialComponent):
            return {SCORES: [np.asarray(to_evidence(component.run(inputs)).score, float)]}
        results = run_on_captures(component, inputs)
    if isinstance(component, Gate):
        codes = [np.nan if result is None else float(result is True) for result in results]
        return {VETOES: [np.array(codes)]}
    if isinstance(component, Matcher | Guard):
        return {TEMPLATES: results}
    outputs: Outputs = {VALUES: [None] * len(results)}
    for index, result in enumerate(results):
        if isinstance(result, Sample):
            for name, note in result.notes.items():
                if isinstance(note, np.ndarray) and note.dtype.kind in "biuf":
                    notes = outputs.setdefault(f"note '{name}'", [None] * len(results))
                    notes[index] = select_elements(note)
            result = _mask_invalid_values(result)
        outputs[VALUES][index] = None if result is None else select_elements(result)
    return outputs


def run_on_captures(component: Any, captures: Captures) -> list[Any]:
    """Return each capture's output, True for a veto, or None for another `Failure`."""
    results: list[Any] = []
    for capture in captures:
        samples = [replace(sample, data=sample.data.view()) for sample in capture]
        for sample in samples:
            sample.data.flags.writeable = False  # as in the engine, or numba would compile again
        try:
            result = component.run(*samples)
            if isinstance(component, Matcher | Guard):
                result = result.view()
                result.flags.writeable = False
                result = np.array(component.project(result))
        except Failure as failure:
            is_veto = isinstance(component, Gate) and failure.reason == Reason.VETOED
            result = True if is_veto else None
        results.append(result)
    return results


def compute_scores(
    component: Any, references: Sequence[Array | None], probes: Sequence[Array | None]
) -> list[Array | None]:
    """Return the results of a matcher or a guard for each probe, against all `references`."""
    templates = stack_arrays([np.array(item) for item in references if item is not None])
    pairs = np.column_stack([np.arange(len(templates)), np.zeros(len(templates), int)])
    scores: list[Array | None] = []
    with ignore_warnings():
        for probe in probes:
            if probe is None:
                scores.append(None)
            elif isinstance(component, Guard):
                llrs = np.linspace(*GUARD_LLR_RANGE, len(pairs))
                trials = GuardTrials.of(templates, [probe] * len(pairs), llrs, GUARD_THRESHOLD_LLR)
                scores.append(np.concatenate(np.broadcast_arrays(*component.measure(trials))))
            else:
                sign = -1 if component.direction == "distance" else 1
                raw_scores = component.compare_pairs(templates, np.array([probe]), pairs)
                scores.append(sign * np.asarray(raw_scores, float))
    return scores


def measure_differences(component: Any, inputs: Any, expected: Outputs) -> dict[str, float]:
    """Return how far each output is from `expected`. One that fails on most inputs is left out.

    An exception is an infinite difference, except for `InputError`, as for missing weights.
    """
    actual = _call_or_none(compute_outputs, component, inputs)
    if actual is None:
        return dict.fromkeys([*expected, CROSS_SCORES], inf)
    differences = {}
    comparisons: dict[str, tuple[Any, Any]] = {
        name: (expected[name], actual[name]) for name in expected if name in actual
    }
    if templates := expected.get(TEMPLATES):
        scores = _call_or_none(compute_scores, component, templates, templates)
        comparisons[SCORES] = expected[SCORES], scores
        if scores:
            cross_scores = _call_or_none(compute_scores, component, templates, actual[TEMPLATES])
            comparisons[CROSS_SCORES] = scores, cross_scores
    for name, (expected_arrays, actual_arrays) in comparisons.items():
        if actual_arrays is None:
            differences[name] = inf
        elif (difference := _measure_output(name, expected_arrays, actual_arrays)) is not None:
            differences[name] = difference
    return differences


def measure_difference(expected: Array, actual: Array, scale: Array, outlier_share: float) -> float:
    """Return the largest error but for outliers, relative to `scale` and to its element's size."""
    if expected.shape != actual.shape:
        return inf
    with ignore_warnings():
        expected, actual = expected.astype(float), actual.astype(float)
        errors = np.abs(actual - expected) / (scale + MAGNITUDE_WEIGHT * np.abs(expected))
    is_equal = (actual == expected) | ~(np.isfinite(actual) | np.isfinite(expected))
    errors = np.sort(np.where(is_equal, 0, np.where(np.isnan(errors), inf, errors)), axis=None)
    return float(errors[-1 - int(outlier_share * errors.size)]) if errors.size else 0.0


def compute_spread(values: Array, axis: int | None = None) -> Array:
    """Return the mean absolute deviation of the finite `values` from their median."""
    with ignore_warnings():
        values = np.where(np.isfinite(values), values.astype(float), np.nan)
        return np.nanmean(np.abs(values - np.nanmedian(values, axis)), axis)


def select_elements(array: Array, count: int = STORED_ELEMENT_COUNT) -> Array:
    """Return up to `count` elements of `array`, at fixed pseudorandom indices."""
    values = array.astype(float).ravel()
    if values.size <= count:
        return values
    return values[(draw_uniform([count], "indices") * values.size).astype(int)]


@contextmanager
def ignore_warnings() -> Iterator[None]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def _measure_output(name: str, expected: Sequence[Any], actual: Sequence[Any]) -> float | None:
    """Return the median over the captures, since rounding may flip a decision in one of them."""
    pairs = [
        pair
        for pair in zip(expected, actual, strict=True)
        if all(item is not None for item in pair)
    ]
    if 2 * len(pairs) < len(expected):
        return None
    arrays = [expected_array for expected_array, _ in pairs]
    scale = compute_spread(np.concatenate(arrays, axis=None))
    has_one_shape = len({array.shape for array in arrays}) == 1
    if name not in (SCORES, CROSS_SCORES) and has_one_shape and arrays[0].size <= MAX_MEASURE_COUNT:
        scale = compute_spread(np.array(arrays), axis=0) + MIN_RELATIVE_SCALE * scale
    differences = sorted(measure_difference(*pair, scale, OUTLIER_SHARE) for pair in pairs)
    return differences[len(differences) // 2]


def _mask_invalid_values(sample: Sample) -> Array:
    if sample.mask is None or sample.mask.shape != sample.data.shape[: sample.mask.ndim]:
        return sample.data
    return np.where(sample.mask.T, sample.data.T, np.nan).T


def _call_or_none[T](function: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return function(*arguments)
    except InputError, MemoryError:
        raise
    except Exception:
        return None
