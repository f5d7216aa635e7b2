"""Extraction in worker processes. The samples are synthetic vectors."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Lock

import pytest

import multibio
from multibio import MultibioError, PluginError
from multibio.engine.executors import processes
from multibio.engine.executors.processes import ProcessPool

PLUGIN = """
import os
from pathlib import Path

import multibio


class Witness(multibio.Matcher):
    direction = "similarity"
    directory: str

    def extract(self, image):
        Path(self.directory, str(os.getpid())).touch()
        return image.data

    def compare(self, reference, probe):
        return float(reference @ probe)


@multibio.hookimpl
def multibio_matchers():
    return {"witness": Witness}
"""


@pytest.fixture(autouse=True)
def use_processes_for_every_task(monkeypatch):
    start_processes = ProcessPool._start_processes

    def start_and_wait(pool):
        start_processes(pool)
        pool._startup.result()
        pool._local_task_lock.acquire()

    monkeypatch.setattr(processes, "MIN_TASK_COUNT", 0)
    monkeypatch.setattr(ProcessPool, "_start_processes", start_and_wait)


def test_plugin_file_gives_the_same_scores_in_a_process(write_vector_manifest, tmp_path):
    pid_directory = tmp_path / "pids"
    pid_directory.mkdir()
    (tmp_path / "witness.py").write_text(PLUGIN)
    node = {"matcher": "witness", "from": "a", "with": {"directory": str(pid_directory)}}
    graph = {"inputs": ["a"], "nodes": {"score": node}, "output": "score"}
    (tmp_path / "graphs.yaml").write_text(str({"graphs": {"witness": graph}}))
    registry = multibio.Registry([tmp_path / "graphs.yaml"], [tmp_path / "witness.py"])
    manifest = write_vector_manifest()

    actual = multibio.evaluate("witness", manifest, registry=registry, workers=2)
    (worker_pid,) = {int(path.name) for path in pid_directory.iterdir()} - {os.getpid()}
    with pytest.raises(ProcessLookupError):
        os.kill(worker_pid, 0)
    expected = multibio.evaluate("witness", manifest, registry=registry, workers=1)
    assert actual.scores.equals(expected.scores)


def test_logs_errors_and_crashes_reach_the_caller(caplog):
    def run_action(action):
        logging.getLogger("multibio").warning("from %s", "a worker")
        if action == "raise":
            raise PluginError("the plugin failed")
        if action == "crash":
            os._exit(1)
        return Lock() if action == "create_lock" else os.getpid()

    with closing(ProcessPool(2, [])) as pool, ThreadPoolExecutor(2) as threads:
        run_task = pool.wrap_function(run_action, 1)
        assert os.getpid() not in list(threads.map(run_task, ["return"] * 3))
        assert caplog.messages == ["from a worker"]
        assert run_task(Lock()) == os.getpid(), "an item that cannot be pickled runs in its thread"
        assert not run_task("create_lock").locked(), "so does a task with such a result"
        with pytest.raises(PluginError, match="the plugin failed"):
            run_task("raise")
        with pytest.raises(MultibioError, match="worker process was killed"):
            run_task("crash")
