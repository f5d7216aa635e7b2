"""Decision-level fusion: `all`, `any` and `k-of-n`."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from multibio import GraphError, InputError, Trials, apply_fusion, fuse
from multibio_baselines.voting import AllOf, AnyOf, KOfN

QUORUMS = {"all": 3, "any": 1, "k-of-n": 2}
SOURCES = ["face", "iris", "voice"]
FMR = 0.01


def draw_table(seed, count=20_000):
    """Three independent sources, whose impostor scores are normal, log-normal and uniform."""
    genuine = np.arange(count) < count // 20
    noise = np.random.default_rng(seed).normal(size=(3, count))
    face, iris, voice = noise + 3 * genuine
    return pl.DataFrame(
        {"face": face, "iris": np.exp(iris / 2), "voice": stats.norm.cdf(voice), "genuine": genuine}
    )


@pytest.fixture(scope="module")
def rules_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("voting") / "rules.model"
    fuse(draw_table(1, 2000), list(QUORUMS), train=draw_table(0), fmrs=[FMR], save=path)
    return path


@given(st.integers(0, 10_000), st.integers(1, 5), st.floats(-2, 2))
def test_threshold_on_fused_score_equals_counting_votes(seed, k, threshold):
    rng = np.random.default_rng(seed)
    scores = np.where(rng.random((200, 5)) < 0.2, np.nan, rng.normal(size=(200, 5)))
    vote_counts = (scores >= threshold).sum(axis=1)
    present_counts = (~np.isnan(scores)).sum(axis=1)
    for rule_class, parameters, quorum in [
        (AllOf, {}, 5),
        (AnyOf, {}, 1),
        (KOfN, {}, 3),
        (KOfN, {"k": k}, k),
    ]:
        rule = rule_class(normalization="none", **parameters)
        assert not rule.learns
        fused = rule.fuse(Trials.of(scores)).score
        np.testing.assert_array_equal(fused >= threshold, vote_counts >= quorum)
        np.testing.assert_array_equal(np.isnan(fused), present_counts < quorum)


def test_details_give_each_sources_own_fmr(fit_component):
    table = draw_table(0)
    rule = fit_component(KOfN(), table[SOURCES].to_numpy(), table["genuine"].to_numpy())
    expected = np.array([0.5, 0.1, 0.01])
    z_scores = stats.norm.isf(expected)
    scores = np.column_stack([z_scores, np.exp(z_scores / 2), 1 - expected])
    details = rule.fuse(Trials.of(scores)).details
    assert list(details) == ["source_1_fmr", "source_2_fmr", "source_3_fmr"]
    np.testing.assert_allclose(list(details.values()), [expected] * 3, rtol=0.2)


@pytest.mark.parametrize("present_count", [3, 2, 1])
def test_fmr_holds_and_too_few_sources_give_no_decision(rules_path, present_count):
    table = draw_table(2, 40_000)
    genuine = table["genuine"].to_numpy()
    scores = apply_fusion(rules_path, table[SOURCES[:present_count]]).scores
    for rule, quorum in QUORUMS.items():
        decisions = scores[f"{rule}_decision"].to_numpy()
        if present_count < quorum:
            assert (decisions == "none").all()
            continue
        fmr = np.mean(decisions[~genuine] == "accept")
        assert FMR / 2 < fmr < 1.1 * FMR, rule
        # The number of votes is binomial, if all sources decide at one FMR.
        source_fmr = stats.beta.ppf(fmr, quorum, present_count - quorum + 1)
        source_gar = stats.norm.sf(stats.norm.isf(source_fmr) - 3)
        expected_gar = stats.binom.sf(quorum - 1, present_count, source_gar)
        assert np.mean(decisions[genuine] == "accept") == pytest.approx(expected_gar, abs=0.03)


def test_votes_decide_when_sources_are_in_total_conflict(rules_path):
    scores = apply_fusion(rules_path, {"face": [-5.0], "iris": [25.0], "voice": [0.99999]}).scores
    decisions = {rule: scores[f"{rule}_decision"][0] for rule in QUORUMS}
    assert decisions == {"all": "reject", "any": "accept", "k-of-n": "accept"}


def test_fmr_holds_for_sources_that_give_only_decisions():
    def draw_decisions(seed):
        genuine = np.arange(20_000) < 1000
        accept_rates = np.where(genuine, 0.9, np.array([[0.02], [0.03], [0.0001]]))
        decisions = np.random.default_rng(seed).random((3, 20_000)) < accept_rates
        return dict(zip(SOURCES, decisions.astype(float), strict=True)) | {"genuine": genuine}

    fmrs = [0.002, 0.01, 0.04]
    result = fuse(draw_decisions(1), "any,k-of-n", train=draw_decisions(0), fmrs=fmrs)
    for rule, system in result.metrics["systems"].items():
        for fmr in fmrs:
            trained = system["at_fmr"][f"{fmr:g}"]["trained"]
            assert trained["fmr"] <= fmr, rule
            assert trained["fnmr"] < 0.15, rule


def test_k_must_not_exceed_the_source_count():
    table, training = draw_table(0, 1000), draw_table(1, 1000)
    with pytest.raises(GraphError, match="k=4 is more than its 3 source"):
        fuse(table, "k-of-n", train=training, settings={"k-of-n.k": 4})
    result = fuse(table, "k-of-n", train=training, settings={"k-of-n.k": 3}, ablation=True)
    assert not result.metrics["systems"]["k-of-n"].get("ablation")


def test_source_cannot_be_required_of_a_rule_that_needs_several(rules_path):
    with pytest.raises(InputError, match="'face' cannot be required: 'all' needs several"):
        apply_fusion(rules_path, draw_table(2, 100), require="face")
