"""`fuse` on a score table: splits, cross-validation and saved results."""

import numpy as np
import polars as pl
import pytest
from sklearn.isotonic import IsotonicRegression

from multibio import InputError, Roc, apply_fusion, fuse, measure

SUBJECTS = [f"s{number:02}" for number in range(60)]
TRAINING_SUBJECTS = SUBJECTS[::2]
KEYS = ["reference", "probe"]


def create_table(seed=0):
    """Two sources of which the second is a distance. Each sample has an offset of its own."""
    rng = np.random.default_rng(seed)
    reference, probe = np.indices((60, 60)).reshape(2, -1)
    offsets = rng.normal(size=(2, 2, 60))
    noise = rng.normal(size=(2, 3600)) + offsets[0][:, reference] + offsets[1][:, probe]
    face, iris = noise + 3 * (reference == probe)
    names = np.array(SUBJECTS)
    sides = {"reference": names[reference], "probe": names[probe]}
    return pl.DataFrame(
        sides
        | {f"{side}_subject": ids for side, ids in sides.items()}
        | {"face": face, "iris": 50 - 7 * iris}
    )


@pytest.fixture
def write_csv(tmp_path):
    def write_frame(frame, name="scores.csv"):
        frame.write_csv(tmp_path / name)
        return tmp_path / name

    return write_frame


def is_between(subjects):
    return pl.col("reference").is_in(subjects) & pl.col("probe").is_in(subjects)


def test_fusion_beats_each_source_and_is_calibrated(write_csv):
    metrics = fuse(
        write_csv(create_table()), "auto,logistic", train_subjects=TRAINING_SUBJECTS
    ).metrics
    auto, logistic = metrics["systems"].values()
    assert metrics["protocol"]["impostor"] == 30 * 29
    assert (
        auto["eer"] < logistic["eer"] < min(source["eer"] for source in metrics["sources"].values())
    )
    assert logistic["min_cllr"] < logistic["cllr"] < logistic["min_cllr"] + 0.2
    assert any("'iris' is lower" in note for note in metrics["notes"])


def test_three_ways_to_split_give_equal_scores(write_csv):
    train, test = (
        create_table().filter(is_between(TRAINING_SUBJECTS)),
        create_table().filter(is_between(SUBJECTS[1::2])),
    )
    both = pl.concat(
        [train.with_columns(split=pl.lit("train")), test.with_columns(split=pl.lit("Test"))]
    )
    expected = fuse(write_csv(create_table()), "logistic", train_subjects=TRAINING_SUBJECTS).scores
    assert fuse(write_csv(both), "logistic").scores.equals(expected)
    assert fuse(write_csv(test), "logistic", train=write_csv(train, "dev.csv")).scores.equals(
        expected
    )
    with pytest.raises(InputError, match="training trials are the test trials"):
        fuse(write_csv(test), train=write_csv(test.reverse(), "dev.csv"))


def test_training_sources_are_matched_by_name_not_position(write_csv):
    train, test = (
        create_table().filter(is_between(TRAINING_SUBJECTS)),
        create_table().filter(is_between(SUBJECTS[1::2])),
    )
    expected = fuse(write_csv(test), "sum", train=write_csv(train, "dev.csv")).scores
    renamed = test.select(pl.exclude("face", "iris"), iris_eval="iris", face_eval="face")
    source_map = {"face": "face_eval", "iris": "iris_eval"}
    mapped = fuse(
        write_csv(renamed), "sum", train=write_csv(train, "dev.csv"), source_map=source_map
    )
    assert mapped.scores.equals(expected)
    with pytest.raises(InputError, match="do not match"):
        fuse(write_csv(renamed), "sum", train=write_csv(train, "dev.csv"))
    with pytest.raises(InputError, match="do not match"):
        fuse(
            write_csv(test.rename({"face": "voice", "iris": "gait"})),
            train=write_csv(train, "dev.csv"),
        )


def test_row_order_does_not_change_scores(write_csv):
    first, second = (
        fuse(write_csv(frame), "logistic").scores.sort(KEYS)
        for frame in (create_table(), create_table().sample(3600, shuffle=True, seed=0))
    )
    assert first.equals(second)


