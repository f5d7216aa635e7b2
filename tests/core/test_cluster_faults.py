"""A lost Dask scheduler, and workers that run a different version of multibio."""

import signal
import subprocess
import sys

import pytest

from multibio import InputError, MultibioError
from multibio.engine.executors import cluster, versions

SCHEDULER_SCRIPT = """
import asyncio, sys
from distributed import Scheduler, Worker

async def main():
    options = dict(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0")
    async with Scheduler(**options) as scheduler:
        async with Worker(scheduler.address, nthreads=1, local_directory=sys.argv[1], **options):
            print(scheduler.address, flush=True)
            await scheduler.finished()

asyncio.run(main())
"""


@pytest.fixture
def scheduler(tmp_path):
    """A process that runs a scheduler and one worker."""
    command = [sys.executable, "-c", SCHEDULER_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.address = process.stdout.readline().strip()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_lost_scheduler_raises_multibio_error(scheduler, monkeypatch, signal_number):
    with cluster.Cluster(scheduler.address, 1, None, ()) as workers:
        monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 0.5)
        monkeypatch.setattr(cluster, "SCHEDULER_TIMEOUT_SECONDS", 1)
        results = workers.distribute("abs", abs, range(500), 500)
        assert next(results) == 0
        scheduler.send_signal(signal_number)
        with pytest.raises(MultibioError, match="connection to the Dask scheduler was lost"):
            list(results)


@pytest.mark.parametrize(
    ("function_name", "expected_message"),
    [
        ("version", r"has multibio \d.*multibio 99 on every"),
        ("hash_module_code", "other source code"),
    ],
)
def test_rejects_a_worker_with_different_version_or_code(
    scheduler, monkeypatch, function_name, expected_message
):
    monkeypatch.setattr(versions, function_name, lambda _: "99")
    with pytest.raises(InputError, match=expected_message):
        cluster.Cluster(scheduler.address, 1, None, ())


def test_each_task_checks_the_version_because_workers_may_join_late(scheduler, monkeypatch):
    with cluster.Cluster(scheduler.address, 1, None, ()) as workers:
        monkeypatch.setattr(versions, "version", lambda _: "99")
        workers._check_version = versions.create_version_check()
        with pytest.raises(InputError, match="multibio 99 on every worker"):
            list(workers.distribute("abs", abs, range(4), 4))
