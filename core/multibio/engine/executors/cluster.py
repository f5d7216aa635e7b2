"""Extraction and comparison on a Dask cluster. Its scheduler reruns the work of a lost worker."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from socket import gethostname
from typing import Any

from multibio.contracts.errors import InputError, MultibioError
from multibio.engine.executors.remote import run_pickled_task
from multibio.engine.executors.threads import Progress, Workers
from multibio.engine.executors.versions import create_version_check
from multibio.toolkit.inference import Device, require_device

WORKER_TIMEOUT_SECONDS = 5
"""How long a scheduler may have no workers."""
SCHEDULER_TIMEOUT_SECONDS = 30
"""How long a scheduler may leave a request unanswered."""


class Cluster(Workers):
    is_remote = True

    def __init__(
        self,
        address: str,
        count: int | None,
        progress: Progress | None,
        plugins: Sequence[Path],
        device: Device = "cpu",
    ) -> None:
        super().__init__(count, progress, device)
        if device != "cpu":  # this host may lack it
            self._max_inline_task_count = 0
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError("a scheduler needs Dask: install multibio's 'dask' extra") from error
        try:
            self._client = Client(address, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"{address}: no Dask scheduler answers: {error}") from error
        self._address = address
        self._event_loop = self._client.loop.asyncio_loop
        self._plugins = tuple(path.absolute() for path in plugins)
        self._check_version = create_version_check()
        try:
            self._require_workers()
            with self._translate_errors():
                self._client.run(self._check_version)
                self._client.run(_require_worker_device, device)
                self.count = max(self.count, sum(self._client.nthreads().values()))
        except BaseException:
            self._close_client()
            raise

    def __exit__(self, *error: object) -> None:
        self._close_client()
        super().__exit__(*error)

    def _create_submitter[T, R](self, function: Callable[[T], R]) -> Callable[[T], Any]:
        from cloudpickle import dumps

        check_version = self._check_version

        def run_task(task: bytes, pickled_function: bytes) -> Any:
            """Nested, and so pickled by value: a worker that joins late may have any version."""
            check_version()
            return pickle.loads(task)(pickled_function)

        # The function is sent as a task, since scattered data is lost with its worker.
        get_shared_function = cache(lambda: self._submit(partial(bytes, dumps(function))))

        def submit_item(item: T) -> Any:
            task = dumps(partial(run_pickled_task, self._plugins, dumps(item)))
            return self._submit(partial(run_task, task), get_shared_function())

        return submit_item

    def _wait_for_result(self, future: Any) -> Any:
        if isinstance(future, Future):
            return future.result()

        import asyncio  # it is slow to import, and only a cluster needs it

        async def fetch_result() -> Any:
            return await self._client.gather(future, asynchronous=True)

        # `future.result` cannot tell a slow task or transfer from an unresponsive scheduler.
        fetch = asyncio.run_coroutine_threadsafe(fetch_result(), self._event_loop)
        try:
            while wait([fetch], WORKER_TIMEOUT_SECONDS).not_done:
                self._require_workers()
            with self._translate_errors():
                return fetch.result()
        finally:
            fetch.cancel()

    def _require_workers(self) -> None:
        from distributed.exceptions import WorkerStartTimeoutError

        client = self._client
        with self._translate_errors():
            if client.status != "running":
                raise ConnectionError(f"the client is {client.status}")
            # `wait_for_workers` would wait for ever on a scheduler whose host does not respond.
            client.sync(client.scheduler.identity, callback_timeout=SCHEDULER_TIMEOUT_SECONDS)
            try:
                client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
            except WorkerStartTimeoutError as error:
                raise InputError(
                    f"{self._address}: the scheduler has no workers; start one with "
                    f"`dask worker {self._address}`"
                ) from error

    def _submit(self, *task: Any) -> Any:
        # Dask warns of a task's size.
        with (
            self._translate_errors(),
            warnings.catch_warnings(action="ignore", category=UserWarning),
        ):
            return self._client.submit(*task, pure=False)

    def _close_client(self) -> None:
        with suppress(OSError):  # a lost scheduler does not acknowledge it
            self._client.close(timeout=WORKER_TIMEOUT_SECONDS)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError

        try:
            yield
        except KilledWorker as error:
            raise MultibioError(
                f"{self._address}: a task killed every worker that ran it"
            ) from error
        except ImportError as error:  # from the version check
            raise InputError(f"{self._address}: {error}") from error
        except (CancelledError, ClosedClientError, OSError) as error:
            raise MultibioError(
                f"{self._address}: the connection to the Dask scheduler was lost. Restart it and "
                "run again; with --cache, finished work is reused"
            ) from error


def _require_worker_device(device: Device) -> None:
    try:
        require_device(device)
    except InputError as error:
        raise InputError(f"a worker on {gethostname()}: {error}") from error
