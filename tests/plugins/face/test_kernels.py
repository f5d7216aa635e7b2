"""The detectors' numerical routines, compared with OpenCV's and NumPy's."""

import cv2
import numpy as np
import pytest

from face_helpers import PORTRAIT
from multibio.toolkit.images import grey, resize
from multibio_face.edge_template import build_edge_template
from multibio_face.haar_cascade import load_cascade
from multibio_face.kernels import select_windows, shrink_by_area
from multibio_face.percentiles import compute_percentiles


def test_cascade_margin_is_positive_on_opencv_detection():
    pixels = cv2.cvtColor(PORTRAIT, cv2.COLOR_RGB2GRAY)
    classifier = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt.xml")
    x, y, side, _ = classifier.detectMultiScale(pixels, minSize=(60, 60))[0]
    window = resize(grey(pixels[y : y + side, x : x + side]), (20, 20))
    upright, upside_down = load_cascade().compute_margins(np.stack([window, window[::-1]]))
    assert upright > 20 > 0 > upside_down


@pytest.mark.parametrize("shape", [(23, 20), (127, 95), (128, 32), (1, 1)])
def test_shrink_by_area_matches_opencv(create_texture, shape):
    pixels = create_texture()
    np.testing.assert_allclose(shrink_by_area(pixels, *shape), resize(pixels, shape), atol=1e-5)


def test_select_windows_matches_opencv_template_matching(create_texture):
    layers = np.array([create_texture(seed) - 0.5 for seed in range(3)])
    template = build_edge_template()
    windows, matches = select_windows(layers, np.array([[64, 48, 0, 0]]), template, 5)

    level = resize(np.dstack(layers), (64, 48))
    expected = cv2.matchTemplate(level[..., 1:].copy(), np.dstack(template), cv2.TM_CCOEFF_NORMED)
    np.testing.assert_allclose(matches[:, 0], np.sort(expected, axis=None)[::-1][:5], atol=1e-4)
    y, x = np.unravel_index(expected.argmax(), expected.shape)
    np.testing.assert_allclose(matches[0, 1:], [2 * x + 0.5, 2 * y + 0.5, 2, 2])
    np.testing.assert_allclose(windows[0], level[y : y + 20, x : x + 20, 0], atol=1e-5)


@pytest.mark.parametrize("value_count", [1, 2, 168])
def test_percentiles_match_numpy(value_count):
    values = np.random.default_rng(0).random(value_count)
    ranks = (0, 1, 50, 99.5, 100)
    assert compute_percentiles(values, *ranks) == pytest.approx(np.percentile(values, ranks))
