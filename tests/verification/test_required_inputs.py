"""A required input must favour a match by itself, and an opposing input shows in the evidence."""

import json
import sys
from dataclasses import asdict

import numpy as np
import pytest

from multibio import Gallery, InputError, Model, Registry, train
from multibio.storage.model_schema import ModelContents, System, serialize_model

GRAPHS = """
graphs:
  cascaded:
    inputs: [a, b]
    nodes:
      first:  {graph: point}
      raw:    {graph: point, from: b, with: {score.tag: b}}
      second: {normalizer: cohort, from: raw}
      chosen: {selector: cascade, from: [first, second], with: {false_accepts: 0.01}}
    output: chosen
  nested:
    inputs: [a, b]
    nodes:
      first:  {graph: point}
      whole:  {matcher: point, from: b, with: {tag: whole}}
      half:   {matcher: point, from: b, with: {tag: half, first: 4}}
      second: {selector: fallback, from: [whole, half]}
      fused:  {belief_fuser: max, from: [first, second]}
    output: fused
  max-pair:
    inputs: [a, b]
    nodes:
      both:  {graph: both}
      fused: {belief_fuser: max, from: [both.first, both.second]}
    output: fused
  partly-fused:
    inputs: [a, b]
    nodes:
      joint:  {graph: ragged}
      first:  {graph: point}
      chosen: {selector: fallback, from: [joint, first]}
    output: chosen
"""


@pytest.fixture
def train_model(population, tmp_path, pytestconfig):
    (tmp_path / "graphs.yaml").write_text(GRAPHS)
    tests_directory = pytestconfig.rootpath / "tests"
    registry = Registry(
        [tests_directory / "toys.yaml", tmp_path / "graphs.yaml"], [tests_directory / "toys.py"]
    )
    manifest = population.write_manifest("train", 40, 3)
    return lambda graph, **options: train(graph, manifest, fmr=0.01, registry=registry, **options)


def create_captures(population):
    """A reference, a genuine probe, and that probe with an impostor's input b."""
    person = population.draw_person()
    reference, genuine = population.draw_capture(person), population.draw_capture(person)
    return reference, genuine, genuine | population.draw_capture(population.draw_person(), "b")


@pytest.mark.parametrize("graph", ["max-pair", "fallback", "cascaded", "nested"])
def test_rejects_an_impostors_required_input(population, train_model, graph):
    model = train_model(graph)
    accept_counts = np.zeros(3, int)
    for _ in range(30):
        reference, genuine, mixed = create_captures(population)
        decision = model.verify(reference, mixed, require="a,b")
        if model.verify(reference, {"b": mixed["b"]}).score < 0:
            assert decision.decision == "reject"
        accept_counts += [
            bool(model.verify(reference, mixed)),
            bool(decision),
            bool(model.verify(reference, genuine, require="a,b")),
        ]
    mixed_count, required_mixed_count, required_genuine_count = accept_counts
    assert mixed_count >= 20
    assert required_mixed_count <= 3  # an LLR threshold of 0 gives an FMR near the EER of b
    assert required_genuine_count >= 27


def test_required_input_score_equals_its_score_alone(population, train_model):
    model = train_model("max-pair")
    reference, _, mixed = create_captures(population)
    expected = model.verify(reference, {"b": mixed["b"]}).score
    decision = model.verify(reference, mixed, require="b")
    assert decision.evidence["input_scores"]["b"] == pytest.approx(expected)
    assert "'b' is required, and does not favour a match" in decision.reason
    assert f"{expected:.2f}" in decision.reason


def test_stored_requirement_applies_in_a_gallery(population, train_model, tmp_path):
    gallery = Gallery(tmp_path / "people.gallery", train_model("fallback", require="b"))
    reference, genuine, mixed = create_captures(population)
    gallery.enroll("ann", reference)
    gallery.enroll("bob", population.draw_capture(population.draw_person()))
    assert gallery.verify("ann", genuine)
    assert gallery.identify(genuine).subject == "ann"
    for result in gallery.verify("ann", mixed), gallery.identify(mixed):
        assert result.decision == "reject"
        assert "'b' is required" in result.reason


@pytest.mark.parametrize("graph", ["max-pair", "nested"])
def test_evidence_reports_an_opposing_input(population, train_model, tmp_path, graph):
    model = train_model(graph)
    reference, genuine, mixed = create_captures(population)
    assert model.verify(reference, genuine).evidence["opposing_inputs"] == []
    decision = model.verify(reference, mixed)
    assert json.loads(json.dumps(asdict(decision)))["evidence"]["opposing_inputs"] == ["b"]
    gallery = Gallery(tmp_path / "people.gallery", model)
    gallery.enroll("ann", reference)
    identification = gallery.identify(mixed)
    assert identification.opposing_inputs == ["b"]
    assert identification.input_scores == pytest.approx(decision.evidence["input_scores"])
    for result in decision, identification:
        assert "'b' is evidence against a match" in str(result)


@pytest.mark.parametrize(
    ("graph", "skipped_tag"), [("fallback", "b"), ("cascaded", "b"), ("nested", "half")]
)
def test_evidence_does_not_run_a_skipped_matcher(population, train_model, graph, skipped_tag):
    model = train_model(graph)
    toys = sys.modules["multibio_file_toys"]
    reference, genuine, _ = create_captures(population)
    toys.call_counts.clear()
    assert model.verify(reference, genuine).evidence["input_scores"]["a"] > 0
    extracted_tags = {key[1] for key in toys.call_counts if key[0] == "extract"}
    assert "a" in extracted_tags
    assert skipped_tag not in extracted_tags


@pytest.mark.parametrize("graph", ["ragged", "partly-fused"])
def test_input_without_its_own_matcher_cannot_be_required(population, train_model, graph):
    reference, genuine, _ = create_captures(population)
    with pytest.raises(InputError, match="'b' cannot be required"):
        train_model(graph, require="b")
    with pytest.raises(InputError, match="'b' cannot be required"):
        train_model(graph).verify(reference, genuine, require="b")


def test_stored_requirement_of_a_fused_input_checks_its_presence(population, train_model):
    trained_model = train_model("partly-fused")
    system = System(trained_model.policy, trained_model.facts | {"required": ["b"]})
    contents = ModelContents([{"name": "a"}, {"name": "b"}], {"partly-fused": [system]})
    model = Model(serialize_model("verification", contents), trained_model.registry)
    reference, genuine, _ = create_captures(population)
    decision = model.verify(reference, genuine)
    assert decision
    assert "only its presence was checked" in str(decision)
    assert model.verify(reference, {"a": genuine["a"]}).decision == "none"
