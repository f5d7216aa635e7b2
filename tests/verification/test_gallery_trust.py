"""No data loss and no false accept: retraining, clashes, ids, replaced files, keys and the log."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from multibio import Failure, Gallery, InputError, Model, Reason, Sample, train
from multibio_face.visible import VisibleFace
from multibio_synthetic import faces


@pytest.fixture
def gallery(model, tmp_path):
    return Gallery(tmp_path / "people.db", model)


@pytest.fixture
def ann_probe(gallery, population):
    """Enrols the subjects ann and bo, and returns a new capture of ann."""
    person = population.draw_person()
    gallery.enroll("ann", population.draw_capture(person))
    gallery.enroll("bo", population.draw_capture(population.draw_person()))
    return population.draw_capture(person)


def test_retraining_to_the_same_file_keeps_the_gallery_usable(
    population, registry, tmp_path, caplog
):
    manifest, model_file, person = (
        population.write_manifest("x", 40, 3),
        tmp_path / "door.model",
        population.draw_person(),
    )
    train("dsm-pair", manifest, fmr=0.01, save=model_file, registry=registry)
    Gallery(tmp_path / "g", Model.load(model_file, registry)).enroll(
        "ann", population.draw_capture(person)
    )

    def identify_person():
        return Gallery(tmp_path / "g", Model.load(model_file, registry)).identify(
            population.draw_capture(person)
        )

    train("dsm-pair", manifest, fmr=0.02, save=model_file, registry=registry)
    assert (identify_person().subject, identify_person().fpir, caplog.text) == ("ann", 0.02, "")
    train(
        "both", population.write_manifest("y", 40, 3), fmr=0.001, save=model_file, registry=registry
    )
    assert (identify_person().subject, identify_person().fpir, caplog.text) == ("ann", 0.001, "")
    train("halves", manifest, fmr=0.001, save=model_file, registry=registry)  # other matchers
    assert (identify_person().subject, identify_person().fpir) == ("ann", 0.001)
    assert "works with the earlier model" in caplog.text
    train("gated", manifest, save=model_file, registry=registry)
    with pytest.raises(InputError, match="lacks a gate"):
        identify_person()
    model_file.unlink()
    assert Gallery(tmp_path / "g", registry=registry).verify("ann", population.draw_capture(person))


@pytest.mark.parametrize("replace_file", [os.replace, shutil.copyfile])
def test_open_gallery_follows_replacement_and_deletion_of_its_file(
    gallery, ann_probe, population, tmp_path, replace_file
):
    copy_path = shutil.copy(gallery.path, tmp_path / "copy.db")
    gallery.enroll(
        "cy", population.draw_capture(population.draw_person())
    )  # equalises the files' write counts
    assert gallery.identify(ann_probe)
    Gallery(copy_path).remove("ann")
    replace_file(copy_path, gallery.path)
    assert not gallery.identify(ann_probe)
    with pytest.raises(InputError, match="nobody is enrolled as 'ann'"):
        gallery.verify("ann", ann_probe)
    gallery.path.unlink()
    with pytest.raises(InputError, match="no such gallery"):
        gallery.identify(ann_probe)
    gallery.enroll("di", ann_probe)
    assert (gallery.subjects(), gallery.identify(ann_probe).subject) == ({"di": 1}, "di")


def test_clash_is_refused_unless_forced(gallery, ann_probe, population):
    for subject, sample, cause in [
        ("eve", ann_probe, "it matches 'ann'"),
        (
            "ann",
            population.draw_capture(3 * population.draw_person()),
            "does not match the samples that 'ann' has",
        ),
    ]:
        with pytest.raises(Failure, match=cause) as error:
            gallery.enroll(subject, sample)
        assert error.value.reason == Reason.CLASH
    assert gallery.enroll("ann", ann_probe).outcome == "enrolled"
    assert gallery.enroll("eve", ann_probe, force=True).outcome == "enrolled"


def test_bulk_enrolment_rarely_refuses_valid_samples_and_detects_a_duplicate(gallery, population):
    manifest = population.write_manifest("x", 100, 3)
    manifest.write_text(manifest.read_text() + "\ndouble,x-3-0a.npy,x-3-1b.npy")
    *valid_enrolments, duplicate = gallery.enroll_all(manifest)
    assert np.mean([enrolment.outcome == "refused" for enrolment in valid_enrolments]) <= 0.02
    assert duplicate.outcome == "refused"
    assert "'x3'" in duplicate.failures[0]["detail"]


def test_ids_are_unicode_normalised_and_must_be_one_line_of_valid_text(
    gallery, ann_probe, population
):
    person = population.draw_person()
    for name in ("Jos\u00e9", "Jose\u0301"):
        gallery.enroll(name, population.draw_capture(person))
    assert gallery.remove("Jose\u0301") == 2
    for name in ("a\nAccept", "a\udcff"):
        with pytest.raises(InputError, match="one line of valid text"):
            gallery.enroll(name, ann_probe)
        with pytest.raises(InputError, match="nobody is enrolled"):
            gallery.remove(name)


def test_rejects_two_faces_of_similar_size_unless_one_is_central():
    rng = np.random.default_rng(0)
    first, second = (
        faces.render_face(faces.generate_face(rng), rng, 0, False)[0] for _ in range(2)
    )
    with pytest.raises(Failure, match="several faces of like size"):
        VisibleFace().process(Sample(np.hstack([first, second])))
    background = np.full_like(first, first[0, 0])
    face = VisibleFace().process(Sample(np.hstack([background, first, second])))
    assert abs(face.notes["matrix"][0, 2] / first.shape[1] - 1.3) < 0.2


def test_failed_removal_changes_nothing_and_reports_it(gallery, ann_probe):
    program = Path(sys.executable).with_name("multibio")
    process = subprocess.run(
        [program, "gallery", "remove", gallery.path, "ann"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 2
    assert "nothing was changed" in process.stderr
    assert gallery.identify(ann_probe).subject == "ann"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_child_can_identify(gallery, ann_probe, population, monkeypatch):
    # Several tasks per search, so that the child needs the thread pool.
    monkeypatch.setattr("multibio.engine.comparisons.COMPARISONS_PER_TASK", 1)
    assert gallery.identify(ann_probe)
    child_pid = os.fork()
    if child_pid == 0:
        signal.alarm(20)
        os._exit(gallery.identify(ann_probe).subject != "ann")
    assert os.waitpid(child_pid, 0)[1] == 0


def test_model_loads_after_moving_with_its_weights(write_vector_manifest, registry, tmp_path):
    weights_directory = tmp_path / "home/weights"
    weights_directory.mkdir(parents=True)
    (weights_directory / "net.bin").write_text("weights")
    settings = {"score.file": weights_directory / "net.bin"}
    train(
        "point",
        write_vector_manifest(),
        registry=registry,
        settings=settings,
        save=weights_directory.parent / "m",
    )
    moved_directory = weights_directory.parent.rename(tmp_path / "elsewhere")
    assert Model.load(moved_directory / "m", registry).verify(*[np.ones(8)] * 2)


def test_encrypted_gallery_hides_its_content_and_rejects_wrong_keys_and_edits(
    model, population, registry, tmp_path
):
    path, capture = tmp_path / "g", population.draw_capture(population.draw_person())
    for name, key in {"key": "a" * 32, "pasted": "a" * 32 + "\r\n", "wrong": "b" * 32}.items():
        (tmp_path / name).write_text(key)
    Gallery(path, model, key_file=tmp_path / "key").enroll("Annabel", capture)
    secrets = [b"Annabel", (2 * capture["a"]).tobytes(), model.content[-64:]]
    assert not any(secret in path.read_bytes() for secret in secrets)
    assert Gallery(path, key_file=tmp_path / "pasted", registry=registry).identify(capture)
    with pytest.raises(InputError, match="give its --key-file"):
        Gallery(path)
    with pytest.raises(InputError, match="not that of this gallery"):
        Gallery(path, key_file=tmp_path / "wrong")
    with closing(sqlite3.connect(path)) as connection, connection:
        (ciphertext,) = connection.execute("SELECT columns FROM blocks").fetchone()
        connection.execute("UPDATE blocks SET columns = ?", [ciphertext[:-20] + bytes(20)])
    edited_gallery = Gallery(path, model, key_file=tmp_path / "key")
    with pytest.raises(InputError, match="edited; remove 'Annabel'"):
        edited_gallery.identify(capture)
    assert edited_gallery.remove("Annabel") == 1


def test_rejects_a_key_for_an_unencrypted_gallery(gallery, ann_probe, tmp_path):
    (tmp_path / "key").write_text("a" * 32)
    with pytest.raises(InputError, match="not encrypted"):
        Gallery(gallery.path, key_file=tmp_path / "key")


def test_log_records_subject_and_time_until_erasure(gallery, ann_probe):
    gallery.remove("ann")
    gallery.remove("bo", forget=True)
    assert [(entry["action"], entry["subject"]) for entry in gallery.log()] == [
        ("enrolled", "ann"),
        ("enrolled", None),
        ("removed", "ann"),
        ("removed", None),
    ]
    assert all(entry["time"].endswith("+00:00") for entry in gallery.log())
