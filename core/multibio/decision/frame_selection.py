"""Selecting the few captures of an attempt that go through the costly steps."""

from collections.abc import Iterator

import numpy as np

from multibio.contracts.errors import Reason
from multibio.contracts.pooling import Pooler
from multibio.contracts.sample import Array
from multibio.decision.channels import Channel
from multibio.decision.gates import find_unassessed
from multibio.engine.attempts import PADDING, group_rows, stack_attempts
from multibio.engine.extraction import SampleFailure
from multibio.engine.samples import SampleStore
from multibio.graphs.fitted import FittedNode

MAX_SELECTION_ROUNDS = 3
"""Each round replaces the frames that failed in the one before."""
FATAL_REASONS = (Reason.VETOED, Reason.UNREADABLE)
"""One capture with such a failure decides its attempt."""


class FrameSelector:
    """Selects, for one channel, the best usable frames of each position."""

    def __init__(
        self, samples: SampleStore, channel: Channel, pooler: Pooler, side: int, enrolment: bool
    ) -> None:
        self._samples = samples
        self._channel = channel
        self._pooler = pooler
        self._side = side
        self._gates = [
            gate for gate in channel.gates if enrolment or not gate.component.enrolment_only
        ]
        self._frame_count = max(pooler.frame_count, channel.instance_count or 0)

    def select_rows(self, attempts: Array) -> Array:
        """Return the rows to use. An attempt without a usable one gets a row that shows why."""
        candidates = [self._list_candidates(rows) for rows in attempts]
        if all(len(rows) == 1 for rows in candidates):
            return np.array(candidates)
        selected: list[list[int]] = [[] for _ in candidates]
        fatal_rows: dict[int, int] = {}
        for attempt, row, is_fatal in self._try_rows(list(self._iter_queues(candidates))):
            if is_fatal:
                fatal_rows.setdefault(attempt, row)
            else:
                selected[attempt].append(row)
        for attempt, rows in enumerate(selected):
            if attempt in fatal_rows or not rows:
                rows[:] = [fatal_rows.get(attempt, candidates[attempt][0])]
        return stack_attempts([sorted(rows) for rows in selected])

    def measure_qualities(self, rows: Array) -> Array:
        """Return the pooler's quality of each row. It is NaN for an unreadable file."""
        qualities = np.ones(len(rows))
        for name in self._channel.inputs:
            source = FittedNode(name, "input", name)
            node = FittedNode(
                "frames", "quality", type(self._pooler).__name__, self._pooler, (source,)
            )
            captures = [self._samples.captures[row] for row in rows]
            has_file = [name in capture.inputs and not capture.known_hash for capture in captures]
            (outputs,) = self._samples.get_outputs([node], rows[has_file])
            qualities[has_file] *= [
                np.nan if isinstance(output, SampleFailure) else output[0] for output in outputs
            ]
        return qualities

    def _list_candidates(self, rows: Array) -> list[int]:
        captures = self._samples.captures
        candidates = [
            row
            for row in rows.tolist()
            if row != PADDING and not self._channel.inputs.isdisjoint(captures[row].inputs)
        ]
        return candidates or [int(rows[0])]

    def _iter_queues(self, candidates: list[list[int]]) -> Iterator[tuple[int, list[int]]]:
        """Yield an attempt's index and its rows of one position, in the order to try them."""
        long_lists = [row for rows in candidates if len(rows) > self._frame_count for row in rows]
        qualities = dict(
            zip(long_lists, self.measure_qualities(np.array(long_lists, int)), strict=True)
        )
        for attempt, rows in enumerate(candidates):
            for indices in group_rows([self._get_positions(row) for row in rows]):
                queue = np.array(rows)[indices]
                if len(queue) > self._frame_count:
                    queue_qualities = np.array([qualities[row] for row in queue])
                    is_unreadable = np.isnan(queue_qualities)
                    if is_unreadable.any():
                        queue = queue[is_unreadable]
                    else:
                        queue = queue[self._pooler.rank(queue_qualities, self._frame_count)]
                yield attempt, queue.tolist()

    def _try_rows(self, queues: list[tuple[int, list[int]]]) -> Iterator[tuple[int, int, bool]]:
        """Process each queue until enough of its rows are usable.

        Yields the attempt, the row and whether it failed fatally, for the usable and fatal rows.
        """
        missing_counts = [self._frame_count] * len(queues)
        for _ in range(MAX_SELECTION_ROUNDS):
            batch = []
            for index, (_, queue) in enumerate(queues):
                batch += [(index, row) for row in queue[: missing_counts[index]]]
                del queue[: missing_counts[index]]
            if not batch:
                return
            is_usable, is_fatal = self._assess_rows(np.array([row for _, row in batch]))
            for position in np.flatnonzero(is_usable | is_fatal):
                index, row = batch[position]
                missing_counts[index] -= 1
                yield queues[index][0], row, bool(is_fatal[position])

    def _get_positions(self, row: int) -> tuple[bytes, ...]:
        if self._channel.instance_count == 1:
            return ()
        return tuple(map(self._samples.captures[row].get_position, self._channel.inputs))

    def _assess_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return which rows have a template and pass the gates, and which fail fatally."""
        matchers = self._channel.matchers
        outputs = self._samples.get_outputs([*matchers, *self._gates], rows)
        reasons = np.array(
            [[getattr(output, "reason", "") for output in column] for column in outputs]
        )
        is_usable = (reasons[: len(matchers)] == "").any(axis=0) | (not matchers)
        for gate, gate_reasons in zip(self._gates, reasons[len(matchers) :], strict=True):
            is_usable &= ~find_unassessed(gate, gate_reasons, self._side)
        return is_usable, np.isin(reasons, FATAL_REASONS).any(axis=0)
