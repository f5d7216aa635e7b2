"""Training, verifying with, saving and loading a model."""

import json
import os

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from multibio import InputError, Model, PluginError, Registry, evaluate, trace, train
from multibio.io.serialization import decode, encode
from multibio.storage import model_file


@pytest.mark.parametrize("graph", ["dsm-pair", "selected", "ragged"])
def test_loaded_model_gives_exactly_the_scores_of_evaluate(
    write_vector_manifest, registry, tmp_path, graph
):
    def drop_one_input(row):
        if row["a"] == "s1_1a.npy":
            row["b"] = ""

    path = write_vector_manifest(edit=drop_one_input)
    capture_by_id = {
        row["a"]: {name: tmp_path / row[name] if row[name] else None for name in "ab"}
        for row in pl.read_csv(path).to_dicts()
    }
    scores = evaluate(graph, path, registry=registry, cost=False).scores.head(80)
    train(graph, path, registry=registry).save(tmp_path / "m.model")
    model = Model.load(tmp_path / "m.model", registry)
    for reference, probe, score in scores.select("reference", "probe", graph).iter_rows():
        assert model.verify(capture_by_id[reference], capture_by_id[probe]).score == score


def test_default_fmr_is_the_lowest_supported_and_a_lower_one_is_rejected(population, registry):
    small_manifest, large_manifest = (
        population.write_manifest("few", 10, 3),
        population.write_manifest("many", 30, 3),
    )
    assert train("point", small_manifest, registry=registry).fmr == 0.01
    assert train("point", large_manifest, registry=registry).fmr == 0.001
    with pytest.raises(InputError, match=r"there are 405\. They support --fmr 0\.0075"):
        train("point", small_manifest, registry=registry, fmr=0.001)
    assert train("point", small_manifest, registry=registry, fmr=0.0075).fmr == 0.0075
    with pytest.raises(InputError, match=r"--fmr 0\.075"):
        train("point", population.write_manifest("tiny", 5, 2), registry=registry)


@pytest.mark.parametrize(
    ("reference_inputs", "probe_inputs"), [("ab", "ab"), ("ab", "a"), ("b", "ab")]
)
def test_fmr_holds_with_any_input_missing(model, population, reference_inputs, probe_inputs):
    def is_accepted(reference_person, probe_person):
        reference = population.draw_capture(reference_person, reference_inputs)
        probe = population.draw_capture(probe_person, probe_inputs)
        return bool(model.verify(reference, probe))

    impostor_accepts = [
        is_accepted(population.draw_person(), population.draw_person()) for _ in range(700)
    ]
    genuine_accepts = [is_accepted(*[population.draw_person()] * 2) for _ in range(40)]
    assert np.mean(impostor_accepts) <= 0.013
    assert np.mean(genuine_accepts) > 0.8


@pytest.mark.parametrize("probe_inputs", ["ab", "a"])
def test_decision_does_not_depend_on_worker_count(model_path, registry, population, probe_inputs):
    person = population.draw_person()
    reference, probe = population.draw_capture(person), population.draw_capture(person)
    probe = {name: probe[name] for name in probe_inputs}
    serial, concurrent = (
        Model.load(model_path, registry, workers=count).verify(reference, probe) for count in (1, 2)
    )
    assert serial == concurrent
    assert str(serial) == str(concurrent)


def test_no_common_input_gives_no_decision(model, population):
    person = population.draw_person()
    for reference, probe in [
        (population.draw_capture(person, "a"), population.draw_capture(person, "b")),
        [{"a": np.zeros(8)}] * 2,
    ]:
        decision = model.verify(reference, probe)
        assert (decision.decision, decision.score, bool(decision)) == ("none", None, False)


def test_evidence_has_scores_details_and_missing_inputs(model, population):
    person = population.draw_person()
    reference, probe = population.draw_capture(person), population.draw_capture(person, "a")
    evidence = model.verify(reference, probe).evidence
    assert evidence["scores"]["first.raw.score"] == pytest.approx(
        -2 * np.linalg.norm(reference["a"] - probe["a"])
    )
    assert sum(evidence["details"]["fused"].values()) == pytest.approx(1)
    assert "conflict" in evidence["details"]["fused"]
    assert [(entry["side"], entry["step"], entry["reason"]) for entry in evidence["missing"]] == [
        ("probe", "b", "missing")
    ]


def test_evidence_names_the_selected_branch(write_vector_manifest, registry):
    model = train("fallback", write_vector_manifest(), registry=registry)
    capture = {"b": np.ones(8)}
    assert model.verify(capture, capture).evidence["branches"] == {"chosen": "both.second.score"}


