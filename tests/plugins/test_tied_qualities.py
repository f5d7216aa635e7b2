"""Fusion rules that weight each source by its own quality."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import multibio
from multibio.toolkit.gaussians import Gaussians, fit_gaussians

QUALITY_COLUMNS = {"a": "qa", "b": "qb"}

QUALITY_PLUGIN = """
from multibio import Quality, hookimpl

class LastValue(Quality):
    def measure(self, image):
        return image.data[-1:]

@hookimpl
def multibio_qualities():
    return {"last": LastValue}
"""

GRAPHS_YAML = """
graphs:
  untied: &untied
    inputs: [a, b]
    nodes: &nodes
      x: {matcher: point, from: a, with: {last: 8}}
      y: {matcher: point, from: b, with: {last: 8}}
      fused: {belief_fuser: logistic, from: [x, y]}
    output: fused
  tied:
    <<: *untied
    nodes:
      <<: *nodes
      q: {quality: last, from: a}
      fused: {belief_fuser: logistic, from: [x, y, q]}
"""


def draw_score_table(seed, count=20_000):
    """A table of two sources with their qualities, and the true log-likelihood ratios."""
    rng = np.random.default_rng(seed)
    genuine = np.arange(count) < count // 8
    columns = {"genuine": genuine}
    true_llrs = np.zeros(count)
    for source, quality_column in QUALITY_COLUMNS.items():
        quality = rng.random(count)
        genuine_density = norm(1 + 3 * quality, 1)
        impostor_density = norm(1 - quality, 1.7 - quality)
        genuine_scores = genuine_density.rvs(random_state=rng)
        impostor_scores = impostor_density.rvs(random_state=rng)
        scores = np.where(genuine, genuine_scores, impostor_scores)
        columns[quality_column] = quality
        columns[source] = scores
        true_llrs += genuine_density.logpdf(scores) - impostor_density.logpdf(scores)
    return pl.DataFrame(columns), true_llrs


def get_gar(metrics):
    return metrics["at_fmr"]["0.001"]["gar"]


def test_gaussian_llr_matches_scipy_and_stays_monotone():
    rng = np.random.default_rng(0)
    genuine = np.arange(20_000) < 10_000
    scores = np.where(genuine, rng.normal(3, 0.5, 20_000), rng.normal(0, 1, 20_000))
    model = fit_gaussians(scores, genuine)
    grid = np.linspace(1.5, 3.5, 9)
    assert model(grid) == pytest.approx(norm(3, 0.5).logpdf(grid) - norm.logpdf(grid), abs=0.25)
    assert (np.diff(model(np.linspace(-20, 20, 400))) > 0).all()
    assert Gaussians.from_line(2, -1)(grid) == pytest.approx(2 * grid - 1, abs=0.01)


def test_rules_approach_the_true_llr_and_survive_saving(tmp_path):
    training_table, _ = draw_score_table(0)
    test_table, true_llrs = draw_score_table(1, 60_000)
    rules = ["auto", "logistic", "reconciler"]
    model_path = tmp_path / "rules.model"
    result = multibio.fuse(
        test_table, rules, train=training_table, qualities=QUALITY_COLUMNS, save=model_path
    )
    sources, systems = result.metrics["sources"], result.metrics["systems"]
    assert list(sources) == ["a", "b"]
    optimal_gar = multibio.Roc(true_llrs, test_table["genuine"]).gar(0.001)
    assert get_gar(systems["auto"]) > optimal_gar - 0.03
    assert get_gar(systems["logistic"]) > optimal_gar - 0.03
    assert get_gar(systems["reconciler"]) >= get_gar(sources["a"])

    applied = multibio.apply_fusion(model_path, test_table[:7].drop("genuine")).scores
    assert applied.select(rules).equals(result.scores.select(rules)[:7])
    sweep = {"a": np.linspace(-4, 8, 50), "b": [1.0] * 50, "qa": [0.1] * 50, "qb": [0.9] * 50}
    assert (multibio.apply_fusion(model_path, sweep).scores["auto"].diff()[1:] >= 0).all()
    with pytest.raises(multibio.InputError, match="needs its quality 'qb'"):
        multibio.apply_fusion(model_path, test_table.drop("qb"))


def test_reads_separate_reference_and_probe_quality_columns():
    table, _ = draw_score_table(0, 4000)
    per_side_table = table.with_columns(reference_qa="qa", probe_qa="qa").drop("qa")
    expected = multibio.fuse(table, "logistic", qualities=QUALITY_COLUMNS).scores
    scores = multibio.fuse(per_side_table, "logistic", qualities=QUALITY_COLUMNS).scores
    assert scores.equals(expected)
    with pytest.raises(multibio.InputError, match="no source is named 'qc'"):
        multibio.fuse(table, qualities={"a": "qc"})


@pytest.mark.usefixtures("without_guards")
def test_graph_ties_a_quality_to_the_sources_of_its_input(tmp_path, toys):
    plugin_path = tmp_path / "last_value.py"
    plugin_path.write_text(QUALITY_PLUGIN)
    graphs_path = tmp_path / "graphs.yaml"
    graphs_path.write_text(GRAPHS_YAML)
    registry = multibio.Registry([graphs_path], [toys.__file__, plugin_path])

    rng = np.random.default_rng(0)
    subjects = np.arange(120).repeat(4)
    noise_sigmas = rng.choice([0.2, 1.5], (len(subjects), 1))
    centres_a, centres_b = rng.normal(size=(2, 120, 8))[:, subjects]
    vectors_a = centres_a + noise_sigmas * rng.normal(size=centres_a.shape)
    vectors_b = centres_b + 0.9 * rng.normal(size=centres_b.shape)
    # The last value of each vector of `a` is its quality.
    manifest = {"subject": subjects, "a": np.hstack([vectors_a, -noise_sigmas]), "b": vectors_b}
    systems = multibio.evaluate("untied,tied", manifest, registry=registry).metrics["systems"]
    assert systems["tied"]["training_eer"] < 0.85 * systems["untied"]["training_eer"]
