"""Galleries of formats 1 and 2.

files/encrypted-format-2.gallery was written by multibio 0.2.0, under the key of `key_file`. Each of
`FORMAT_2_IDS` was enrolled with its row of `EMBEDDINGS`; then cy was removed, and di forgotten.
"""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from multibio import Failure, Gallery, InputError, Model, NotEnrolled, train
from multibio.io import database
from multibio.storage.gallery.block_table import BlockTable
from multibio.storage.migrations.galleries import OLD_SCHEMAS

STORED = Path(__file__).parents[1] / "stored"
ENCRYPTED_GALLERY = STORED.parent / "files/encrypted-format-2.gallery"
EMBEDDINGS = np.eye(8, dtype=np.float32)
INVALID_IDS = ["eve\u200b", "\0", "x" * 1000]
FORMAT_2_IDS = ["ann", "bo", "cy", "di", *INVALID_IDS]
EXPECTED_SUBJECTS = dict.fromkeys(["ann", "bo", *INVALID_IDS], 1)


@pytest.fixture
def gallery_path(tmp_path):
    return Path(shutil.copy(ENCRYPTED_GALLERY, tmp_path))


@pytest.fixture(params=["1", "2", "encrypted"])
def old_gallery(request, tmp_path, key_file):
    """The path of a copy, the arguments that open it, a probe, and the probe's subject."""
    if request.param == "encrypted":
        return (
            Path(shutil.copy(ENCRYPTED_GALLERY, tmp_path)),
            {"key_file": key_file},
            EMBEDDINGS[0],
            "ann",
        )
    directory = STORED / request.param
    return (
        Path(shutil.copy(directory / "people.gallery", tmp_path)),
        {"model": Model.load(directory / "faces.model")},
        directory / "probe.png",
        {"1": "synthetic-3", "2": "synthetic-04"}[request.param],
    )


def read_format_version(gallery_path):
    with closing(sqlite3.connect(gallery_path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def test_encrypted_format_2_gallery_migrates_completely(gallery_path, key_file):
    gallery = Gallery(gallery_path, key_file=key_file)
    assert (read_format_version(gallery_path), gallery.subjects()) == (3, EXPECTED_SUBJECTS)
    assert [(entry["action"], entry["subject"]) for entry in gallery.log()] == [
        *(("enrolled", None if subject == "di" else subject) for subject in FORMAT_2_IDS),
        ("removed", "cy"),
        ("removed", None),
    ]
    for subject in EXPECTED_SUBJECTS:
        probe = EMBEDDINGS[FORMAT_2_IDS.index(subject)]
        assert gallery.verify(subject, probe)
        assert gallery.identify(probe).subject == subject
    assert gallery.remove("cy", forget=True) == 0
    assert b"x" * 100 not in gallery_path.read_bytes()


def test_legacy_invalid_ids_stay_usable_and_removable(gallery_path, key_file):
    gallery = Gallery(gallery_path, key_file=key_file)
    with pytest.raises(Failure, match="only in spaces or invisible characters"):
        gallery.enroll("eve", EMBEDDINGS[7])
    with pytest.raises(NotEnrolled):
        gallery.remove("eve")
    for subject in INVALID_IDS:
        sample = EMBEDDINGS[FORMAT_2_IDS.index(subject)] + 0.01
        assert gallery.enroll(subject, sample).outcome == "enrolled"
        assert gallery.remove(subject, forget=True) == 2
        with pytest.raises(InputError, match="at most 256 characters"):
            gallery.enroll(subject, sample)


def test_missing_or_wrong_key_leaves_the_file_unchanged(gallery_path, tmp_path):
    (tmp_path / "wrong.key").write_text("b" * 32)
    for key_file, message in [(None, "give its --key-file"), (tmp_path / "wrong.key", "not that")]:
        with pytest.raises(InputError, match=message):
            Gallery(gallery_path, key_file=key_file)
    assert gallery_path.read_bytes() == ENCRYPTED_GALLERY.read_bytes()


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM log WHERE number = 2",
        "DELETE FROM log WHERE number > 5",
        "DELETE FROM blocks; DELETE FROM members",
        "DELETE FROM settings WHERE name IN ('binding', 'model')",
    ],
)
def test_migration_does_not_authenticate_earlier_edits(gallery_path, key_file, run_sql, script):
    run_sql(gallery_path, script)
    original_content = gallery_path.read_bytes()
    with pytest.raises(InputError, match="damaged"):
        Gallery(gallery_path, key_file=key_file)
    assert gallery_path.read_bytes() == original_content


