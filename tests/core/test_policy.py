"""One decision policy for scores: thresholds by pattern, out-of-range scores, and conflict."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, strategies as st
from scipy.stats import chi2, norm

from multibio import InputError, Roc, apply_fusion, fuse
from multibio.decision.thresholds import compute_poisson_bound, fit_thresholds
from multibio.metrics.intervals import Bootstrap

RULES = ["auto", "dsm", "logistic", "sum", "max"]
STORED = Path(__file__).parents[1] / "stored/1"


def create_gaussian_scores(seed, means=(3, 3), count=20_000):
    genuine = np.arange(count) < count // 20
    scores = np.random.default_rng(seed).normal(size=(count, 2)) + genuine[:, None] * means
    return pl.DataFrame({"face": scores[:, 0], "iris": scores[:, 1], "genuine": genuine})


@pytest.fixture(scope="module")
def rules_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rules")
    for name, means in {"even": (3, 3), "uneven": (6, 1)}.items():
        for seed, part in enumerate(["train", "test"]):
            create_gaussian_scores(seed, means).write_csv(directory / f"{part}.csv")
        fuse(directory / "test.csv", RULES, train=directory / "train.csv", save=directory / name)
    return directory


@pytest.fixture
def apply_to_file(tmp_path):
    def apply_rules(model, table, **options):
        pl.DataFrame(table).write_csv(tmp_path / "later.csv")
        return apply_fusion(model, tmp_path / "later.csv", **options)

    return apply_rules


@pytest.mark.parametrize("sources", [["face", "iris"], ["face"], ["iris"]])
def test_fmr_holds_with_any_source_absent(rules_directory, apply_to_file, sources):
    new_trials = create_gaussian_scores(2, (6, 1)).filter(~pl.col("genuine")).select(sources)
    result = apply_to_file(rules_directory / "uneven", new_trials, fmr=0.01)
    for rule, system in result.metrics["systems"].items():
        accepted = result.scores[f"{rule}_decision"] == "accept"
        assert (0 if rule == "max" else 0.001) < accepted.mean() <= 0.01, rule
        assert accepted.equals(result.scores[rule] >= system["thresholds"]["0.01"]), rule


def test_format_1_rules_hold_fmr_with_source_absent(apply_to_file):
    result = apply_to_file(STORED / "rules.model", {"face": np.linspace(-1, 3, 50)})
    for rule, system in result.metrics["systems"].items():
        accepted = result.scores.filter(pl.col(f"{rule}_decision") == "accept")[rule]
        assert (accepted >= -np.log(system["fmr"])).all()
        assert "reject" in result.scores[f"{rule}_decision"]


@pytest.mark.parametrize(
    ("score", "note"), [(65535, "has a failure code"), (70001.3, "far outside that range")]
)
def test_out_of_range_score_is_no_evidence(rules_directory, apply_to_file, score, note):
    result = apply_to_file(
        rules_directory / "even", {"face": [score, score, None], "iris": [None, 0.0, 0.0]}
    )
    for rule in RULES:
        assert result.scores[f"{rule}_decision"].to_list() == ["none", "reject", "reject"]
        assert result.scores[rule][1] == result.scores[rule][2]
    assert note in result.metrics["notes"][0]


def test_rejects_source_on_another_scale(rules_directory, apply_to_file):
    with pytest.raises(InputError, match="'face' is on another scale"):
        apply_to_file(
            rules_directory / "even",
            create_gaussian_scores(3, count=2000).select("face", "iris") * 100,
        )


def test_total_conflict_is_counted_and_never_accepted(rules_directory, apply_to_file):
    result = apply_to_file(
        rules_directory / "even", {"face": [9.3, -6.3, 4.0], "iris": [-6.3, 9.3, 4.0]}
    )
    for rule, system in result.metrics["systems"].items():
        assert system["doubts"]["conflict"] == 2
        assert (result.scores[rule][:2] <= 0).all()
        assert (result.scores[f"{rule}_decision"] == "accept").to_list() == [False, False, True]


def test_required_source_must_be_present_and_fmr_supported(rules_directory, apply_to_file):
    new_trials = {"face": [5.0, 5.0], "iris": [4.0, None]}
    decisions = apply_to_file(rules_directory / "even", new_trials, require="iris").scores[
        "auto_decision"
    ]
    assert decisions.to_list() == ["accept", "none"]
    with pytest.raises(InputError, match="They support --fmr"):
        apply_to_file(rules_directory / "even", new_trials, fmr=1e-6)


def test_extreme_training_score_does_not_change_threshold(tmp_path):
    def train_threshold(value):
        table = create_gaussian_scores(0, count=4000)
        table[3000, "face"] = value
        table.write_csv(tmp_path / "scores.csv")
        system = fuse(tmp_path / "scores.csv", "logistic").metrics["systems"]["logistic"]
        return system["at_fmr"]["0.001"]["trained"]["threshold"]

    assert train_threshold(3.4028235e38) == train_threshold(None)


@given(st.integers(0, 10**6))
def test_thresholds_are_monotonic_and_meet_true_fmr(seed):
    rng = np.random.default_rng(seed)
    pairs = np.transpose(np.triu_indices(60, 1))
    genuine = np.arange(len(pairs)) < 20
    llrs = 3 * rng.normal(3 * genuine) - 4.5
    bootstrap = Bootstrap(np.arange(60), np.ones(60, bool))
    thresholds = fit_thresholds(llrs, genuine, pairs, bootstrap)
    sampled_thresholds = np.array(
        [thresholds.get_threshold(rate) for rate in np.geomspace(0.9, 1e-8, 100)]
    )
    assert (np.diff(sampled_thresholds) >= 0).all()
    for rate in [0.3, 0.05, 0.01]:
        assert thresholds.get_threshold(rate) >= Roc(llrs, genuine).threshold(rate)
        assert rate / 10 < norm.sf((thresholds.get_threshold(rate) + 4.5) / 3) < 1.3 * rate


def test_poisson_bound_is_just_above_exact_bound():
    counts = np.array([0, 1, 2, 5, 20, 100, 10_000, 1_000_000])
    excess = compute_poisson_bound(counts) - chi2.ppf(0.95, 2 * counts + 2) / 2
    assert ((excess >= 0) & (excess < 0.02)).all()
