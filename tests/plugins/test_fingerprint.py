"""Fingerprint images: ridge analysis, consolidation, and the two landmark matchers."""

from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np
import polars as pl
import pytest
import skimage.data
from skimage.filters import gabor_kernel

import multibio
from multibio import Failure, Reason, Roc, Sample, read_image, write_image
from multibio_fingerprint import fields
from multibio_fingerprint.consolidation import (
    LOCATION_TOLERANCE_PIXELS,
    ROTATION_TOLERANCE_RADIANS,
    compute_compatibilities,
    consolidate_pairs,
)
from multibio_fingerprint.enhancer import Enhancer
from multibio_fingerprint.gabor import PERIODS_PIXELS, FilterShape, apply_gabor_filters
from multibio_fingerprint.matchers import Minutiae, RidgeTexture
from multibio_fingerprint.phase import differentiate_phase, find_minutiae
from multibio_fingerprint.quality import RidgeQuality
from multibio_fingerprint.scale import estimate_dominant_period
from multibio_fingerprint.segmentation import compute_border_distance
from multibio_synthetic.fingers import generate_finger, render_fingerprint

MATCHERS = [Minutiae(), RidgeTexture()]
META_500_DPI = {"dpi": "500"}
BACKGROUND_LEVEL = 235
Y, X = np.indices((160, 160), np.float32)
FULL_MASK = np.ones(X.shape, bool)
INTERIOR = np.s_[30:-30, 30:-30]

parametrize_matcher = pytest.mark.parametrize("matcher", MATCHERS, ids=["minutiae", "texture"])


@pytest.fixture(scope="module")
def prints():
    """Four consecutive captures of each of ten synthetic fingers."""
    rng = np.random.default_rng(0)
    fingers = [generate_finger(rng) for _ in range(10)]
    return [render_fingerprint(finger, rng) for finger in fingers for _ in range(4)]


@pytest.fixture(scope="module")
def enhanced_prints(prints):
    return [Enhancer().process(Sample(pixels, meta=META_500_DPI)) for pixels in prints]


@pytest.fixture(scope="module")
def templates_by_matcher(enhanced_prints):
    return {
        type(matcher): [matcher.extract(sample) for sample in enhanced_prints]
        for matcher in MATCHERS
    }


@pytest.fixture(scope="module")
def best_index(enhanced_prints):
    """The index of the print with the highest product of periodicity, coherence and area."""
    return np.argmax([RidgeQuality().measure(sample)[:3].prod() for sample in enhanced_prints])


@pytest.fixture(scope="module")
def best_print(prints, best_index):
    return prints[best_index]


def compute_wave_phase(angle, period):
    return 2 * np.pi * (X * np.cos(angle) + Y * np.sin(angle)) / period


def generate_noise(sigma):
    return cv2.GaussianBlur(np.random.default_rng(0).random((300, 300), np.float32), (0, 0), sigma)


def rotate_print(pixels, degrees):
    padded = cv2.copyMakeBorder(pixels, 40, 40, 64, 64, cv2.BORDER_CONSTANT, value=BACKGROUND_LEVEL)
    matrix = cv2.getRotationMatrix2D((205, 190), degrees, 1)
    return cv2.warpAffine(padded, matrix, (400, 400), borderValue=BACKGROUND_LEVEL)


def resize_print(pixels, scale):
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=interpolation)


def add_creases(pixels):
    endpoints = np.random.default_rng(0).integers(0, pixels.shape[::-1], (25, 2, 2), np.int32)
    return cv2.polylines(pixels.copy(), list(endpoints), False, BACKGROUND_LEVEL, 2)


def warp_print(pixels):
    y, x = np.indices(pixels.shape, np.float32)
    source_x, source_y = x + 8 * np.sin(y / 70), y + 8 * np.cos(x / 60)
    return cv2.remap(pixels, source_x, source_y, cv2.INTER_LINEAR, borderValue=BACKGROUND_LEVEL)


