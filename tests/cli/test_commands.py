"""The commands that evaluate graphs, inspect the registry and prepare data."""

import json
import shutil
from functools import cache
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest

import multibio

ROOT = Path(__file__).parents[2]
TOY_OPTIONS = ["--plugin", ROOT / "tests/toys.py", "--registry", ROOT / "tests/toys.yaml"]


def test_json_option_prints_only_json(run_cli, write_vector_manifest):
    options = ["--out=out", "--json", "--no-report", *TOY_OPTIONS]
    output = run_cli("evaluate", "point,both", write_vector_manifest(), *options)
    assert list(json.loads(output.out)["systems"]) == ["point", "both"]
    assert sorted(path.name for path in Path("out").iterdir()) == ["metrics.json", "scores.csv"]


def test_escapes_manifest_text_in_report_and_terminal(run_cli, write_vector_manifest):
    def insert_markup(row):
        row["take"] = f"<script>{row['take']}\x1b[2J$x^$"
        if row["a"] == "s1_0a.npy":
            row["a"] = "<img src=x>.npy"

    options = ["--out=out", "--by=take", "--repeats=2", *TOY_OPTIONS]
    output = run_cli("evaluate", "point", write_vector_manifest(edit=insert_markup), *options)
    assert "\x1b" not in output.out
    assert "<img src=x>.npy" in output.out
    report = Path("out/report.html").read_text()
    assert "<script" not in report
    assert "<img src=x" not in report
    assert "&lt;script&gt;3" in report


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("evaluate intgrated vectors.csv --out o", "did you mean 'integrated'"),
        ("evaluate lbp nothing.csv --out o", "nothing.csv: No such file"),
        ("evaluate lbp vectors.csv --out o", "no column for the input 'visible'"),
        ("evaluate lbp vectors.csv --out vectors.csv", "not a directory"),
        ("evaluate lbp vectors.csv --out o --map visible=a --by takes", "did you mean 'take'"),
        ("evaluate lbp vectors.csv --out o --set local.radius", "NODE.PARAM=VALUE"),
        ("evaluate lbp vectors.csv --out o --fmr 1", "fraction between 0 and 1"),
        ("evaluate lbp vectors.csv --out o --map visible=a", "cannot show a face"),
        ("register vectors.csv vectors.csv", "vectors.csv: not an image"),
        ("show gabr", "did you mean 'gabor'"),
        ("check integrated --set fused.level=2", "did you mean 'levels'"),
        ("check --registry nothing.yaml", "nothing.yaml: No such file"),
        ("list --plugin nothing.py", "no such plugin file"),
        ("manifest visible=*.png", "has no {subject}"),
        ("verify --reference a.png --probe b.png", "MODEL is required without --gallery"),
        ("verify fingerprint --gallery o --probe b.png", "--gallery with --subject"),
        ("enroll fingerprint --gallery o --sample a.png", "--subject with --sample"),
    ],
)
def test_bad_input_exits_with_status_2_and_its_cause(
    run_cli, write_vector_manifest, command, expected_message
):
    write_vector_manifest()
    assert expected_message in run_cli(*command.split(), status=2).err
    assert not Path("o").exists()


def test_every_listed_name_can_be_shown_and_every_graph_is_valid(run_cli, monkeypatch):
    monkeypatch.setattr(multibio, "Registry", cache(multibio.Registry))  # parse its YAML once
    listing = json.loads(run_cli("list", "--json").out)
    for name in {*listing["graphs"], *chain(*listing["components"].values())}:
        assert name in run_cli("show", name).out
    assert json.loads(run_cli("check", "--json").out)["sound"] == list(listing["graphs"])


def test_show_prints_parameter_docs_and_settings(run_cli):
    description = json.loads(run_cli("show", "gsvm", "--json").out)
    assert description["image_fuser"]["parameters"]["levels"]["doc"]
    assert "levels=2" in run_cli("show", "integrated", "--set", "fused.levels=2").out


def test_check_reports_line_of_unknown_component(run_cli):
    output = run_cli("check", ROOT / "examples/correlation.yaml", status=2)
    assert "correlation.yaml:7" in output.err


