"""Unusual environments: read-only installs, limited terminals, idle clusters and plugin files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import multibio
from multibio import InputError, PluginError, Registry, Trials
from multibio.engine.executors import cluster

TESTS_DIRECTORY = Path(__file__).parents[1]


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True)


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    (tmp_path / "own.py").write_text(
        "from multibio.toolkit.kernels import kernel\n@kernel()\ndef double(x): return 2 * x"
    )
    (tmp_path / "__pycache__").touch()  # unlike permissions, a file blocks root too
    unwritable_directories = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "own.py")
    )
    process = run_python(
        "import own; print(own.double(4))", PYTHONPATH=str(tmp_path), **unwritable_directories
    )
    assert process.stdout.strip() == b"8"
    assert b"NUMBA_CACHE_DIR" in process.stderr
    assert b"Compiling" in process.stderr


def test_output_escapes_characters_outside_the_encoding():
    process = run_python(
        "from multibio_cli.main import run; run(['list'])", PYTHONIOENCODING="ascii"
    )
    assert process.returncode == 0
    assert rb"\u03" in process.stdout


def test_full_standard_output_exits_with_status_2():
    command = [sys.executable, "-c", "from multibio_cli.main import run; run(['list'])"]
    with Path("/dev/full").open("wb") as full_device:
        process = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 2
    assert process.stderr.startswith("error: standard output cannot be written: No space left")


def test_check_names_the_opencv_wheel_when_the_cascade_is_missing(monkeypatch, tmp_path):
    import cv2

    monkeypatch.setattr(cv2, "__file__", str(tmp_path / "__init__.py"))
    valid_graphs, (problem,) = Registry().check(["lbp", "iris"])
    assert valid_graphs == ["iris"]
    assert "opencv-contrib-python" in problem


def test_scheduler_without_workers_times_out(write_vector_manifest, registry, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 0.2)
    dashboard_options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", **dashboard_options) as idle_cluster,
        pytest.raises(InputError, match="has no workers"),
    ):
        multibio.evaluate(
            "point",
            write_vector_manifest(),
            registry=registry,
            scheduler=idle_cluster.scheduler_address,
        )


def test_editing_a_reader_invalidates_the_cache(write_vector_manifest, tmp_path):
    path = write_vector_manifest()
    plugin = tmp_path / "own_reader.py"
    for file in tmp_path.glob("*.npy"):
        shutil.move(file, file.with_suffix(".own"))
    path.write_text(path.read_text().replace(".npy", ".own"))

    def compute_scores(power, cache):
        plugin.write_text(
            "import multibio, numpy\n@multibio.hookimpl\ndef multibio_readers():\n"
            f"    return {{'.own': lambda path: numpy.load(path) ** {power}}}"
        )
        registry = Registry([TESTS_DIRECTORY / "toys.yaml"], [TESTS_DIRECTORY / "toys.py", plugin])
        return multibio.evaluate("point", path, registry=registry, cache=cache).scores

    cached_scores = compute_scores("1", tmp_path / "cache")
    assert compute_scores("(3)", tmp_path / "cache").equals(compute_scores("(3)", None))
    assert not cached_scores.equals(compute_scores("(3)", tmp_path / "cache"))


def test_code_hash_covers_modules_that_a_plugin_imports(tmp_path):
    (tmp_path / "own_plugin.py").write_text("import numpy, own_helper")
    code = (
        "import own_plugin, multibio.engine.code_hash as c; print(c.hash_module_code('own_plugin'))"
    )
    hashes = []
    for power in 1, 1, 22:
        (tmp_path / "own_helper.py").write_text(f"POWER = {power}")
        hashes.append(run_python(code, PYTHONPATH=str(tmp_path)).stdout)
    assert hashes[0] == hashes[1] != hashes[2]


def test_warns_once_about_a_plugin_file_that_fails_to_import(
    write_vector_manifest, tmp_path, caplog
):
    broken_plugin = tmp_path / "broken_reader.py"
    broken_plugin.write_text("import absent_library")
    registry = Registry(
        [TESTS_DIRECTORY / "toys.yaml"], [TESTS_DIRECTORY / "toys.py", broken_plugin]
    )
    multibio.evaluate("point", write_vector_manifest(), registry=registry)
    assert caplog.text.count("absent_library") == 1


def test_state_is_normalized_to_its_serialized_form(
    write_vector_manifest, registry, toys, monkeypatch
):
    fortran_array = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    state = toys.Memoriser().with_state({"parts": [{"axes": fortran_array}]}).state
    assert state["parts"][0]["axes"].flags.c_contiguous
    monkeypatch.setattr(toys.Memoriser, "fit", lambda *_: {"pca": object()})
    with pytest.raises(PluginError, match=r"node '.*memoriser.*state\['pca'\] is <class"):
        multibio.evaluate("memoriser", write_vector_manifest(), registry=registry)


def test_precomputed_trials_keep_qualities_when_indexed():
    trials = Trials.of(np.ones((3, 2)), ([1, 2, 3], [4, 5, 6]), [[True], [False]])[np.array([2])]
    assert np.array(trials.qualities()).tolist() == [[[3]], [[6]]]
    assert trials.ties().tolist() == [[True], [False]]
    with pytest.raises(InputError, match="a row for each trial"):
        Trials.of(np.ones((3, 2)), ([1, 2], [4, 5]))
