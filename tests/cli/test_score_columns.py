"""The output lists the columns of a score file that are used, and those that are excluded."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from multibio.datasets.scores import streaming

REASON_BY_EXCLUDED_COLUMN = {
    "face_id": "named like metadata",
    "index": "named like metadata",
    "TEMPLATE_ID1": "named like metadata",
    "time": "named like metadata",
    "face_quality": "named like a quality",
    "comment": "not numeric",
    "label": "'genuine' is the label",
    "version": "never varies",
}
SOURCE_COLUMNS = ["face", "quality-weighted"]


@pytest.fixture
def score_table(tmp_path):
    """The content of scores.csv."""
    rng = np.random.default_rng(0)
    reference, probe = np.indices((30, 30)).reshape(2, -1)
    genuine = reference == probe
    columns = {
        "reference": reference,
        "probe": probe,
        "genuine": genuine,
        "reference_subject": reference,
        "probe_subject": probe,
    }
    for name in [*SOURCE_COLUMNS, *REASON_BY_EXCLUDED_COLUMN]:
        columns[name] = rng.normal(size=len(genuine)) + 3 * genuine
    table = pl.DataFrame(columns).with_columns(comment=pl.lit("ok"), label="genuine", version=2)
    table.write_csv(tmp_path / "scores.csv")
    return table


def get_reasons(metrics, key):
    return {column["name"]: column["reason"] for column in metrics["columns"][key]}


@pytest.mark.parametrize(
    ("command", "is_streamed"), [("metrics", False), ("metrics", True), ("fuse --rule=sum", False)]
)
def test_lists_every_column_with_its_reason(
    run_cli, score_table, monkeypatch, command, is_streamed
):
    if is_streamed:
        monkeypatch.setattr(streaming, "MIN_STREAMED_BYTES", 0)
    output = run_cli(*command.split(), "scores.csv", "--out=out")
    metrics = json.loads(Path("out/metrics.json").read_text())
    used_reasons = get_reasons(metrics, "used")
    excluded_reasons = get_reasons(metrics, "left_out")
    assert sorted([*used_reasons, *excluded_reasons]) == sorted(score_table.columns)
    assert [name for name, reason in used_reasons.items() if reason == "source"] == SOURCE_COLUMNS
    for name, expected_reason in REASON_BY_EXCLUDED_COLUMN.items():
        assert excluded_reasons[name].startswith(expected_reason)
    for text in (output.out, Path("out/report.html").read_text()):
        assert "face, quality-weighted (source)" in text
        assert "face_id, index, TEMPLATE_ID1, time (named like metadata" in text


def test_lists_selected_and_mapped_columns(run_cli, score_table):
    options = ["--column=face,face_id", "--rule=sum", "--save=rules", "--json", "--no-report"]
    metrics = json.loads(run_cli("fuse", "scores.csv", *options, "--out=out").out)
    assert get_reasons(metrics, "used")["face_id"] == "source"
    assert get_reasons(metrics, "left_out")["quality-weighted"] == "not selected by --column"

    renamed_table = score_table.select("face", "quality-weighted", voice="face_id")
    renamed_table.with_row_index("").write_csv("renamed.csv")
    command = ["fuse", "renamed.csv", "--model=rules", "--out=applied"]
    output = run_cli(*command, status=2)
    assert "'voice' do not match the trained sources 'face', 'face_id'" in output.err
    output = run_cli(*command, "--map=face_id=voice")
    assert "voice (the model's input face_id)" in output.out
    assert "column 1 (no header); quality-weighted (not an input of the model)" in output.out


def test_lists_mapped_training_columns(run_cli, score_table):
    score_table.select("genuine", dev="index", other="time").write_csv("dev.csv")
    command = ["metrics", "scores.csv", "--column=face", "--map=dev=face"]
    output = run_cli(*command, "--train=dev.csv")
    assert "dev (training scores of face)" in output.out
    assert "other (not a source of the test scores)" in output.out
    assert "--train or --model" in run_cli(*command, status=2).err