def test_check_of_a_file_counts_only_its_graphs(run_cli):
    arguments = [ROOT / "examples/correlation.yaml", "--plugin", ROOT / "examples/correlation.py"]
    assert run_cli("check", *arguments).out == "1 of 1 graphs are valid\n"
    Path("empty.yaml").write_text("graphs: {}")
    assert "empty.yaml: it defines no graph" in run_cli("check", "empty.yaml", status=2).err


def test_list_reports_broken_plugin(run_cli):
    Path("broken.py").write_text("raise RuntimeError('no licence')")
    assert "no licence" in run_cli("list", "--plugin", "broken.py").out


def test_evaluates_example_plugin_on_manifest_from_patterns(
    run_cli, synthetic_manifest, without_guards
):
    pattern = "visible=visible/synthetic-{subject}-{sample}.png"
    run_cli("manifest", pattern, "--root", synthetic_manifest.parent)
    example = ROOT / "examples/correlation"
    options = [f"--plugin={example}.py", f"--registry={example}.yaml", "--no-report", "--json"]
    output = run_cli("evaluate", "lbp-and-correlation", "manifest.csv", "--out=out", *options)
    assert json.loads(output.out)["systems"]["lbp-and-correlation"]["eer"] < 0.3


@pytest.mark.usefixtures("without_guards")
def test_blank_noise_and_truncated_images_get_no_score(run_cli, synthetic_manifest):
    shutil.copytree(synthetic_manifest.parent, "data")
    noise = np.random.default_rng(0).integers(256, size=(128, 96), dtype=np.uint8)
    blank = np.zeros_like(noise)
    for spectrum in ("visible", "thermal"):
        for sample, pixels in enumerate([noise, noise, blank, blank], start=1):
            multibio.write_image(f"data/{spectrum}/synthetic-03-{sample}.png", pixels)
    truncated_path = Path("data/thermal/synthetic-04-1.png")
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])

    graphs = "lbp,thermal-gabor,average-lbp,multispectral"
    output = run_cli(
        "evaluate", graphs, f"data/{synthetic_manifest.name}", "--out=out", "--no-report"
    )
    assert truncated_path.name in output.out
    scores = pl.read_csv("out/scores.csv")
    assert len(scores) == 36 * 35 // 2
    faceless_trials = scores.filter(reference_subject="synthetic-03")
    assert all(faceless_trials[graph].is_null().all() for graph in graphs.split(","))
    visible_only_trials = scores.filter(reference="visible/synthetic-04-1.png")
    assert visible_only_trials["average-lbp"].is_null().all()
    assert visible_only_trials["multispectral"].is_not_null().all()


def test_register_prints_transform_from_fixed_to_moving(run_cli, create_texture):
    moving = (255 * create_texture(shape=(200, 160), blur=5)).astype(np.uint8)
    expected_matrix = cv2.getRotationMatrix2D((80, 100), 4, 1.03)
    expected_matrix[:, 2] += (3, -2)
    fixed = 255 - cv2.warpAffine(
        moving,
        expected_matrix,
        (160, 200),
        flags=cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    multibio.write_image("moving.png", moving)
    multibio.write_image("fixed.png", fixed)

    output = run_cli("register", "moving.png", "fixed.png", "--out=registered.png", "--json")
    matrix = np.array(json.loads(output.out)["matrix"])
    center = [80, 100, 1]
    np.testing.assert_allclose(matrix @ center, expected_matrix @ center, atol=1)
    assert np.abs(multibio.read_image("registered.png") - (255.0 - fixed)).mean() < 4

    output = run_cli("register", "moving.png", "fixed.png", "--out=fixed.png", status=2)
    assert "must not be one of the input images" in output.err


def test_register_reports_failure_on_noise(run_cli):
    noise = np.random.default_rng(0).integers(256, size=(99, 99), dtype=np.uint8)
    multibio.write_image("noise.png", noise)
    output = run_cli("register", "noise.png", "noise.png", "--out=out.png", "--json", status=3)
    assert json.loads(output.out)["matrix"] is None
    assert not Path("out.png").exists()
