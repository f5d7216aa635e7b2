"""Saved rules and `ScoreFusion`: independence of trials, scales, source names, required sources."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from polars.testing import assert_frame_equal

from multibio import InputError, Registry, ScoreFusion, apply_fusion, fuse, measure

ENTRIES = Registry().catalog.entries
RULES = sorted({*ENTRIES["belief_fuser"], *ENTRIES["selector"]})
RULES_WITH_QUALITIES = ["quality-weighted", "reconciler"]
RULES_WITHOUT_QUALITIES = [rule for rule in RULES if rule not in RULES_WITH_QUALITIES]
QUORUM_RULES = ["all", "k-of-n"]
"""They give no score from one source, so they refuse `require`. See plugins/test_voting.py."""
STORED = Path(__file__).parents[1] / "stored"
SUBJECT_COUNT = 50
TRAINING_SUBJECTS = [str(number) for number in range(30)]
INVALID_SCORES = [np.nan, -1, 90, 999, 65535, -1e30]


def create_table(seed=0):
    """A full matrix. `iris` is a distance, and each sample has an offset that a cohort removes."""
    rng = np.random.default_rng(seed)
    reference, probe = np.indices((SUBJECT_COUNT, SUBJECT_COUNT)).reshape(2, -1)
    offsets = rng.normal(size=(2, 2, SUBJECT_COUNT))
    noise = rng.normal(size=(2, len(probe))) + offsets[0][:, reference] + offsets[1][:, probe]
    face, iris = noise + 6 * (reference == probe)
    ids = {"reference": reference, "probe": probe}
    subjects = {f"{side}_subject": numbers for side, numbers in ids.items()}
    return pl.DataFrame(ids | subjects | {"face": face, "iris": 30 - iris})


def create_attack_table():
    rng = np.random.default_rng(0)
    label = np.repeat(["target", "nontarget", "spoof"], 400)
    face, iris = rng.normal(size=(2, len(label))) + 3 * (label != "nontarget")
    liveness = rng.normal(size=len(label)) + 5 * (label != "spoof")
    columns = {"face": face, "iris": -iris, "sharpness": rng.random(len(label)), "live": liveness}
    return pl.DataFrame({"label": label} | columns)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By name, a file of rules and a table of trials for it."""
    directory = tmp_path_factory.mktemp("rules")
    table, attack_table = create_table(), create_attack_table()
    rules = [rule for rule in RULES_WITHOUT_QUALITIES if rule not in QUORUM_RULES]
    fuse(table, rules, train_subjects=TRAINING_SUBJECTS, save=directory / "cohort")
    fuse(
        attack_table,
        [*rules, *RULES_WITH_QUALITIES],
        train=attack_table.with_columns(pl.selectors.float() * 1.01),
        qualities={"face": "sharpness"},
        countermeasure="live",
        save=directory / "qualities",
    )
    stored_trials = attack_table.select("face", "iris")
    return {
        "cohort": (directory / "cohort", table.drop("reference_subject", "probe_subject")),
        "qualities": (directory / "qualities", attack_table.drop("label")),
        "format 1": (STORED / "1/rules.model", stored_trials),
        "format 2": (STORED / "2/rules.model", stored_trials),
    }


def corrupt_scores(table, rng):
    """The table with up to a fifth of each score column missing, a failure code or an outlier."""
    for name in table.select(pl.selectors.float()).columns:
        scores = table[name].to_numpy().copy()
        rows = rng.choice(len(scores), rng.integers(len(scores) // 5), replace=False)
        scores[rows] = rng.choice(INVALID_SCORES, len(rows))
        table = table.with_columns(pl.Series(name, scores))
    return table


@pytest.mark.parametrize("name", ["cohort", "qualities", "format 1", "format 2"])
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_saved_rule_result_is_independent_of_other_trials(models, name, seed):
    model, table = models[name]
    rng = np.random.default_rng(seed)
    table = corrupt_scores(table, rng)
    require = ["iris"] if seed % 2 else []
    expected = apply_fusion(model, table, require=require).scores
    high_rows = table["face"].arg_sort(descending=True).to_numpy()[400:450]
    single_rows = rng.integers(len(table), size=(3, 1))
    random_rows = rng.permutation(len(table))[:60]
    for rows in [*single_rows, random_rows, high_rows]:
        if len(rows) > 1 and table[rows]["face"].is_in(INVALID_SCORES).mean() >= 0.5:
            continue  # refused as another scale
        actual = apply_fusion(model, table[rows], require=require).scores
        assert_frame_equal(actual, expected[rows], rel_tol=1e-9, abs_tol=1e-9)


@pytest.mark.parametrize("rule", RULES_WITHOUT_QUALITIES)
def test_estimator_result_is_independent_of_other_trials(rule):
    table = create_table()
    rng = np.random.default_rng(0)
    genuine = (table["reference"] == table["probe"]).to_numpy()
    fusion = ScoreFusion(rule, fmr=0.01).fit(table.select("face", "iris").to_numpy(), genuine)
    scores = corrupt_scores(table.select("face", "iris"), rng).to_numpy()
    expected_ratios = fusion.log_likelihood_ratio(scores)
    expected_labels = fusion.predict(scores)
    for row in [*rng.integers(len(scores), size=20), *np.flatnonzero(genuine)[:10]]:
        ratios = fusion.log_likelihood_ratio(scores[[row]])
        np.testing.assert_allclose(ratios, expected_ratios[[row]], rtol=1e-9, atol=1e-9)
        assert fusion.predict(scores[[row]]) == expected_labels[row]


def test_cohort_result_depends_only_on_own_cohort_rows(models):
    model, table = models["cohort"]
    expected = apply_fusion(model, table, cohort=True).scores
    without_cohort = apply_fusion(model, table).scores
    is_trial = (pl.col("reference") == 40) & (pl.col("probe") == 41)
    row = table.with_row_index().filter(is_trial)["index"].item()
    assert expected["auto"][row] != without_cohort["auto"][row]

    own_rows = table.filter((pl.col("reference") == 40) | (pl.col("probe") == 41))
    unrelated_rows = table.with_columns(pl.col("reference", "probe") + 1000)
    actual = apply_fusion(model, pl.concat([own_rows, unrelated_rows]), cohort=True).scores
    assert_frame_equal(actual.filter(reference="40", probe="41"), expected[[row]])
    assert actual["auto"][-len(table) :].equals(without_cohort["auto"])
    with pytest.raises(InputError, match="--cohort needs reference and probe ids"):
        apply_fusion(model, table.select("face", "iris"), cohort=True)


@pytest.fixture(scope="module")
def sum_estimator():
    table = create_table()
    genuine = (table["reference"] == table["probe"]).to_numpy()
    return ScoreFusion("sum").fit(table.select("face", "iris").to_numpy(), genuine)


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("face", lambda scores: scores * 100),
        ("face", lambda scores: scores * 10),
        ("face", lambda scores: scores + 90),
        ("face", lambda scores: np.append(scores[0], np.full(len(scores) - 1, 90))),
        ("iris", lambda scores: scores / 100),
    ],
    ids=["percent", "tenfold", "shifted", "constant", "shrunk distance"],
)
def test_rejects_source_on_another_scale(models, sum_estimator, name, convert):
    model, table = models["cohort"]
    original = table.select("face", "iris")
    converted = original.with_columns(pl.Series(name, convert(table[name].to_numpy())))
    with pytest.raises(InputError, match=f"'{name}' is on another scale"):
        apply_fusion(model, converted)
    with pytest.raises(InputError, match="is on another scale"):
        sum_estimator.predict(converted.to_numpy())


