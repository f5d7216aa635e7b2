import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats
from sklearn.isotonic import isotonic_regression
from sklearn.mixture import GaussianMixture

from multibio.toolkit.criteria import compute_det_loss, select_best_candidate
from multibio.toolkit.curves import build_curve, evaluate_curve, pool_adjacent_violators
from multibio.toolkit.densities import compute_log_density, fit_densities
from multibio.toolkit.mixtures import fit_mixture


def draw_bimodal_scores(count, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(count) < 0.3, rng.normal(5, 0.5, count), rng.normal(0, 1, count))


def test_recursive_estimator_matches_the_likelihood_of_em():
    training_scores = draw_bimodal_scores(3000)
    test_scores = draw_bimodal_scores(20_000, seed=1)
    mixture = fit_mixture(training_scores, np.ones(3000), components=6, min_sigma=0.01)
    oracle = GaussianMixture(2, random_state=0).fit(training_scores[:, None])
    expected = oracle.score(test_scores[:, None])
    assert compute_log_density(mixture, test_scores).mean() == pytest.approx(expected, abs=0.005)


def test_recursive_estimator_prunes_components():
    scores = draw_bimodal_scores(150)
    weights, means, _ = fit_mixture(scores, np.ones(150), components=12, min_sigma=0.3)
    assert 2 <= len(weights) <= 7
    assert weights[means > 2.5].sum() == pytest.approx(0.3, abs=0.08)


def test_mixture_follows_trial_weights():
    scores = np.linspace(-5, 5, 2000)
    weight = 10 * stats.norm.pdf(scores, 1, 0.7)
    mixture = fit_mixture(scores, weight, components=4, min_sigma=0.01)
    grid = np.linspace(0, 2, 9)
    expected = stats.norm.logpdf(grid, 1, 0.7)
    np.testing.assert_allclose(compute_log_density(mixture, grid), expected, atol=0.05)


@pytest.mark.parametrize("convert", [np.asarray, np.round], ids=["real", "integer"])
def test_curve_matches_the_true_llr_where_classes_overlap(convert):
    genuine = np.arange(100_000) % 10 == 0
    scores = convert(3 * np.random.default_rng(0).normal(size=100_000) + 9 * genuine)
    densities = fit_densities(scores, genuine, np.ones(100_000), components=6)
    grid = np.linspace(1, 9, 9)
    np.testing.assert_allclose(densities.compute_llr(grid), grid - 4.5, atol=0.3)


@given(st.integers(0, 10_000))
def test_pooling_matches_isotonic_regression(seed):
    numerators, denominators = np.random.default_rng(seed).uniform(0.01, 1, (2, 30))
    expected = isotonic_regression(numerators / denominators, sample_weight=denominators)
    log_ratios = pool_adjacent_violators(np.log(numerators), np.log(denominators))
    np.testing.assert_allclose(np.exp(log_ratios), expected)


def test_curve_extrapolates_beyond_its_knots():
    curve = build_curve(np.array([0.0, 2]), np.array([1.0, 5]), left_slope=0.5, right_slope=3)
    values = evaluate_curve(curve, np.array([-10, 1, 12, np.nan]))
    np.testing.assert_allclose(values, [-4, 3, 35, np.nan])


def test_det_loss_is_the_mean_fnmr_over_log_fmr():
    genuine = np.arange(20_000) < 1000
    scores = np.random.default_rng(0).normal(size=20_000) + 2 * genuine
    thresholds = np.quantile(scores[~genuine], 1 - np.geomspace(1 / 19_000, 1, 500))
    expected = (scores[genuine, None] <= thresholds).mean()
    losses = compute_det_loss(scores, genuine, np.ones(20_000))
    assert losses.mean() == pytest.approx(expected, abs=0.01)


def test_only_a_significant_gain_replaces_the_default():
    default = np.random.default_rng(0).random(100)
    better_on_one_trial = np.where(np.arange(100) == 0, 0, default)
    assert select_best_candidate([default, better_on_one_trial, default], np.ones(100)) == 0
    assert select_best_candidate([default, better_on_one_trial, 0.9 * default], np.ones(100)) == 2
