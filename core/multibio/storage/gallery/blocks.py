"""Blocks: the records of several samples in columns, so that many can be read at once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from multibio.contracts.components import Templates
from multibio.contracts.sample import Array
from multibio.engine.stacking import stack_arrays

SAMPLES_PER_BLOCK = 128
"""For many samples at once. A removal rewrites its block."""

type Record = dict[str, Any]
"""What is stored of one capture: its "inputs", and by column an array or a [step, reason]."""


class SampleRow(NamedTuple):
    subject: str
    content_hash: str
    record: Record


class Column(NamedTuple):
    """One node's outputs for the samples of a block."""

    values: Templates
    """Of the samples that did not fail."""
    failures: list[Any]
    """For each sample, None or the [step, reason] of its failure. Empty if none failed."""

    @classmethod
    def from_outputs(cls, outputs: Sequence[Any]) -> Column:
        failures = [None if isinstance(output, np.ndarray) else output for output in outputs]
        values = stack_arrays([output for output in outputs if isinstance(output, np.ndarray)])
        return cls(values, failures if any(failures) else [])

    def to_outputs(self) -> list[Any]:
        if not self.failures:
            return list(self.values)
        values = iter(self.values)
        return [failure or next(values) for failure in self.failures]


class SampleBlock(NamedTuple):
    subjects: list[str]
    content_hashes: list[str]
    inputs: dict[str, Array]
    """For each input name, the mask of the captures that had it."""
    columns: dict[str, Column]

    @classmethod
    def from_samples(cls, samples: Sequence[SampleRow]) -> SampleBlock:
        """It keeps only the columns that all of `samples` have."""
        subjects, content_hashes, records = map(list, zip(*samples, strict=True))
        input_names = sorted({name for record in records for name in record["inputs"]})
        inputs = {
            name: np.array([name in record["inputs"] for record in records]) for name in input_names
        }
        column_names = sorted(set.intersection(*map(set, records)) - {"inputs"})
        columns = {
            name: Column.from_outputs([record[name] for record in records]) for name in column_names
        }
        return cls(subjects, content_hashes, inputs, columns)

    def iter_samples(self) -> Iterator[SampleRow]:
        outputs = {name: column.to_outputs() for name, column in self.columns.items()}
        for row, subject in enumerate(self.subjects):
            record: Record = {"inputs": [name for name, mask in self.inputs.items() if mask[row]]}
            record |= {name: column_outputs[row] for name, column_outputs in outputs.items()}
            yield SampleRow(subject, self.content_hashes[row], record)

    def rename_columns(self, aliases: Mapping[str, str]) -> SampleBlock:
        columns = {aliases.get(name, name): column for name, column in self.columns.items()}
        return self._replace(columns=columns)
