"""A gallery's stored state: its authentication, its durability, and erasure from its log."""

import os
import shutil
import sqlite3
from contextlib import closing
from urllib.parse import unquote, urlsplit

import pytest

from multibio import Gallery, InputError, NotEnrolled
from multibio.gallery.sqlite_store import SqliteStore
from multibio.io.database import build_uri
from multibio.storage.gallery.tables import TABLE_DEFINITIONS, GalleryTables

RESTORE_BLOCKS = "INSERT OR IGNORE INTO blocks SELECT * FROM backup.blocks;"
RESTORE_MEMBERS = "INSERT OR IGNORE INTO members SELECT * FROM backup.members;"
RESTORE_DIGESTS = "DELETE FROM digests; INSERT INTO digests SELECT * FROM backup.digests;"


@pytest.fixture
def probes(population):
    return {name: population.draw_capture(population.draw_person()) for name in ("ann", "bo", "cy")}


@pytest.fixture
def gallery(model, key_file, probes, tmp_path):
    """An open encrypted gallery with a loaded index."""
    gallery = Gallery(tmp_path / "people.gallery", model, key_file=key_file)
    for name, capture in probes.items():
        gallery.enroll(name, capture)
    return gallery


@pytest.fixture
def reopen_gallery(gallery, model, key_file):
    return lambda: Gallery(gallery.path, model, key_file=key_file)


@pytest.fixture
def backup_path(gallery, tmp_path):
    return shutil.copy(gallery.path, tmp_path / "backup.gallery")


@pytest.fixture
def without_row_count_check(monkeypatch):
    """Simulates an edit that preserves each table's row count."""
    monkeypatch.setattr(GalleryTables, "verify_row_counts", lambda _: None)


def list_logged_ids(gallery):
    return [entry["subject"] for entry in gallery.log()]


@pytest.mark.parametrize(
    "script",
    [
        RESTORE_BLOCKS + RESTORE_MEMBERS,
        "REPLACE INTO settings SELECT * FROM backup.settings",
        "DELETE FROM log WHERE number = (SELECT max(number) FROM log)",
        "DELETE FROM log WHERE number = 2",
        "DELETE FROM settings WHERE name = 'model'",
        *(f"DELETE FROM {table}" for table in TABLE_DEFINITIONS),
    ],
)
def test_detects_restored_and_deleted_rows(
    gallery, backup_path, reopen_gallery, probes, run_sql, script
):
    gallery.remove("ann")
    run_sql(gallery.path, script, backup_path)
    with pytest.raises(InputError, match=r"damaged|rolled back"):
        gallery.verify("bo", probes["bo"])
    with pytest.raises(InputError, match="damaged"):
        reopen_gallery()


@pytest.mark.usefixtures("without_row_count_check")
@pytest.mark.parametrize("script", ["", RESTORE_DIGESTS])
def test_restored_rows_fail_their_digests(
    gallery, backup_path, reopen_gallery, probes, run_sql, script
):
    gallery.remove("ann")
    run_sql(gallery.path, RESTORE_BLOCKS + RESTORE_MEMBERS + script, backup_path)
    with pytest.raises(InputError, match="subject index"):
        reopen_gallery().verify("ann", probes["ann"])
    with pytest.raises(InputError, match="has been put back"):
        reopen_gallery().identify(probes["ann"])


@pytest.mark.usefixtures("without_row_count_check")
def test_hidden_subject_is_not_treated_as_not_enrolled(gallery, population, run_sql):
    run_sql(gallery.path, "DELETE FROM members")
    with pytest.raises(InputError, match="subject index"):
        gallery.enroll("ann", population.draw_capture(population.draw_person()))
    with pytest.raises(InputError, match="subject index"):
        gallery.remove("ann", forget=True)


def test_detects_an_erased_id_restored_to_the_log(gallery, backup_path, run_sql):
    gallery.remove("ann", forget=True)
    run_sql(gallery.path, "REPLACE INTO log SELECT * FROM backup.log", backup_path)
    with pytest.raises(InputError, match="entries of its log"):
        gallery.log()


