from dataclasses import dataclass, replace
from unittest.mock import create_autospec

import numpy as np
import pytest
from scipy import stats

from multibio import Cohort, Roc, Trials
from multibio_auto.features import _summarize_cohort
from multibio_auto.fuser import Auto
from multibio_auto.model import apply_spoof_hypotheses
from multibio_auto.selection import build_splits


@dataclass
class CohortTrials(Trials):
    """Trials between numbered references and probes, with precomputed cohort scores."""

    table: np.ndarray
    pairs: np.ndarray
    cohort_scores: np.ndarray
    """Shaped (sources, sides, samples, cohort members)."""

    @property
    def sources(self):
        return self.table.shape[1]

    def __len__(self):
        return len(self.table)

    def __getitem__(self, selection):
        return CohortTrials(self.table[selection], self.pairs[selection], self.cohort_scores)

    def score(self, source):
        return self.table[:, source]

    def folds(self):
        return self.pairs % 5

    def has_cohort(self, source):
        return True

    def cohort(self, source):
        return tuple(
            Cohort(self.cohort_scores[source, side], self.pairs[:, side]) for side in (0, 1)
        )


def draw_trials(seed, bias_sigma=1.0, subject_count=100, cohort_size=60):
    """Two sources, in which each sample adds a bias of its own to all its scores."""
    rng = np.random.default_rng(seed)
    pairs = np.indices((subject_count, subject_count)).reshape(2, -1).T
    references, probes = pairs.T
    genuine = references == probes
    biases = bias_sigma * rng.normal(size=(2, 2, subject_count))
    scores = biases[:, 0, references] + biases[:, 1, probes] + rng.normal(size=(2, len(pairs)))
    cohort_noise = np.hypot(1, bias_sigma) * rng.normal(size=(2, 2, subject_count, cohort_size))
    return CohortTrials((scores + 3 * genuine).T, pairs, biases[..., None] + cohort_noise), genuine


@pytest.fixture(scope="module")
def cohort_fuser(fit_component):
    return fit_component(Auto(), *draw_trials(0))


@pytest.fixture(scope="module")
def raw_score_fuser(fit_component):
    return fit_component(Auto(use_cohort=False), *draw_trials(0))


def test_cohort_removes_sample_bias(cohort_fuser, raw_score_fuser):
    trials, genuine = draw_trials(1, subject_count=300)
    assert raw_score_fuser.describe()["normalization"] == ["none", "none"]
    assert "none" not in cohort_fuser.describe()["normalization"]
    raw_eer = Roc(raw_score_fuser.fuse(trials), genuine).eer
    assert Roc(cohort_fuser.fuse(trials), genuine).eer < 0.4 * raw_eer


def test_ignores_misleading_cohort(fit_component):
    trials, genuine = draw_trials(0, bias_sigma=0)
    offsets = 2 * np.random.default_rng(1).normal(size=(2, 2, 100, 1))
    trials = replace(trials, cohort_scores=trials.cohort_scores + offsets)
    description = fit_component(Auto(), trials, genuine).describe()
    assert set(description["normalization"]) <= {"none", "mix"}


def test_trial_without_cohort_falls_back_to_raw_scores(cohort_fuser, raw_score_fuser):
    trials, genuine = draw_trials(1)
    expected_eer = Roc(raw_score_fuser.fuse(trials), genuine).eer
    fallback_llrs = cohort_fuser.fuse(Trials.of(trials.table))
    assert Roc(fallback_llrs, genuine).eer == pytest.approx(expected_eer, abs=0.02)
    assert (fallback_llrs[~genuine] > np.log(100)).mean() < 0.01

    trials.cohort_scores[:, 1, 7, 3:] = np.nan
    lacks_cohort = trials.pairs[:, 1] == 7
    llrs = cohort_fuser.fuse(trials)
    np.testing.assert_array_equal(llrs[lacks_cohort], fallback_llrs[lacks_cohort])


@pytest.mark.parametrize("cohort_size", [0, 3])
def test_ignores_undersized_cohort(fit_component, cohort_size):
    description = fit_component(Auto(), *draw_trials(0, cohort_size=cohort_size)).describe()
    assert description["normalization"] == ["none", "none"]


def test_cohort_fusion_is_monotone_and_independent_of_batch(cohort_fuser):
    trials, _ = draw_trials(1)
    sweep = trials[np.zeros(500, int)]
    sweep.table[:, 0] = np.linspace(-50, 50, 500)
    assert np.diff(cohort_fuser.fuse(sweep)).min() > 0
    single_llrs = [cohort_fuser.fuse(trials[np.array([index])])[0] for index in range(20)]
    np.testing.assert_array_equal(single_llrs, cohort_fuser.fuse(trials)[:20])


