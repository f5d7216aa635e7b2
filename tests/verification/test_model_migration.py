"""`Gallery.migrate`: what is moved, what is left out, and what survives races and crashes."""

import json
import shutil
from pathlib import Path

import pytest

from command_line import run_command
from multibio import Gallery, InputError, Model, PluginError, Registry, train
from multibio.engine import output_store
from multibio.gallery import gallery as gallery_module, model_migration
from multibio.gallery.sqlite_file import GalleryFile
from multibio.io.spill_file import SpillFile
from multibio.storage.gallery.tables import GalleryTables

SUBJECTS = ["ann", "bo", "cy"]


@pytest.fixture(scope="module")
def new_model_path(model_path, tmp_path_factory):
    """A model of the same inputs with other templates, and a guard."""
    tests_directory = Path(__file__).parents[1]
    registry = Registry([tests_directory / "toys.yaml"], [tests_directory / "toys.py"])
    path = tmp_path_factory.mktemp("new") / "new.model"
    train("guarded-pair", model_path.parent / "train.csv", fmr=0.01, registry=registry, save=path)
    return path


@pytest.fixture
def new_model(new_model_path, registry):
    return Model.load(new_model_path, registry)


@pytest.fixture
def people(model, population):
    return {subject: population.draw_person() for subject in [*SUBJECTS, "di"]}


@pytest.fixture
def rows(people, population):
    """The (subject, capture) of each enrolled sample."""
    return [(subject, population.draw_capture(people[subject])) for subject in SUBJECTS]


@pytest.fixture
def gallery(model, rows, key_file, registry, tmp_path):
    path = tmp_path / "galleries/people.gallery"
    gallery = Gallery(path, model, key_file=key_file, registry=registry)
    gallery.enroll_all(to_manifest(rows))
    return gallery


@pytest.fixture
def reopen(gallery, key_file, registry):
    return lambda path=gallery.path: Gallery(path, key_file=key_file, registry=registry)


def to_manifest(rows):
    manifest = {name: [capture.get(name) for _, capture in rows] for name in "ab"}
    return manifest | {"subject": [subject for subject, _ in rows]}


def run_once_after_extraction(action):
    """Return a progress callback that runs `action` between the extraction and the commit."""
    pending_actions = [action]

    def report_progress(label, finished_count, total_count):
        if label == "Extracting templates" and pending_actions:
            pending_actions.pop()()

    return report_progress


def test_equals_a_new_enrolment_and_keeps_the_log_and_the_key(
    gallery, reopen, new_model, rows, people, population, tmp_path
):
    old_log = gallery.log()
    migration = gallery.migrate(new_model, to_manifest(rows))
    assert migration
    assert migration.moved == dict.fromkeys(SUBJECTS, 1)
    assert (migration.unmoved, migration.lost_samples, migration.unused) == ({}, {}, [])

    expected_gallery = Gallery(tmp_path / "expected.gallery", new_model)
    expected_gallery.enroll_all(to_manifest(rows))
    probe = population.draw_capture(people["bo"])
    for migrated in (gallery, reopen()):
        assert migrated.model.template_hash == new_model.template_hash
        assert migrated.identify(probe) == expected_gallery.identify(probe)
        assert migrated.verify("bo", probe)
    assert gallery.log()[:3] == old_log
    assert [entry["action"] for entry in gallery.log()[3:]] == ["migrated"] * 3
    assert {result.outcome for result in gallery.enroll_all(to_manifest(rows))} == {
        "already enrolled"
    }
    assert list(gallery.path.parent.iterdir()) == [gallery.path]
    with pytest.raises(InputError, match="encrypted"):
        Gallery(gallery.path)

    gallery.remove("ann", forget=True)
    assert {entry["subject"] for entry in reopen().log()} == {None, "bo", "cy"}


def test_changes_nothing_unless_unmoved_subjects_may_be_dropped(gallery, new_model, rows):
    content = gallery.path.read_bytes()
    migration = gallery.migrate(new_model, to_manifest(rows[:2]))
    assert not migration
    assert migration.unmoved == {"cy": "the manifest has no row of this id"}
    assert gallery.path.read_bytes() == content

    migration = gallery.migrate(new_model, to_manifest(rows[:2]), drop_unmoved=True)
    assert migration
    assert list(migration.unmoved) == ["cy"]
    assert gallery.subjects() == {"ann": 1, "bo": 1}
    assert [entry["subject"] for entry in gallery.log() if entry["action"] == "removed"] == ["cy"]