@pytest.mark.parametrize(("angle", "period"), [(0.0, 5.0), (0.7, 6.5), (-1.2, 8.0), (1.56, 6.0)])
def test_estimates_orientation_and_period_of_plane_wave(angle, period):
    pixels = np.cos(compute_wave_phase(angle, period)).astype(np.float32)
    normal, coherence = fields.estimate_orientation(pixels, 5)
    initial_period = np.full_like(pixels, 6.2)
    response = apply_gabor_filters(
        pixels, FULL_MASK, normal, initial_period, FilterShape(2.5, 3.5, 7)
    )
    gradient, winding = differentiate_phase(response, normal)
    frequency = fields.estimate_frequency(gradient, normal, np.abs(response) ** 2, 7)
    assert np.abs(np.sin(normal[INTERIOR] - angle)).max() < 0.02
    assert coherence[INTERIOR].min() > 0.99
    np.testing.assert_allclose(2 * np.pi / frequency[INTERIOR], period, rtol=0.01)
    assert not winding[INTERIOR].any()
    assert estimate_dominant_period(pixels) == pytest.approx(period, rel=0.03)


def test_gabor_filter_matches_scikit_image():
    angle = np.pi / 8
    period = PERIODS_PIXELS[6]
    impulse = np.zeros_like(X)
    impulse[80, 80] = 1
    response = apply_gabor_filters(
        impulse, FULL_MASK, X * 0 + angle, X * 0 + period, FilterShape(3, 3.5, 11)
    )
    expected = gabor_kernel(1 / period, angle, sigma_x=3, sigma_y=3.5)
    half_height, half_width = np.array(expected.shape) // 2
    actual = response[80 - half_height : 81 + half_height, 80 - half_width : 81 + half_width]
    # Unlike scikit-image's, the filter has its mean removed, which is about 1% of its peak.
    assert np.abs(actual - expected).max() < 0.02 * np.abs(expected).max()


@pytest.mark.parametrize("angle", [0.3, np.pi / 2, 2.5])
@pytest.mark.parametrize("phase_offset", [0, np.pi], ids=["ending", "bifurcation"])
def test_finds_location_and_direction_of_phase_spirals(angle, phase_offset):
    signs_by_location = {50 + 60j: 1, 110 + 55j: -1, 85 + 110j: 1}
    spiral_phase = sum(
        sign * np.angle(X + 1j * Y - location) for location, sign in signs_by_location.items()
    )
    pixels = np.cos(compute_wave_phase(angle, 6.2) + spiral_phase + phase_offset).astype(np.float32)
    normal, _ = fields.estimate_orientation(pixels, 5)
    period = np.full_like(pixels, 6.2)
    response = apply_gabor_filters(pixels, FULL_MASK, normal, period, FilterShape(3, 3.5, 8))
    _, winding = differentiate_phase(response, normal)
    minutiae = find_minutiae(winding, normal, compute_border_distance(FULL_MASK) > 10)
    assert len(minutiae) == len(signs_by_location)
    for location, sign in signs_by_location.items():
        distances = abs(minutiae[:, 0] + 1j * minutiae[:, 1] - location)
        direction = minutiae[distances.argmin(), 2]
        assert distances.min() < 2
        assert np.cos(direction - (angle - sign * np.pi / 2)) > 0.97


def test_compatibility_matches_its_formula():
    rng = np.random.default_rng(0)
    first_poses = rng.uniform(0, [200, 200, 6.28], (20, 3)).astype(np.float32)
    second_poses = (first_poses + rng.normal(0, [6, 6, 0.15], (20, 3))).astype(np.float32)
    first_locations = first_poses[:, 0] + 1j * first_poses[:, 1]
    second_locations = second_poses[:, 0] + 1j * second_poses[:, 1]
    rotations = second_poses[:, 2] - first_poses[:, 2]
    compatibilities = compute_compatibilities(first_poses, second_poses, 0.2)
    for p, q in combinations(range(20), 2):
        mean_rotation = np.exp(0.5j * (rotations[p] + rotations[q]))
        first_offset = (first_locations[q] - first_locations[p]) * mean_rotation
        second_offset = second_locations[q] - second_locations[p]
        tolerance = LOCATION_TOLERANCE_PIXELS + 0.2 * min(abs(first_offset), abs(second_offset))
        location_error = abs(first_offset - second_offset) / tolerance
        rotation_error = 2 * np.sin((rotations[p] - rotations[q]) / 2) / ROTATION_TOLERANCE_RADIANS
        expected = max(0, 1 - location_error**2 - rotation_error**2) ** 2
        assert compatibilities[p, q] == compatibilities[q, p] == pytest.approx(expected, abs=1e-4)


