"""Worker processes for the extraction of many samples.

Extraction makes hundreds of short numpy calls per image, and each passes the GIL to another thread.
So threads alone gain little from further cores.
"""

import logging
import math
import os
import pickle
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any

from multibio.contracts.errors import MultibioError
from multibio.engine.executors.remote import UnloadableTaskError, run_pickled_task
from multibio.toolkit.library_settings import SINGLE_OPENCV_THREAD

MIN_TASK_COUNT = 64
"""A process takes about a second to import its libraries, so a smaller job starts none."""
MIN_COUNTED_TASKS_PER_CALL = 8
"""Smaller calls do not count towards it, since the training of any guard makes dozens."""
MAX_PROCESS_COUNT = 31
"""Each needs about 200 MB, and the main process cannot store the results of more."""
IDLE_TIMEOUT_SECONDS = 120
"""An idle process exits, and a later task starts it again."""
PARENT_POLL_INTERVAL_SECONDS = 0.5

_pending_records: SimpleQueue[logging.LogRecord] = SimpleQueue()
"""In a worker process, the log records that the main process has yet to receive."""


class ProcessPool:
    """Takes over the tasks of all worker threads but one, once a job has proved large.

    A task or a result that cannot be pickled makes the task run in its thread instead.
    """

    def __init__(self, worker_count: int, plugins: Sequence[Path]) -> None:
        self._process_count = min(worker_count - 1, MAX_PROCESS_COUNT)
        self._plugins = tuple(path.absolute() for path in plugins)
        self._task_count = 0
        self._executor: Any = None
        self._startup: Future[int] = Future()
        self._start_lock = Lock()
        self._local_task_lock = Lock()
        self._logged_messages: set[str] = set()

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=True)

    def wrap_function[T, R](self, function: Callable[[T], R], task_count: int) -> Callable[[T], R]:
        """Return an equivalent function, which several threads may call for `task_count` items."""
        with self._start_lock:
            if task_count >= MIN_COUNTED_TASKS_PER_CALL:
                self._task_count += task_count
            if self._executor is None and self._task_count >= MIN_TASK_COUNT:
                self._start_processes()
        get_pickled_function = cache(partial(_pickle_value, function))

        def run_task(item: T) -> R:
            if not self._startup.done() or self._startup.exception():
                return function(item)
            if self._local_task_lock.acquire(blocking=False):
                try:
                    return function(item)
                finally:
                    self._local_task_lock.release()
            try:
                result: R = self._run_in_process(get_pickled_function(), _pickle_value(item))
            except UnloadableTaskError:
                return function(item)
            return result

        return run_task

    def _start_processes(self) -> None:
        """loky's processes are not forked, and do not import the user's main script again."""
        from multiprocessing import current_process

        from loky import ProcessPoolExecutor

        if current_process().daemon:  # it may have no children
            return
        with suppress(OSError):  # a sandbox may forbid semaphores or processes
            self._executor = ProcessPoolExecutor(
                self._process_count,
                timeout=IDLE_TIMEOUT_SECONDS,
                initializer=partial(_initialize_process, os.getpid()),
            )
            self._startup = self._executor.submit(os.getpid)

    def _run_in_process(self, pickled_function: bytes, pickled_item: bytes) -> Any:
        try:
            task = _run_task, self._plugins, pickled_item, pickled_function
            pickled_result, records = self._executor.submit(*task).result()
        except BrokenExecutor as error:
            raise MultibioError(
                "a worker process was killed, perhaps for lack of memory. Run again with fewer "
                "workers; with --cache, finished work is reused"
            ) from error
        for record in records:
            if record.message not in self._logged_messages:  # every process may log the same
                self._logged_messages.add(record.message)
                logging.getLogger(record.name).handle(record)
        return pickle.loads(pickled_result)


def _pickle_value(value: object) -> bytes:
    from cloudpickle import dumps

    try:
        pickled: bytes = dumps(value)
    except Exception as error:  # such as for a plugin's component that holds a lock
        raise UnloadableTaskError(repr(error)) from error
    return pickled


def _initialize_process(parent_pid: int) -> None:
    from logging.handlers import QueueHandler

    from loky import process_executor

    # Otherwise loky takes a plugin's networks for a memory leak, and restarts the process.
    process_executor._MEMORY_LEAK_CHECK_DELAY = math.inf
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process handles Ctrl-C
    logging.getLogger().addHandler(QueueHandler(_pending_records))
    SINGLE_OPENCV_THREAD.__enter__()
    if os.name == "posix":
        Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """A main process that is killed cannot close its pool."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_INTERVAL_SECONDS)
    os._exit(1)


def _run_task(*arguments: Any) -> tuple[bytes, list[logging.LogRecord]]:
    pickled_result = _pickle_value(run_pickled_task(*arguments))
    return pickled_result, [_pending_records.get() for _ in range(_pending_records.qsize())]
