import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.linear_model import LogisticRegression

from multibio.toolkit.activity import compute_activity
from multibio.toolkit.hamming import compute_shifted_hamming
from multibio.toolkit.logistic import fit_logistic

SEEDS = st.integers(0, 10_000)


@given(SEEDS, st.integers(1, 20), st.integers(1, 20))
def test_activity_follows_equation_14_in_each_window(seed, height, width):
    pixels = np.random.default_rng(seed).random((height, width))
    for (row, column), activity in np.ndenumerate(compute_activity(pixels, 8)):
        window = pixels[8 * row : 8 * row + 8, 8 * column : 8 * column + 8]
        square_sum = sum((np.diff(window, axis=axis) ** 2).sum() for axis in (0, 1))
        assert activity == pytest.approx(np.sqrt(square_sum / window.size), abs=1e-6)


@given(SEEDS, st.sampled_from([[0], [-1, 1], [-2, 0, 1]]))
def test_shifted_hamming_matches_numpy(seed, shifts):
    rng = np.random.default_rng(seed)
    codes = rng.integers(2**64, size=(3, 20), dtype=np.uint64)
    masks = rng.integers(2**64, size=16, dtype=np.uint64)
    pairs = rng.integers(3, size=(5, 2))
    words = np.arange(2, 18)
    patches = np.array([0, 8, 16])
    distances = compute_shifted_hamming(
        codes, codes, pairs, words, masks, patches, np.array(shifts)
    )
    for (reference, probe), distance in zip(pairs, distances, strict=True):
        differences = [codes[reference, words] ^ codes[probe, words + shift] for shift in shifts]
        patch_distances = np.bitwise_count(differences & masks).reshape(-1, 2, 8).sum(axis=2)
        assert distance == patch_distances.min(axis=0).sum()


def test_logistic_regression_matches_scikit_learn():
    rng = np.random.default_rng(0)
    genuine = rng.random(40_000) < 0.3
    scores = (rng.normal(size=(40_000, 2)) + np.outer(genuine, [1, 0.5])) * [100, 0.01] + 7
    weight = rng.uniform(0.5, 2, 40_000)
    slopes, offset = fit_logistic(scores, genuine, weight)
    balanced_weight = weight / np.where(genuine, weight[genuine].sum(), weight[~genuine].sum())
    oracle = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
    expected = oracle.fit(scores, genuine, balanced_weight).decision_function(scores)
    np.testing.assert_allclose(scores @ slopes + offset, expected, atol=5e-3)


@pytest.mark.parametrize("scores", [[1, 2, 8, 9], [9, 8, 2, 1], [5, 5, 5, 5]])
def test_calibration_is_finite_and_increasing_on_degenerate_scores(scores):
    slopes, offset = fit_logistic(np.array(scores, float)[:, None], np.arange(4) > 1)
    assert 0 < slopes[0] < 10
    assert np.isfinite(offset)
