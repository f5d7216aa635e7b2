"""Running independent steps of training or evaluation at the same time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from threading import Lock, Thread


class _ThreadBudget:
    """Unlike a semaphore it never blocks, so a caller that holds a lock cannot deadlock on it."""

    def __init__(self, free_count: int) -> None:
        self._free_count = free_count
        self._lock = Lock()

    def take(self, requested_count: int) -> int:
        """Return how many threads are granted."""
        with self._lock:
            granted_count = max(min(requested_count, self._free_count), 0)
            self._free_count -= granted_count
            return granted_count

    def add(self, count: int) -> None:
        with self._lock:
            self._free_count += count


_budget: ContextVar[_ThreadBudget | None] = ContextVar("thread_budget", default=None)


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Let all `map_concurrently` calls in the block, nested ones too, share `count` threads."""
    token = _budget.set(_ThreadBudget(count - 1) if count > 1 else None)
    try:
        yield
    finally:
        _budget.reset(token)


def map_concurrently[T, R](
    function: Callable[[T], R], items: Iterable[T], max_thread_count: int | None = None
) -> list[R]:
    """Return `list(map(function, items))`, computed on this thread and on any that are free.

    If several items raise an exception, that of the first is raised.
    """
    budget = _budget.get()
    if budget is None:
        return list(map(function, items))
    return _ConcurrentMap(function, items, budget, max_thread_count).run()


class _ConcurrentMap[T, R]:
    def __init__(
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        budget: _ThreadBudget,
        max_thread_count: int | None,
    ) -> None:
        self._function = function
        self._queue = deque(enumerate(items))
        self._budget = budget
        self._max_thread_count = max_thread_count or len(self._queue)
        self._threads: list[Thread] = []
        self._results: dict[int, R] = {}
        self._errors: dict[int, BaseException] = {}

    def run(self) -> list[R]:
        try:
            for index, item in self._iter_pending_items():
                self._start_threads()
                self._run_item(index, item, Exception)
        finally:
            self._queue.clear()  # after Ctrl-C, no thread starts another item
        if self._threads:
            self._budget.add(1)  # a nested call may replace this thread while it waits
            for thread in self._threads:
                thread.join()
            self._budget.add(-1)
        if self._errors:
            raise self._errors[min(self._errors)]
        return [self._results[index] for index in range(len(self._results))]

    def _iter_pending_items(self) -> Iterator[tuple[int, T]]:
        while not self._errors:
            try:
                yield self._queue.popleft()
            except IndexError:
                return

    def _start_threads(self) -> None:
        missing_count = min(len(self._queue), self._max_thread_count - 1 - len(self._threads))
        for _ in range(self._budget.take(missing_count)):
            # A daemon thread does not delay the exit after Ctrl-C.
            thread = Thread(target=self._run_thread, context=copy_context(), daemon=True)
            thread.start()
            self._threads.append(thread)

    def _run_thread(self) -> None:
        for index, item in self._iter_pending_items():
            self._run_item(index, item, BaseException)
        self._budget.add(1)

    def _run_item(self, index: int, item: T, deferred_error_type: type[BaseException]) -> None:
        try:
            self._results[index] = self._function(item)
        except deferred_error_type as error:
            self._errors[index] = error
