"""The engine: shared work, cross-fitting, lazy branches, missing inputs and calibration."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from multibio import InputError, PluginError, TrainingError, evaluate
from multibio.engine import comparisons, samples

pytestmark = pytest.mark.usefixtures("without_guards")


def test_distance_is_negated_to_a_similarity(write_vector_manifest, registry):
    path = write_vector_manifest()
    scores = evaluate("point", path, registry=registry).scores
    distances = [
        np.linalg.norm(np.load(path.parent / reference) - np.load(path.parent / probe))
        for reference, probe in scores.select("reference", "probe").iter_rows()
    ]
    assert np.corrcoef(scores["point"], distances)[0, 1] == pytest.approx(-1)


def test_each_sample_is_processed_once_across_graphs_folds_and_repeats(
    write_vector_manifest, registry, toys
):
    evaluate("point,normalised,both", write_vector_manifest(), registry=registry, repeats=2)
    extractions = {key: count for key, count in toys.call_counts.items() if key[0] == "extract"}
    assert len(extractions) == 2 * 80
    assert set(extractions.values()) == {1}
    assert {count for key, count in toys.call_counts.items() if key[0] == "double"} == {
        2
    }  # a and b


def test_each_trial_is_compared_once(write_vector_manifest, registry, toys):
    evaluate("point,both,fallback", write_vector_manifest(), registry=registry, cost=False)
    assert toys.compared_tags.count("a") == 2 * (40 * 39 // 2)


def test_scores_are_independent_of_other_graphs(write_vector_manifest, registry):
    path = write_vector_manifest()
    joint_scores = evaluate("point,both,normalised", path, registry=registry).scores
    single_scores = evaluate("normalised", path, registry=registry).scores
    assert joint_scores["normalised"].equals(single_scores["normalised"])


def test_scores_are_independent_of_worker_count_and_task_size(
    write_vector_manifest, registry, monkeypatch
):
    path = write_vector_manifest()
    serial_scores = evaluate("normalised,both", path, registry=registry, workers=1).scores
    monkeypatch.setattr(comparisons, "COMPARISONS_PER_TASK", 7)
    monkeypatch.setattr(samples, "CAPTURES_PER_TASK", 3)
    parallel_scores = evaluate("normalised,both", path, registry=registry, workers=4).scores
    assert_frame_equal(serial_scores, parallel_scores, check_exact=True)


def test_training_scores_come_from_held_out_subjects(write_vector_manifest, registry):
    system = evaluate("memoriser", write_vector_manifest(), registry=registry).metrics["systems"][
        "memoriser"
    ]
    assert system["training_eer"] > 0.35
    assert system["training_cllr"] == pytest.approx(1, abs=0.05)


def test_score_is_independent_of_other_test_samples_and_labels(write_vector_manifest, registry):
    path = write_vector_manifest()
    all_scores = evaluate("normalised", path, registry=registry).scores
    table = pl.read_csv(path).filter(pl.col("subject") != "s1")
    table.with_columns(pl.col("subject").replace("s3", "s5")).write_csv(path)
    subset_scores = evaluate("normalised", path, registry=registry).scores
    joined = subset_scores.join(all_scores, on=["reference", "probe"])
    assert len(joined) == len(subset_scores)
    assert joined["normalised"].equals(joined["normalised_right"])


def test_selector_computes_only_the_selected_branches(write_vector_manifest, registry, toys):
    path = write_vector_manifest()
    scores = evaluate("selected", path, registry=registry, cost=False).scores
    assert scores["selected"].null_count() == 0
    assert len(toys.compared_tags) == 2 * len(
        scores
    )  # one matcher for each training and each test trial
    assert 0 < toys.compared_tags.count("b") < len(toys.compared_tags)


def test_fallback_compares_only_the_trials_that_need_it(write_vector_manifest, registry, toys):
    def drop_one_input(row):
        if row["a"] == "s1_0a.npy":
            row["a"] = ""

    scores = evaluate(
        "fallback", write_vector_manifest(edit=drop_one_input), registry=registry, cost=False
    ).scores
    assert scores["fallback"].null_count() == 0
    # The 39 test trials that lack a, and all training trials, to calibrate the pattern without a.
    assert toys.compared_tags.count("b") == 39 + 40 * 39 // 2


def test_templates_may_vary_in_length_and_come_from_two_images(write_vector_manifest, registry):
    systems = evaluate("ragged,point", write_vector_manifest(), registry=registry).metrics[
        "systems"
    ]
    assert systems["ragged"]["eer"] < systems["point"]["eer"]


def test_unreadable_file_is_reported_and_its_trials_are_counted(write_vector_manifest, registry):
    path = write_vector_manifest()
    (path.parent / "s1_0a.npy").write_bytes((path.parent / "s1_0a.npy").read_bytes()[:140])
    result = evaluate("point", path, registry=registry)
    system = result.metrics["systems"]["point"]
    assert len(result.scores) == 780
    assert result.scores["point"].null_count() == 39
    (failure,) = system["failures"]
    assert failure["reason"] == "unreadable"
    assert "s1_0a.npy" in failure["detail"]
    assert system["failure_to_acquire"] == {"rate": 1 / 40, "count": 1, "samples": 40}
    assert system["counts"]["genuine_failed"] == 3
    assert system["counts"]["false_rejections"] == system["counts"]["false_non_matches"] + 3


def test_trial_without_inputs_has_no_score_despite_imputation(write_vector_manifest, registry):
    def drop_one_capture(row):
        if row["a"] == "s1_0a.npy":
            row["a"] = row["b"] = ""

    scores = evaluate(
        "zero-imputing", write_vector_manifest(edit=drop_one_capture), registry=registry
    ).scores
    assert scores["zero-imputing"].null_count() == 39


def test_each_missing_input_pattern_is_calibrated_separately(write_vector_manifest, registry):
    def drop_b_from_test_split(row):
        if row["split"] == "test":
            row["b"] = ""

    scores = evaluate(
        "point,both,zero-imputing",
        write_vector_manifest(edit=drop_b_from_test_split),
        registry=registry,
    ).scores
    np.testing.assert_allclose(scores["zero-imputing"], scores["point"], atol=1e-6)
    assert np.corrcoef(scores["both"], scores["point"])[0, 1] == pytest.approx(1)


def test_uncalibrated_pattern_gives_no_score(write_vector_manifest, registry):
    path = write_vector_manifest()
    np.save(path.parent / "s1_0a.npy", np.array([0, 0, 0, 0, 1, 2, 3, 4.0]))
    assert evaluate("halves", path, registry=registry).scores["halves"].null_count() == 39
    np.save(path.parent / "s0_0a.npy", np.array([0, 0, 0, 0, 4, 3, 2, 1.0]))  # seen in training
    assert evaluate("halves", path, registry=registry).scores["halves"].null_count() == 0


def test_scores_are_calibrated_and_thresholds_hold_on_new_subjects(write_vector_manifest, registry):
    result = evaluate("both", write_vector_manifest(subjects=80, noise=0.9), registry=registry)
    system = result.metrics["systems"]["both"]
    assert 0.002 < system["at_fmr"]["0.01"]["trained"]["fmr"] < 0.01
    impostor_llrs = result.scores.filter(genuine=0)["both"].to_numpy()
    assert np.exp(impostor_llrs).mean() == pytest.approx(1, abs=0.4)  # as for any likelihood ratio


@pytest.mark.parametrize(("fault", "message"), [("write", "read-only"), ("type", "not Sample")])
def test_contract_violation_names_the_component(write_vector_manifest, registry, fault, message):
    with pytest.raises(PluginError, match=f"node 'doubled'.*doubler.*npy.*{message}"):
        evaluate(
            "point", write_vector_manifest(), registry=registry, settings={"doubled.fault": fault}
        )


def test_rejects_too_few_training_subjects(write_vector_manifest, registry):
    with pytest.raises(TrainingError, match=r"at least 4 subjects.*has 3"):
        evaluate("point", write_vector_manifest(subjects=6), registry=registry)


@pytest.mark.parametrize("graph", ["point", "memoriser", "normalised", "both"])
def test_error_names_a_file_when_all_are_unreadable(write_vector_manifest, registry, graph):
    def point_to_missing_files(row):
        row["a"] = row["b"] = f"elsewhere/{row['a']}"

    with pytest.raises(TrainingError, match=r"unreadable.*elsewhere.s\d+_\da.npy"):
        evaluate(graph, write_vector_manifest(edit=point_to_missing_files), registry=registry)


def test_rejects_a_graph_without_a_score_output(write_vector_manifest):
    with pytest.raises(InputError, match="gives no score"):
        evaluate("visible-texture", write_vector_manifest())
