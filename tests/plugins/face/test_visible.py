import numpy as np
import pytest
from skimage import data as photos

from face_helpers import (
    ASTRONAUT,
    PORTRAIT,
    detect_face,
    insert_image,
    is_accepted,
    measure_landmark_distance,
    to_homogeneous,
)
from multibio import Examples, Sample
from multibio.toolkit.images import grey, resize, scaling, warp
from multibio_face.visible import VisibleFace

FACE_CROP = ASTRONAUT[52:184, 170:280]
PORTRAIT_EYES = np.array([[204 - 96, 247 - 96], [101, 103], [1, 1]])
"""The eyes in `PORTRAIT`, as homogeneous columns."""


@pytest.fixture(scope="module")
def background():
    return resize(grey(photos.coffee()), (240, 320))


@pytest.fixture(scope="module")
def portrait_notes():
    return detect_face(VisibleFace(), PORTRAIT).notes


@pytest.fixture(scope="module")
def aligned_crop_matrix():
    return detect_face(VisibleFace(recrop=True), FACE_CROP).notes["matrix"]


def fit_detector(images):
    items = [(Sample(image),) for image in images]
    examples = Examples(items, np.arange(len(images)), np.empty((0, 2), int))
    return VisibleFace().with_state(VisibleFace().fit(examples))


def locate_face(detector, scene, to_image):
    """Return the transform from the detector's crop of `scene` to the image inserted in it."""
    return to_image @ to_homogeneous(detect_face(detector, scene).notes["matrix"])


@pytest.mark.parametrize("method", ["cascade", "triangle"])
def test_method_aligns_eyes(method):
    face = detect_face(VisibleFace(method=method), PORTRAIT)
    matrix = face.notes["matrix"]
    eyes = np.linalg.inv(to_homogeneous(matrix))[:2] @ PORTRAIT_EYES
    assert face.notes["method"] == method
    np.testing.assert_allclose(eyes, [[22, 73], [31, 31]], atol=6)
    np.testing.assert_allclose(face.data, warp(grey(PORTRAIT), matrix, (128, 96)), atol=1e-2)


def test_triangle_method_requires_colour():
    assert not is_accepted(VisibleFace(method="triangle"), grey(PORTRAIT))


@pytest.mark.parametrize(
    "pixels",
    [
        FACE_CROP,
        FACE_CROP.astype(np.uint16) * 16,
        grey(FACE_CROP),
        FACE_CROP // 16,
        resize(FACE_CROP, (48, 40)),
    ],
    ids=["colour", "12 bits", "float", "dark", "small"],
)
def test_precropped_face_is_only_resized(pixels):
    face = detect_face(VisibleFace(), pixels)
    assert face.notes["method"] == "ready"
    np.testing.assert_allclose(face.data, resize(grey(pixels), (128, 96)), atol=1e-6)


@pytest.mark.parametrize(
    ("scale", "roll_degrees", "centre"),
    [(0.5, 14, (70, 60)), (0.9, -15, (220, 130)), (1.5, 5, (150, 120))],
)
def test_crop_is_invariant_to_face_pose(
    background, aligned_crop_matrix, scale, roll_degrees, centre
):
    scene, to_image = insert_image(grey(FACE_CROP), background, scale, roll_degrees, centre)
    matrix = locate_face(VisibleFace(), scene, to_image)
    assert measure_landmark_distance(matrix, aligned_crop_matrix) < 2.5


def test_crop_is_invariant_to_frame_resolution(portrait_notes):
    large_frame = resize(PORTRAIT, (3000, 3000))
    matrix = locate_face(VisibleFace(), large_frame, scaling(large_frame.shape, PORTRAIT.shape))
    assert measure_landmark_distance(matrix, portrait_notes["matrix"]) < 1.5


def test_detects_small_face_in_large_frame():
    large_background = np.full((3000, 4000), 0.5, np.float32)
    scene, to_image = insert_image(grey(FACE_CROP), large_background, 1.25, 0, (900, 700))
    expected = detect_face(VisibleFace(recrop=True), grey(FACE_CROP)).notes["matrix"]
    assert measure_landmark_distance(locate_face(VisibleFace(), scene, to_image), expected) < 3


def test_selects_largest_face(background):
    scene, _ = insert_image(grey(FACE_CROP), background, 0.7, 0, (60, 120))
    scene, _ = insert_image(grey(FACE_CROP), scene, 1.2, 8, (220, 120))
    crop_left = detect_face(VisibleFace(), scene).notes["matrix"][0, 2]
    assert crop_left > 150


def test_accepts_low_score_only_at_portrait_centre(portrait_notes):
    strict_detector = VisibleFace(threshold=portrait_notes["score"] - 18)
    assert detect_face(strict_detector, PORTRAIT).notes["method"] == "portrait"
    off_centre = np.pad(PORTRAIT, ((0, 0), (0, 400), (0, 0)), "edge")
    assert not is_accepted(strict_detector, off_centre)


def test_learns_framing_of_training_crops(background):
    fitted = fit_detector(
        [FACE_CROP, FACE_CROP[:, ::-1], FACE_CROP, PORTRAIT, np.zeros_like(FACE_CROP)]
    )
    scene, to_image = insert_image(grey(FACE_CROP), background, 1, 0, (200, 120))
    expected = detect_face(fitted, FACE_CROP).notes["matrix"]
    assert measure_landmark_distance(locate_face(fitted, scene, to_image), expected) < 4
    assert measure_landmark_distance(locate_face(VisibleFace(), scene, to_image), expected) > 6


@pytest.mark.parametrize(("jitter_pixels", "expects_alignment"), [(0, False), (7, True)])
def test_aligns_precropped_faces_if_training_crops_are_unaligned(jitter_pixels, expects_alignment):
    offsets = jitter_pixels * np.array([[-1, 1], [1, -1], [0, 0], [1, 1], [-1, -1]])
    crops = [grey(ASTRONAUT[52 + y : 184 + y, 170 + x : 280 + x]) for x, y in offsets]
    is_aligned = detect_face(fit_detector(crops), crops[0]).notes["method"] != "ready"
    assert is_aligned == expects_alignment


@pytest.mark.parametrize(
    ("stored_keys", "expected_method"),
    [({}, "ready"), ({"loose": False}, "ready"), ({"loose": True}, "cascade")],
    ids=["format 1", "aligned", "unaligned"],
)
def test_migrated_state_keeps_its_behaviour(stored_keys, expected_method):
    stored_state = {"edges": np.array([-1, -1, 1, 2.0]), **stored_keys}
    detector = VisibleFace().with_state(VisibleFace().migrate_state("1", stored_state))
    assert detector.describe()["framing"] == {"left": -1, "top": -1, "right": 1, "bottom": 2}
    assert detect_face(detector, FACE_CROP).notes["method"] == expected_method
