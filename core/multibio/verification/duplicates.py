"""Detection of a probe that is the same sample as its reference."""

from collections.abc import Iterable

import numpy as np

from multibio.contracts.sample import Array
from multibio.contracts.trials import PROBE, REFERENCE
from multibio.engine.comparisons import Comparisons
from multibio.engine.samples import SampleStore
from multibio.graphs.fitted import FittedNode

MIN_TEMPLATE_BYTES = 32
"""Smaller templates may be equal for different samples."""
RELATIVE_TOLERANCE = 1e-5
"""The rounding error of a floating-point template, relative to its largest value."""


def find_duplicate_inputs(
    source: Comparisons, trials: list[int], matchers: Iterable[FittedNode]
) -> set[str]:
    """Return the inputs whose two samples have equal content hashes or templates in any trial.

    `matchers` are those that have already run on all `trials`. Their templates reveal a copy in
    another file format, and one input of a stored capture, whose hash covers all its inputs.
    """
    reference_side, probe_side = source.sides[0], source.samples
    compared_pairs = set()
    equal_inputs, unequal_inputs = set(), set()  # of (trial, input name)
    for matcher in matchers:
        pairs = source.get_pairs(matcher)[trials]
        compared_pairs |= set(map(tuple, pairs.tolist()))
        references, reference_indices = reference_side.get_templates(matcher, pairs[:, REFERENCE])
        probes, probe_indices = probe_side.get_templates(matcher, pairs[:, PROBE])
        for trial, reference_index, probe_index in zip(
            trials, reference_indices, probe_indices, strict=True
        ):
            if reference_index < 0 or probe_index < 0:
                continue
            trial_inputs = {(trial, name) for name in matcher.modalities}
            if not _is_same_template(references[reference_index], probes[probe_index]):
                unequal_inputs |= trial_inputs
            elif probes[probe_index].nbytes >= MIN_TEMPLATE_BYTES:
                equal_inputs |= trial_inputs

    duplicates = {name for _, name in equal_inputs - unequal_inputs}
    for pair in compared_pairs:
        duplicates |= _find_equal_files(source, *pair)
    return duplicates


def _find_equal_files(source: Comparisons, reference_row: int, probe_row: int) -> set[str]:
    reference_side = source.sides[REFERENCE]
    probe = source.samples.captures[probe_row]
    if reference_side.get_content_hash(reference_row) == probe.content_hash:
        return set(probe.inputs)
    if isinstance(reference_side, SampleStore):
        reference = reference_side.captures[reference_row]
        if not (reference.known_hash or probe.known_hash):  # a `Template` has no files
            return {name for name, _ in reference.hashes.items() & probe.hashes.items()}
    return set()


def _is_same_template(reference: Array, probe: Array) -> bool:
    if reference.shape != probe.shape or probe.dtype.kind != "f":
        return np.array_equal(reference, probe)
    tolerance = RELATIVE_TOLERANCE * np.abs(probe[np.isfinite(probe)]).max(initial=0)
    return np.allclose(reference, probe, rtol=0, atol=tolerance, equal_nan=True)
