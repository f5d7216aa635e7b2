"""Node outputs by capture row, within a memory budget."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from threading import Lock
from typing import Any

from multibio.contracts.sample import Sample
from multibio.engine.extraction import Outputs, SampleFailure
from multibio.io.spill_file import SpillFile

MEMORY_BUDGET_BYTES = 600 << 20


class OutputStore:
    """Above the budget, the oldest arrays are spilled, and the oldest samples become None."""

    def __init__(self, can_spill: bool = True) -> None:
        self._can_spill = can_spill
        self._outputs_by_row: dict[int, Outputs] = defaultdict(dict)
        """An integer is an index into the spill file."""
        self._byte_counts: OrderedDict[tuple[int, str], int] = OrderedDict()
        self._total_bytes = 0
        self._spill_file = SpillFile()
        self._write_lock = Lock()

    def has_all(self, row: int, keys: Iterable[str]) -> bool:
        return all(map(self._outputs_by_row[row].__contains__, keys))

    def get(self, row: int, key: str) -> Any:
        value = self._outputs_by_row[row].get(key)
        return self._spill_file[value] if isinstance(value, int) else value

    def get_available(self, row: int, keys: Iterable[str]) -> Outputs:
        """Return the outputs of those `keys` that are stored and not evicted."""
        return {key: value for key in keys if (value := self.get(row, key)) is not None}

    def put(self, row: int, outputs: Mapping[str, Any]) -> None:
        with self._write_lock:
            self._outputs_by_row[row].update(outputs)
            for key, value in outputs.items():
                is_array = value is not None and not isinstance(value, Sample | SampleFailure)
                if isinstance(value, Sample) or (is_array and self._can_spill):
                    byte_count = (value.data if isinstance(value, Sample) else value).nbytes
                    self._total_bytes += byte_count - self._byte_counts.get((row, key), 0)
                    self._byte_counts[row, key] = byte_count
            while self._total_bytes > MEMORY_BUDGET_BYTES:
                self._evict_oldest()

    def remove(self, row: int) -> None:
        for key in self._outputs_by_row.pop(row, ()):
            self._total_bytes -= self._byte_counts.pop((row, key), 0)

    def _evict_oldest(self) -> None:
        (row, key), byte_count = self._byte_counts.popitem(last=False)
        outputs = self._outputs_by_row[row]
        is_sample = isinstance(outputs[key], Sample)
        outputs[key] = None if is_sample else self._spill_file.append(outputs[key])
        self._total_bytes -= byte_count
