"""Enrolment, search and removal, and a gallery's durability under corruption and crashes."""

import resource
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from multibio import Failure, Gallery, InputError, train
from multibio.gallery import gallery as gallery_module

TOYS = Path(__file__).parents[1] / "toys.py"


@pytest.fixture
def gallery(model, tmp_path):
    return Gallery(tmp_path / "vault/people.db", model)


def test_enrolled_sample_gives_the_same_result_as_a_reference(gallery, model, population):
    person = population.draw_person()
    reference, probe = population.draw_capture(person), population.draw_capture(person)
    assert gallery.enroll("ann", reference).outcome == "enrolled"
    assert gallery.enroll("ann ", reference).outcome == "already enrolled"
    assert gallery.verify("ann", probe) == model.verify(reference, probe)
    assert gallery.identify(probe).candidates[0]["score"] == model.verify(reference, probe).score
    assert gallery.path.stat().st_mode & 0o777 == 0o600


def test_multiple_samples_do_not_raise_the_fmr(gallery, population):
    for _ in range(12):  # the worst case: statistically independent samples
        gallery.enroll("many", population.draw_capture(population.draw_person()), force=True)
    accepted = [
        bool(gallery.verify("many", population.draw_capture(population.draw_person())))
        for _ in range(400)
    ]
    assert np.mean(accepted) <= 0.015


def test_identify_finds_enrolled_subjects_and_meets_the_fpir(gallery, population):
    persons = {f"p{number}": population.draw_person() for number in range(40)}
    for name, person in persons.items():
        gallery.enroll(name, population.draw_capture(person), force=True)
    result_by_name = {
        name: gallery.identify(population.draw_capture(person)) for name, person in persons.items()
    }
    assert all(result.subject in (name, None) for name, result in result_by_name.items())
    assert np.mean([bool(result) for result in result_by_name.values()]) > 0.8
    scores = [candidate["score"] for candidate in result_by_name["p0"].candidates]
    assert scores == sorted(scores, reverse=True)
    for inputs in ("ab", "a"):
        non_mated_results = [
            gallery.identify(population.draw_capture(population.draw_person(), inputs))
            for _ in range(300)
        ]
        assert (
            np.mean([bool(result) for result in non_mated_results]) <= 2 * non_mated_results[0].fpir
        )


def test_identify_rejects_a_tie(gallery, population):
    capture = population.draw_capture(population.draw_person())
    for name in ("ann", "bo"):
        gallery.enroll(name, capture, force=True)
    identification = gallery.identify(capture)
    assert identification.decision == "reject"
    assert "tie" in identification.reason


def test_blank_capture_is_neither_enrolled_nor_identified(gallery, population):
    with pytest.raises(Failure, match="no-signal"):
        gallery.enroll("nobody", {"a": np.zeros(8)})
    assert not gallery.path.exists()
    gallery.enroll("ann", population.draw_capture(population.draw_person()))
    assert gallery.identify({"a": np.zeros(8)}).decision == "none"


def test_removal_erases_bytes_and_updates_an_open_gallery(gallery, population):
    name, capture = (
        "x'); DROP TABLE samples; -- Zoe",
        population.draw_capture(population.draw_person()),
    )
    gallery.enroll(name, capture)
    gallery.enroll_all(population.write_manifest("crowd", 60, 2), force=True)
    secrets = [name.encode(), (2 * capture["a"]).tobytes()]
    assert all(secret in gallery.path.read_bytes() for secret in secrets)
    assert gallery.identify(capture).subject == name
    with pytest.raises(InputError, match="nobody is enrolled as 'ghost'"):
        Gallery(gallery.path).remove(name, "ghost")
    assert Gallery(gallery.path).remove(name) == 1
    for file in gallery.path.parent.iterdir():
        assert not any(secret in file.read_bytes() for secret in secrets)
    assert gallery.identify(capture).subject is None
    assert gallery.subjects() == {f"crowd{number}": 2 for number in range(60)}


