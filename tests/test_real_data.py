"""Accuracy with default settings, on the data that MULTIBIO_DATA names."""

import os

import numpy as np
import polars as pl
import pytest

from multibio import Gallery, Manifest, evaluate, fuse, train
from speedups import memoize_face_detection


@pytest.fixture(scope="module", autouse=True)
def memoized_detection():
    """chimeric.csv repeats its thermal images, and has the visible ones of yaleb.csv."""
    with memoize_face_detection():
        yield


@pytest.mark.usefixtures("without_guards")
@pytest.mark.parametrize(
    ("manifest", "trials", "limits"),
    [
        ("orl.csv", (900, 19_000), {"face": 0.10}),
        ("yaleb.csv", (1_379, 28_959), {"face": 0.02}),
        ("puj.csv", (256, 6_884), {"thermal-lbp": 0.035}),
        ("chimeric.csv", (490, 10_290), {"integrated": 0.015, "multispectral": 0.004}),
    ],
)
def test_equal_error_rates_meet_limits(data, manifest, trials, limits):
    metrics = evaluate(list(limits), data / manifest).metrics
    assert (metrics["protocol"]["genuine"], metrics["protocol"]["impostor"]) == trials
    for name, limit in limits.items():
        assert metrics["systems"][name]["eer"] <= limit, name


def test_bssr1_fusion_meets_limits(data):
    limits = {"auto": 0.988, "sequential": 0.988, "plr": 0.988, "dsm": 0.98}
    subjects = data / "bssr1/train-subjects.txt"
    result = fuse(sorted(data.glob("bssr1/*.csv")), limits, train_subjects=subjects)
    assert len(result.scores) == 258 + 66_306
    for name, system in result.metrics["systems"].items():
        assert system["at_fmr"]["0.0001"]["gar"] >= limits[name], name
        assert 0.0001 <= system["at_fmr"]["0.001"]["trained"]["fmr"] <= 0.001, name


def test_non_enrolled_subjects_are_rarely_identified(data, tmp_path):
    manifest = Manifest.read(data / "orl.csv")
    gallery = Gallery(tmp_path / "people.db", train("face", manifest, fmr=0.01))
    test = manifest.table.filter(split="test")
    is_enrolled = test["subject"].is_in(test["subject"].unique().sort()[::2].to_list())
    gallery.enroll_all(Manifest(test.filter(is_enrolled), data, "enrolled"))
    is_identified = [
        bool(gallery.identify(data / file)) for file in test.filter(~is_enrolled)["visible"]
    ]
    assert np.mean(is_identified) <= 0.02


@pytest.mark.skipif(not os.environ.get("MULTIBIO_WEIGHTS"), reason="MULTIBIO_WEIGHTS is not set")
def test_ready_made_face_model_meets_fmr_within_demographic_groups(data):
    table = Manifest.read(data / "london.csv").table.drop("split")
    table = table.with_columns(group=pl.col("gender") + pl.col("ethnicity"))
    metrics = evaluate("face-deep", Manifest(table, data, "london"), pretrained=True).metrics
    rates = metrics["systems"]["face-deep"]["at_fmr"]["0.001"]["trained"]
    assert metrics["protocol"]["impostor"] > 4000
    assert rates["fmr"] <= 0.002
    assert rates["gar"] == 1
