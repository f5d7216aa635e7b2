"""Running a model on many attempts: in batches, with progress, on threads or on a Dask cluster."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, product
from typing import NamedTuple

import numpy as np

from multibio.contracts.errors import Failure, InputError, Reason
from multibio.contracts.sample import Array
from multibio.datasets.captures import Capture
from multibio.decision.pooling import Attempts, compare_attempts
from multibio.engine.attempts import expand_attempts, group_rows, stack_attempts
from multibio.engine.executors.threads import Progress, Workers
from multibio.engine.samples import CAPTURES_PER_TASK, SampleStore
from multibio.graphs.catalog import Catalog
from multibio.storage.gallery.blocks import Record
from multibio.verification.attempt_records import AttemptExtractions, extract_attempts
from multibio.verification.records import RecordLayout

MIN_ATTEMPTS_PER_BATCH = 128
TASKS_PER_WORKER = 2
ATTEMPTS_PER_TILE = 512
"""A score matrix is computed in tiles of this many references by this many probes."""

type Attempt = Sequence[Capture]


class ExtractedCapture(NamedTuple):
    capture: Capture
    record: Record


@dataclass(frozen=True)
class BatchRunner:
    """`Model.open_batch_runner` creates one. It is valid within that `with` block."""

    layout: RecordLayout
    fmr: float
    required_inputs: Sequence[str]
    catalog: Catalog
    workers: Workers
    thread_count: int
    """Of this process, even if `workers` is a cluster."""
    progress: Progress | None

    @property
    def batch_size(self) -> int:
        """The number of attempts that occupies all workers."""
        task_count = TASKS_PER_WORKER * self.workers.count
        return max(MIN_ATTEMPTS_PER_BATCH, task_count * CAPTURES_PER_TASK)

    def report_progress(self, label: str, finished_count: int, total_count: int) -> None:
        if self.progress:
            self.progress(label, finished_count, total_count)

    def create_sample_store(self, captures: Sequence[Capture]) -> SampleStore:
        """Its templates stay in memory, since they may be those of an encrypted gallery."""
        if self.workers.is_remote:
            captures = [capture.with_absolute_paths() for capture in captures]
        return SampleStore(captures, self.catalog, self.workers, can_spill=False)

    def iter_extractions(
        self,
        attempts: Sequence[Attempt],
        enrolment: bool = False,
        label: str = "Extracting templates",
    ) -> Iterator[list[ExtractedCapture] | Failure]:
        """Yield each attempt's selected captures with their records, or why it has none."""
        for samples, rows in self._iter_batches(attempts, label):
            results = extract_attempts(self.layout, samples, rows, self.required_inputs, enrolment)
            yield from (_collect_records(samples, extractions) for extractions in results)

    def iter_expansions(self, attempts: Sequence[Attempt], label: str) -> Iterator[list[Capture]]:
        """Yield each attempt with a capture for every sample of its multi-sample files."""
        for samples, attempt_rows in self._iter_batches(attempts, label):
            for rows in expand_attempts(samples, attempt_rows):
                yield [samples.captures[row] for row in rows]

    def compute_score_matrix(
        self, references: Sequence[Attempt], probes: Sequence[Attempt]
    ) -> Array:
        """Return each reference's score against each probe. An attempt may be empty."""
        policy = self.layout.policy
        matrix = np.full((len(references), len(probes)), np.nan)
        tiles = list(product(self._extract_tiles(references), self._extract_tiles(probes)))
        for tile_number, (reference_tile, probe_tile) in enumerate(tiles, 1):
            reference_indices, reference_attempts = reference_tile
            probe_indices, probe_attempts = probe_tile
            tile_shape = len(reference_indices), len(probe_indices)
            pairs = np.indices(tile_shape).reshape(2, -1).T
            source = compare_attempts(policy, reference_attempts, probe_attempts, pairs)
            scores = policy.score(source, required_inputs=self.required_inputs)
            matrix[np.ix_(reference_indices, probe_indices)] = scores.llr.reshape(tile_shape)
            self.report_progress("Comparing", tile_number, len(tiles))
        return matrix

    def _iter_batches(
        self, attempts: Sequence[Attempt], label: str
    ) -> Iterator[tuple[SampleStore, list[list[int]]]]:
        for start in range(0, len(attempts), self.batch_size):
            batch = attempts[start : start + self.batch_size]
            yield self._open_attempts(batch)
            self.report_progress(label, start + len(batch), len(attempts))

    def _open_attempts(self, attempts: Iterable[Attempt]) -> tuple[SampleStore, list[list[int]]]:
        """Return a store of the captures, and each attempt's rows in it."""
        numbered = [(number, capture) for number, item in enumerate(attempts) for capture in item]
        numbers, captures = zip(*numbered, strict=True)
        return self.create_sample_store(captures), group_rows(numbers)

    def _extract_tiles(
        self, attempts: Sequence[Attempt]
    ) -> Iterator[tuple[tuple[int, ...], Attempts[SampleStore]]]:
        """Yield the indices of some `attempts` that give templates, with those templates."""
        nonempty_attempts = {index: attempt for index, attempt in enumerate(attempts) if attempt}
        results = self.iter_extractions(list(nonempty_attempts.values()))
        restore_capture = self.layout.restore_capture
        restored_attempts = {
            index: [restore_capture(record, item.id, item.content_hash) for item, record in result]
            for result, index in zip(results, nonempty_attempts, strict=True)
            if not isinstance(result, Failure)
        }
        for indices in batched(restored_attempts, ATTEMPTS_PER_TILE, strict=False):
            samples, rows = self._open_attempts(restored_attempts[index] for index in indices)
            yield indices, Attempts(samples, stack_attempts(rows))


def _collect_records(
    samples: SampleStore, extractions: AttemptExtractions
) -> list[ExtractedCapture] | Failure:
    """A `Failure` is created anew, since a raised one's traceback would retain `samples`."""
    try:
        return [
            ExtractedCapture(samples.captures[row], extraction.require_record())
            for row, extraction in extractions.items()
        ]
    except InputError as error:
        return Failure(Reason.UNREADABLE, str(error))
    except Failure as failure:
        return Failure(failure.reason, failure.detail, **failure.values)
