"""Quality-weighted fusion, on scores whose true log-likelihood ratio (LLR) is known."""

import numpy as np
import pytest
from scipy.stats import norm

from multibio import TrainingError
from multibio.toolkit.logistic import fit_logistic
from multibio.toolkit.quality_features import sort_side_qualities
from multibio.toolkit.quality_fusion import fit_quality_fusion


def draw_trials(seed, count=60_000):
    """Two sources, whose impostor scores have a higher mean and σ at a lower quality."""
    rng = np.random.default_rng(seed)
    genuine = np.arange(count) % 10 == 0
    qualities = rng.random((count, 2))
    impostor_means = 2 * (1 - qualities)
    genuine_means = impostor_means + 0.5 + 2.5 * qualities
    sigmas = 1.5 - qualities
    scores = rng.normal(np.where(genuine[:, None], genuine_means, impostor_means), sigmas)
    llrs = norm.logpdf(scores, genuine_means, sigmas) - norm.logpdf(scores, impostor_means, sigmas)
    return scores, qualities, genuine, llrs.sum(axis=1)


def compute_fnmr(scores, genuine):
    """The FNMR at an FMR of 0.1%."""
    return np.mean(scores[genuine] <= np.quantile(scores[~genuine], 0.999))


@pytest.fixture(scope="module")
def rule():
    scores, qualities, genuine, _ = draw_trials(0)
    return fit_quality_fusion(scores, qualities, genuine)


@pytest.fixture(scope="module")
def held_out_trials():
    return draw_trials(1, 300_000)


def test_approaches_the_true_llr(rule, held_out_trials):
    scores, qualities, genuine, true_llrs = held_out_trials
    optimal_fnmr = compute_fnmr(true_llrs, genuine)
    constant_slopes, _ = fit_logistic(scores, genuine)
    assert compute_fnmr(rule(scores, qualities), genuine) < optimal_fnmr + 0.05
    assert compute_fnmr(scores @ constant_slopes, genuine) > optimal_fnmr + 0.2


def test_squared_qualities_improve_the_approximation(held_out_trials):
    scores, qualities, genuine, _ = draw_trials(0)
    rule = fit_quality_fusion(scores, np.hstack([qualities, qualities**2]), genuine, ridge=1e-5)
    scores, qualities, genuine, true_llrs = held_out_trials
    fused = rule(scores, np.hstack([qualities, qualities**2]))
    assert compute_fnmr(fused, genuine) < compute_fnmr(true_llrs, genuine) + 0.03


def test_increases_with_each_score_at_any_quality(rule):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 10, (500, 2))
    qualities = rng.normal(0.5, 3, (500, 2))
    qualities[::7, 0] = np.nan
    qualities[::11, 1] = np.inf
    for step in np.eye(2):
        assert (rule(scores + step, qualities) > rule(scores, qualities)).all()


def test_missing_score_is_no_evidence(rule):
    scores = np.array([[3, 1], [3, np.nan], [np.nan, np.nan]])
    qualities = np.full((3, 2), 0.7)
    _, one_source_llr, no_source_llr = rule(scores, qualities)
    assert one_source_llr == rule.compute_terms(scores, qualities)[0, 0]
    assert np.isnan(no_source_llr)


def test_tied_quality_affects_only_its_source():
    scores, qualities, genuine, _ = draw_trials(0, 10_000)
    rule = fit_quality_fusion(scores, qualities, genuine, ties=np.eye(2, dtype=bool))
    terms = rule.compute_terms(scores, qualities)
    changed_terms = rule.compute_terms(scores, qualities * [1, 0.5])
    assert (terms[0] == changed_terms[0]).all()
    assert (terms[1] != changed_terms[1]).any()


@pytest.mark.parametrize("row", [[], [np.nan], [0.3]], ids=["none", "missing", "constant"])
def test_uninformative_qualities_give_a_weighted_sum(row):
    scores, _, genuine, _ = draw_trials(0, 10_000)
    qualities = np.tile(row, (len(scores), 1))
    rule = fit_quality_fusion(scores, qualities, genuine, prior=0.5)
    slopes, offset = fit_logistic(scores, genuine)
    assert np.corrcoef(rule(scores, qualities), scores @ slopes + offset)[0, 1] > 0.999


def test_quality_features_are_symmetric_in_reference_and_probe():
    first, second = np.array([[1, np.nan]]), np.array([[0.5, 2]])
    expected = sort_side_qualities(first, second).tolist()
    assert sort_side_qualities(second, first).tolist() == expected


def test_training_requires_both_classes():
    scores, qualities, _, _ = draw_trials(0, 100)
    with pytest.raises(TrainingError, match="100 genuine and 0 impostor"):
        fit_quality_fusion(scores, qualities, np.ones(100, bool))
