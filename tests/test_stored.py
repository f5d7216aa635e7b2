"""Files of every released format must open in every later release. Never rewrite one.

Each directory of stored/ is named for a format version. Its files come from synthetic data.
"""

import json
import shutil
from pathlib import Path

import cv2
import pytest

from multibio import Gallery, Model, Sample, apply_fusion, read_image
from multibio_face.cropper import PRECROPPED_METHOD

STORED = Path(__file__).with_name("stored")
parametrize_formats = pytest.mark.parametrize(
    "directory", sorted(STORED.iterdir()), ids=lambda path: path.name
)


@parametrize_formats
def test_stored_model_and_gallery_identify_and_enrol(directory, tmp_path):
    expected = json.loads((directory / "expected.json").read_text())["verification"]
    gallery_path = shutil.copy(directory / "people.gallery", tmp_path)
    gallery = Gallery(gallery_path, Model.load(directory / "faces.model"))
    assert gallery.subjects() == expected["subjects"]
    identification = gallery.identify(directory / "probe.png")
    assert identification.subject == expected["subject"]
    tolerance = 0.2 if cv2.__version__ >= "5" else 0.5  # OpenCV 4 rounds its warps more coarsely
    assert identification.candidates == [
        pytest.approx(candidate, abs=tolerance) for candidate in expected["candidates"]
    ]
    assert gallery.enroll("new", directory / "probe.png", force=True).outcome == "enrolled"


@parametrize_formats
def test_stored_fusion_rules_give_the_released_scores(directory):
    expected = json.loads((directory / "expected.json").read_text())["fusion"]
    scores = apply_fusion(directory / "rules.model", directory / "scores.csv").scores
    for rule, expected_scores in expected.items():
        assert scores[rule].to_list() == pytest.approx(expected_scores, abs=1e-6), rule


def test_loader_migrates_the_format_1_state_of_visible_face():
    """The stored state lacks the key `loose`. Pre-cropped faces must stay unaligned."""
    nodes = Model.load(STORED / "1/faces.model").policy.nodes
    preprocessor = next(node.component for node in nodes if node.method == "visible-face")
    assert preprocessor.state["loose"] is False
    assert preprocessor.describe()["recrop"] is False

    face = preprocessor.process(Sample(read_image(STORED / "1/probe.png")))
    assert preprocessor.process(Sample(face.data)).notes["method"] == PRECROPPED_METHOD