def test_erases_the_old_templates(model, new_model, rows, tmp_path):
    gallery = Gallery(tmp_path / "plain.gallery", model)
    gallery.enroll_all(to_manifest(rows))
    old_values = [value.tobytes() for _, capture in rows for value in 2 * capture["a"]]

    def count_stored_values():
        return sum(value in gallery.path.read_bytes() for value in old_values)

    assert count_stored_values() >= len(old_values) - 1  # one may span two pages
    gallery.migrate(new_model, to_manifest(rows[:2]), drop_unmoved=True)
    assert count_stored_values() == 0


def test_reports_a_lost_sample_and_stops_at_a_lost_input(
    gallery, new_model, rows, people, population
):
    gallery.enroll("di", first_capture := population.draw_capture(people["di"], "a"))
    gallery.enroll("di", second_capture := population.draw_capture(people["di"], "b"))
    gallery.enroll("ann", population.draw_capture(people["ann"]))
    migration = gallery.migrate(new_model, to_manifest([*rows, ("di", first_capture)]))
    assert not migration
    assert migration.unmoved == {"di": "no row gave a template of 'b'"}

    joint_row = ("di", first_capture | second_capture)
    migration = gallery.migrate(new_model, to_manifest([*rows, joint_row]))
    assert migration
    assert migration.lost_samples == {"ann": 1}
    assert gallery.subjects() == {"ann": 1, "bo": 1, "cy": 1, "di": 2}


def test_brings_back_nobody_and_adds_nothing(gallery, new_model, rows, people, population):
    gallery.remove("ann", "bo")
    gallery.enroll("bo", new_bo := population.draw_capture(people["di"]))
    extra_row = ("cy", population.draw_capture(people["cy"]))
    migration = gallery.migrate(new_model, to_manifest([*rows, ("bo", new_bo), extra_row]))
    assert gallery.subjects() == {"bo": 1, "cy": 1}
    assert [row["subject"] for row in migration.unused] == ["ann", "bo", "cy"]
    assert not gallery.verify("bo", rows[1][1])


def test_takes_a_substitute_only_if_each_input_is_verified(
    gallery, new_model, rows, people, population
):
    stranger = population.draw_capture(people["di"])
    substitutes = [
        ("ann", population.draw_capture(people["ann"])),
        ("bo", stranger),
        ("cy", rows[2][1] | {"b": stranger["b"]}),
    ]
    migration = gallery.migrate(new_model, to_manifest(substitutes))
    assert migration.moved == {"ann": 1}
    assert list(migration.unmoved) == ["bo", "cy"]

    assert gallery.migrate(new_model, to_manifest([*substitutes, ("di", stranger)]), force=True)
    assert list(gallery.subjects()) == SUBJECTS
    assert gallery.log()[-1]["action"] == "migrated by force"


def test_omits_an_input_that_was_never_enrolled(gallery, new_model, rows, people, population):
    gallery.enroll("di", capture := population.draw_capture(people["di"], "a"))
    stranger = population.draw_capture(population.draw_person(), "b")
    migration = gallery.migrate(new_model, to_manifest([*rows, ("di", capture | stranger)]))
    assert [row["detail"] for row in migration.unused] == ["its input 'b' was never enrolled"]
    assert gallery.verify("di", capture)
    assert gallery.verify("di", stranger).decision == "none"


def test_moves_originals_when_the_old_model_no_longer_loads(
    reopen, new_model, rows, people, population, monkeypatch
):
    def fail_to_load(*_):
        raise PluginError("its plugin is not installed")

    monkeypatch.setattr(gallery_module, "select_model", fail_to_load)
    substitute = ("cy", population.draw_capture(people["cy"]))
    migration = reopen().migrate(new_model, to_manifest([*rows[:2], substitute]))
    assert "its plugin is not installed" in migration.unmoved["cy"]
    assert reopen().migrate(new_model, to_manifest(rows))


def test_removals_and_enrolments_during_it_hold(
    gallery, reopen, new_model, rows, people, population
):
    late_row = ("di", population.draw_capture(people["di"]))
    progress = run_once_after_extraction(
        lambda: [reopen().remove("bo"), reopen().enroll(*late_row)]
    )
    assert gallery.migrate(new_model, to_manifest([*rows, late_row]), progress=progress)
    assert list(gallery.subjects()) == ["ann", "cy", "di"]
    assert gallery.verify(*late_row)


