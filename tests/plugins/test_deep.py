"""The deep face plugin, on the public-domain portraits that scikit-image and Matplotlib ship."""

import bz2
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image
from skimage import data

from multibio import Examples, Failure, InputError, Registry, Sample
from multibio_deep import geometry
from multibio_deep.crops import (
    ARCFACE_LANDMARKS,
    ArcFaceCrop,
    DlibChip,
    GreyCrop,
    compute_yaw_target,
)
from multibio_deep.detector import YuNet
from multibio_deep.matcher import DlibResnet, SFace
from multibio_deep.quality import DetectionConfidence, PhotoQuality
from multibio_deep.weights import DIRECTORY_VARIABLE, WEIGHT_FILES, read_weights

needs_weights = pytest.mark.skipif(
    not os.environ.get(DIRECTORY_VARIABLE),
    reason=f"set {DIRECTORY_VARIABLE} to the weights' directory",
)
ASTRONAUT = data.astronaut()[:256, 96:352]
ADMIRAL = cv2.resize(np.array(Image.open(get_sample_data("grace_hopper.jpg")))[:512], (256, 256))
MATCH_THRESHOLD = 0.96
"""A cosine of dlib's embeddings that impostors do not reach."""
MEASURES = ["size", "pose", "sharpness", "exposure", "evenness", "visibility", "coverage", "colour"]


def detect_face(pixels):
    return YuNet().process(Sample(pixels))


def extract_template(face):
    return DlibResnet().extract(DlibChip().process(face))


def rotate_image(pixels, degrees):
    return np.array(Image.fromarray(pixels).rotate(degrees, Image.BICUBIC, expand=True))


def compose_scene(width, height, *placements):
    """Paste each (portrait, left, top, side) onto a cluttered background."""
    canvas = cv2.resize(data.coffee(), (width, height))
    for portrait, left, top, side in placements:
        canvas[top : top + side, left : left + side] = cv2.resize(portrait, (side, side))
    return canvas


def shift_nose(landmarks, dx):
    shifted = landmarks.copy()
    shifted[geometry.NOSE_INDEX, 0] += dx
    return shifted


def add_face_mask(pixels):
    pixels = pixels.copy()
    pixels[122:175, 85:175] = 200
    return pixels


@pytest.fixture(scope="module")
def astronaut_face():
    return detect_face(ASTRONAUT)


@pytest.fixture(scope="module")
def admiral_face():
    return detect_face(ADMIRAL)


@pytest.fixture(scope="module")
def astronaut_template(astronaut_face):
    return extract_template(astronaut_face)


@needs_weights
def test_resnet_matches_dlib(astronaut_face, admiral_face, tmp_path):
    dlib = pytest.importorskip("dlib")
    (tmp_path / "net.dat").write_bytes(bz2.decompress(read_weights(WEIGHT_FILES["resnet"])))
    oracle = dlib.face_recognition_model_v1(str(tmp_path / "net.dat"))
    chips = np.array([DlibChip().process(face).data for face in (astronaut_face, admiral_face)])
    expected = [oracle.compute_face_descriptor(chip) for chip in chips]
    np.testing.assert_allclose(DlibResnet().embed_crops(chips), expected, atol=1e-5)


@needs_weights
def test_sface_matches_opencv(astronaut_face, admiral_face):
    path = Path(os.environ[DIRECTORY_VARIABLE], WEIGHT_FILES["sface"].name)
    oracle = cv2.FaceRecognizerSF.create(str(path), "")
    crops = [ArcFaceCrop().process(face) for face in (astronaut_face, admiral_face)]
    expected = [oracle.feature(cv2.cvtColor(crop.data, cv2.COLOR_RGB2BGR)) for crop in crops]
    matcher = SFace(mirror=False, relight=False, whiten=False)
    embeddings = matcher.embed_crops(np.array([crop.data for crop in crops]))
    np.testing.assert_allclose(embeddings, np.vstack(expected), atol=2e-5)
    templates = [matcher.project(matcher.extract(crop)) for crop in crops]
    assert matcher.compare(*templates) == pytest.approx(oracle.match(*expected), abs=1e-5)


def test_whitening_removes_mean_and_nuisance_direction():
    rng = np.random.default_rng(0)
    mean_direction, nuisance_direction = np.eye(128)[:2]

    def generate_embeddings(identities, lighting):
        noise = 0.03 * rng.normal(size=identities.shape)
        vectors = identities + 0.5 * mean_direction + np.outer(lighting, nuisance_direction) + noise
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    def compute_mean_cosine(vectors):
        return (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].mean()

    subjects = np.arange(600) // 3
    identities = 0.09 * rng.normal(size=(200, 128))
    training = generate_embeddings(identities[subjects], rng.normal(0, 0.4, 600))
    matcher = SFace().with_state(SFace().fit(Examples(training, subjects, np.zeros((0, 2), int))))
    impostors = generate_embeddings(0.09 * rng.normal(size=(50, 128)), np.full(50, 0.6))
    projected_impostors = np.array([matcher.project(embedding) for embedding in impostors])
    assert compute_mean_cosine(impostors) > 0.3
    assert abs(compute_mean_cosine(projected_impostors)) < 0.02


