"""Intervals of error rates, against SciPy's exact binomial interval and by seeded coverage."""

from math import comb

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest, norm

from multibio import measure
from multibio.metrics.intervals import Bootstrap
from multibio.metrics.rate_intervals import (
    compute_rate_interval,
    compute_zero_error_bound,
    count_subject_pairs,
)

SUBJECT_COUNT = 15


def compute_exact_bound(unit_count):
    return binomtest(0, unit_count).proportion_ci(0.95, "exact").high


def create_separable_table(subject_count=SUBJECT_COUNT, probes_per_subject=4):
    probe_count = subject_count * probes_per_subject
    reference, probe = np.indices((subject_count, probe_count)).reshape(2, -1)
    probe_subject = probe % subject_count
    noise = np.random.default_rng(0).random((2, len(probe)))
    face, iris = noise + 2 * (reference == probe_subject)
    columns = {"reference_subject": reference, "probe_subject": probe_subject, "probe": probe}
    return pl.DataFrame(columns | {"face": face, "iris": iris})


@pytest.mark.parametrize(("subject_count", "probes_per_subject"), [(15, 1), (15, 8), (600, 1)])
def test_upper_bounds_without_errors_depend_on_subjects(subject_count, probes_per_subject):
    metrics = measure(create_separable_table(subject_count, probes_per_subject)).metrics
    system = metrics["systems"]["face"]
    frr_bound = compute_exact_bound(subject_count)
    fmr_bound = compute_exact_bound(comb(subject_count, 2))
    expected = {
        "eer_interval": frr_bound,
        "frr_bootstrap": frr_bound,
        "fmr_bootstrap": fmr_bound,
        "hter_bootstrap": (frr_bound + fmr_bound) / 2,
        "hter_interval": (frr_bound + fmr_bound) / 2,
    }
    for key, bound in expected.items():
        assert system[key] == pytest.approx([0, bound], rel=1e-5), key
    assert metrics["comparisons"][0]["interval"] == pytest.approx([-frr_bound, frr_bound])


def test_only_scored_impostor_trials_bound_the_fmr():
    has_score = (pl.col("reference_subject") < 5) & (pl.col("probe_subject") < 5)
    table = create_separable_table().with_columns(face=pl.when(has_score).then("face"))
    system = measure(table).metrics["systems"]["face"]
    assert system["at_fmr"]["0.01"]["trained"]["fmr_bootstrap"] == pytest.approx(
        [0, compute_exact_bound(comb(5, 2))]
    )


def test_group_bounds_depend_on_the_subjects_of_the_group():
    sites = {
        f"{side}_site": pl.when(pl.col(f"{side}_subject") < 5).then(1).otherwise(2)
        for side in ("reference", "probe")
    }
    table = create_separable_table().with_columns(**sites)
    system = measure(table, by="site", fmrs=[1e-4]).metrics["systems"]["face"]
    group = system["groups"]["site"]["values"]["1"]
    for rate_name, unit_count in {
        "fnmr": 5,
        "fmr_within": comb(5, 2),
        "fmr_across": 5 * 10,
    }.items():
        assert group[rate_name]["interval"] == pytest.approx(
            [0, compute_exact_bound(unit_count)]
        ), rate_name


def test_attack_bound_depends_on_the_attacked_subjects():
    table = create_separable_table().with_columns(attack=pl.lit(""))
    attacks = table.filter(pl.col("reference_subject") < 6, face=pl.col("face").clip(0, 0.5))
    attacks = attacks.with_columns(attack=pl.lit("print"), probe=pl.col("probe") + 1000)
    system = measure(pl.concat([table, attacks])).metrics["systems"]["face"]
    assert system["attacks"]["interval"] == pytest.approx([0, compute_exact_bound(6)])
    assert system["sasv_eer_interval"] == pytest.approx([0, compute_exact_bound(SUBJECT_COUNT)])


def estimate_coverage(true_rate, pairs, draw_errors, run_count=300):
    """The share of simulated tests of the trials in `pairs` whose interval holds `true_rate`."""
    rng = np.random.default_rng(0)
    subjects = np.arange(SUBJECT_COUNT)
    bootstrap = Bootstrap(subjects, subjects)
    cells = bootstrap.compute_cells(pairs)
    bound = compute_zero_error_bound(count_subject_pairs([pairs]))
    totals = bootstrap.resample_trial_count([cells])
    covered_count = 0
    for _ in range(run_count):
        errors = draw_errors(rng)
        resampled_rates = bootstrap.resample_trial_count([cells[errors]]) / totals
        low, high = compute_rate_interval(errors.mean(), resampled_rates, bound)
        covered_count += low <= true_rate <= high
    return covered_count / run_count


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
@pytest.mark.parametrize("true_rate", [0.005, 0.05, 0.25])
@pytest.mark.parametrize("trial_class", ["genuine", "impostor"])
def test_coverage_with_correlated_trials(trial_class, true_rate, correlation):
    """`correlation` is the share of a score's variance that comes from its subjects.

    For impostor trials, half of that comes from the pair and a quarter from each subject.
    """
    if trial_class == "genuine":
        units = np.arange(SUBJECT_COUNT)[:, None] * [1, 1]
    else:
        units = np.transpose(np.triu_indices(SUBJECT_COUNT, 1))
    pairs = units.repeat(6, axis=0)

    def draw_errors(rng):
        subject_effects = rng.normal(size=SUBJECT_COUNT)[pairs].sum(axis=1) / 2
        if trial_class == "impostor":
            subject_effects += rng.normal(size=len(units)).repeat(6) / np.sqrt(2)
        noise = rng.normal(size=len(pairs))
        scores = np.sqrt(correlation) * subject_effects + np.sqrt(1 - correlation) * noise
        return scores > norm.isf(true_rate)

    assert estimate_coverage(true_rate, pairs, draw_errors) >= 0.92
