import cv2
import numpy as np
import pytest

from multibio import Failure, Reason, Sample
from multibio_veins.demo import draw_hand, simulate_capture
from multibio_veins.preprocessor import HandRegion, locate_knuckles

LEFT_HAND = draw_hand(np.random.default_rng(0), "left")


def crop_region(pixels):
    return HandRegion().process(Sample(pixels)).data


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize("degrees", [-20, 0, 15])
def test_knuckle_line_of_rotated_rectangle_is_its_lower_side(degrees):
    corners = cv2.boxPoints(((150, 150), (100, 160), degrees))
    mask = cv2.fillPoly(np.zeros((300, 300), np.uint8), [corners.round().astype(int)], 1)
    origin, axes, width = locate_knuckles(mask)
    lower_corners = corners[np.argsort(corners[:, 1])[2:]]
    np.testing.assert_allclose(origin, lower_corners.mean(axis=0), atol=1)
    assert np.degrees(np.arctan2(axes[1, 0], axes[0, 0])) == pytest.approx(degrees, abs=1)
    assert width == pytest.approx(100, abs=2)


@pytest.mark.parametrize("side", ["left", "right"])
def test_region_is_invariant_to_pose(side):
    rng = np.random.default_rng(1)
    hand = draw_hand(rng, side)
    for _ in range(5):
        region = crop_region(simulate_capture(rng, hand))
        assert compute_correlation(region, crop_region(hand)) > 0.9


def test_right_hand_is_not_mirrored_into_left_hand():
    left_region, right_region = crop_region(LEFT_HAND), crop_region(np.fliplr(LEFT_HAND))
    assert compute_correlation(left_region, np.fliplr(right_region)) > 0.95
    assert compute_correlation(left_region, right_region) < 0.7


@pytest.mark.parametrize(
    ("pixels", "reason", "message"),
    [
        (np.zeros((160, 160), np.uint8), Reason.NO_SIGNAL, "flat"),
        (LEFT_HAND[::4, ::4], Reason.NOT_FOUND, "pixels, below"),
        (np.random.default_rng(0).random((300, 300)), Reason.NOT_FOUND, "solidity"),
        (LEFT_HAND[:100], Reason.NOT_FOUND, "bottom row"),
        (np.flipud(LEFT_HAND), Reason.NOT_FOUND, "bottom row"),
    ],
    ids=["blank", "small", "noise", "clipped", "upside-down"],
)
def test_image_without_usable_hand_fails_to_acquire(pixels, reason, message):
    with pytest.raises(Failure, match=message) as error:
        crop_region(pixels)
    assert error.value.reason == reason
