"""Combining the outputs of many samples into arrays."""

from collections.abc import Sequence

import numpy as np

from multibio.contracts.components import Templates
from multibio.contracts.sample import Array
from multibio.engine.extraction import SampleFailure


def stack_arrays(arrays: list[Array]) -> Templates:
    """Return one array if all of `arrays` have one shape, and otherwise the list."""
    return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays


def stack_templates(outputs: Sequence[Array | SampleFailure]) -> tuple[Templates, Array]:
    """Return the templates among `outputs`, and each output's index in them or -1."""
    templates = [output for output in outputs if not isinstance(output, SampleFailure)]
    has_template = np.array([not isinstance(output, SampleFailure) for output in outputs], bool)
    return stack_arrays(templates), np.where(has_template, np.cumsum(has_template) - 1, -1)


def stack_vectors(outputs: Sequence[Array | SampleFailure], default_length: int) -> Array:
    """Return `outputs` as the rows of a matrix, with NaN for a failure.

    `default_length` is the number of columns if all have failed.
    """
    vectors = (output for output in outputs if not isinstance(output, SampleFailure))
    length = next(map(len, vectors), default_length)
    nan_row = np.full(length, np.nan)
    rows = [nan_row if isinstance(output, SampleFailure) else output for output in outputs]
    return np.reshape(rows, (len(outputs), length))
