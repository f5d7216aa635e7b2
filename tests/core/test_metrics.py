"""The ROC, the CMC and the bootstrap, against scikit-learn and published values."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.optimize import brentq
from sklearn.metrics import log_loss, roc_auc_score, roc_curve, top_k_accuracy_score

from multibio import InputError, Roc
from multibio.metrics.identification import SearchBlock, compute_cmc
from multibio.metrics.intervals import Bootstrap, compute_hter_margin, compute_percentile_interval

SEEDS = st.integers(0, 10_000)


def generate_trials(seed, decimals):
    rng = np.random.default_rng(seed)
    genuine = np.arange(300) < rng.integers(1, 100)
    return np.round(rng.normal(size=300) + rng.uniform(0, 4) * genuine, decimals), genuine


@given(SEEDS, st.sampled_from([0, 1, 9]))
def test_curve_and_eer_match_scikit_learn(seed, decimals):
    scores, genuine = generate_trials(seed, decimals)
    roc = Roc(scores, genuine)
    fmr, gar, _ = roc_curve(genuine, scores)
    indices = range(len(fmr))
    crossing = brentq(lambda index: np.interp(index, indices, fmr + gar - 1), 0, len(fmr))
    assert roc.eer == pytest.approx(np.interp(crossing, indices, fmr), abs=1e-9)
    area = -np.trapezoid(1 - roc.curve[1], roc.curve[0])
    assert area == pytest.approx(roc_auc_score(genuine, scores))


@given(SEEDS, st.sampled_from([0, 1, 9]), st.sampled_from([1e-4, 0.01, 0.1, 0.5]))
def test_threshold_maximizes_gar_within_target_fmr(seed, decimals, max_fmr):
    scores, genuine = generate_trials(seed, decimals)
    accepted = scores >= Roc(scores, genuine).threshold(max_fmr)
    fmr, gar, _ = roc_curve(genuine, scores, drop_intermediate=False)
    assert accepted[~genuine].mean() <= max_fmr
    assert accepted[genuine].mean() == pytest.approx(gar[fmr <= max_fmr].max())


@given(SEEDS, st.sampled_from([0, 1, 9]))
def test_eer_threshold_minimizes_the_gap_between_fmr_and_frr(seed, decimals):
    scores, genuine = generate_trials(seed, decimals)
    accepted = scores >= Roc(scores, genuine).eer_threshold
    fmr, gar, _ = roc_curve(genuine, scores, drop_intermediate=False)
    gap = accepted[~genuine].mean() + accepted[genuine].mean() - 1
    assert abs(gap) == pytest.approx(np.abs(fmr + gar - 1).min())


def test_cllr_is_the_balanced_log_loss_in_bits():
    scores, genuine = generate_trials(1, 9)
    weight = 1 / np.where(genuine, genuine.sum(), (~genuine).sum())
    expected = log_loss(genuine, 1 / (1 + np.exp(-scores)), sample_weight=weight) / np.log(2)
    assert Roc(scores, genuine).cllr == pytest.approx(expected)


@given(SEEDS)
def test_constant_scores_give_eer_of_half_in_any_order(seed):
    assert Roc(np.full(20, 0.5), np.random.default_rng(seed).permutation(20) < 7).eer == 0.5


def test_separable_classes_give_zero_eer_and_a_finite_threshold():
    roc = Roc([0.8, 0.9, 0.1, 0.2], [1, 1, 0, 0])
    assert (roc.eer, roc.eer_threshold) == (0, 0.5)


def test_unscored_genuine_trial_is_rejected_and_unscored_impostor_trial_is_excluded():
    roc = Roc([5, 5, 5, np.nan, 1, 2, 3, 4, np.nan, np.inf], [1] * 4 + [0] * 6)
    assert roc.eer == 0.25
    assert roc.count_false_matches(roc.threshold(0.25)) == 1
    assert Roc([np.nan, 1], [1, 0]).eer == 1


def test_rejects_scores_without_impostor_trials():
    with pytest.raises(InputError, match="impostor"):
        Roc([1, 2], [1, 1])


# Tables 4 and 5 of Singh, Vatsa and Noore (2008): accuracy at 0.01% FAR, HTER, interval widths.
@pytest.mark.parametrize(
    ("genuine_count", "subject_count", "accuracy", "hter", "widths"),
    [
        (2292, 159, 95.85, 2.08, [0.68, 0.81, 1.07]),
        (2292, 159, 94.80, 2.61, [0.76, 0.91, 1.19]),
        (2292, 159, 98.82, 0.59, [0.37, 0.44, 0.58]),
        (2292, 159, 99.91, 0.05, [0.10, 0.12, 0.16]),
        (19000, 95, 94.98, 2.52, [0.26, 0.31, 0.41]),
        (19000, 95, 94.71, 2.65, [0.27, 0.32, 0.42]),
        (19000, 95, 98.08, 0.97, [0.17, 0.20, 0.26]),
        (19000, 95, 99.54, 0.24, [0.08, 0.10, 0.13]),
    ],
)
def test_hter_margin_reproduces_published_table_5(
    genuine_count, subject_count, accuracy, hter, widths
):
    far = 1e-4
    frr = 1 - accuracy / 100
    impostor_count = genuine_count * (subject_count - 1)
    assert 50 * (far + frr) == pytest.approx(hter, abs=0.0051)
    margins = [
        compute_hter_margin(far, frr, impostor_count, genuine_count, confidence)
        for confidence in (0.9, 0.95, 0.99)
    ]
    assert 200 * np.array(margins) == pytest.approx(widths, abs=0.0101)


def test_resampled_eer_equals_eer_of_replicated_trials():
    rng = np.random.default_rng(0)
    subjects = rng.integers(6, size=(500, 2))
    genuine = np.equal(*subjects.T)
    bootstrap = Bootstrap(np.arange(6), np.ones(6, bool))
    scores = np.where(rng.random(500) < 0.05, np.nan, rng.normal(size=500) + genuine)
    eers = bootstrap.resample_eer(
        scores, genuine, bootstrap.compute_cells(subjects), Roc(scores, genuine)
    )
    for draw_counts, eer in zip(bootstrap.draw_counts[:20].astype(int), eers, strict=False):
        weights = draw_counts[subjects[:, 0]] * np.where(genuine, 1, draw_counts[subjects[:, 1]])
        assert eer == pytest.approx(Roc(scores.repeat(weights), genuine.repeat(weights)).eer)


def test_cmc_matches_scikit_learn():
    rng = np.random.default_rng(0)
    true_subjects = rng.integers(8, size=100)
    scores = (
        rng.normal(size=(100, 8, 2)) + 1.5 * (true_subjects[:, None] == np.arange(8))[..., None]
    )
    probes, subjects, _ = np.indices(scores.shape).reshape(3, -1)
    columns = scores.ravel(), probes, subjects, true_subjects[probes] == subjects
    blocks = [SearchBlock(*(column[start::3] for column in columns)) for start in range(3)]
    identified_counts, mated_count = compute_cmc(lambda: blocks, 100)
    expected = [
        top_k_accuracy_score(true_subjects, scores.max(axis=2), k=rank) for rank in range(1, 8)
    ]
    assert np.array(identified_counts[:7]) / mated_count == pytest.approx(expected)


def test_cmc_counts_neither_a_tie_nor_a_missing_score_at_rank_1():
    scores = np.array([1, 1, np.nan, 0.0])
    genuine = np.array([True, False, True, False])
    block = SearchBlock(scores, np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), genuine)
    assert compute_cmc(lambda: [block], 2) == ([0, 1], 2)


def test_interval_contains_eer_when_many_genuine_scores_tie():
    rng = np.random.default_rng(0)
    subjects = np.arange(8000) % 40
    pairs = rng.integers(8000, size=(200_000, 2))
    genuine = subjects[pairs[:, 0]] == subjects[pairs[:, 1]]
    scores = rng.normal(size=len(pairs)) + 9 * genuine
    scores[np.flatnonzero(genuine)[:200]] = np.append(np.full(20, -1.0), np.full(180, 3.5))
    roc = Roc(scores, genuine)
    bootstrap = Bootstrap(subjects, subjects >= 0)
    eers = bootstrap.resample_eer(scores, genuine, bootstrap.compute_cells(pairs), roc)
    low, high = compute_percentile_interval(eers)
    assert low < roc.eer < high < 2 * roc.eer
