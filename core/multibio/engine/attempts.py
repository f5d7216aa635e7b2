"""Attempts: sets of captures that count as one side of a trial, such as a burst or two hands.

An attempt is a row of a matrix that holds row numbers of a `SampleStore`, padded with -1.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from multibio.contracts.errors import Failure
from multibio.contracts.sample import Array, Sample
from multibio.datasets.captures import Capture
from multibio.engine.samples import SampleStore
from multibio.graphs.fitted import FittedNode

PADDING = -1


def stack_attempts(attempts: Sequence[Sequence[int]]) -> Array:
    """Return the lists of rows as a padded matrix."""
    columns = list(zip_longest(*attempts, fillvalue=PADDING))
    return np.array(columns, int).reshape(len(columns), len(attempts)).T


def group_rows(labels: Sequence[object]) -> list[list[int]]:
    """Return the indices of each distinct label, in the order of first appearance."""
    rows_by_label = defaultdict(list)
    for row, label in enumerate(labels):
        rows_by_label[label].append(row)
    return list(rows_by_label.values())


def expand_attempts(samples: SampleStore, attempts: Sequence[Sequence[int]]) -> list[list[int]]:
    """Give each sample of a video or of another multi-sample file a row in the new `samples`.

    The first stays in its file's row. Returns `attempts` with the added rows.
    """
    return [[new for row in rows for new in _expand_row(samples, row)] for rows in attempts]


def _expand_row(samples: SampleStore, row: int) -> list[int]:
    capture = samples.captures[row]
    samples_by_input = {}
    for name in capture.inputs:
        if not capture.known_hash and capture.may_have_several_samples(name, samples.readers):
            try:
                samples_by_input[name] = capture.read_all(name, samples.readers)
            except Failure:  # the engine reports it, when it reads the file again
                continue
    rows = [row]
    for index in range(max(map(len, samples_by_input.values()), default=0)):
        decoded = {
            name: items[index] for name, items in samples_by_input.items() if index < len(items)
        }
        several = [name for name in decoded if len(samples_by_input[name]) > 1]
        part = _select_samples(capture, index, decoded, several)
        outputs = {FittedNode(name, "input", name).fitted_hash: decoded[name] for name in decoded}
        if index:
            rows.append(len(samples.captures))
        samples.set_capture(rows[-1], part, outputs)
    return rows


def _select_samples(
    capture: Capture, index: int, decoded: dict[str, Sample], multi_sample_inputs: list[str]
) -> Capture:
    """Return the capture of each file's sample at `index`, with the metadata that they state."""
    stated_meta = {
        f"{name}.{key}": sample.meta[key]
        for name, sample in decoded.items()
        for key in ("position", "frame")
        if key in sample.meta
    }
    return replace(
        capture,
        inputs={name: capture.inputs[name] for name in (decoded if index else capture.inputs)},
        meta={**capture.meta, **stated_meta},
        sample_indices=dict.fromkeys(multi_sample_inputs, index),
    )
