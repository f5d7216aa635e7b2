"""Behaviour that `visible-face` and `thermal-face` share."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from skimage import data as photos

from face_helpers import (
    detect_face,
    is_accepted,
    measure_landmark_distance,
    render_frames,
    to_homogeneous,
)
from multibio import Failure, Reason, read_image
from multibio.toolkit.images import scaling
from multibio_face.thermal import ThermalFace
from multibio_face.visible import VisibleFace

acquisition = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "acquisition.py"))
)
for_both_detectors = pytest.mark.parametrize(
    "detector", [VisibleFace(), ThermalFace()], ids=["visible", "thermal"]
)


@for_both_detectors
@pytest.mark.parametrize(
    "pixels",
    [
        np.zeros((128, 96), np.uint8),
        np.full((128, 96), 30000, np.uint16),
        np.full((128, 96, 3), (200, 150, 120), np.uint8),
        np.full((128, 96), np.nan, np.float32),
        np.arange(512, dtype=np.float32),
        np.eye(4, dtype=np.float32),
    ],
    ids=["black", "flat", "one colour", "nan", "embedding", "tiny"],
)
def test_rejects_image_without_signal(detector, pixels):
    with pytest.raises(Failure) as error:
        detect_face(detector, pixels)
    assert error.value.reason is Reason.NO_SIGNAL


@for_both_detectors
@pytest.mark.parametrize("image_type", acquisition.FACELESS_GENERATORS)
def test_rejects_generated_images_without_face(detector, image_type):
    images = acquisition.generate_faceless_images(image_type, 6)
    assert not any(is_accepted(detector, pixels) for pixels in images)


@for_both_detectors
@pytest.mark.parametrize("name", ["coffee", "chelsea", "coins", "moon", "page", "rocket"])
def test_rejects_photograph_without_face(detector, name):
    with pytest.raises(Failure) as error:
        detect_face(detector, getattr(photos, name)()[::2, ::2])
    assert error.value.reason is Reason.NOT_FOUND


@for_both_detectors
@pytest.mark.parametrize("shape", [(16, 16), (16, 900), (900, 16), (17, 3000), (48, 40, 3)])
def test_rejects_noise_of_extreme_shape(detector, shape):
    assert not is_accepted(detector, np.random.default_rng(0).random(shape, np.float32))


@pytest.mark.parametrize(
    ("frame_index", "detector_class", "message"),
    [
        (0, VisibleFace, r"threshold=200: no window .* 222; the score as a crop is -?\d+\.\d"),
        (1, ThermalFace, r"best score \d+\.\d is below threshold=200"),
    ],
)
def test_failure_states_score_and_threshold(frame_index, detector_class, message):
    with pytest.raises(Failure, match=message):
        detect_face(detector_class(threshold=200), render_frames(0)[frame_index])


@pytest.mark.parametrize(("frame_index", "detector_class"), [(0, VisibleFace), (1, ThermalFace)])
def test_concurrent_calls_agree_on_read_only_input(frame_index, detector_class):
    pixels = render_frames(0)[frame_index]
    pixels.flags.writeable = False
    detector = detector_class(shape=(64, 48))
    with ThreadPoolExecutor(3) as executor:
        first, *others = executor.map(detect_face, [detector] * 3, [pixels] * 3)
    assert (first.data.shape, first.data.dtype) == ((64, 48), np.float32)
    assert 0 <= first.data.min() < first.data.max() <= 1
    assert all(np.array_equal(first.data, other.data) for other in others)


@pytest.mark.parametrize("seed", range(4))
def test_framing_is_consistent_across_spectra(seed):
    visible, thermal = render_frames(seed, glasses=seed == 3)
    visible_notes = detect_face(VisibleFace(), visible).notes
    thermal_notes = detect_face(ThermalFace(), thermal).notes
    assert (visible_notes["method"], thermal_notes["method"]) == ("cascade", "threshold")
    thermal_matrix = scaling(thermal.shape, visible.shape) @ to_homogeneous(thermal_notes["matrix"])
    distance = measure_landmark_distance(visible_notes["matrix"], thermal_matrix)
    assert distance < 0.12 * visible.shape[1]


@pytest.mark.parametrize(
    ("manifest", "column", "stride", "expected_method", "min_acquired_fraction"),
    [
        ("yaleb", "visible", 9, "ready", 0.98),
        ("orl", "visible", 3, "ready", 1),
        ("chimeric", "thermal", 5, "ready", 1),
        ("puj", "thermal", 7, "threshold", 1),
        ("puj", "thermal_lowres", 7, "threshold", 0.9),
    ],
)
def test_acquires_real_data_set_by_one_method(
    data, manifest, column, stride, expected_method, min_acquired_fraction
):
    detector = acquisition.DETECTORS[column.partition("_")[0]]
    paths = acquisition.list_image_paths(data / f"{manifest}.csv", None)[column][::stride]
    methods = []
    for path in paths:
        with suppress(Failure):
            methods.append(detect_face(detector, read_image(path)).notes["method"])
    assert set(methods) == {expected_method}
    assert len(methods) >= min_acquired_fraction * len(paths)


def test_framing_is_consistent_across_real_spectra(data):
    paths = acquisition.list_image_paths(data / "speakingfaces.csv", None)
    for visible_path, thermal_path in zip(paths["visible"], paths["thermal"], strict=True):
        visible_notes = detect_face(VisibleFace(), read_image(visible_path)).notes
        thermal_notes = detect_face(ThermalFace(), read_image(thermal_path)).notes
        assert (visible_notes["method"] == "ready") == ("full-frame" not in visible_path.name)
        assert measure_landmark_distance(visible_notes["matrix"], thermal_notes["matrix"]) < 20
