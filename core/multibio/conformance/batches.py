"""The check of a batch method, such as `extract_batch`, against the per-sample method."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from multibio.conformance.assertions import require
from multibio.contracts.batches import call_batch_method, convert_batch_result, has_batch_method
from multibio.contracts.errors import Failure, Reason
from multibio.contracts.sample import Array, Sample

type Item = tuple[Sample, ...]

RELATIVE_TOLERANCE = 1e-3
"""For floats, as a fraction of the output's largest magnitude."""
MAX_CHANGED_INTEGER_FRACTION = 0.01
"""Rounding can change a quantised value, such as a pixel or a bit of a binary code."""
SMALL_BATCH_SIZE = 2


def check_batch_method(component: Any, items: Sequence[Item]) -> None:
    """Compare a batch of all `items`, a small one, and one with a blank sample with single runs."""
    if not has_batch_method(component.__class__):
        return
    expected_outcomes = [_get_outcome(component.run, *deepcopy(item)) for item in items]
    _compare_batch(component, items, expected_outcomes)
    last_items = slice(None, -SMALL_BATCH_SIZE - 1, -1)
    _compare_batch(component, items[last_items], expected_outcomes[last_items])

    blank_item = tuple(replace(sample, data=np.zeros_like(sample.data)) for sample in items[0])
    blank_outcome = _get_outcome(component.run, *deepcopy(blank_item))
    with suppress(Failure):  # the engine then runs each sample alone
        _compare_batch(component, [blank_item, items[0]], [blank_outcome, expected_outcomes[0]])


def _compare_batch(component: Any, items: Sequence[Item], expected_outcomes: list[Any]) -> None:
    for item in items:
        for sample in item:
            sample.data.flags.writeable = False  # as in the engine
    results = call_batch_method(component, items)
    for index, (result, expected) in enumerate(zip(results, expected_outcomes, strict=True)):
        outcome = _get_outcome(convert_batch_result, component, result)
        difference = _describe_difference(outcome, expected)
        require(
            difference is None,
            f"the batch method's result for sample {index} of {len(items)} differs from that "
            f"sample's result alone: {difference}; keep the order, use no statistic of the batch, "
            "and reject the same samples",
        )


def _get_outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the function's result, or the `Reason` of its `Failure`."""
    try:
        return function(*arguments)
    except Failure as failure:
        return failure.reason


def _describe_difference(actual: Any, expected: Any) -> str | None:
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
        return _describe_array_difference(actual, expected)
    if isinstance(actual, Sample) and isinstance(expected, Sample):
        if (actual.id, actual.notes.keys()) != (expected.id, expected.notes.keys()):
            return "another id, or other notes"
        mask_difference = _describe_difference(actual.mask, expected.mask)
        return _describe_difference(actual.data, expected.data) or mask_difference
    actual_label, expected_label = (
        f"the failure '{value}'" if isinstance(value, Reason) else type(value).__name__
        for value in (actual, expected)
    )
    return None if actual_label == expected_label else f"{actual_label}, not {expected_label}"


def _describe_array_difference(actual: Array, expected: Array) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype} of shape {actual.shape}, not {expected.dtype} of {expected.shape}"
    if expected.dtype.kind != "f":
        changed_count = np.count_nonzero(actual != expected)
        is_close = changed_count <= MAX_CHANGED_INTEGER_FRACTION * expected.size
        return None if is_close else f"{changed_count} of {expected.size} values differ"
    tolerance = RELATIVE_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    if np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True):
        return None
    return f"values differ by {np.abs(actual - expected).max():.3g}, above {tolerance:.3g}"