def test_yaw_correction_is_symmetric_and_spares_frontal_face():
    frontal = ARCFACE_LANDMARKS + 60
    np.testing.assert_allclose(compute_yaw_target(frontal), ARCFACE_LANDMARKS, atol=1e-6)

    right_profile = shift_nose(frontal, 16)
    left_profile = (right_profile * [-1, 1] + [232, 0])[geometry.MIRRORED_ORDER]
    right_target = compute_yaw_target(right_profile)
    left_target = compute_yaw_target(left_profile)
    right_width = geometry.compute_face_width(right_target)
    assert right_width == pytest.approx(geometry.compute_face_width(left_target))
    assert right_width < 0.95 * geometry.compute_face_width(ARCFACE_LANDMARKS)
    frontal_roll = geometry.compute_roll(ARCFACE_LANDMARKS)
    right_roll = geometry.compute_roll(right_target) - frontal_roll
    left_roll = geometry.compute_roll(left_target) - frontal_roll
    assert right_roll == pytest.approx(-left_roll)
    assert right_roll < -3


@needs_weights
def test_arcface_crop_matches_opencv(tmp_path):
    (tmp_path / "any.onnx").write_bytes(read_weights(WEIGHT_FILES["yunet"]))
    oracle = cv2.FaceRecognizerSF.create(str(tmp_path / "any.onnx"), "")
    face = detect_face(rotate_image(ASTRONAUT, 20))
    detection_row = np.array([[0, 0, 0, 0, *face.notes["landmarks"].ravel(), 1]], np.float32)
    expected = oracle.alignCrop(face.data, detection_row)
    assert cv2.absdiff(ArcFaceCrop().process(face).data, expected).mean() < 0.05


@needs_weights
def test_different_subjects_do_not_match(astronaut_template, admiral_face):
    assert astronaut_template @ extract_template(admiral_face) < 0.92


TRANSFORMED_PORTRAITS = {
    "45 degrees": lambda: rotate_image(ASTRONAUT, 45),
    "90 degrees": lambda: np.rot90(ASTRONAUT),
    "180 degrees": lambda: ASTRONAUT[::-1, ::-1],
    "250 degrees": lambda: rotate_image(ASTRONAUT, 250),
    "grey": lambda: cv2.cvtColor(ASTRONAUT, cv2.COLOR_RGB2GRAY),
    "16 bits": lambda: ASTRONAUT.astype(np.uint16) * 257,
    "12 of 16 bits": lambda: ASTRONAUT.astype(np.uint16) * 16,
    "floats to 255": lambda: ASTRONAUT.astype(np.float32),
    "dark": lambda: ASTRONAUT // 12,
    "small in 12 megapixels": lambda: compose_scene(4000, 3000, (ASTRONAUT, 2900, 500, 320)),
    "small and rotated": lambda: np.rot90(compose_scene(2000, 1500, (ASTRONAUT, 300, 900, 200))),
    "large": lambda: cv2.resize(ASTRONAUT, (2000, 2000)),
}


@needs_weights
@pytest.mark.parametrize("name", TRANSFORMED_PORTRAITS)
def test_transformed_portrait_matches_original(name, astronaut_template):
    face = detect_face(TRANSFORMED_PORTRAITS[name]())
    assert extract_template(face) @ astronaut_template > MATCH_THRESHOLD


@needs_weights
def test_remark_reports_rotation(astronaut_face):
    assert "remark" not in astronaut_face.notes
    assert "rotated the face upright" in detect_face(np.rot90(ASTRONAUT)).notes["remark"]


@needs_weights
@pytest.mark.parametrize("brightness_divisor", [1, 16])
def test_tight_crop_keeps_its_framing(brightness_divisor, astronaut_face):
    cropper = GreyCrop(shape=(128, 112))
    crop = (255 * cropper.process(astronaut_face).data).astype(np.uint8) // brightness_divisor
    np.testing.assert_allclose(255 * cropper.process(detect_face(crop)).data, crop, atol=1e-3)


@needs_weights
def test_selects_central_large_face(astronaut_template):
    face = detect_face(compose_scene(800, 480, (ADMIRAL, 0, 100, 200), (ASTRONAUT, 250, 90, 300)))
    assert "of 2 faces" in face.notes["remark"]
    assert extract_template(face) @ astronaut_template > MATCH_THRESHOLD


@needs_weights
@pytest.mark.parametrize("left", [10, 590])
def test_selects_large_portrait_on_identity_card(left, astronaut_face):
    card = np.full((540, 856, 3), 225, np.uint8)
    card[140:396, left : left + 256] = ASTRONAUT
    card[220:322, 380:482] = cv2.resize(ASTRONAUT, (102, 102)) // 2 + 112
    notes = detect_face(card).notes
    assert "of 2 faces" in notes["remark"]
    assert notes["width"] == pytest.approx(astronaut_face.notes["width"], rel=0.1)