@pytest.mark.parametrize(("copy_count", "expects_weights"), [(1, False), (4, True)])
def test_fits_weights_only_for_redundant_sources(fit_component, copy_count, expects_weights):
    genuine = np.arange(5000) % 7 == 0
    scores = np.random.default_rng(0).normal(size=(5000, 2)) + 2.5 * genuine[:, None]
    description = fit_component(Auto(), scores.repeat([1, copy_count], axis=1), genuine).describe()
    assert (description["rule"] != "product") == expects_weights
    assert "cross-validation" in description["chose"]


def test_reports_when_cross_validation_is_impossible(fit_component):
    description = fit_component(Auto(), [[9, 8], [1, 2]], np.array([True, False])).describe()
    assert "too little to cross-validate" in description["chose"]


def test_splits_are_subject_disjoint_and_hold_out_each_trial_once():
    folds = np.random.default_rng(0).choice([0, 2, 3, 4], (500, 2))
    splits = build_splits(folds, required_masks=[])
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(500))
    for train, test in splits:
        assert not set(folds[train].flat) & set(folds[test].flat)


def test_spoof_hypotheses_follow_the_mixture_density():
    scores = np.random.default_rng(0).uniform(-3, 9, (3, 200))
    genuine_densities, impostor_densities = stats.norm.pdf(scores, 4), stats.norm.pdf(scores)
    impostor_density = impostor_densities.prod(axis=0)
    for is_fooled in np.eye(3, dtype=bool)[..., None]:
        impostor_density += 1e-4 * np.where(is_fooled, genuine_densities, impostor_densities).prod(
            0
        )
    expected = np.log(genuine_densities.prod(axis=0) / impostor_density)
    llrs = 4 * scores - 8
    fused = apply_spoof_hypotheses(llrs.sum(axis=0), llrs.sum(axis=0) - llrs, 1e-4)
    np.testing.assert_allclose(fused, expected, atol=0.025)


@pytest.mark.parametrize("has_qualities", [False, True])
def test_three_sources_outweigh_one_spoofed_source(fit_component, has_qualities):
    rng = np.random.default_rng(0)
    genuine = np.arange(11_000) < 1000
    qualities = tuple(rng.random((2, 11_000))) if has_qualities else None
    training_scores, clean_scores = rng.normal(size=(2, 11_000, 4)) + 3.5 * genuine[:, None]
    spoofed_scores = clean_scores.copy()
    spoofed_scores[-200:, 0] = rng.normal(15, 1, 200)
    robust = fit_component(Auto(), Trials.of(training_scores, qualities), genuine)
    trusting = robust.with_state({**robust.state, "spoof_probability": 0})

    def compute_fnmr(fuser, scores):
        return 1 - Roc(fuser.fuse(Trials.of(scores, qualities)), genuine).gar(0.001)

    assert compute_fnmr(robust, spoofed_scores) < 0.1 < 0.5 < compute_fnmr(trusting, spoofed_scores)
    assert compute_fnmr(robust, clean_scores) <= compute_fnmr(trusting, clean_scores)


def test_evidence_is_limited_only_beside_another_source(raw_score_fuser):
    trials = Trials.of([[50, 0], [50, np.nan]])
    limited, alone = raw_score_fuser.fuse(trials)
    assert limited < np.log(1e6) + 2 < 25 < alone
    old_state = dict(raw_score_fuser.state)
    del old_state["spoof_probability"]
    stored_fuser = Auto().with_state(Auto().migrate_state("1", old_state))
    assert stored_fuser.fuse(trials).min() > 25


def test_scoring_requests_no_cohort_that_it_does_not_use(fit_component, monkeypatch):
    trials, genuine = draw_trials(0, bias_sigma=0)
    offsets = 2 * np.random.default_rng(1).normal(size=(2, 2, 100, 1))
    fuser = fit_component(
        Auto(), replace(trials, cohort_scores=trials.cohort_scores + offsets), genuine
    )
    cohort_spy = create_autospec(CohortTrials.cohort, side_effect=CohortTrials.cohort)
    monkeypatch.setattr(CohortTrials, "cohort", cohort_spy)
    fuser.fuse(trials)
    normalizations = fuser.describe()["normalization"]
    assert cohort_spy.call_count == 2 - normalizations.count("none") < 2


def test_cohort_statistics_match_numpy():
    rng = np.random.default_rng(0)
    scores = np.where(rng.random((300, 250)) < 0.1, np.nan, rng.normal(size=(300, 250)))
    means, spreads, _ = _summarize_cohort(Cohort(scores, np.arange(300)), outlier_bound=-10)
    for row, row_scores in enumerate(scores):
        descending = np.sort(row_scores[~np.isnan(row_scores)])[::-1]
        tiers = [descending[: round(share * len(descending))] for share in (1, 0.1, 0.015)]
        assert means[:, row] == pytest.approx([tier.mean() for tier in tiers])
        assert spreads[:2, row] == pytest.approx([tier.std() for tier in tiers[:2]])
