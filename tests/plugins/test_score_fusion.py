"""Score fusion rules and normalisers: the properties that all share, and then their formulas."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats
from sklearn.svm import LinearSVC

from multibio import Evidence, GraphError, Roc, TrainingError, Trials, evaluate
from multibio.toolkit.beliefs import CONFLICT, GENUINE, IMPOSTOR
from multibio.toolkit.logistic import fit_linear_svm
from multibio_auto.fuser import Auto
from multibio_baselines.classifiers import Logistic, Svm
from multibio_baselines.likelihood import DempsterShafer, Plr
from multibio_baselines.rules import Max, Min, Product, Sum
from multibio_dsm.fuser import Dsm
from multibio_normalizers.scaled import MinMax, Tanh, ZScore
from multibio_sequential.fuser import Sequential

ACCURATE_FUSERS = [
    Dsm(),
    Dsm(model="shafer"),
    Dsm(components=1, ignorance=0.001),
    DempsterShafer(),
    Sequential(),
    Sequential(weights=1),
    Plr(),
    Sum(),
    Sum(normalization="z"),
    Product(),
    Logistic(),
    Svm(),
    Auto(),
]
MONOTONE_FUSERS = [*ACCURATE_FUSERS, Min(), Max()]
NON_MONOTONE_FUSERS = [
    Svm(kernel="rbf"),
    Sequential(monotone=False),
    Dsm(monotone=False, decide_on="genuine"),
]
SEEDS = st.integers(0, 10_000)


def parametrize_fusers(fusers):
    def format_id(fuser):
        return f"{type(fuser).__name__}{fuser.model_dump(exclude_unset=True)}"

    return pytest.mark.parametrize("fuser", fusers, ids=format_id)


def draw_scores(seed=0, count=600, separation=None):
    """Three sources of unequal accuracy and scale, whose classes have unequal variances."""
    rng = np.random.default_rng(seed)
    genuine = np.arange(count) < count // 5
    genuine_sigmas = rng.uniform(0.2, 3, 3)
    if separation is None:
        separation = rng.uniform(1, 12, 3)
    noise = rng.normal(size=(count, 3))
    scores = np.where(genuine[:, None], separation + genuine_sigmas * noise, noise)
    return scores * [1, 50, 0.01], genuine


def run_component(component, scores):
    result = component.run(Trials.of(scores))
    return result.score if isinstance(result, Evidence) else result


def compute_eer(fuser, scores, genuine):
    return Roc(run_component(fuser, scores), genuine).eer


def simulate_storage(value):
    """State as it comes back from a model file."""
    if isinstance(value, np.ndarray):
        assert value.dtype.kind in "biuf"
        return value
    if isinstance(value, dict):
        return {key: simulate_storage(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [simulate_storage(item) for item in value]
    return json.loads(json.dumps(value, allow_nan=False))


@parametrize_fusers(MONOTONE_FUSERS)
@settings(max_examples=4)
@given(SEEDS, st.integers(2, 3))
def test_fused_score_is_monotone(fit_component, fuser, seed, source_count):
    scores, genuine = draw_scores(seed)
    fuser = fit_component(fuser, scores[:, :source_count], genuine)
    for row in scores[::150, :source_count]:
        sweep = np.tile(row, (2000, 1))
        sweep[:, 0] = np.r_[-1e6, np.linspace(-40, 60, 1998), 1e6]
        fused = run_component(fuser, sweep)
        assert np.diff(fused).min() > -1e-6
        assert fused[-1] > fused[0]


@parametrize_fusers(MONOTONE_FUSERS)
@settings(max_examples=2)
@given(SEEDS)
def test_fused_score_is_independent_of_source_order(fit_component, fuser, seed):
    scores, genuine = draw_scores(seed)
    permuted_scores = scores[:, [2, 0, 1]]
    fused = run_component(fit_component(fuser, scores, genuine), scores)
    permuted = run_component(fit_component(fuser, permuted_scores, genuine), permuted_scores)
    np.testing.assert_allclose(fused, permuted, rtol=1e-3, atol=1e-3)


@parametrize_fusers(ACCURATE_FUSERS + NON_MONOTONE_FUSERS)
def test_beats_each_source_and_gives_nan_only_without_scores(fit_component, fuser):
    rng = np.random.default_rng(0)
    genuine = np.arange(4000) % 4 == 0
    scores = (rng.normal(size=(4000, 3)) + 2 * genuine[:, None]) * [1, 50, 0.01]
    best_source_eer = min(Roc(column, genuine).eer for column in scores.T)
    scores[rng.random(scores.shape) < 0.05] = np.nan
    scores[0] = np.nan
    fused = run_component(fit_component(fuser, scores[:2000], genuine[:2000]), scores)
    assert np.array_equal(np.isnan(fused), np.isnan(scores).all(axis=1))
    assert Roc(fused[2000:], genuine[2000:]).eer < 0.6 * best_source_eer


@parametrize_fusers(MONOTONE_FUSERS + NON_MONOTONE_FUSERS)
def test_fused_score_is_independent_of_batch_and_storage(fit_component, fuser):
    scores, genuine = draw_scores(separation=3)
    fuser = fit_component(fuser, scores, genuine)
    scores[::3, 0] = np.nan
    scores[::5, 1] = np.nan
    scores[::7, 2] = 1e4
    restored = fuser.with_state(simulate_storage(fuser.state))
    single_scores = [run_component(restored, row[None])[0] for row in scores[:40]]
    np.testing.assert_array_equal(single_scores, run_component(fuser, scores)[:40])
    assert run_component(restored, scores[:0]).shape == (0,)
    assert json.dumps(restored.describe(), allow_nan=False) != "{}"


@parametrize_fusers(
    [Dsm(ignorance=0.001), DempsterShafer(ignorance=0.001), Plr(), Sum(), Product(), Min()]
)
def test_missing_source_is_left_out(fit_component, fuser):
    scores, genuine = draw_scores()
    expected = run_component(fit_component(fuser, scores[:, :2], genuine), scores[:, :2])
    fused = run_component(fit_component(fuser, scores, genuine), scores * [1, 1, np.nan])
    np.testing.assert_allclose(fused, expected)


@parametrize_fusers(ACCURATE_FUSERS)
def test_constant_source_does_not_raise_the_eer(fit_component, fuser):
    scores, genuine = draw_scores(separation=4)
    scores[:, 1] = 0.5
    other_scores = scores[:, ::2]
    baseline_eer = compute_eer(fit_component(fuser, other_scores, genuine), other_scores, genuine)
    eer = compute_eer(fit_component(fuser, scores, genuine), scores, genuine)
    assert eer <= baseline_eer + 0.01


@parametrize_fusers(ACCURATE_FUSERS)
def test_failure_codes_do_not_distort_the_fit(fit_component, fuser):
    scores, genuine = draw_scores(count=1500, separation=3)
    baseline_eer = compute_eer(fit_component(fuser, scores, genuine), scores, genuine)
    for rows, failure_code in [(np.s_[::100], -100), (np.s_[::100], -1e30), (-1, 1e9)]:
        corrupted_scores = scores.copy()
        corrupted_scores[rows, 0] = failure_code
        eer = compute_eer(fit_component(fuser, corrupted_scores, genuine), scores, genuine)
        assert eer <= baseline_eer + 0.015, f"{failure_code=}"


@parametrize_fusers(MONOTONE_FUSERS + NON_MONOTONE_FUSERS)
@pytest.mark.parametrize(
    "scores",
    [[[9, 1], [2, 0]], [[1, 1], [1, 1], [0, 0], [0, 0]], [[8], [9], [1], [2]], [[3, 3]] * 6],
    ids=["two trials", "binary decisions", "one source", "all equal"],
)
def test_trains_on_degenerate_data(fit_component, fuser, scores):
    scores = np.array(scores, float)
    genuine = np.arange(len(scores)) < len(scores) / 2
    fused = run_component(fit_component(fuser, scores, genuine), scores)
    assert np.isfinite(fused).all()
    assert fused[0] > fused[-1] or not np.ptp(scores)


@parametrize_fusers(MONOTONE_FUSERS)
def test_training_requires_both_classes(fit_component, fuser):
    with pytest.raises(TrainingError, match="both genuine and impostor"):
        fit_component(fuser, np.eye(6, 2), np.zeros(6, bool))


@parametrize_fusers(
    [Dsm(ignorance=1e-6), Sequential(), Plr(), Sum(normalization="z"), Svm(), Auto()]
)
def test_weight_is_equivalent_to_repeating_a_trial(fit_component, fuser):
    scores, genuine = draw_scores(separation=2)
    counts = np.where(scores[:, 0] > 1, 5, 1)
    weighted = fit_component(fuser, scores, genuine, counts.astype(float))
    repeated = fit_component(fuser, scores.repeat(counts, axis=0), genuine.repeat(counts))
    correlation = stats.spearmanr(run_component(weighted, scores), run_component(repeated, scores))
    assert correlation.statistic > 0.995


@parametrize_fusers([Dsm(), Sequential(), Logistic(), Auto()])
def test_fuses_twenty_sources(fit_component, fuser):
    genuine = np.arange(400) % 2 == 0
    scores = np.random.default_rng(0).normal(size=(400, 20)) + genuine[:, None]
    assert compute_eer(fit_component(fuser, scores, genuine), scores, genuine) < 0.04


@parametrize_fusers([Dsm(), Sequential()])
def test_three_sources_outweigh_one_spoofed_source(fit_component, fuser):
    rng = np.random.default_rng(0)
    genuine = np.arange(21_000) < 1000
    training_scores, test_scores = rng.normal(size=(2, 21_000, 4)) + 5 * genuine[:, None]
    test_scores[-400:, 0] = rng.normal(12, 1, 400)
    eer = compute_eer(fit_component(fuser, training_scores, genuine), test_scores, genuine)
    plr_eer = compute_eer(fit_component(Plr(), training_scores, genuine), test_scores, genuine)
    assert eer < plr_eer / 3


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (Sum, [0.5, 0.65]),
        (Product, np.log([0.08 ** (1 / 3), 0.6])),
        (Min, [0.2, 0.4]),
        (Max, [0.8, 0.9]),
    ],
)
def test_fixed_rule_follows_its_formula(rule, expected):
    scores = np.array([[0.2, 0.8, 0.5], [0.4, np.nan, 0.9]])
    np.testing.assert_allclose(run_component(rule(normalization="none"), scores), expected)


def test_linear_svm_matches_scikit_learn():
    genuine = np.arange(1000) % 2 == 0
    noise = np.random.default_rng(0).normal(size=(1000, 2))
    scores = stats.zscore(noise + np.outer(genuine, [1, 2]))
    slopes, offset = fit_linear_svm(scores, genuine, np.ones(1000), ridge=0.05, prior=0.5)
    oracle = LinearSVC(C=1 / (2000 * 0.05), intercept_scaling=1000, tol=1e-10).fit(scores, genuine)
    expected = oracle.decision_function(scores)
    np.testing.assert_allclose(scores @ slopes + offset, expected, atol=1e-4)


def test_logistic_fusion_imports_no_slow_library():
    code = """