def test_consolidation_uses_each_landmark_once():
    poses = np.random.default_rng(0).uniform(0, [200, 200, 6.28], (12, 3)).astype(np.float32)
    repeated_poses = np.tile(poses[:3], (4, 1))
    similarities = np.ones(12, np.float32)
    assert consolidate_pairs(poses, poses, similarities, 0.2, 12) == pytest.approx(1)
    score = consolidate_pairs(repeated_poses, repeated_poses, similarities, 0.2, 12)
    assert score == pytest.approx(np.sqrt(3 / 66))


@parametrize_matcher
def test_separates_synthetic_fingers_with_symmetric_scores(matcher, templates_by_matcher):
    templates = templates_by_matcher[type(matcher)]
    pairs = np.array(list(combinations(range(len(templates)), 2)))
    scores = matcher.compare_pairs(templates, templates, pairs)
    assert Roc(scores, pairs[:, 0] // 4 == pairs[:, 1] // 4).eer < 0.1
    assert np.array_equal(scores, matcher.compare_pairs(templates, templates, pairs[:, ::-1]))


TRANSFORMS_AND_METADATA = {
    "rotated": (lambda pixels: rotate_print(pixels, 40), META_500_DPI),
    "upside down": (lambda pixels: rotate_print(pixels, 170), META_500_DPI),
    "warped": (warp_print, META_500_DPI),
    "creased": (add_creases, META_500_DPI),
    "partial": (lambda pixels: pixels[130:], META_500_DPI),
    "inverted": (lambda pixels: 255 - pixels, META_500_DPI),
    "low-contrast 16-bit": (lambda pixels: 29500 + 2 * pixels.astype(np.uint16), META_500_DPI),
    "float RGB": (lambda pixels: np.dstack([pixels.astype(np.float32)] * 3), META_500_DPI),
    "300 dpi": (lambda pixels: resize_print(pixels, 0.6), {"dpi": "300"}),
    "1000 dpi": (lambda pixels: resize_print(pixels, 2), {"dpi": "1000"}),
    "smaller, no dpi": (lambda pixels: resize_print(pixels, 0.6), {}),
    "larger, no dpi": (lambda pixels: resize_print(pixels, 7), {"dpi": ""}),
}


@pytest.mark.parametrize("name", TRANSFORMS_AND_METADATA)
def test_transformed_print_scores_twice_best_impostor(
    name, best_print, best_index, templates_by_matcher
):
    transform, meta = TRANSFORMS_AND_METADATA[name]
    transformed = Enhancer().process(Sample(transform(best_print), meta=meta))
    for matcher in MATCHERS:
        templates = templates_by_matcher[type(matcher)]
        probe = matcher.extract(transformed)
        finger_scores = [matcher.compare(reference, probe) for reference in templates[::4]]
        best_impostor_score = sorted(finger_scores)[-2]
        assert matcher.compare(templates[best_index], probe) > 2 * best_impostor_score


@parametrize_matcher
def test_matcher_gives_same_template_without_preprocessor(matcher, prints, enhanced_prints):
    template = matcher.extract(Sample(prints[0], meta=META_500_DPI))
    assert np.array_equal(template, matcher.extract(enhanced_prints[0]))


def test_does_not_reuse_analysis_of_modified_image(enhanced_prints):
    sample = enhanced_prints[0]
    with pytest.raises(Failure):
        Minutiae().extract(replace(sample, data=np.zeros_like(sample.data)))


NON_FINGERPRINT_IMAGES = {
    "blank": lambda: np.zeros((300, 300), np.uint8),
    "ramp": lambda: X,
    "tiny": lambda: generate_noise(1)[:3, :200],
    "noise": lambda: generate_noise(0.1),
    "blurred noise": lambda: generate_noise(2),
    "stripes": lambda: np.cos(compute_wave_phase(0.4, 9)),
    "rings": lambda: np.cos(0.7 * np.hypot(X - 80, Y - 80)),
    "checkerboard": lambda: np.cos(X / 2) * np.cos(Y / 2) + generate_noise(0.1)[:160, :160],
    "portrait": skimage.data.astronaut,
    "page": skimage.data.page,
    "bricks": skimage.data.brick,
    "wood": skimage.data.coffee,
}


@pytest.mark.parametrize("meta", [META_500_DPI, {}], ids=["dpi", "no dpi"])
@pytest.mark.parametrize("name", NON_FINGERPRINT_IMAGES)
def test_rejects_non_fingerprint_image(name, meta):
    with pytest.raises(Failure):
        Enhancer().process(Sample(NON_FINGERPRINT_IMAGES[name](), meta=meta))


@pytest.mark.parametrize("dpi", ["high", "0", "-500", "nan", "inf", "1", "1e-320"])
def test_rejects_invalid_dpi(dpi, best_print):
    with pytest.raises(Failure, match="dpi"):
        Enhancer().process(Sample(best_print, meta={"dpi": dpi}))


def test_uses_only_pixels_within_sample_mask(best_print):
    mask = np.zeros(best_print.shape, bool)
    with pytest.raises(Failure) as raised:
        Enhancer().process(Sample(best_print, mask, meta=META_500_DPI))
    assert raised.value.reason == Reason.NOT_FOUND
    mask[: len(mask) // 2] = True
    _, _, full_area, _ = RidgeQuality().measure(Sample(best_print, meta=META_500_DPI))
    _, _, masked_area, _ = RidgeQuality().measure(Sample(best_print, mask, meta=META_500_DPI))
    assert masked_area == pytest.approx(full_area / 2, rel=0.15)


def test_noise_lowers_periodicity_and_coherence(best_print):
    noise = cv2.resize(generate_noise(1.5), best_print.shape[::-1])
    noisy_print = best_print + 400 * (noise - 0.5) * (best_print < 220)
    clean_quality = RidgeQuality().measure(Sample(best_print, meta=META_500_DPI))
    noisy_quality = RidgeQuality().measure(Sample(noisy_print, meta=META_500_DPI))
    assert (noisy_quality[:2] < clean_quality[:2]).all()


def test_illustrates_every_stage(enhanced_prints):
    sample = enhanced_prints[0]
    pictures = {}
    for component in [Enhancer(), *MATCHERS]:
        pictures |= component.illustrate(component.run(sample), sample)
    assert set(pictures) == {"orientation", "period", "enhanced", "minutiae", "texture"}
    assert all(picture.dtype == np.uint8 and picture.std() > 10 for picture in pictures.values())


@pytest.mark.usefixtures("without_guards")
def test_graph_separates_synthetic_fingers(prints, tmp_path):
    rows = []
    for index, pixels in enumerate(prints):
        write_image(tmp_path / f"{index}.png", pixels)
        split = "train" if index < 24 else "test"
        rows.append({"subject": index // 4, "split": split, "fingerprint": f"{index}.png"})
    pl.DataFrame(rows).write_csv(tmp_path / "fingers.csv")
    result = multibio.evaluate("fingerprint", tmp_path / "fingers.csv")
    assert result.metrics["systems"]["fingerprint"]["eer"] < 0.1


def test_separates_real_prints_of_every_sensor(data):
    rows = pl.read_csv(data / "fvc.csv", infer_schema=False).filter(pl.col("split") == "train")[::2]
    samples = [
        Enhancer().process(Sample(read_image(data / row["fingerprint"]), meta=row))
        for row in rows.to_dicts()
    ]
    pairs = np.array(list(combinations(range(len(samples)), 2)))
    genuine = np.equal(*rows["subject"].to_numpy()[pairs.T])
    for matcher in MATCHERS:
        templates = [matcher.extract(sample) for sample in samples]
        assert Roc(matcher.compare_pairs(templates, templates, pairs), genuine).eer < 0.03
