"""Galleries, templates and copies of the ready-made face models of 0.2.0."""

import os

import numpy as np
import pytest
from skimage import data as photographs

from multibio import Gallery, InputError, Model, Registry, Template
from multibio.io.serialization import decode, encode
from multibio_ready import multibio_superseded_models

pytestmark = pytest.mark.skipif(
    not os.environ.get("MULTIBIO_WEIGHTS"), reason="MULTIBIO_WEIGHTS is not set"
)
REFERENCE = {"visible": photographs.astronaut()}
PROBE = {"visible": np.ascontiguousarray(photographs.astronaut()[:300, 400:60:-1])}
LENIENT_THRESHOLD = 2.8


@pytest.fixture(params=multibio_superseded_models().values(), ids=lambda path: path.stem)
def released_model(request, tmp_path):
    """The model with lenient thresholds, in a registry that has no correction for it."""
    body = decode(request.param.read_bytes())
    ((system,),) = body["systems"].values()
    del system["facts"]["successor"]
    for calibration in system["policy"]["calibrations"]:
        rates, _, *tail = calibration["thresholds"]
        calibration["thresholds"] = [rates, np.full(len(rates), LENIENT_THRESHOLD), *tail]
    path = tmp_path / request.param.name
    path.write_bytes(encode(body))
    registry = Registry()
    registry.catalog.entries["superseded model"].clear()
    return Model.load(path, registry)


def assert_same_score_and_stricter_threshold(decision, released_model):
    expected = released_model.verify(REFERENCE, PROBE)
    assert decision.score == pytest.approx(expected.score)
    assert decision.threshold > expected.threshold + 3


@pytest.mark.parametrize("by_name", [True, False])
def test_gallery_gets_stricter_thresholds(released_model, tmp_path, caplog, by_name):
    name = released_model.file.stem
    Gallery(tmp_path / "people.gallery", released_model).enroll("ann", REFERENCE)
    gallery = Gallery(tmp_path / "people.gallery", Model.load(name) if by_name else None)
    assert_same_score_and_stricter_threshold(gallery.verify("ann", PROBE), released_model)
    assert caplog.text.count(f"gallery migrate GALLERY --model {name}") == 1
    assert gallery.enroll("ann", PROBE).outcome == "enrolled"


def test_saved_copy_gets_stricter_thresholds(released_model):
    decision = Model.load(released_model.file).verify(REFERENCE, PROBE)
    assert_same_score_and_stricter_threshold(decision, released_model)


def test_only_the_successor_accepts_its_templates(released_model, tmp_path):
    template = Template.from_bytes(released_model.template(REFERENCE).to_bytes())
    successor = Model.load(released_model.file.stem)
    assert_same_score_and_stricter_threshold(successor.verify(template, PROBE), released_model)
    with pytest.raises(InputError, match="template of another model"):
        successor.verify(template, successor.template(PROBE))
    with pytest.raises(InputError, match="template of another model"):
        Model.load("fingerprint-iso").verify(template, template)