def test_rejects_test_scores_on_another_scale_than_training():
    training = create_attack_table().head(800).select("label", "face", "iris")
    with pytest.raises(InputError, match="'face' is on another scale"):
        fuse(training.with_columns(pl.col("face") * 100), "sum", train=training)


def test_single_class_file_passes_scale_check(models):
    model, _ = models["cohort"]
    table = create_table(seed=1)
    for is_genuine, expected in {True: "accept", False: "reject"}.items():
        trials = table.filter((pl.col("reference") == pl.col("probe")) == is_genuine)
        decisions = apply_fusion(model, trials, fmr=0.01).scores["logistic_decision"]
        assert (decisions == expected).mean() > 0.8


@pytest.mark.parametrize("name", ["qualities", "format 1", "format 2"])
def test_required_source_must_favour_match_by_itself(models, name):
    model, table = models[name]
    columns = {"face": [4.7] * 3, "iris": [-3.0, -0.4, None], "sharpness": 0.5, "live": 6.0}
    trials = pl.DataFrame(columns).select(table.columns)
    optional = apply_fusion(model, trials, fmr=0.01)
    required = apply_fusion(model, trials, fmr=0.01, require="face,iris").scores
    assert optional.scores["logistic_decision"][1] == "accept"
    for rule in optional.metrics["systems"]:
        genuine_decision = optional.scores[f"{rule}_decision"][0]
        expected = [genuine_decision, "reject", "none"]
        assert required[f"{rule}_decision"].to_list() == expected, rule


def test_quality_cannot_be_required(models):
    with pytest.raises(InputError, match="no source is named 'sharpness'"):
        apply_fusion(*models["qualities"], require="sharpness")


@pytest.mark.parametrize(
    "new_names",
    [
        {"face": "face_eval", "iris": "iris_eval"},
        {"iris": "iris2"},
        {"face": "index", "iris": "iris_id"},
    ],
)
def test_renamed_sources_need_source_map(models, new_names):
    model, table = models["format 2"]
    renamed = table.rename(new_names)
    mapped = apply_fusion(model, renamed, source_map=new_names)
    assert mapped.scores.equals(apply_fusion(model, table).scores)
    with pytest.raises(InputError, match=r"--map SOURCE=COLUMN|--column selects it") as error:
        apply_fusion(model, renamed)
    assert all(f"'{name}'" in str(error.value) for name in renamed.columns)


def test_source_map_overrides_equal_names(models):
    model, table = models["format 2"]
    swap = {"face": "iris", "iris": "face"}
    swapped = apply_fusion(model, table.rename(swap), source_map=swap)
    assert swapped.scores.equals(apply_fusion(model, table).scores)


@pytest.mark.parametrize(
    "source_map", [{"voice": "face"}, {"face": "voice"}, {"face": "face", "iris": "face"}]
)
def test_rejects_invalid_source_map(models, source_map):
    with pytest.raises(InputError, match="cannot map"):
        apply_fusion(*models["format 2"], source_map=source_map)


def test_single_source_is_matched_by_name():
    table = create_attack_table().head(800)
    training = table.select("label", score=pl.col("face") * 1.01)
    assert measure(table.select("label", score="face"), train=training).metrics["systems"]
    with pytest.raises(InputError, match="'iris' do not match the trained sources 'face'"):
        measure(table.select("label", "iris"), train=training.rename({"score": "face"}))