def test_scores_do_not_depend_on_other_test_trials(write_csv):
    merged = create_table().with_columns(
        pl.col("reference_subject", "probe_subject").replace("s03", "s01")
    )
    merged = merged.with_columns(face=pl.when(is_between(["s01", "s05"])).then(9).otherwise("face"))
    first, second = (
        fuse(write_csv(frame), train_subjects=TRAINING_SUBJECTS).scores.filter(
            ~is_between(["s01", "s05"])
        )
        for frame in (create_table(), merged)
    )
    assert first["auto"].equals(second["auto"])


def test_cross_validation_is_subject_disjoint(write_csv):
    corrupted = create_table().with_columns(
        face=pl.when(is_between(["s07"])).then(-30.5).otherwise("face")
    )
    first, second = (
        fuse(write_csv(frame), "logistic").scores for frame in (create_table(), corrupted)
    )
    changed = first.with_columns(changed=first["logistic"] != second["logistic"])
    assert len(first) == 3600
    assert changed.filter(reference="s07")["changed"].sum() == 1
    assert changed["changed"].mean() > 0.3


def test_scores_without_ids_are_cross_validated_by_trial(write_csv):
    anonymous = create_table().select("face", "iris", label=pl.col("reference") == pl.col("probe"))
    result = fuse(write_csv(anonymous), "sum")
    assert result.scores["sum"].null_count() == 0
    assert result.scores["genuine"].equals(anonymous["label"].cast(pl.Int8))


def test_trial_without_scores_is_kept_unscored(write_csv):
    gaps = create_table().with_columns(
        face=pl.when(pl.col("probe") != "s01").then("face"),
        iris=pl.when(pl.col("reference") != "s03").then("iris"),
    )
    scores = fuse(write_csv(gaps), "plr", train_subjects=TRAINING_SUBJECTS).scores
    assert scores.filter(pl.col("plr").is_null()).select(KEYS).rows() == [("s03", "s01")]


def test_saved_rules_reproduce_scores_without_labels(write_csv, tmp_path):
    model = tmp_path / "rules.model"
    expected = fuse(
        write_csv(create_table()), "auto,sequential", train_subjects=TRAINING_SUBJECTS, save=model
    ).scores
    applied = apply_fusion(
        model, write_csv(create_table().select(*KEYS, "iris", "face")), cohort=True
    )
    columns = [*KEYS, "auto", "sequential"]
    assert (
        applied.scores.filter(is_between(SUBJECTS[1::2]))
        .select(columns)
        .equals(expected.select(columns))
    )

    face_only = apply_fusion(model, write_csv(create_table().select("face")))
    assert "without a cohort" in face_only.metrics["notes"][-1]
    assert np.all(
        np.diff(face_only.scores["auto"].to_numpy()[create_table()["face"].arg_sort()]) >= 0
    )
    with pytest.raises(InputError, match="do not match"):
        apply_fusion(model, write_csv(create_table().select(voice="face")))


def test_saved_scores_read_back_and_never_replace_input(write_csv, tmp_path):
    result = fuse(write_csv(create_table()), "sum,max", train_subjects=TRAINING_SUBJECTS)
    for file_format in ("csv", "parquet"):
        result.save(tmp_path / "out", file_format)
        reloaded = measure(tmp_path / f"out/scores.{file_format}").metrics["systems"]
        assert {name: system["eer"] for name, system in reloaded.items()} == {
            name: system["eer"] for name, system in result.metrics["systems"].items()
        }
    with pytest.raises(InputError, match="one of the inputs"):
        fuse(tmp_path / "out/scores.parquet", "sum").save(tmp_path / "out")


def test_scatter_boundary_separates_classes(write_csv):
    scatter = fuse(
        write_csv(create_table()), "logistic", train_subjects=TRAINING_SUBJECTS
    ).scatter()
    margins = scatter.margins["logistic"]
    assert margins[0, -1] > 0 > margins[-1, 0]  # high face and low iris is genuine
    assert (len(scatter.points["genuine"]), len(scatter.points["impostor"])) == (30, 870)