import sys, numpy as np
from multibio import Trials
from multibio_baselines.classifiers import Logistic
trials = Trials.of(np.arange(20).reshape(10, 2))
Logistic().with_state(Logistic().fit(trials, np.arange(10) > 5, np.ones(10))).fuse(trials)
sys.exit(" ".join({"numba", "cv2", "scipy", "sklearn"} & set(sys.modules)) or 0)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_dsm_masses_follow_equations_25_and_26(fit_component):
    scores, genuine = draw_scores(separation=3)
    fuser = fit_component(Dsm(components=1, monotone=False), scores[:, :1], genuine)
    (densities,) = fuser.densities
    (conflict,) = fuser.state["conflicts"]
    column = scores[:, 0]
    terms = [
        densities.accuracy[0] * stats.norm(*stats.norm.fit(column[genuine])).pdf(column),
        densities.accuracy[1] * stats.norm(*stats.norm.fit(column[~genuine])).pdf(column),
        conflict.accuracy * stats.norm(*conflict.gaussian[1:, 0]).pdf(column),
    ]
    (log_masses,) = fuser.compute_masses(scores[:, :1])
    masses = np.exp([log_masses[element] for element in (GENUINE, IMPOSTOR, CONFLICT)])
    np.testing.assert_allclose(masses, terms / np.sum(terms, axis=0))


