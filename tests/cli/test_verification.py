"""The commands that train a model, decide with it, and manage a gallery."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data as photographs

import multibio
from multibio_synthetic import fingers

pytestmark = pytest.mark.artefact_regressions

TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def model_by_graph(synthetic_manifest, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    paths = {graph: directory / f"{graph}.model" for graph in ("integrated", "multispectral")}
    for graph, path in paths.items():
        multibio.train(graph, synthetic_manifest, fmr=0.1).save(path)
    return paths


@pytest.fixture
def format_capture(synthetic_manifest):
    """Formats the options that pass one synthetic capture. A keyword replaces or omits a file."""

    def format_options(option, subject, sample, **replaced_files):
        file_name = f"synthetic-{subject:02}-{sample}.png"
        files = {
            name: synthetic_manifest.parent / name / file_name for name in ("visible", "thermal")
        }
        files |= replaced_files
        return [f"{option}={name}={path}" for name, path in files.items() if path]

    return format_options


def test_train_reports_default_fmr_and_rejects_unsupported_fmr(run_cli, write_vector_manifest):
    command = ["train", "both", write_vector_manifest(), "--out=model"]
    command += ["--plugin", TESTS / "toys.py", "--registry", TESTS / "toys.yaml"]
    assert "FMR of 1%.\n" in run_cli(*command).out
    assert "--fmr 0.0042" in run_cli(*command, "--fmr=1e-3", status=2).err


def test_verify_accepts_rejects_and_traces(run_cli, model_by_graph, format_capture):
    command = ["verify", model_by_graph["integrated"], *format_capture("--reference", 3, 1)]
    output = run_cli(*command, *format_capture("--probe", 3, 3), "--json", "--trace=trace")
    decision = json.loads(output.out)
    assert decision["decision"] == "accept"
    assert decision["fmr"] == 0.1
    assert decision["score"] > decision["threshold"]
    assert "conflict" in decision["evidence"]["details"]["score.belief"]
    for name in ("overview", "probe-pair.aligned", "probe-fused-weights"):
        assert Path(f"trace/{name}.png").exists()
    assert "Reject" in run_cli(*command, *format_capture("--probe", 4, 1), status=1).out


@pytest.mark.parametrize("content", ["black", "noise", "brick"])
@pytest.mark.parametrize(
    ("graph", "expected_impostor_status"), [("integrated", 3), ("multispectral", 1)]
)
def test_faceless_image_never_matches_itself(
    run_cli, model_by_graph, format_capture, content, graph, expected_impostor_status
):
    noise = np.random.default_rng(0).integers(256, size=(128, 96), dtype=np.uint8)
    pixels = {"black": np.zeros_like(noise), "noise": noise, "brick": photographs.brick()}[content]
    Image.fromarray(pixels).save("faceless.png")
    command = ["verify", model_by_graph[graph]]

    reference = format_capture("--reference", 3, 1, visible="faceless.png", thermal="faceless.png")
    probe = format_capture("--probe", 3, 1, visible="faceless.png", thermal="faceless.png")
    assert "No decision" in run_cli(*command, *reference, *probe, "--trace=trace", status=3).out

    # A broken thermal camera gives the same image for every subject.
    reference = format_capture("--reference", 3, 1, thermal="faceless.png")
    probe = format_capture("--probe", 4, 1, thermal="faceless.png")
    assert "thermal" in run_cli(*command, *reference, *probe, status=expected_impostor_status).out


def test_enroll_identify_list_and_remove(run_cli, model_by_graph, format_capture):
    options = [model_by_graph["multispectral"], "--gallery=gallery"]
    for subject, subject_id in [(3, "ann"), (4, "bo"), (5, "010")]:
        sample = format_capture("--sample", subject, 1)
        run_cli("enroll", *options, "--subject", subject_id, *sample)
    assert "010" in run_cli("gallery", "list", "gallery").out

    probe = format_capture("--probe", 3, 1)
    assert json.loads(run_cli("identify", *options, *probe, "--json").out)["subject"] == "ann"
    run_cli("verify", *options, "--subject=ann", *probe)
    output = run_cli("verify", *options, "--subject=10", *probe, status=2)
    assert "nobody is enrolled as '10'" in output.err
    other_model = model_by_graph["integrated"]
    output = run_cli("identify", other_model, "--gallery=gallery", *probe, status=2)
    assert "multibio gallery migrate" in output.err

    run_cli("gallery", "remove", "gallery", "ann")
    assert "Nobody is identified" in run_cli("identify", *options, *probe, status=1).out
    assert "ids from the log" in run_cli("gallery", "remove", "gallery", "ann", "--forget").out
    assert "ann" not in run_cli("gallery", "log", "gallery").out


def test_enroll_rejects_and_escapes_control_character_in_id(
    run_cli, model_by_graph, format_capture
):
    options = ["--gallery=gallery", "--subject", "bo\x1b[2J", *format_capture("--sample", 4, 1)]
    output = run_cli("enroll", model_by_graph["multispectral"], *options, status=2)
    assert "U+001B" in output.err
    assert "\x1b" not in output.err


@pytest.mark.parametrize("subcommand", ["list", "log"])
def test_escapes_control_characters_in_ids_of_format_2_gallery(run_cli, subcommand):
    shutil.copy(TESTS / "files/encrypted-format-2.gallery", "gallery")
    Path("key").write_text("a" * 32)
    output = run_cli("gallery", subcommand, "gallery", "--key-file=key")
    assert "\\x00" in output.out
    assert "\0" not in output.out


def test_verify_takes_fmr_and_required_inputs(run_cli, model_by_graph, format_capture):
    command = ["verify", model_by_graph["multispectral"], *format_capture("--reference", 8, 1)]
    command += format_capture("--probe", 8, 3, thermal=None)
    assert json.loads(run_cli(*command, "--fmr=0.3", "--json").out)["fmr"] == 0.3
    assert "'thermal' is required" in run_cli(*command, "--require=thermal", status=3).out


def test_closed_pipe_keeps_exit_status_of_accept(model_by_graph, format_capture):
    executable = Path(sys.executable).with_name("multibio")
    command = [executable, "verify", model_by_graph["multispectral"]]
    command += [*format_capture("--reference", 3, 1), *format_capture("--probe", 3, 3)]
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    result = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE)
    os.close(write_descriptor)
    assert (result.returncode, result.stderr) == (0, b"")


def test_reconciler_gives_no_decision_on_two_blank_images(
    run_cli, synthetic_manifest, without_guards
):
    Image.new("L", (96, 128)).save("blank.png")
    run_cli("train", "reconciler", synthetic_manifest, "--fmr=0.1", "--out=model")
    run_cli("verify", "model", "--reference=blank.png", "--probe=blank.png", status=3)


def test_encrypted_gallery_stores_its_model_and_log(run_cli, model_by_graph, format_capture):
    Path("key").write_text("0123456789abcdef0123456789abcdef\n")
    options = ["--gallery=gallery", "--key-file=key"]
    sample = format_capture("--sample", 3, 1)
    run_cli("enroll", model_by_graph["multispectral"], *options, "--subject=ann", *sample)
    assert "it matches 'ann'" in run_cli("enroll", *options, "--subject=bo", *sample, status=3).err
    run_cli("enroll", *options, "--subject=bo", *sample, "--force")
    run_cli("gallery", "remove", "gallery", "bo", "--key-file=key")
    assert "ann" in run_cli("identify", *options, *format_capture("--probe", 3, 3)).out

    assert "give its --key-file" in run_cli("gallery", "log", "gallery", status=2).err
    output = run_cli("gallery", "log", "gallery", "--key-file=key", "--json")
    actions = [entry["action"] for entry in json.loads(output.out)["log"]]
    assert actions == ["enrolled", "enrolled by force", "removed"]


def test_bulk_enrolment_exits_with_status_3_if_most_rows_fail(
    run_cli, model_by_graph, synthetic_manifest
):
    image_path = synthetic_manifest.parent / "visible/synthetic-03-1.png"
    Path("manifest.csv").write_text(f"subject,visible\na,{image_path}\nb,no.png\nc,nor.png")
    options = ["--gallery=gallery", "--manifest=manifest.csv"]
    output = run_cli("enroll", model_by_graph["multispectral"], *options, status=3)
    assert "1 sample(s) enrolled, 2 sample(s) failed" in output.out


def test_ready_made_model_verifies_fingerprints(run_cli):
    rng = np.random.default_rng(1)
    genuine_finger = fingers.generate_finger(rng)
    impostor_finger = fingers.generate_finger(rng)
    multibio.write_image("reference.png", fingers.render_fingerprint(genuine_finger, rng))
    multibio.write_image("genuine.png", fingers.render_fingerprint(genuine_finger, rng))
    multibio.write_image("impostor.png", fingers.render_fingerprint(impostor_finger, rng))
    command = ["verify", "fingerprint", "--reference=reference.png"]
    assert json.loads(run_cli(*command, "--probe=genuine.png", "--json").out)["fmr"] == 0.001
    run_cli(*command, "--probe=impostor.png", status=1)
