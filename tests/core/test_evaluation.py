"""`evaluate` on a manifest: its metrics and its files."""

import json

import numpy as np
import polars as pl
import pytest

from multibio import Evaluation, InputError, evaluate
from multibio.datasets.tables import read_table


def count_genuine_by_value(metrics_by_value):
    return {value: metrics["counts"]["genuine"] for value, metrics in metrics_by_value.items()}


@pytest.fixture
def result(write_vector_manifest, registry):
    return evaluate("point,both", write_vector_manifest(noise=0.9), registry=registry, by="take")


def test_saved_thresholds_reproduce_saved_counts(result, tmp_path):
    result.save(tmp_path / "out")
    scores = pl.read_csv(tmp_path / "out/scores.csv")
    header = ["reference", "probe", "reference_subject", "probe_subject", "genuine"]
    assert scores.columns == [*header, "point", "both"]
    for name, system in json.loads((tmp_path / "out/metrics.json").read_text())["systems"].items():
        curve_points = system["at_fmr"].values()
        trained_points = [point["trained"] for point in curve_points]
        genuine = scores["genuine"] == 1
        for point in [system, *curve_points, *trained_points]:
            accepted = scores[name] >= point["threshold"]
            assert (accepted & ~genuine).sum() == point["counts"]["false_matches"]
            assert (~accepted & genuine).sum() == point["counts"]["false_rejections"]


def test_unsupported_fmr_is_marked(result):
    system = result.metrics["systems"]["point"]
    assert system["lowest_supported_fmr"] == 3 / 720
    assert [point["supported"] for point in system["at_fmr"].values()] == [True, False, False]


def test_systems_are_compared_with_paired_interval(result):
    (comparison,) = result.metrics["comparisons"]
    assert (comparison["better"], comparison["worse"]) == ("both", "point")
    assert comparison["interval"][0] < comparison["eer_difference"] < comparison["interval"][1]


def test_trial_without_roles_counts_under_both_covariate_values(result):
    takes = result.metrics["systems"]["point"]["by"]["take"]
    assert count_genuine_by_value(takes) == dict.fromkeys("0123", 30)


def test_trial_with_roles_counts_under_probe_covariate_value(write_vector_manifest, registry):
    path = write_vector_manifest(
        edit=lambda row: row.update(role="reference" if row["take"] == "0" else "probe")
    )
    system = evaluate("point", path, registry=registry, by="take").metrics["systems"]["point"]
    assert count_genuine_by_value(system["by"]["take"]) == dict.fromkeys("123", 10)
    assert system["cmc"]["probes"] == 30


def test_repeats_have_own_subjects_and_thresholds(write_vector_manifest, registry):
    result = evaluate("point", write_vector_manifest(), registry=registry, repeats=3)
    subjects_by_repeat = result.scores.group_by("repeat").agg(
        pl.col("probe_subject").unique().sort()
    )
    assert subjects_by_repeat["probe_subject"].n_unique() == 3
    system = result.metrics["systems"]["point"]
    runs = system["repeats"]["runs"]
    assert len({run["threshold"] for run in runs}) == 3
    assert system["repeats"]["eer_mean"] == pytest.approx(np.mean([run["eer"] for run in runs]))
    assert system["counts"]["false_matches"] == sum(run["counts"]["false_matches"] for run in runs)
    assert system["lowest_supported_fmr"] == pytest.approx(3 / 720)


def test_train_per_subject_notes_subject_overlap(write_vector_manifest, registry):
    metrics = evaluate(
        "point", write_vector_manifest(), registry=registry, train_per_subject=2
    ).metrics
    assert metrics["protocol"]["training"] == {"samples": 40, "subjects": 20}
    assert "too small" in metrics["notes"][0]
    assert "20 subjects are in both" in metrics["notes"][1]


def test_input_can_be_bound_to_another_column(write_vector_manifest, registry):
    path = write_vector_manifest()
    first, second = (
        evaluate("point", path, registry=registry, columns=columns).scores["point"]
        for columns in ({}, {"a": "b"})
    )
    assert not first.equals(second)
    with pytest.raises(InputError, match="--map visible=COLUMN"):
        evaluate("lbp", path)


def test_subject_ids_are_escaped_and_read_back(write_vector_manifest, registry, tmp_path):
    names = {"s1": "=1+1", "s3": "010", "s5": "10", "s7": "NA", "s9": "no", "s11": "-2"}
    path = write_vector_manifest(
        edit=lambda row: row.update(subject=names.get(row["subject"], row["subject"]))
    )
    evaluate("point", path, registry=registry).save(tmp_path / "out")
    assert ",=" not in (tmp_path / "out/scores.csv").read_text()
    subjects = set(read_table(tmp_path / "out/scores.csv")["probe_subject"])
    assert len(subjects) == 10
    assert subjects > set(names.values())


def test_save_replaces_only_files_of_earlier_run(result, tmp_path, monkeypatch):
    monkeypatch.setattr(Evaluation, "report", lambda _: "old")  # plots are slow to draw
    output_directory = tmp_path / "out"
    result.save(output_directory, report=True)
    assert (output_directory / "report.html").exists()
    result.save(output_directory, "parquet")
    assert sorted(path.name for path in output_directory.iterdir()) == [
        "metrics.json",
        "scores.parquet",
    ]
    assert pl.read_parquet(output_directory / "scores.parquet").equals(result.scores)
    (output_directory / "scores.csv").write_text("mine")
    with pytest.raises(InputError, match=r"scores\.csv: it exists"):
        result.save(output_directory)
    assert (output_directory / "scores.csv").read_text() == "mine"


def test_save_rejects_report_text(result, tmp_path):
    with pytest.raises(InputError, match="`report` must be True or False"):
        result.save(tmp_path / "out", report="<html>")


@pytest.mark.parametrize("has_training", [True, False])
def test_no_decision_counts_trials_without_evidence(write_vector_manifest, tmp_path, has_training):
    manifest = pl.read_csv(write_vector_manifest())
    manifest = manifest if has_training else manifest.filter(split="test")
    manifest.write_csv(tmp_path / "subset.csv")
    (tmp_path / "s1_0a.npy").unlink()
    result = evaluate("embedding", tmp_path / "subset.csv", columns={"embedding": "a"}, fmrs=[0.1])
    point = result.metrics["systems"]["embedding"]["at_fmr"]["0.1"]["trained"]
    assert point["no_decision"] == {"genuine": 3 / 60, "impostor": 36 / 720}
