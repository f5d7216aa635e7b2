"""Decision-level rules in graphs: absent inputs, guards and galleries."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from multibio import Gallery, GraphError, InputError, Model, MultibioError, Registry, train

MODEL_GRAPHS = """
graphs:
  door:
    inputs: [a, b]
    nodes:
      first:  {model: point.model}
      second: {model: point.model, from: b}
      fused:  {belief_fuser: all, from: [first, second], with: {normalization: none}}
    output: fused
"""


@pytest.fixture
def manifest(population):
    return population.write_manifest("train", 30, 3)


@pytest.fixture
def train_rule(manifest, registry, tmp_path):
    def train_and_reload(rule, settings=None, **options):
        settings = {"fused.belief_fuser": rule, **(settings or {})}
        model = train(
            "guarded-pair", manifest, fmr=0.01, registry=registry, settings=settings, **options
        )
        model.save(tmp_path / "voting.model")
        return Model.load(tmp_path / "voting.model", registry)

    return train_and_reload


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("all", ["accept", "reject", "none", "none"]),
        ("any", ["accept", "accept", "accept", "accept"]),
    ],
)
def test_decides_on_mismatched_absent_and_withheld_inputs(train_rule, population, rule, expected):
    model = train_rule(rule)
    reference = population.draw_capture(population.draw_person())
    probe = {name: vector + 0.1 for name, vector in reference.items()}
    mismatched = probe | population.draw_capture(population.draw_person(), "a")
    artefact = {"a": np.append(reference["a"][:-1], 50)}
    decisions = [
        model.verify(reference, probe),
        model.verify(reference, mismatched),
        model.verify(reference, {"b": probe["b"]}),
        model.verify(reference | artefact, probe | artefact),
    ]
    assert [decision.decision for decision in decisions] == expected
    assert decisions[-1].evidence["withheld"]
    rates = decisions[1].evidence["details"]["fused"]
    assert rates["source_2_fmr"] < 0.01 < rates["source_1_fmr"]


def test_gallery_identifies_by_all_only_with_every_input(train_rule, population, tmp_path):
    gallery = Gallery(tmp_path / "people.gallery", train_rule("all"))
    person = population.draw_person()
    gallery.enroll("ann", population.draw_capture(person))
    gallery.enroll("bob", population.draw_capture(population.draw_person()))
    assert gallery.identify(population.draw_capture(person)).subject == "ann"
    assert gallery.identify(population.draw_capture(person, "a")).decision == "none"


def test_all_is_not_pruned_to_the_inputs_of_a_manifest(train_rule, manifest):
    pl.read_csv(manifest).drop("b").write_csv(manifest)
    assert list(train_rule("any").inputs) == ["a"]
    with pytest.raises(MultibioError, match="'b'"):
        train_rule("all")


def test_rejects_impossible_quorum_and_requirement(train_rule):
    with pytest.raises(GraphError, match="needs 3 sources to accept, and has only 2"):
        train_rule("k-of-n", {"fused.k": 3})
    with pytest.raises(InputError, match="'a' cannot be required"):
        train_rule("all", require="a")
    assert train_rule("any", require="a")


def test_all_of_stored_models_needs_no_training(manifest, registry, population, tmp_path):
    train("point", manifest, fmr=0.01, registry=registry, save=tmp_path / "point.model")
    (tmp_path / "graphs.yaml").write_text(MODEL_GRAPHS)
    model_registry = Registry([tmp_path / "graphs.yaml"], [Path(__file__).parents[1] / "toys.py"])
    model = Model.load("door", model_registry)
    person = population.draw_person()
    reference, probe = population.draw_capture(person), population.draw_capture(person)
    mismatched = probe | population.draw_capture(population.draw_person(), "b")
    decisions = [model.verify(reference, item) for item in (probe, mismatched, {"a": probe["a"]})]
    assert [decision.decision for decision in decisions] == ["accept", "reject", "none"]