def test_invalid_input_raises_instead_of_counting_as_missing(model, population, tmp_path):
    (tmp_path / "bad.npy").write_text("not an array")
    valid_capture = population.draw_capture(population.draw_person())
    for probe, message in [
        ({"c": valid_capture["a"]}, "no input named 'c'"),
        (valid_capture | {"b": tmp_path / "gone.npy"}, "no such file"),
        (valid_capture | {"b": tmp_path / "bad.npy"}, r"bad\.npy"),
    ]:
        with pytest.raises(InputError, match=message):
            model.verify(valid_capture, probe)


def test_load_rejects_missing_plugin_newer_format_and_other_component_version(
    model_path, registry, toys, monkeypatch, tmp_path
):
    with pytest.raises(
        PluginError, match=r"both\.model: it needs the plugin that has preprocessor 'doubler'"
    ):
        Model.load(model_path, Registry())
    (tmp_path / "new.model").write_bytes(encode(decode(model_path.read_bytes()) | {"format": 4}))
    with pytest.raises(InputError, match=r"format 4.*upgrade"):
        Model.load(tmp_path / "new.model", registry)
    monkeypatch.setattr(toys.Point, "version", "2")
    with pytest.raises(PluginError, match=r"version 1 of matcher 'point'.*enrol again"):
        Model.load(model_path, registry)


def test_load_rejects_a_changed_parameter_file(write_vector_manifest, registry, tmp_path):
    weights = tmp_path / "weights.bin"
    weights.write_text("first")
    model = train(
        "point", write_vector_manifest(), registry=registry, settings={"score.file": weights}
    )
    model.save(tmp_path / "m.model")
    weights.write_text("other")
    with pytest.raises(InputError, match=r"weights\.bin.*has changed"):
        Model.load(tmp_path / "m.model", registry)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1), st.integers(1, 255), st.booleans())
def test_corrupted_model_is_rejected_or_read_correctly(
    model_path, model, registry, position, xor_mask, is_truncated
):
    content, capture = bytearray(model_path.read_bytes()), {"a": np.ones(8)}
    offset = int(position**3 * (len(content) - 1))  # biased towards the header
    content[offset] ^= xor_mask
    try:
        damaged = Model(bytes(content[:offset] if is_truncated else content), registry, "it")
    except InputError as error:
        assert str(error).startswith("it: ")  # noqa: PT017
    else:
        assert damaged.verify(capture, capture) == model.verify(capture, capture)


def test_load_rejects_a_file_above_the_size_limit(tmp_path):
    (tmp_path / "huge.model").touch()
    os.truncate(tmp_path / "huge.model", model_file.MAX_MODEL_BYTES + 1)
    with pytest.raises(InputError, match="limit of 1 GB"):
        Model.load(tmp_path / "huge.model")


def test_save_is_private_atomic_and_replaces_only_a_model(model, tmp_path, monkeypatch):
    path = tmp_path / "out/m.model"
    model.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="may be your own work"):
        model.save(tmp_path / "notes.txt")

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    original_inode = path.stat().st_ino
    with pytest.raises(InputError, match="No space left"):
        model.save(path)
    assert [file.stat().st_ino for file in path.parent.iterdir()] == [original_inode]


def test_trace_writes_every_output_and_replaces_only_a_trace(model, population, tmp_path):
    captures = {
        "reference": population.draw_capture(population.draw_person()),
        "probe": population.draw_capture(population.draw_person(), "a"),
    }
    decision, trace_directory = model.verify(*captures.values()), tmp_path / "trace"
    for _ in range(2):
        trace(trace_directory, model, captures, decision)
    np.testing.assert_array_equal(
        np.load(trace_directory / "probe-first.raw.doubled.npy"), 2 * captures["probe"]["a"]
    )
    summary = json.loads((trace_directory / "trace.json").read_text())
    assert summary["samples"]["probe"]["b"]["reason"] == "missing"
    (trace_directory / "trace.json").unlink()
    with pytest.raises(InputError, match="may be your own work"):
        trace(trace_directory, model, captures, decision)


def test_repeated_rows_do_not_lower_the_supported_fmr(population, registry):
    manifest = population.write_manifest("few", 10, 3)
    header, rows = manifest.read_text().split("\n", 1)
    manifest.write_text("\n".join([header, *[rows] * 4]))
    model = train("point", manifest, registry=registry)
    assert model.facts["fmr"] == 0.01
    assert model.facts["impostor_trials"] == 405
