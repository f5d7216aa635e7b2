"""Stored models as frozen nodes of a graph, and graphs that run as models without training."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

from command_line import run_command
from multibio import Gallery, GraphError, InputError, Model, Registry, evaluate, train
from multibio.decision.composition import _combine_thresholds, list_model_nodes
from multibio.decision.thresholds import Thresholds

TESTS_DIRECTORY = Path(__file__).parents[1]
GRAPHS = """
graphs:
  whole:
    inputs: [a, b]
    nodes: {inner: {model: both.model}}
    output: inner
  door:
    inputs: [a]
    nodes:
      inner: {model: point.model}
      check: {gate: max-value, from: inner.doubled}
    output: inner
  pair:
    inputs: [a, b]
    nodes:
      first:  {model: point.model}
      second: {model: point.model, from: b}
      fused:  {belief_fuser: sum, from: [first, second], with: {normalization: none}}
    output: fused
  twice:
    inputs: [a]
    nodes:
      first:  {model: point.model}
      second: {model: guarded.model}
      fused:  {belief_fuser: sum, from: [first, second], with: {normalization: none}}
    output: fused
  extended:
    inputs: [a, b]
    nodes:
      old:   {model: both.model}
      new:   {graph: normalised}
      fused: {belief_fuser: logistic, from: [old, new]}
    output: fused
  guarded-inside:
    inputs: [b]
    nodes: {inner: {model: guarded.model, from: b}}
    output: inner
  absent:
    inputs: [a]
    nodes: {inner: {model: absent.model}}
    output: inner
"""


@pytest.fixture
def manifest(population):
    population.rng = np.random.default_rng(3)
    return population.write_manifest("site", 40, 3)


@pytest.fixture
def graph_registry(registry, manifest, model_path, tmp_path):
    shutil.copy(model_path, tmp_path)
    train("point", manifest, fmr=0.01, registry=registry, save=tmp_path / "point.model")
    train("guarded-by-template", manifest, registry=registry, save=tmp_path / "guarded.model")
    (tmp_path / "graphs.yaml").write_text(GRAPHS)
    files = [TESTS_DIRECTORY / "toys.yaml", tmp_path / "graphs.yaml"]
    return Registry(files, [TESTS_DIRECTORY / "toys.py"])


@pytest.mark.parametrize("inputs", ["ab", "a", "b"])
def test_single_model_node_decides_as_its_model(graph_registry, model, population, inputs):
    composed = Model.load("whole", graph_registry)
    for _ in range(5):
        person = population.draw_person()
        for probe_person in (person, population.draw_person()):
            captures = (
                population.draw_capture(person),
                population.draw_capture(probe_person, inputs),
            )
            expected, actual = model.verify(*captures), composed.verify(*captures)
            assert (actual.decision, actual.threshold) == (expected.decision, expected.threshold)
            assert actual.score == pytest.approx(expected.score)


def test_gate_before_a_model_needs_no_training_and_shares_its_gallery(
    graph_registry, population, tmp_path
):
    capture = population.draw_capture(population.draw_person(), "a")
    inner = Model.load(tmp_path / "point.model", graph_registry)
    Gallery(tmp_path / "people.gallery", inner).enroll("ann", capture)
    gallery = Gallery(tmp_path / "people.gallery", Model.load("door", graph_registry))
    assert gallery.verify("ann", capture)
    assert "vetoes the probe" in gallery.verify("ann", capture["a"] + 15).reason


def test_cli_verifies_with_a_graph_of_models(graph_registry, tmp_path, capsys):
    status = run_command(
        *["verify", "door", "--json", "--registry", tmp_path / "graphs.yaml"],
        *["--plugin", TESTS_DIRECTORY / "toys.py"],
        *["--reference", tmp_path / "site-0-0a.npy", "--probe", tmp_path / "site-0-1a.npy"],
    )
    assert (status, json.loads(capsys.readouterr().out)["fmr"]) == (0, 0.01)


def test_composed_thresholds_hold_on_new_subjects(graph_registry, population, tmp_path):
    test_manifest = population.write_manifest("test", 60, 2)
    names = ["pair", "twice", str(tmp_path / "point.model")]
    result = evaluate(names, test_manifest, registry=graph_registry, pretrained=True, fmrs=[0.01])
    pair, twice, single = (
        system["at_fmr"]["0.01"]["trained"] for system in result.metrics["systems"].values()
    )
    assert max(pair["fmr"], twice["fmr"]) <= 0.01
    assert pair["fnmr"] <= single["fnmr"]


@pytest.mark.parametrize("graph", ["pair", "twice"])
def test_composed_threshold_bounds_the_mean_of_two_normal_scores(graph_registry, graph):
    output = Model.load(graph, graph_registry).policy.output
    rates = np.geomspace(0.999, 1e-6, 400)
    normal = Thresholds(rates, stats.norm.isf(rates), 1.0, rates[-1])
    combined = _combine_thresholds(output, dict.fromkeys(list_model_nodes(output), normal))
    threshold = combined.get_threshold(1e-3)
    if graph == "pair":
        fmr, _ = integrate.quad(
            lambda x: stats.norm.pdf(x) * stats.norm.sf(2 * threshold - x), -9, 9
        )
    else:  # the two models read one input, so their scores may be equal
        fmr = stats.norm.sf(threshold)
    assert 0.6e-3 < fmr <= 1e-3


def test_training_leaves_the_model_node_unchanged(graph_registry, manifest, model, population):
    extended = train("extended", manifest, registry=graph_registry)
    captures = [population.draw_capture(population.draw_person()) for _ in range(2)]
    scores = extended.verify(*captures).evidence["scores"]
    expected = model.verify(*captures)
    assert scores["old"] == pytest.approx(expected.score)
    assert scores["old.first.normalised"] == expected.evidence["scores"]["first.normalised"]
    assert scores["new.normalised"] != scores["old.first.normalised"]


def test_model_node_brings_its_guard(graph_registry, population):
    composed = Model.load("guarded-inside", graph_registry)
    vector = population.draw_capture(population.draw_person())["a"]
    assert composed.verify(vector, vector)
    vector[-1] = 50
    assert "withholds 'b'" in composed.verify(vector, vector).reason


def test_errors_name_the_node(graph_registry):
    with pytest.raises(InputError, match=r"node 'new.normalised'.*train it first"):
        Model.load("extended", graph_registry)
    with pytest.raises(GraphError, match=r"graphs.yaml:\d+: .*node 'inner'.*no such model file"):
        graph_registry.graph("absent")