@pytest.mark.parametrize("rule", [Dsm, Plr])
def test_only_monotone_densities_accept_a_very_high_score(fit_component, rule):
    genuine = np.arange(400) < 200
    noise = np.random.default_rng(0).normal(size=400)
    scores = np.where(genuine, 3 + 0.3 * noise, noise)
    raw = fit_component(rule(components=1, monotone=False), scores, genuine)
    monotone = fit_component(rule(components=1, monotone=True), scores, genuine)
    assert run_component(raw, [9.0]) < 0 < run_component(monotone, [9.0])


@pytest.mark.parametrize(("model", "element"), [("free", "conflict"), ("shafer", "ignorance")])
def test_dsm_masses_show_contradicting_sources(fit_component, model, element):
    scores, genuine = draw_scores(separation=30)
    fuser = fit_component(Dsm(model=model, ignorance=0.001), scores[:, :2], genuine)
    evidence = fuser.fuse(Trials.of([[1e4, -1e9]]))
    assert abs(evidence.score[0]) < 1
    assert evidence.details[element][0] > 0.99
    assert sum(evidence.details.values())[0] == pytest.approx(1)


@pytest.mark.parametrize("separation", [4, 30, 1000])
def test_dsm_gives_each_class_most_mass_at_its_mean(fit_component, separation):
    scores, genuine = draw_scores(separation=separation)
    fuser = fit_component(Dsm(), scores[:, :1], genuine)
    masses = fuser.fuse(Trials.of([separation, 0])).details
    assert masses["genuine"][0] > 0.6
    assert masses["impostor"][1] > 0.6