@needs_weights
def test_rejects_two_equally_prominent_faces():
    scene = compose_scene(640, 480, (ADMIRAL, 50, 100, 256), (ASTRONAUT, 330, 100, 256))
    with pytest.raises(Failure, match="none of 2 faces is clearly the subject"):
        detect_face(scene)


@needs_weights
def test_fallback_threshold_applies_only_without_confident_face(astronaut_face):
    with pytest.raises(Failure, match=r"confidence of at least 0\.99"):
        YuNet(threshold=0.99).process(Sample(ASTRONAUT))
    face = YuNet(threshold=0.99, fallback_threshold=0.75).process(Sample(ASTRONAUT))
    assert face.notes["width"] == astronaut_face.notes["width"]

    blurred_admiral = cv2.GaussianBlur(ADMIRAL, (0, 0), 5)
    scene = compose_scene(640, 480, (blurred_admiral, 50, 100, 256), (ASTRONAUT, 330, 100, 256))
    face = YuNet(threshold=0.93, fallback_threshold=0.6).process(Sample(scene))
    assert "remark" not in face.notes


@needs_weights
def test_heavy_blur_lowers_detection_confidence(astronaut_face):
    blurred_face = detect_face(cv2.GaussianBlur(ASTRONAUT, (0, 0), 4))
    quality = DetectionConfidence()
    assert quality.measure(blurred_face) < quality.measure(astronaut_face) - 0.01


NON_FACE_IMAGES = {
    "blank": lambda: np.full((200, 200, 3), 90, np.uint8),
    "one colour": lambda: np.full((200, 200, 3), (200, 150, 120), np.uint8),
    "noise": lambda: np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8),
    "strip": lambda: np.random.default_rng(0).integers(0, 256, (16, 3000), np.uint8),
    "vector": lambda: np.arange(128.0),
    "not finite": lambda: np.where(ASTRONAUT > 9, ASTRONAUT, np.nan),
    "cat": data.chelsea,
    "cup": data.coffee,
    "coins": data.coins,
    "page": data.page,
}


@needs_weights
@pytest.mark.parametrize("name", NON_FACE_IMAGES)
def test_rejects_image_without_face(name):
    with pytest.raises(Failure):
        detect_face(NON_FACE_IMAGES[name]())


@needs_weights
@pytest.mark.parametrize("portrait", [ASTRONAUT, ADMIRAL], ids=["astronaut", "admiral"])
def test_rejects_negative(portrait):
    with pytest.raises(Failure):
        detect_face(255 - portrait)


@needs_weights
def test_threads_give_identical_templates(astronaut_template, admiral_face):
    portraits = [ASTRONAUT, ADMIRAL] * 3
    with ThreadPoolExecutor(3) as pool:
        templates = list(pool.map(lambda pixels: extract_template(detect_face(pixels)), portraits))
    expected = [astronaut_template, extract_template(admiral_face)] * 3
    np.testing.assert_array_equal(templates, expected)


@needs_weights
def test_unpickled_detector_gives_identical_output(admiral_face):
    detector = pickle.loads(pickle.dumps(YuNet()))
    np.testing.assert_array_equal(detector.process(Sample(ADMIRAL)).data, admiral_face.data)


DEGRADATIONS = {
    "size": lambda pixels: cv2.resize(pixels, (100, 100), interpolation=cv2.INTER_AREA),
    "sharpness": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 2),
    "exposure": lambda pixels: pixels // 8,
    "evenness": lambda pixels: pixels // np.uint8([6, 1]).repeat(128)[:, None],
    "visibility": add_face_mask,
    "coverage": lambda pixels: pixels[:, 90:],
    "colour": lambda pixels: pixels[..., 1],
}


@needs_weights
@pytest.mark.parametrize("measure", DEGRADATIONS)
def test_degradation_lowers_its_quality_measure(measure, astronaut_face):
    degraded_face = detect_face(DEGRADATIONS[measure](ASTRONAUT))
    clean_value, degraded_value = (
        PhotoQuality().measure(DlibChip().process(face))[MEASURES.index(measure)]
        for face in (astronaut_face, degraded_face)
    )
    assert 0 <= degraded_value < 0.9 * clean_value <= 1


def test_nose_offset_lowers_pose_measure():
    def measure_pose(landmarks):
        sample = Sample(ASTRONAUT, notes={"landmarks": landmarks})
        return PhotoQuality().measure(sample)[MEASURES.index("pose")]

    frontal = geometry.compute_mean_landmarks(256, 0.5)
    assert measure_pose(frontal) == pytest.approx(1)
    assert measure_pose(shift_nose(frontal, 15)) < 0.7


def test_crop_requires_detector_landmarks():
    with pytest.raises(InputError, match="'yunet' before it"):
        DlibChip().process(Sample(ASTRONAUT))


def test_portable_graph_learns_only_its_fusion():
    nodes = Registry().graph("face-deep-portable").nodes
    components = [node.component for node in nodes if node.component]
    learning_classes = {type(component).__name__ for component in components if component.learns}
    assert learning_classes <= {"QualityWeighted", "QualityNormalizer"}
    assert all(getattr(component, "cohort", "unused") == "unused" for component in components)
