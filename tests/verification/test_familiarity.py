"""The default guards of images, on synthetic faces."""

import shutil
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import pytest

from multibio import Gallery, GuardTrials, Model, Sample, calibrate, train
from multibio_guards.faint_artefacts import PRINCIPAL_COMPONENT_COUNT, ArtefactRegressions
from multibio_synthetic import dataset, faces

pytestmark = pytest.mark.artefact_regressions

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored/1"


def add_grey_band(pixels):
    pixels = pixels.copy()
    pixels[len(pixels) * 13 // 20 :] = 128
    return pixels


def add_stripes(pixels):
    row_gains = 1 + 0.15 * np.sin(np.arange(len(pixels)))
    return (pixels * row_gains[:, None, None]).clip(0, 255).astype(np.uint8)


def blur_image(pixels):
    return cv2.GaussianBlur(pixels, (0, 0), 3)


def render_capture(subject, sample=0):
    face = faces.generate_face(np.random.default_rng([99, subject]))
    visible, thermal = faces.render_face(face, np.random.default_rng([subject, sample]), 5, False)
    return {"visible": visible, "thermal": thermal}


def render_visible(subject, sample=0):
    return render_capture(subject, sample)["visible"]


def get_component(model, method):
    nodes = [*model.policy.nodes, *model.policy.guards]
    return next(node.component for node in nodes if node.method == method)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return dataset.generate(tmp_path_factory.mktemp("faces"), subjects=30, samples=5)


@pytest.fixture(scope="module")
def face_model(manifest):
    return train("face", manifest, fmr=0.01)


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("degrade", [add_grey_band, add_stripes, blur_image])
def test_impostors_who_share_an_artefact_are_not_accepted(face_model, degrade, is_format_1):
    model = Model.load(FORMAT_1_DIRECTORY / "faces.model") if is_format_1 else face_model
    images = [degrade(render_visible(subject)) for subject in range(7)]
    decisions = [model.verify(*pair) for pair in combinations(images, 2)]
    assert not any(decisions)
    assert any("above the limit of" in (decision.reason or "") for decision in decisions)


def test_faint_pattern_of_the_camera_gives_high_scores_and_no_accept(face_model):
    cropper = get_component(face_model, "visible-face")
    smudges = cv2.GaussianBlur(np.random.default_rng(5).normal(size=(200, 176)), (0, 0), 2.5)
    lens_gain = 1 + 0.08 * smudges[:128, :96] / smudges.std()
    crops = [cropper.run(Sample(render_visible(subject))).data for subject in range(8)]
    templates = [
        face_model.template((255 * crop * lens_gain).clip(0, 255).astype(np.uint8))
        for crop in crops
    ]
    decisions = [face_model.verify(*pair) for pair in combinations(templates, 2)]
    assert sum(decision.score >= face_model.facts["threshold"] for decision in decisions) > 5
    assert not any(decisions)


def test_faint_pattern_gives_no_accept_at_a_calibrated_site(face_model):
    cropper = get_component(face_model, "visible-face")

    def capture_at_site(subject, sample, lens_gain=1):
        crop = cropper.run(Sample(render_visible(subject, sample))).data
        return (255 * crop**2.2 * lens_gain).clip(0, 255).astype(np.uint8)

    rows = [(subject, sample) for subject in range(20, 30) for sample in range(4)]
    images = [capture_at_site(*row) for row in rows]
    model = calibrate(face_model, {"subject": [f"s{row[0]}" for row in rows], "visible": images})
    assert model.facts["calibrations"][-1]["adapted_guards"]
    assert model.verify(capture_at_site(0, 0), capture_at_site(0, 1))

    smudges = cv2.GaussianBlur(np.random.default_rng(5).normal(size=(128, 96)), (0, 0), 2.5)
    lens_gain = 1 + 0.08 * smudges / smudges.std()
    templates = [model.template(capture_at_site(subject, 0, lens_gain)) for subject in range(8)]
    decisions = [model.verify(*pair) for pair in combinations(templates, 2)]
    assert not any(decisions)


def test_two_heavily_smudged_images_are_withheld_at_any_score(tmp_path):
    model = train("thermal", dataset.generate(tmp_path, subjects=28, samples=3), fmr=0.01)
    regressions = ArtefactRegressions(**get_component(model, "familiarity").state["faults"])
    perfect_scores = np.full((1, regressions.score_count), 1e3)
    smudged = np.full((1, len(regressions.weights) + PRINCIPAL_COMPONENT_COUNT), 1e2)
    assert regressions.estimate_inflation(perfect_scores, smudged, smudged) > 1e3
    assert regressions.estimate_inflation(perfect_scores, smudged, -smudged) <= 0


def test_clean_pairs_and_pairs_with_one_unfamiliar_image_are_decided(face_model):
    pairs = [(render_visible(subject), render_visible(subject, 1)) for subject in range(12)]
    assert np.mean([bool(face_model.verify(*pair)) for pair in pairs]) > 0.8
    decisions = [face_model.verify(reference, add_stripes(probe)) for reference, probe in pairs]
    assert [decision.decision for decision in decisions].count("none") <= 1
    assert any(face_model.verify(reference, add_grey_band(probe)) for reference, probe in pairs)


def test_other_spectrum_decides_alone(manifest):
    model = train("multispectral", manifest, fmr=0.01)
    reference, genuine_probe, impostor_probe = (
        capture | {"visible": blur_image(capture["visible"])}
        for capture in (render_capture(0), render_capture(0, 1), render_capture(1))
    )
    assert model.verify(reference, genuine_probe).decision == "accept"
    impostor_decision = model.verify(reference, impostor_probe)
    assert impostor_decision.decision == "reject"
    assert impostor_decision.evidence["unfamiliar"]["visible"] > 0


def test_gallery_reports_an_unfamiliar_sample_and_names_no_stranger_by_it(face_model, tmp_path):
    gallery = Gallery(tmp_path / "people.gallery", face_model)
    assert gallery.enroll("ann", render_visible(0)).unfamiliar == []
    assert gallery.enroll("bo", add_stripes(render_visible(1))).unfamiliar == ["visible"]
    stranger = add_stripes(render_visible(2))
    assert gallery.verify("bo", stranger).decision == "none"
    assert not gallery.identify(stranger)


def test_gallery_of_format_1_is_guarded(tmp_path):
    path = shutil.copy(FORMAT_1_DIRECTORY / "people.gallery", tmp_path)
    gallery = Gallery(path, Model.load(FORMAT_1_DIRECTORY / "faces.model"))
    probe = add_stripes(render_visible(2))
    assert not gallery.identify(probe)
    gallery.enroll("bo", add_stripes(render_visible(1)))
    assert gallery.verify("bo", probe).decision == "none"


def test_format_1_guard_judges_a_probe_without_its_reference():
    model = Model.load(FORMAT_1_DIRECTORY / "faces.model")
    cropper, guard = (get_component(model, name) for name in ("visible-face", "face-artefacts"))
    crop = cropper.run(Sample(render_visible(0))).data
    row_gains = 1 + 0.3 * np.sin(np.arange(len(crop)))
    probes = [guard.extract(Sample(pixels)) for pixels in (crop, crop * row_gains[:, None])]
    values, limits = guard.measure(GuardTrials.of(np.full(np.shape(probes), np.nan), probes, 4))
    assert (values > limits).tolist() == [False, True]


@pytest.mark.parametrize("method", ["whitened-hog", "whitened-lbp"])
def test_unproject_inverts_the_whitening(face_model, method):
    (node,) = (node for node in face_model.policy.nodes if node.method == method)
    samples = face_model.create_sample_store(
        [face_model.create_capture(render_visible(0), "probe")]
    )
    ((features,),) = samples.get_outputs([node], np.array([0]), projected=False)
    restored = node.component.unproject(node.component.project(features))
    np.testing.assert_allclose(restored.ravel(), features.ravel(), atol=0.01)