@pytest.mark.parametrize("pass_count", [1, 4])
@pytest.mark.parametrize("subject", ["ann", "di"])
def test_never_drops_a_concurrent_enrolment(
    gallery, reopen, new_model, rows, people, population, subject, pass_count, monkeypatch
):
    monkeypatch.setattr(model_migration, "MAX_UNLOCKED_PASSES", pass_count)
    capture = population.draw_capture(people[subject])
    progress = run_once_after_extraction(lambda: reopen().enroll(subject, capture))
    migration = gallery.migrate(new_model, to_manifest(rows), progress=progress, drop_unmoved=True)
    assert not migration
    assert "during the migration" in migration.unmoved[subject]
    assert sum(gallery.subjects().values()) == 4


def test_open_galleries_refuse_to_go_on_with_the_old_model(gallery, reopen, new_model, rows):
    subject, capture = rows[0]
    assert gallery.verify(subject, capture)
    assert gallery.identify(capture)
    assert reopen().migrate(new_model, to_manifest(rows))
    for call in (gallery.verify, gallery.enroll, lambda _, probe: gallery.identify(probe)):
        with pytest.raises(InputError, match="now a gallery of another model"):
            call(subject, capture)


def test_crash_or_interrupt_before_the_commit_leaves_the_old_gallery(
    gallery, reopen, model, new_model, rows, tmp_path, monkeypatch
):
    def copy_files_and_interrupt(tables):
        shutil.copytree(gallery.path.parent, tmp_path / "crashed")
        raise KeyboardInterrupt

    # With a small cache, uncommitted pages reach the file, as they do in a large gallery.
    monkeypatch.setattr(GalleryFile, "pragmas", (*GalleryFile.pragmas, "cache_size=1"))
    content = gallery.path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(GalleryTables, "save_state", copy_files_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            reopen().migrate(new_model, to_manifest(rows))
    crashed_path = tmp_path / "crashed" / gallery.path.name
    assert crashed_path.read_bytes() != content
    for file in crashed_path.parent.iterdir():
        assert rows[0][1]["a"][:7].tobytes() not in file.read_bytes()
    for survivor in (gallery, reopen(crashed_path)):
        assert survivor.model.template_hash == model.template_hash
        assert all(survivor.verify(*row) for row in rows)
        assert survivor.migrate(new_model, to_manifest(rows))


def test_spills_no_template_to_a_temporary_file(gallery, new_model, rows, monkeypatch):
    monkeypatch.setattr(output_store, "MEMORY_BUDGET_BYTES", 0)
    monkeypatch.setattr(SpillFile, "append", lambda *_: pytest.fail("a template was spilled"))
    assert gallery.migrate(new_model, to_manifest(rows))
    assert gallery.duplicates() == []


def test_command_lists_unmoved_subjects(model, new_model_path, population, tmp_path, capsys):
    manifest = population.write_manifest("x", 3, 1)
    gallery = Gallery(tmp_path / "g", model)
    gallery.enroll_all(manifest)
    for name in "ab":
        (tmp_path / f"x-1-0{name}.npy").unlink()
    plugin = Path(__file__).parents[1] / "toys.py"
    command = ["gallery", "migrate", gallery.path, "--model", new_model_path]
    command += ["--manifest", manifest, "--plugin", plugin]

    assert run_command(*command) == 3
    output = capsys.readouterr()
    assert all(text in output.out for text in ("Nothing was changed", "x1", "--drop-unmoved"))
    assert "Extracting templates" in output.err
    assert run_command(*command, "--drop-unmoved", "--json") == 0
    assert list(json.loads(capsys.readouterr().out)["unmoved"]) == ["x1"]
    assert list(Gallery(gallery.path).subjects()) == ["x0", "x2"]


@pytest.mark.parametrize("format_version", [1, 2])
def test_moves_a_gallery_of_an_earlier_format(format_version, model, population, tmp_path):
    path = tmp_path / "old.gallery"
    shutil.copyfile(Path(__file__).parents[1] / f"stored/{format_version}/people.gallery", path)
    gallery = Gallery(path)
    rows = [
        (name, population.draw_capture(population.draw_person())) for name in gallery.subjects()
    ]
    with pytest.raises(InputError, match=r"no column for the input .* --force"):
        gallery.migrate(model, to_manifest(rows))
    assert gallery.migrate(model, to_manifest(rows), force=True)
    assert Gallery(path, registry=model.registry).verify(*rows[0])
