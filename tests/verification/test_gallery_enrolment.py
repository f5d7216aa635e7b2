"""Refused enrolments: concurrent duplicates, impostor samples, invalid ids and gate failures."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from multibio import Failure, Gallery, InputError, Reason, train
from multibio.gallery import gallery as gallery_module
from multibio.gallery.clashes import ClashCheck

TOYS = Path(__file__).parents[1] / "toys.py"
RACE_SCRIPT = """
import contextlib, sys
import numpy as np
import multibio

plugin_path, model_path, path, name = sys.argv[1:]
model = multibio.Model.load(model_path, multibio.Registry(plugins=[plugin_path]))
gallery = multibio.Gallery(path, model)
for a, b in np.random.default_rng(0).normal(size=(20, 2, 8)):
    print("ready", flush=True)
    number = input()
    with contextlib.suppress(multibio.Failure):
        gallery.enroll(name + number, {"a": a, "b": b})
"""


@pytest.fixture
def gallery(model, tmp_path):
    return Gallery(tmp_path / "people.gallery", model)


@pytest.fixture
def gated_gallery(population, registry, tmp_path):
    """Its matcher takes the input a, and its gate the input b."""
    model = train("gated", population.write_manifest("train", 40, 3), fmr=0.01, registry=registry)
    return Gallery(tmp_path / "gated.gallery", model)


def run_after_updates(monkeypatch, callback):
    """Call `callback` after each pass of a clash check that holds no lock."""
    update = ClashCheck.update

    def update_and_call(check, store, get_index):
        has_changed = update(check, store, get_index)
        if store._active_tables is None:
            callback(has_changed)
        return has_changed

    monkeypatch.setattr(ClashCheck, "update", update_and_call)


def test_two_processes_cannot_enrol_one_person_under_two_ids(model_path, gallery):
    command = [sys.executable, "-c", RACE_SCRIPT, TOYS, model_path, gallery.path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*command, "x"], **pipes) as first,
        subprocess.Popen([*command, "y"], **pipes) as second,
    ):
        for number in range(20):
            assert [first.stdout.readline(), second.stdout.readline()] == ["ready\n"] * 2
            for process in (first, second):
                print(number, file=process.stdin, flush=True)
    assert sorted(int(subject[1:]) for subject in gallery.subjects()) == list(range(20))


@pytest.mark.parametrize("subject", ["duplicate", "ann"])
def test_clash_check_covers_a_write_just_before_the_transaction(
    gallery, population, monkeypatch, subject
):
    other_gallery, ann = Gallery(gallery.path, gallery.model), population.draw_person()

    def enroll_ann(has_changed):
        if not has_changed:
            other_gallery.enroll("ann", population.draw_capture(ann), force=True)

    run_after_updates(monkeypatch, enroll_ann)
    person = 3 * population.draw_person() if subject == "ann" else ann
    with pytest.raises(Failure, match="'ann'"):
        gallery.enroll(subject, population.draw_capture(person))


def test_concurrently_removed_match_is_no_clash(gallery, population, monkeypatch):
    other_gallery, ann = Gallery(gallery.path, gallery.model), population.draw_person()
    gallery.enroll("ann", population.draw_capture(ann))

    def remove_ann(_):
        if other_gallery.subjects():
            other_gallery.remove("ann")

    run_after_updates(monkeypatch, remove_ann)
    assert gallery.enroll("anne", population.draw_capture(ann)).outcome == "enrolled"


def test_clash_check_does_not_block_and_terminates_under_constant_writes(
    gallery, population, monkeypatch
):
    other_gallery, probe = (
        Gallery(gallery.path, gallery.model),
        population.draw_capture(population.draw_person()),
    )
    gallery.enroll("ann", probe)

    def read_and_write(_):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(gallery.identify, probe).result(timeout=60).subject == "ann"
        other_gallery.enroll("busy", population.draw_capture(population.draw_person()), force=True)

    run_after_updates(monkeypatch, read_and_write)
    assert (
        gallery.enroll("bo", population.draw_capture(population.draw_person())).outcome
        == "enrolled"
    )


@pytest.mark.parametrize("batch_size", [7, 128])
def test_bulk_enrolment_gives_the_outcomes_of_single_enrolments(
    gallery, population, tmp_path, monkeypatch, batch_size
):
    persons = [population.draw_person() for _ in range(20)]
    rows = [
        (f"p{number}", population.draw_capture(person)) for number, person in enumerate(persons)
    ]
    for number, person in enumerate(persons):  # growing drift, under the same id and a new one
        rows.append(
            (f"p{number}", population.draw_capture(person + number / 10 * population.draw_person()))
        )
        rows.append(
            (f"q{number}", population.draw_capture(person + number / 20 * population.draw_person()))
        )
    rows += rows[15:25]
    expected_outcomes = []
    for subject, capture in rows:
        try:
            expected_outcomes.append(gallery.enroll(subject, capture).outcome)
        except Failure:
            expected_outcomes.append("refused")
    assert set(expected_outcomes) == {"enrolled", "already enrolled", "refused"}

    monkeypatch.setattr(gallery_module, "ATTEMPTS_PER_TRANSACTION", batch_size)
    manifest = {name: np.array([capture[name] for _, capture in rows]) for name in "ab"}
    manifest["subject"] = [subject for subject, _ in rows]
    results = Gallery(tmp_path / "bulk.gallery", gallery.model).enroll_all(manifest)
    assert [result.outcome for result in results] == expected_outcomes


@pytest.mark.parametrize(
    "subject",
    [
        *(f"an{character}n" for character in "\0\t\x1b\x7f\u00ad\u200c\u200d\u202e\u3164\ufe0f"),
        *(f"ann{character}" for character in "\u200b\u200e\u2060\ufeff\U000e0041"),
        "\0",
        "\u200c",
        "علی\u200c\u200cرضا",
        "x" * 257,
        pytest.param("x" * 100_000, id="long"),
    ],
)
def test_rejects_invalid_id_and_states_the_limit(gallery, population, subject):
    capture = population.draw_capture(population.draw_person())
    with pytest.raises(InputError, match="at most 256 characters") as error:
        gallery.enroll(subject, capture, force=True)
    assert len(str(error.value)) < 300
    manifest = {name: np.array([vector, vector]) for name, vector in capture.items()}
    with pytest.raises(InputError, match="at most 256 characters"):
        gallery.enroll_all(manifest | {"subject": ["bo", subject]})
    assert not gallery.path.exists()


def test_names_in_any_script_are_valid_and_distinct(gallery, population):
    names = [
        *("علی\u200cرضا", "علیرضا", "محمد\u200cرضا", "שָׂרָה", "Nguyễn Thị", "O'Brien/2", "x" * 256),
        *("ශ්\u200dරී", "ශ්රී", "മോഹന്\u200d", "র\u200d্যাব", "लक्\u200cष्मी", "लक्ष्मी"),
        *("山田\u3000太郎", "葛\U000e0100城", "ᠨᠠᠷ\u180eᠠ"),
    ]
    for name in names:
        capture = population.draw_capture(population.draw_person())
        assert gallery.enroll(name, capture, force=True).subject == name
        assert gallery.verify(name, capture)
    assert [gallery.remove(name) for name in names] == [1] * len(names)


@pytest.mark.parametrize(
    "ids",
    [
        ("ann lee", "ann\u00a0lee"),
        ("ann lee", "ann  lee"),
        ("علی", "علی\u200c"),
        ("محمد\u200cرضا", "محمدرضا"),
    ],
)
def test_refuses_a_visually_identical_id(gallery, population, ids):
    manifest = {name: population.draw_person() for name in "ab"} | {"subject": list(ids)}
    outcomes = [result.outcome for result in gallery.enroll_all(manifest, force=True)]
    assert outcomes == ["enrolled", "refused"]
    with pytest.raises(Failure, match="only in spaces or invisible characters"):
        gallery.enroll(ids[1], population.draw_capture(population.draw_person()))


@pytest.mark.parametrize("reason", [Reason.LOW_QUALITY, Reason.NOT_FOUND, Reason.NO_SIGNAL])
def test_gate_failure_prevents_enrolment(gated_gallery, population, toys, monkeypatch, reason):
    def raise_failure(*_):
        raise Failure(reason, "it cannot be assessed")

    monkeypatch.setattr(toys.MaxValueGate, "veto", raise_failure)
    with pytest.raises(Failure, match="cannot be assessed") as error:
        gated_gallery.enroll("ann", population.draw_capture(population.draw_person()), force=True)
    assert error.value.reason == reason
    (result,) = gated_gallery.enroll_all(population.write_manifest("x", 1, 1))
    assert (result.outcome, gated_gallery.path.exists()) == ("failed", False)
    assert (
        gated_gallery.enroll("bo", population.draw_capture(population.draw_person(), "a")).outcome
        == "enrolled"
    )


def test_gate_failure_on_the_reference_gives_no_decision(
    gated_gallery, population, toys, monkeypatch
):
    person, model = population.draw_person(), gated_gallery.model
    probe = model.template(population.draw_capture(person))

    def raise_failure(*_):
        raise Failure(Reason.LOW_QUALITY, "it cannot be assessed")

    monkeypatch.setattr(toys.MaxValueGate, "veto", raise_failure)
    assert model.verify(population.draw_capture(person), probe).decision == "none"
    assert model.verify(population.draw_capture(person, "a"), probe).decision == "accept"


def test_clash_check_covers_a_sample_without_gate_inputs(gated_gallery, population):
    capture = population.draw_capture(population.draw_person())
    gated_gallery.enroll("ann", capture)
    with pytest.raises(Failure, match="it matches 'ann'"):
        gated_gallery.enroll("eve", {"a": capture["a"] + 0.01})


def test_refuses_an_impostor_input_combined_with_a_genuine_one(gallery, population):
    input_refusal_count = 0
    for number in range(30):
        reference = population.draw_capture(population.draw_person())
        mixed_capture = {
            "a": reference["a"] + 0.01,
            "b": population.draw_capture(population.draw_person())["b"],
        }
        gallery.enroll(f"p{number}", reference, force=True)
        if not gallery.verify(f"p{number}", mixed_capture).evidence["opposing_inputs"]:
            continue
        with pytest.raises(Failure, match="does not match the samples") as error:
            gallery.enroll(f"p{number}", mixed_capture)
        input_refusal_count += "its 'b'" in str(error.value)
    assert input_refusal_count > 0
