"""`multibio fuse` and `multibio metrics`."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

RULES = "auto,sequential,dsm,dempster-shafer,sum,product,min,max,svm,plr,logistic"


@pytest.fixture
def score_files(tmp_path):
    """Two score matrices and train.txt. One id is a formula, and one file name has an HTML tag."""
    rng = np.random.default_rng(0)
    subjects = ["=cmd", *(f"s{index}" for index in range(39))]
    file_names = ["face.csv", "<b>iris.csv"]
    for file_name in file_names:
        matrix = pl.DataFrame(rng.normal(size=(40, 40)) + 2.5 * np.eye(40), subjects)
        matrix.insert_column(0, pl.Series("", subjects)).write_csv(tmp_path / file_name)
    (tmp_path / "train.txt").write_text("\r\n".join(subjects[1::2]))
    return file_names


def test_fuse_compares_every_rule_and_escapes_its_output(run_cli, score_files):
    options = ["--rule", RULES, "--train-subjects=train.txt", "--out=out"]
    assert "auto: " in run_cli("fuse", *score_files, *options).out
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert max(system["eer"] for system in metrics["systems"].values()) < 0.2
    assert len(metrics["comparisons"]) == 13 * 12 // 2
    assert pl.read_csv("out/scores.csv").columns[5:] == RULES.split(",")
    report = Path("out/report.html").read_text()
    assert "Decision boundaries" in report
    assert "<b>iris" not in report
    assert "\n=cmd" not in Path("out/scores.csv").read_text()


def test_saved_rules_apply_to_scores_that_metrics_reads(run_cli, score_files):
    output = run_cli("fuse", *score_files, "--save=rules", "--out=out", "--no-report")
    assert "Cross-validated" in output.out
    assert "1,600 of 1,600" in run_cli("fuse", *score_files, "--model=rules", "--out=applied").out
    systems = json.loads(run_cli("metrics", "applied/scores.csv", "--json").out)["systems"]
    assert systems["auto"]["eer"] < 0.1


def test_metrics_writes_report(run_cli, score_files):
    run_cli("metrics", *score_files, "--out=out")
    assert Path("out/report.html").exists()


def test_metrics_rejects_figures_without_output_directory(run_cli, score_files):
    output = run_cli("metrics", *score_files, "--figures=pdf", status=2)
    assert "--figures needs --out" in output.err


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--rule=sun", "did you mean 'sum'"),
        ("--distance=fase", "did you mean 'face'"),
        ("--train-subjects=gone.txt", "gone.txt: No such file"),
        ("--save=train.txt", "may be your own work"),
        ("--model=train.txt", "not a multibio model"),
        ("--set=auto.colour=1", "unknown parameter"),
        ("--fmr=5", "between 0 and 1"),
        ("--model=rules --rule=sum --by=site", "--rule, --by cannot be used with --model"),
        ("--model=rules --fmr=0.1 --fmr=0.01", "give one --fmr, not 2"),
        ("--a-dcf=0.9,0.1", "or six numbers"),
        ("--cohort", "--cohort cannot be used without --model"),
    ],
)
def test_fuse_rejects_bad_input(run_cli, score_files, options, expected_message):
    output = run_cli("fuse", *score_files, *options.split(), "--out=out", status=2)
    assert expected_message in output.err


def test_detectors_are_measured_fused_and_applied_without_a_matcher(run_cli):
    rng = np.random.default_rng(0)
    is_attack = np.arange(400) % 2
    first, second = rng.normal(size=(2, 400)) + 3 * is_attack
    labels = np.where(is_attack, "spoof", "bonafide")
    pl.DataFrame({"label": labels, "a": first, "quality_b": -second}).write_csv("pad.csv")
    metrics = json.loads(run_cli("metrics", "pad.csv", "--countermeasure=a", "--json").out)
    assert metrics["countermeasure"]["higher_is"] == "attack"
    detectors = ["--countermeasure=a", "--countermeasure=quality_b"]
    output = run_cli("fuse", "pad.csv", *detectors, "--rule=sum", "--save=pad.model", "--out=out")
    for text in (output.out, Path("out/report.html").read_text()):
        assert "Pooled APCER 5%" in text
        assert "FMR" not in re.sub(r'src="[^"]*"', "", text)
    assert "means bona fide" in run_cli("fuse", "pad.csv", "--model=pad.model", "--out=new").out


def test_fuse_combines_qualities_attacks_groups_sweeps_and_figures(run_cli):
    rng = np.random.default_rng(0)
    labels = np.repeat(["target", "nontarget", "spoof"], 300)
    columns = {
        "label": labels,
        "site": rng.choice(["n", "s"], 900),
        "q": rng.random(900),
        "a": rng.normal(size=900) + 3 * (labels != "nontarget"),
        "b": rng.normal(size=900) + 2 * (labels != "nontarget"),
        "pad": rng.normal(size=900) + 5 * (labels != "spoof"),
    }
    pl.DataFrame(columns).write_csv("scores.csv")
    command = [
        "fuse",
        "scores.csv",
        "--rule=logistic",
        "--quality=a=q",
        "--countermeasure=pad",
        "--by=site",
        "--ablation",
        "--sweep=logistic.ridge=0.01,1",
        "--figures=svg",
        "--out=out",
    ]
    output = run_cli(*command)
    for expected_text in ("IAPMR", "APCER", "by site", "chosen in", "source adds"):
        assert expected_text in output.out
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert metrics["provenance"]["command"] == ["multibio", *command]
    assert Path("out/figures/attacks.tex").exists()
