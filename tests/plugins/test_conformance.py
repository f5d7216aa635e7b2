"""Every built-in component passes every conformance check, on the demos' data."""

import os
from contextlib import suppress
from itertools import chain
from unittest import SkipTest

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image

from multibio import Registry, conformance_checks
from multibio.conformance.example_samples import CAPTURES_PER_SUBJECT, SUBJECT_COUNT
from multibio_deep import sessions
from speedups import MEMOIZED_COMPONENTS, memoize_components, shrink_demos

COMPONENT_NAMES = sorted(set(chain(*Registry().components.values())))
COMPONENTS_WITH_WEIGHTS = {
    "yunet",
    "dlib-chip",
    "arcface-crop",
    "grey-crop",
    "box-crop",
    "photo-quality",
    "detection-confidence",
    "dlib-resnet",
    "sface",
}
BOX_CROP_GRAPH = """
graphs:
  square:
    inputs: [visible]
    nodes:
      face: {preprocessor: yunet, from: visible}
      crop: {preprocessor: box-crop, from: [visible, face]}
    output: crop
"""
UNSKIPPABLE_CHECKS = {"outputs", "determinism", "save-and-load", "batch", "inputs-unchanged"}


@pytest.fixture(scope="module")
def built_in_registry():
    """Its demos generate no more samples than the checks use."""
    with shrink_demos(SUBJECT_COUNT, CAPTURES_PER_SUBJECT):
        yield Registry()


def write_flatten_network(directory):
    """Write a network whose embedding is its flattened input."""
    pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, [1, 1, 16, 12])
    vector = helper.make_tensor_value_info("vector", TensorProto.FLOAT, [1, 192])
    node = helper.make_node("Flatten", ["pixels"], ["vector"])
    graph = helper.make_graph([node], "flatten", [pixels], [vector])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, directory / "flatten.onnx")
    return directory / "flatten.onnx"


def write_crop_manifest(directory):
    """Write inputs for the graph `onnx`. The demos' images would need the face detector."""
    rng = np.random.default_rng(0)
    lines = ["subject,image"]
    for subject, pattern in enumerate(rng.uniform(40, 215, (6, 4, 3))):
        for sample in range(3):
            file_name = f"{subject}-{sample}.png"
            pixels = rng.normal(np.kron(pattern, np.ones((8, 8))), 5).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(directory / file_name)
            lines.append(f"{subject},{file_name}")
    (directory / "crops.csv").write_text("\n".join(lines))
    return directory / "crops.csv"


@pytest.mark.parametrize("name", COMPONENT_NAMES)
def test_built_in_component_conforms(built_in_registry, tmp_path, monkeypatch, request, name):
    if name not in COMPONENTS_WITH_WEIGHTS:
        monkeypatch.setattr(sessions, "get_session", lambda *_: pytest.fail("it ran a network"))
    elif not os.environ.get("MULTIBIO_WEIGHTS"):
        pytest.skip("set MULTIBIO_WEIGHTS to the directory of the networks' weights")
    options = {}
    if name == "onnx":
        options["settings"] = {"model": write_flatten_network(tmp_path)}
        options["samples"] = write_crop_manifest(tmp_path)
    elif name == "limits":
        options["settings"] = {"min": {"minutiae": 10}}
    elif name == "box-crop":
        (tmp_path / "graph.yaml").write_text(BOX_CROP_GRAPH)
        built_in_registry = Registry([tmp_path / "graph.yaml"])
    elif name == "face-artefacts":  # it takes the synthetic thermal faces' patterns for smudges
        options["samples"] = request.getfixturevalue("data") / "orl.csv"

    passed_checks = set()
    with memoize_components(MEMOIZED_COMPONENTS.keys() - {name}):  # never the one under test
        for check in conformance_checks(name, registry=built_in_registry, **options):
            with suppress(SkipTest):
                check()
                passed_checks.add(check.name)
    assert passed_checks >= UNSKIPPABLE_CHECKS
