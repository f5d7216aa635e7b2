"""The thread pool that all work runs on, with progress reports."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from itertools import islice
from threading import Lock, RLock
from typing import Any, ClassVar, Self

from threadpoolctl import ThreadpoolController

from multibio.toolkit.concurrency import use_threads
from multibio.toolkit.inference import Device, use_device

type Progress = Callable[[str, int, int], None]
"""Called with a label, the number of finished items and the total number."""
type TaskWrapper = Callable[[Callable[[Any], Any], int], Callable[[Any], Any]]

QUEUED_TASKS_PER_WORKER = 16

_open_blocks: ContextVar[tuple[ExitStack, ...]] = ContextVar("open_blocks", default=())
"""The calling thread's `with` blocks. Many threads may enter one `Workers` at once."""


class Workers:
    """A pool of threads, since numpy, OpenCV, libsvm and the numba kernels release the GIL.

    Within a `with` block, BLAS uses one thread. Its own threads would compete with the pool, and
    their number can change a sum's rounding. Networks run on `device`, there and in every task.
    `map_concurrently` has as many threads again, which mostly wait for the pool's results.
    """

    is_remote: ClassVar[bool] = False
    _progress_lock: ClassVar = RLock()
    _blas_lock: ClassVar = Lock()
    _blas_limiter: ClassVar[Any] = None
    _open_block_count: ClassVar[int] = 0
    """Of all instances. The last block to end restores the BLAS setting."""

    def __init__(
        self, count: int | None = None, progress: Progress | None = None, device: Device = "cpu"
    ) -> None:
        self.device = device
        self.count = self._local_count = count or count_cores()
        self.progress = progress
        self.wrap_extraction: TaskWrapper = lambda function, task_count: function
        """`open_workers` sets it, to move extraction to other processes."""
        self._max_inline_task_count = 1
        self._pools_by_pid: dict[int, ThreadPoolExecutor] = {}
        self._controller = ThreadpoolController()

    def __enter__(self) -> Self:
        with Workers._blas_lock:
            if Workers._open_block_count == 0:
                Workers._blas_limiter = self._controller.limit(limits=1, user_api="blas")
            Workers._open_block_count += 1
        block = ExitStack()
        block.enter_context(use_device(self.device))
        block.enter_context(use_threads(self._local_count))
        _open_blocks.set((*_open_blocks.get(), block))
        return self

    def __exit__(self, *_: object) -> None:
        *outer_blocks, block = _open_blocks.get()
        _open_blocks.set(tuple(outer_blocks))
        block.close()
        with Workers._blas_lock:
            Workers._open_block_count -= 1
            if Workers._open_block_count == 0:
                Workers._blas_limiter.restore_original_limits()

    def map[T, R](self, label: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply `function` to `items` in this process."""
        function = partial(_call_on_device, self.device, function)
        submit = Workers._create_submitter(self, function)
        return list(self._run_tasks(label, function, items, len(items), submit))

    def distribute[T, R](
        self, label: str, function: Callable[[T], R], items: Iterable[T], item_count: int
    ) -> Iterator[R]:
        """Apply a picklable `function` to `items`, on a cluster if there is one.

        `items` is consumed lazily, and the results come in its order.
        """
        function = partial(_call_on_device, self.device, function)
        submit = self._create_submitter(function)
        return self._run_tasks(label, function, items, item_count, submit)

    @property
    def _pool(self) -> ThreadPoolExecutor:
        """A forked process has none of its parent's threads, so it needs its own pool."""
        if os.getpid() not in self._pools_by_pid:
            self._pools_by_pid.setdefault(os.getpid(), ThreadPoolExecutor(self.count))
        return self._pools_by_pid[os.getpid()]

    def _create_submitter[T, R](self, function: Callable[[T], R]) -> Callable[[T], Any]:
        return lambda item: self._pool.submit(function, item)

    def _wait_for_result(self, future: Any) -> Any:
        return future.result()

    def _run_tasks[T, R](
        self,
        label: str,
        function: Callable[[T], R],
        items: Iterable[T],
        item_count: int,
        submit: Callable[[T], Any],
    ) -> Iterator[R]:
        if item_count <= self._max_inline_task_count:
            yield from map(function, items)
            return
        futures = map(submit, items)
        queued_futures = deque(islice(futures, QUEUED_TASKS_PER_WORKER * self.count))
        try:
            for finished_count in range(1, item_count + 1):
                queued_futures.extend(islice(futures, 1))
                yield self._wait_for_result(queued_futures.popleft())
                if self.progress:
                    with Workers._progress_lock:
                        self.progress(label, finished_count, item_count)
        finally:
            for future in queued_futures:
                future.cancel()


def _call_on_device[T, R](device: Device, function: Callable[[T], R], item: T) -> R:
    with use_device(device):
        return function(item)


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1
