"""Pretrained models that plugins ship, and evaluation without training."""

import os
import shutil
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageFilter
from safetensors.numpy import load
from skimage import data as photographs

import multibio

MODEL_NAMES = ["face-deep", "fingerprint", "iris", "multimodal-deep"]
requires_weights = pytest.mark.skipif(
    not os.environ.get("MULTIBIO_WEIGHTS"), reason="MULTIBIO_WEIGHTS is not set"
)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_loads_by_name_and_contains_no_biometric_data(name):
    model = multibio.Model.load(name)
    assert model.fmr == 0.001
    assert not any(any(node.cohorts) for node in model.policy.nodes)
    matchers = model.policy.output.matchers
    assert {node.method for node in matchers if node.component.fitted} <= {"sface"}
    assert all(len(tensor) <= 32 for tensor in load(model.content).values() if tensor.ndim > 1)


@requires_weights
def test_face_model_decides_photographs_without_training():
    model, astronaut = multibio.Model.load("face-deep"), photographs.astronaut()
    rotated_decision = model.verify(astronaut, np.rot90(astronaut[:300, 60:400]))
    assert rotated_decision
    assert "upright" in rotated_decision.evidence["remarks"][0]
    impostor = Image.open(get_sample_data("grace_hopper.jpg"))
    assert model.verify(astronaut, impostor).decision == "reject"
    assert model.verify(photographs.coffee(), photographs.coffee()).decision == "none"


@pytest.mark.parametrize("name", multibio.Registry().models)
def test_train_builds_the_graph_of_the_ready_made_model(name):
    model = multibio.Model.load(name)
    assert model.policy.output.spec_hash == multibio.Registry().graph(name).output.spec_hash


@requires_weights
@pytest.mark.parametrize("width", [512, 160])
def test_face_model_decides_blurred_and_small_faces(width):
    def degrade_image(image):
        blurred = image.filter(ImageFilter.GaussianBlur(1.5))
        return blurred.resize((width, width * image.height // image.width))

    model = multibio.Model.load("face-deep")
    astronaut = Image.fromarray(photographs.astronaut())
    reference = degrade_image(astronaut)
    genuine = degrade_image(astronaut.rotate(10))
    impostor = degrade_image(Image.open(get_sample_data("grace_hopper.jpg")))
    assert model.verify(reference, genuine).decision == "accept"
    assert model.verify(reference, impostor).decision == "reject"


def test_evaluate_uses_a_plugins_model_without_training(model_path, population, tmp_path, toys):
    shutil.copy(model_path, tmp_path / "shipped.model")
    (tmp_path / "model_plugin.py").write_text(
        "from pathlib import Path\nfrom multibio import hookimpl\n@hookimpl\n"
        "def multibio_models():\n    return {'door': Path(__file__).with_name('shipped.model')}\n"
    )
    registry = multibio.Registry([], [toys.__file__, tmp_path / "model_plugin.py"])
    model, manifest = multibio.Model.load("door", registry), population.write_manifest("new", 6, 2)
    result = multibio.evaluate("door", manifest, pretrained=True, registry=registry)
    assert len(result.scores) == 12 * 11 / 2
    captures = (
        {name: tmp_path / f"new-0-{sample}{name}.npy" for name in "ab"} for sample in (0, 1)
    )
    assert result.scores["door"][0] == pytest.approx(model.verify(*captures).score)
    result_from_file = multibio.evaluate(str(model_path), manifest, registry=registry)
    assert result_from_file.scores[str(model_path)].equals(result.scores["door"])


def test_worst_of_meets_the_fmr_on_the_worst_sensor(registry):
    """One sensor's vectors lie close together, so its impostors score higher."""
    rng = np.random.default_rng(0)

    def draw_manifest(subject_count):
        spread = np.where(np.arange(subject_count) % 5, 1, 0.5)
        centres = np.repeat(rng.normal(size=(subject_count, 8)) * spread[:, None], 3, 0)
        return pl.DataFrame(
            {
                "subject": np.repeat(np.arange(subject_count), 3).astype(str),
                "group": np.repeat(spread, 3).astype(str),
                "a": centres + 0.3 * rng.normal(size=centres.shape),
            }
        )

    training, test = draw_manifest(200), draw_manifest(200).filter(group="0.5")

    def measure_fmr(**options):
        model = multibio.train("point", training, fmr=0.01, registry=registry, **options)
        templates = [model.template(vector) for vector in test["a"].to_numpy()[::3]]
        return np.mean([bool(model.verify(*pair)) for pair in combinations(templates, 2)])

    assert measure_fmr(worst_of="group") <= 0.015
    assert measure_fmr() > 0.03