def test_format_3_cannot_be_relabelled_as_format_2(gallery_path, key_file, run_sql, tmp_path):
    Gallery(gallery_path, key_file=key_file)
    script = "".join(f"CREATE TABLE {table};" for table in OLD_SCHEMAS[2]) + (
        "PRAGMA application_id=0x6D624761; PRAGMA user_version=2;"
        "INSERT INTO settings SELECT * FROM backup.settings WHERE name IN ('salt', 'key')"
    )
    run_sql(tmp_path / "relabelled", script, backup=gallery_path)
    with pytest.raises(InputError, match="the key is not that of this gallery"):
        Gallery(tmp_path / "relabelled", key_file=key_file)


def test_restoring_the_unmigrated_file_is_a_rollback(gallery_path, key_file):
    gallery = Gallery(gallery_path, key_file=key_file)
    gallery.remove("ann")
    shutil.copyfile(ENCRYPTED_GALLERY, gallery_path)
    with pytest.raises(InputError, match="rolled back"):
        gallery.verify("ann", EMBEDDINGS[0])


def test_subjects_of_a_corrupted_block_are_removable_after_migration(
    gallery_path, key_file, run_sql
):
    run_sql(gallery_path, "UPDATE blocks SET columns = zeroblob(99) WHERE size = 2")
    gallery = Gallery(gallery_path, key_file=key_file)
    with pytest.raises(InputError, match="remove 'ann', 'bo' together"):
        gallery.identify(EMBEDDINGS[5])
    assert gallery.remove("ann", "bo") == 2
    assert gallery.identify(EMBEDDINGS[5]).subject == "\0"


def test_interrupted_migration_loses_no_data(old_gallery, monkeypatch):
    gallery_path, arguments, probe, subject = old_gallery
    original_content, insert_encoded = gallery_path.read_bytes(), BlockTable.insert_encoded

    def insert_and_interrupt(*block):
        insert_encoded(*block)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(BlockTable, "insert_encoded", insert_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            Gallery(gallery_path, **arguments)
    assert gallery_path.read_bytes() == original_content
    Gallery(gallery_path, **arguments)
    assert (
        Gallery(gallery_path, key_file=arguments.get("key_file")).identify(probe).subject == subject
    )


@pytest.mark.parametrize("restriction", ["mode", "acl"])
def test_read_only_gallery_is_read_and_left_unchanged(old_gallery, monkeypatch, restriction):
    gallery_path, arguments, probe, subject = old_gallery
    original_content, build_uri = gallery_path.read_bytes(), database.build_uri
    if restriction == "mode":
        monkeypatch.setattr(os, "access", lambda *_: False)
    else:  # `os.access` allows writing, and only SQLite detects the restriction
        monkeypatch.setattr(database, "build_uri", lambda file: build_uri(file)[:-2] + "ro")
    gallery = Gallery(gallery_path, **arguments)
    assert gallery.identify(probe).subject == subject
    with pytest.raises(InputError, match="readonly"):
        gallery.remove(subject)
    assert gallery_path.read_bytes() == original_content


def test_read_only_instance_follows_a_migration_by_another_user(
    gallery_path, key_file, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)
        reader = Gallery(gallery_path, key_file=key_file)
        assert reader.identify(EMBEDDINGS[0]).subject == "ann"
    Gallery(gallery_path, key_file=key_file).remove("ann")
    assert [reader.identify(probe).subject for probe in EMBEDDINGS[:2]] == [None, "bo"]


@pytest.mark.usefixtures("without_guards")
def test_overwriting_a_format_1_model_keeps_its_gallery_usable(synthetic_manifest, tmp_path):
    model_file = shutil.copy(STORED / "1/faces.model", tmp_path)
    gallery_path = shutil.copy(STORED / "1/people.gallery", tmp_path)
    train("lbp", synthetic_manifest, fmr=0.1, save=model_file)
    assert (
        Gallery(gallery_path, Model.load(model_file)).identify(STORED / "1/probe.png").subject
        == "synthetic-3"
    )
