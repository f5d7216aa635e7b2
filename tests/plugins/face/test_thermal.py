import io

import cv2
import numpy as np
import pytest
from matplotlib import colormaps, colors
from PIL import Image
from pydantic import ValidationError
from scipy.stats import spearmanr

from face_helpers import (
    detect_face,
    insert_image,
    is_accepted,
    measure_landmark_distance,
    render_frames,
    to_homogeneous,
)
from multibio.toolkit.images import warp
from multibio_face.liveness import LiveThermal
from multibio_face.thermal import ThermalFace
from multibio_face.thermal.palettes import convert_to_temperatures

IRONBOW = colors.LinearSegmentedColormap.from_list(
    "ironbow", ("black", "#20008c", "#cc0077", "#ff8000", "#ffd700", "white")
)


@pytest.fixture(scope="module")
def frame():
    """A thermal frame with values from 0 to 1."""
    _, thermal = render_frames(1)
    return cv2.normalize(thermal.astype(np.float32), None, 0, 1, cv2.NORM_MINMAX)


@pytest.fixture(scope="module")
def expected_face(frame):
    return detect_face(ThermalFace(), frame)


def apply_palette(frame, name):
    palette = IRONBOW if name == "ironbow" else colormaps[name]
    return palette(frame, bytes=True)[..., :3]


def apply_jpeg_compression(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=85)
    return np.asarray(Image.open(file))


def to_centikelvin(celsius):
    return (100 * (celsius + 273)).astype(np.uint16)


def correlate_faces(first, second):
    return np.corrcoef(first.data.ravel(), second.data.ravel())[0, 1]


def test_narrow_range_keeps_contrast_despite_defective_pixels(frame, expected_face):
    raw_counts = np.round(29500 + 700 * frame).astype(np.uint16)
    raw_counts[[5, 50, 60], [5, 50, 45]] = 65535, 0, 65535
    celsius = 21 + 14 * frame
    celsius[0, 0] = np.nan
    low, high = np.percentile(expected_face.data, [20, 95])
    assert high - low > 0.3
    for pixels in (raw_counts, celsius):
        assert np.abs(detect_face(ThermalFace(), pixels).data - expected_face.data).mean() < 0.02


@pytest.mark.parametrize("name", ["ironbow", "inferno", "jet", "turbo", "rainbow", "nipy_spectral"])
def test_palette_inversion_preserves_temperature_order(frame, name):
    is_skin = cv2.erode(np.uint8(frame > 0.6), np.ones((7, 7))) > 0
    rgb = apply_palette(frame, name)
    for pixels, min_correlation in ((rgb, 0.98), (apply_jpeg_compression(rgb), 0.8)):
        temperatures = convert_to_temperatures(pixels)
        assert spearmanr(temperatures[is_skin], frame[is_skin]).statistic > min_correlation
        assert is_accepted(ThermalFace(), pixels)


def test_inverts_named_palette(frame, expected_face):
    face = detect_face(ThermalFace(palette="gray_r"), 1 - frame)
    assert np.abs(face.data - expected_face.data).mean() < 0.03


@pytest.mark.parametrize("component_class", [ThermalFace, LiveThermal])
def test_rejects_unknown_palette_name(component_class):
    with pytest.raises(ValidationError, match=r"'jett' .* colour map"):
        component_class(palette="jett")


def test_black_hot_and_white_hot_give_same_face(frame):
    white_hot = (255 * (frame - frame.min()) / np.ptp(frame)).astype(np.uint8)
    white_hot_face = detect_face(ThermalFace(), white_hot)
    black_hot_face = detect_face(ThermalFace(), 255 - white_hot)
    np.testing.assert_allclose(white_hot_face.data, black_hot_face.data, atol=0.02)


def test_precropped_face_keeps_its_framing(frame):
    crop = warp(frame, detect_face(ThermalFace(margin=0.1), frame).notes["matrix"], (128, 96))
    face = detect_face(ThermalFace(), crop)
    assert face.notes["method"] == "ready"
    assert spearmanr(face.data.ravel(), crop.ravel()).statistic > 0.999


@pytest.mark.parametrize(("scale", "roll_degrees"), [(1, 12), (1.6, -10)])
def test_crop_is_invariant_to_face_pose(frame, expected_face, scale, roll_degrees):
    background = np.full((240, 320), frame[0, 0])
    scene, to_frame = insert_image(frame, background, scale, roll_degrees, (200, 120))
    matrix = to_frame @ to_homogeneous(detect_face(ThermalFace(), scene).notes["matrix"])
    assert measure_landmark_distance(matrix, expected_face.notes["matrix"]) < 2


@pytest.mark.parametrize(("object_celsius", "object_side"), [(55, 8), (150, 25), (-10, 20)])
def test_hot_or_cold_object_does_not_change_crop(frame, object_celsius, object_side):
    celsius = 22 + 13 * (frame - frame.min()) / np.ptp(frame)
    expected = detect_face(ThermalFace(), to_centikelvin(celsius))
    celsius[:object_side, :object_side] = object_celsius
    face = detect_face(ThermalFace(), to_centikelvin(celsius))
    assert measure_landmark_distance(face.notes["matrix"], expected.notes["matrix"]) < 1.5
    assert correlate_faces(face, expected) > 0.95


@pytest.mark.parametrize("object_width_fraction", [0.03, 0.12])
def test_cold_object_beside_head_does_not_set_ambient_level(frame, object_width_fraction):
    matrix = detect_face(ThermalFace(margin=0.7), frame).notes["matrix"]
    (left, top), (right, bottom) = (matrix @ [[0, 96], [0, 128], [1, 1]]).T.clip(0).astype(int)
    celsius = 22 + 13 * frame[top:bottom, left:right]
    expected = detect_face(ThermalFace(), to_centikelvin(celsius))
    celsius[:, : int(object_width_fraction * celsius.shape[1])] = -10
    assert correlate_faces(detect_face(ThermalFace(), to_centikelvin(celsius)), expected) > 0.95
