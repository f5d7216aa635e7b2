"""`quality-z`, on synthetic scores whose impostor mean and spread rise as quality falls."""

import numpy as np
import pytest

from multibio import Trials
from multibio_normalizers.quality import QualityNormalizer

TRIAL_COUNT = 40_000


def draw_trials(seed):
    """Trials, their labels, the better side's quality, and the true standard scores."""
    rng = np.random.default_rng(seed)
    references, probes = rng.random((2, TRIAL_COUNT))
    genuine = rng.random(TRIAL_COUNT) < 0.1
    standard_scores = rng.normal(size=TRIAL_COUNT) + 6 * genuine
    best_quality = np.maximum(references, probes)
    scores = 0.2 * (1 - best_quality) + (0.15 - 0.06 * best_quality) * standard_scores
    return Trials.of(scores, (references, probes)), genuine, best_quality, standard_scores


@pytest.fixture(scope="module")
def normalizer(fit_component):
    trials, genuine, *_ = draw_trials(0)
    return fit_component(QualityNormalizer(), trials, genuine)


def test_recovers_the_true_standard_scores(normalizer):
    trials, _, _, expected = draw_trials(1)
    assert np.abs(normalizer.normalize(trials) - expected).mean() < 0.02


def test_fmr_is_independent_of_quality(normalizer):
    trials, genuine, best_quality, _ = draw_trials(1)

    def compute_rate_ratio(scores):
        accepted = scores > np.quantile(scores[~genuine], 0.95)
        is_poor = best_quality < 0.5
        return accepted[~genuine & is_poor].mean() / accepted[~genuine & ~is_poor].mean()

    assert compute_rate_ratio(trials.score(0)) > 4
    assert compute_rate_ratio(normalizer.normalize(trials)) == pytest.approx(1, abs=0.15)


def test_missing_quality_counts_as_the_mean_and_missing_score_stays_missing(normalizer):
    normalized = normalizer.normalize(Trials.of([0.3, np.nan], ([np.nan, 0.5], [np.nan, 0.5])))
    assert normalized[0] == pytest.approx((0.3 - 0.2 / 3) / 0.11, abs=0.05)
    assert np.isnan(normalized[1])