def test_rejects_incompatible_model_newer_format_and_foreign_files(
    gallery, model, population, registry, tmp_path
):
    gallery.enroll("ann", population.draw_capture(population.draw_person()))
    incompatible_model = train(
        "halves", population.write_manifest("other", 10, 3), registry=registry
    )
    with pytest.raises(InputError, match=r"another model.*gallery migrate"):
        Gallery(gallery.path, incompatible_model)
    for path, script in [
        (gallery.path, "PRAGMA user_version=4"),
        (tmp_path / "mine.db", "CREATE TABLE t (x)"),
    ]:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    for path, message in [
        (gallery.path, "format 4"),
        (tmp_path / "mine.db", "not a multibio gallery"),
        (tmp_path / "other.csv", "not a multibio gallery"),
    ]:
        original_content = path.read_bytes()
        with pytest.raises(InputError, match=message):
            Gallery(path, model)
        assert path.read_bytes() == original_content


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 10**6), st.integers(1, 255))
def test_corrupted_gallery_is_rejected_or_read_correctly(
    gallery, model, tmp_path, position, xor_mask
):
    probe = {"a": np.arange(8.0)}
    if not gallery.path.exists():  # all examples share one gallery
        for number in range(4):
            gallery.enroll(f"p{number}", {"a": np.arange(8.0) + number}, force=True)
    content = bytearray(gallery.path.read_bytes())
    nonzero_offsets = np.flatnonzero(content)
    content[nonzero_offsets[position % len(nonzero_offsets)]] ^= xor_mask
    (tmp_path / "damaged.db").write_bytes(content)
    try:
        damaged = Gallery(tmp_path / "damaged.db", model)
        actual = damaged.subjects(), damaged.identify(probe)
    except InputError as error:
        assert "damaged.db" in str(error)  # noqa: PT017
    else:
        assert actual == (gallery.subjects(), gallery.identify(probe))


def test_detects_a_missing_block(gallery, model):
    gallery.enroll("ann", {"a": np.arange(8.0)})
    with closing(sqlite3.connect(gallery.path)) as connection, connection:
        connection.execute("DELETE FROM blocks")
    with pytest.raises(InputError, match="a block is missing"):
        Gallery(gallery.path, model).subjects()


def build_enroll_command(model_path, gallery, manifest):
    program = Path(sys.executable).with_name("multibio")
    options = ["--gallery", gallery.path, "--manifest", manifest, "--force", "--plugin", TOYS]
    return [program, "enroll", model_path, *options]


def test_two_processes_enrol_concurrently(model_path, gallery, population):
    manifests = [population.write_manifest(name, 300, 1) for name in "xy"]
    processes = [
        subprocess.Popen(build_enroll_command(model_path, gallery, manifest))
        for manifest in manifests
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(gallery.subjects()) == 600


def test_full_disk_gives_an_error_and_loses_no_data(model_path, gallery, population):
    gallery.enroll("ann", population.draw_capture(population.draw_person()))
    size_limit_bytes = gallery.path.stat().st_size + 8192
    process = subprocess.run(
        build_enroll_command(model_path, gallery, population.write_manifest("x", 100, 1)),
        preexec_fn=lambda: resource.setrlimit(
            resource.RLIMIT_FSIZE, (size_limit_bytes, size_limit_bytes)
        ),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 2
    assert "disk" in process.stderr
    assert "Traceback" not in process.stderr
    assert gallery.subjects() == {"ann": 1}


SIGKILL_SCRIPT = """
import os, random, signal, sys, time
import numpy as np
import multibio

plugin_path, model_path, path = sys.argv[1:]
model = multibio.Model.load(model_path, multibio.Registry(plugins=[plugin_path]))
multibio.Gallery(path, model)
random.seed(0)
for run in range(50):
    read_end, write_end = os.pipe()
    if child_pid := os.fork():
        os.close(write_end)
        os.read(read_end, run % 2)  # in odd runs, wait for the first enrolment
        time.sleep(random.uniform(0, 0.05))
        os.kill(child_pid, signal.SIGKILL)
        os.wait()
        continue
    gallery = multibio.Gallery(path, model)
    for number in range(10**6):
        gallery.enroll(f"{run}-{number}", {"a": np.arange(8.0) + number}, force=True)
        os.write(1, f"{run}-{number} ".encode())
        os.write(write_end, b".")
"""


def test_sigkill_loses_no_acknowledged_enrolment(model_path, gallery):
    process = subprocess.run(
        [sys.executable, "-c", SIGKILL_SCRIPT, TOYS, model_path, gallery.path],
        capture_output=True,
        text=True,
        check=True,
    )
    acknowledged = set(process.stdout.split())
    assert len(acknowledged) > 20
    assert acknowledged <= set(gallery.subjects())
    assert len(gallery.identify({"a": np.ones(8)}, top=10**6).candidates) == len(gallery.subjects())


def test_bulk_enrolment_reports_only_committed_rows_and_resumes(gallery, population, monkeypatch):
    monkeypatch.setattr(gallery_module, "ATTEMPTS_PER_TRANSACTION", 4)
    manifest = population.write_manifest("x", 10, 1)
    for name in "ab":
        (manifest.parent / f"x-9-0{name}.npy").unlink()

    def interrupt_second_batch(label, done, total):
        assert len(Gallery(gallery.path).subjects()) == done
        if done == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gallery.enroll_all(manifest, progress=interrupt_second_batch)
    outcomes = [enrolment.outcome for enrolment in gallery.enroll_all(manifest)]
    assert outcomes == ["already enrolled"] * 8 + ["enrolled", "failed"]