@parametrize_fusers([Dsm(), DempsterShafer()])
def test_redundant_noisy_source_gets_more_ignorance(fit_component, fuser):
    rng = np.random.default_rng(0)
    genuine = np.arange(6000) % 3 == 0
    clean_scores = rng.normal(size=6000) + 3 * genuine
    scores = np.column_stack([clean_scores + rng.normal(size=6000), clean_scores])
    noisy_ignorance, clean_ignorance = fit_component(fuser, scores, genuine).describe()["ignorance"]
    assert clean_ignorance <= 1e-6
    assert noisy_ignorance > 0.01


def test_sequential_masses_follow_equations_3_and_4(fit_component):
    scores, genuine = draw_scores(separation=2)
    fuser = fit_component(Sequential(weights=(0.3, 0.8), monotone=False), scores[:, :2], genuine)

    def compute_equation_3(source):
        densities = fuser.densities[source]
        likelihoods = [
            stats.norm.pdf(scores[:, source, None], means, sigmas) @ weights
            for weights, means, sigmas in (densities.genuine, densities.impostor)
        ]
        terms = densities.accuracy[:, None] * likelihoods
        return terms / terms.sum(axis=0)

    m1, m2 = compute_equation_3(0), compute_equation_3(1)
    first_share = 0.3 * m1**2 * m2[::-1] / (m1 + m2[::-1])
    second_share = 0.8 * m2**2 * m1[::-1] / (m2 + m1[::-1])
    combined = m1 * m2 + first_share + second_share
    expected = combined / combined.sum(axis=0)
    masses = fuser.fuse(Trials.of(scores[:, :2])).details
    np.testing.assert_allclose([masses["genuine"], masses["impostor"]], expected)


def test_sequential_fits_reports_and_validates_its_weights(fit_component):
    genuine = np.arange(6000) % 2 == 0
    scores = np.random.default_rng(0).normal(size=(6000, 2)) + 3 * genuine[:, None]
    assert max(fit_component(Sequential(), scores, genuine).describe()["weights"]) < 1
    assert "as plr" in fit_component(Sequential(weights=0), scores, genuine).describe()["note"]
    with pytest.raises(GraphError, match="3 weights for 2 sources"):
        fit_component(Sequential(weights=(1, 1, 1)), scores, genuine)


def test_z_min_max_and_tanh_normalisers_follow_their_formulas(fit_component):
    scores, genuine = draw_scores()
    scores = scores[:, 1]

    def normalize_scores(normalizer):
        return run_component(fit_component(normalizer, scores, genuine), scores)

    np.testing.assert_allclose(normalize_scores(ZScore()), stats.zscore(scores))
    expected = np.interp(scores, [scores.min(), scores.max()], [0, 1])
    np.testing.assert_allclose(normalize_scores(MinMax()), expected)
    sigma = stats.median_abs_deviation(scores[genuine], scale="normal")
    expected = (np.tanh(0.01 * (scores - np.median(scores[genuine])) / sigma) + 1) / 2
    np.testing.assert_allclose(normalize_scores(Tanh()), expected, atol=2e-3)


@pytest.mark.usefixtures("without_guards")
def test_probe_side_cohort_normalisation_is_t_norm(write_vector_manifest, registry):
    def assign_role(row):
        row["role"] = "reference" if row["take"] == "0" else "probe"

    manifest = write_vector_manifest(edit=assign_role)
    directory = manifest.parent
    parameters = {"normalised.side": "probe", "normalised.prior": 0}
    scores = evaluate("normalised", manifest, registry=registry, settings=parameters).scores
    cohort = np.array([np.load(directory / f"s{subject}_0a.npy") for subject in range(0, 20, 2)])
    expected = []
    for pair in scores.select("reference", "probe").iter_rows():
        reference, probe = (np.load(directory / name) for name in pair)
        cohort_distances = np.linalg.norm(cohort - probe, axis=1)
        distance = np.linalg.norm(reference - probe)
        expected.append((cohort_distances.mean() - distance) / cohort_distances.std())
    assert np.corrcoef(scores["normalised"], expected)[0, 1] == pytest.approx(1, abs=1e-9)