@pytest.mark.parametrize("restore", [os.replace, shutil.copyfile])
@pytest.mark.parametrize("later_write_count", [0, 1, 3])
def test_open_gallery_detects_a_rollback(
    gallery, backup_path, reopen_gallery, probes, population, restore, later_write_count
):
    gallery.remove("ann")
    restore(backup_path, gallery.path)
    for number in range(later_write_count):
        reopen_gallery().enroll(
            f"new{number}", population.draw_capture(population.draw_person()), force=True
        )
    for _ in range(2):
        with pytest.raises(InputError, match="rolled back"):
            gallery.verify("ann", probes["ann"])
    assert reopen_gallery().verify("ann", probes["ann"])


def test_open_gallery_reads_the_writes_of_other_instances(
    gallery, reopen_gallery, probes, population
):
    other_gallery, new_capture = reopen_gallery(), population.draw_capture(population.draw_person())
    other_gallery.remove("ann", forget=True)
    other_gallery.enroll("di", new_capture)
    identified = [gallery.identify(probe).subject for probe in (*probes.values(), new_capture)]
    assert identified == [None, "bo", "cy", "di"]


def test_write_cost_is_independent_of_gallery_size(gallery, reopen_gallery, population):
    def count_sqlite_steps():
        steps, reopened_gallery = [], reopen_gallery()
        reopened_gallery._open_store()._connection.set_progress_handler(lambda: steps.append(1), 1)
        reopened_gallery.enroll("di", population.draw_capture(population.draw_person()), force=True)
        reopened_gallery.remove("di")
        return len(steps)

    small_gallery_steps = count_sqlite_steps()
    gallery.enroll_all(population.write_manifest("crowd", 400, 1), force=True)
    assert 0 < count_sqlite_steps() < 1.2 * small_gallery_steps


def test_forget_erases_an_already_removed_id_from_the_log(gallery):
    gallery.remove("ann")
    with pytest.raises(NotEnrolled):
        gallery.remove("ann")
    with pytest.raises(NotEnrolled, match="ghost"):
        gallery.remove("ann", "bo", "ghost", forget=True)
    assert list_logged_ids(gallery) == ["ann", "bo", "cy", "ann"]
    assert gallery.remove("ann", forget=True) == 0
    assert list_logged_ids(gallery) == [None, "bo", "cy", None]
    with pytest.raises(NotEnrolled):
        gallery.remove("ann", forget=True)


def test_repeated_erasure_completes_an_interrupted_compaction(gallery, monkeypatch):
    compactions = []

    def fail_first_compaction(_):
        compactions.append(1)
        if len(compactions) == 1:
            raise InputError("the disk is full")

    monkeypatch.setattr(SqliteStore, "compact", fail_first_compaction)
    with pytest.raises(InputError, match="until the command is repeated"):
        gallery.remove("ann", forget=True)
    for _ in range(2):
        with pytest.raises(NotEnrolled):
            gallery.remove("ann", forget=True)
        assert len(compactions) == 2


def test_commit_syncs_the_journal_deletion(gallery):
    synchronous_extra = 3
    with gallery._open_store().transaction() as connection:
        values = [
            connection.execute(f"PRAGMA {name}").fetchone() for name in ("synchronous", "fullfsync")
        ]
    assert values == [(synchronous_extra,), (1,)]


@pytest.mark.parametrize("path", [r"\\server\share\a b.gallery", r"C:\a#b?c%41", "//host/é"])
def test_uri_has_no_authority_and_preserves_the_native_path(path):
    parts = urlsplit(build_uri(path))
    assert (parts.netloc, unquote(parts.path), parts.query) == ("", path, "mode=rw")


def test_new_directory_is_private_and_may_have_special_characters(model, probes, tmp_path):
    gallery = Gallery(tmp_path / "a b#c%41é" / "people.gallery", model)
    gallery.enroll("ann", probes["ann"])
    with closing(sqlite3.connect(gallery.path)) as connection:
        assert connection.execute("SELECT count(*) FROM blocks").fetchone() == (1,)
    assert gallery.path.parent.stat().st_mode & 0o777 == 0o700