@pytest.mark.parametrize("decimals", [0, 6])
def test_min_cllr_equals_cllr_after_isotonic_regression(decimals):
    rng = np.random.default_rng(0)
    genuine = np.arange(600) < 300
    scores = (rng.normal(size=600) + 2 * genuine).round(decimals)
    posterior = IsotonicRegression().fit_transform(scores, genuine)
    expected = -np.log2(np.where(genuine, posterior, 1 - posterior)).mean()
    assert Roc(scores, genuine).min_cllr == pytest.approx(expected)


def test_saved_rule_masks_unseen_failure_code(write_csv, tmp_path):
    fuse(
        write_csv(create_table()), "logistic", train_subjects=TRAINING_SUBJECTS, save=tmp_path / "m"
    )
    new_trials = pl.DataFrame({"face": [999.0, None], "iris": [60.0, 60.0]})
    first, second = apply_fusion(tmp_path / "m", write_csv(new_trials)).scores["logistic"]
    assert first == second


def test_copy_of_labels_is_not_a_source(write_csv):
    frame = create_table().with_columns(mated=(pl.col("reference") == pl.col("probe")).cast(int))
    metrics = fuse(write_csv(frame), "sum", train_subjects=TRAINING_SUBJECTS).metrics
    assert list(metrics["sources"]) == ["face", "iris"]


def test_measure_does_not_overwrite_fused_scores(write_csv, tmp_path):
    fuse(write_csv(create_table()), "sum", train_subjects=TRAINING_SUBJECTS).save(tmp_path / "out")
    with pytest.raises(InputError, match="write elsewhere"):
        measure(write_csv(create_table())).save(tmp_path / "out")


def create_split_table(split_names):
    """Three splits of 3,000 trials. Impostors score higher in the last two than in the first."""
    rng = np.random.default_rng(0)
    split = np.arange(9000) // 3000
    genuine = np.arange(9000) % 10 == 0
    scores = rng.normal(size=(2, 9000)) + np.where(genuine, 4, 0.8 * (split > 0))
    columns = {"genuine": genuine, "face": scores[0], "iris": scores[1]}
    return pl.DataFrame(columns | {"split": np.array(split_names)[split]})


def get_trained_point(result, name):
    return result.metrics["systems"][name]["at_fmr"]["0.01"]["trained"]


def test_dev_split_sets_thresholds_and_is_not_fitted_on(tmp_path):
    frame = create_split_table(["train", "dev", "test"])
    without_dev_frame = frame.filter(pl.col("split") != "dev")
    with_dev = fuse(frame, "logistic", fmrs=[0.01], save=tmp_path / "rules")
    without_dev = fuse(without_dev_frame, "logistic", fmrs=[0.01])
    assert with_dev.scores.equals(without_dev.scores)
    assert with_dev.metrics["protocol"]["dev"]["trials"] == 3000
    point = get_trained_point(with_dev, "logistic")
    assert point["fmr"] < 0.015 < get_trained_point(without_dev, "logistic")["fmr"]
    applied = apply_fusion(tmp_path / "rules", frame.select("face", "iris"))
    assert applied.metrics["systems"]["logistic"]["thresholds"]["0.01"] == point["threshold"]
    face_fmrs = [get_trained_point(measure(f), "face")["fmr"] for f in (frame, without_dev_frame)]
    assert face_fmrs[0] < 0.015 < face_fmrs[1]


def test_dev_split_is_fitted_on_without_training_split():
    dev_only = fuse(create_split_table(["dev", "dev", "test"]), "logistic")
    training_only = fuse(create_split_table(["train", "train", "test"]), "logistic")
    assert dev_only.metrics == training_only.metrics


def test_rejects_dev_split_with_one_class():
    frame = create_split_table(["train", "dev", "test"])
    with pytest.raises(InputError, match="no impostor trial in the dev split"):
        fuse(frame.filter((pl.col("split") != "dev") | pl.col("genuine")), "logistic")


def test_no_decision_is_share_of_each_class():
    frame = create_split_table(["train", "train", "test"])
    is_scored = pl.int_range(pl.len()) < 8900
    frame = frame.with_columns(pl.when(is_scored).then(pl.col("face", "iris")))
    result = fuse(frame, "logistic")
    expected = {"genuine": 10 / 300, "impostor": 90 / 2700}
    assert get_trained_point(result, "logistic")["no_decision"] == expected
    assert result.metrics["sources"]["face"]["at_fmr"]["0.01"]["trained"]["no_decision"] == expected
