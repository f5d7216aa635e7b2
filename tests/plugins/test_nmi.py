import csv
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import metrics

from multibio import Examples, Failure, Reason, Sample
from multibio.toolkit.images import resize, scaling, warp
from multibio_nmi.congealing import Congeal
from multibio_nmi.registrar import Nmi
from multibio_nmi.similarity import compute_similarities

SHAPE = (128, 96)
IDENTITY = np.eye(3)[:2]
NOISE = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
SUBJECTS = np.arange(24) // 3
"""The subject of each training image: three images each of eight subjects."""


@cache
def render_scene(seed=0, visible_scale=1):
    """Return two read-only images of one scene of ellipses, with independent grey levels."""
    rng = np.random.default_rng(seed)
    labels = np.zeros((SHAPE[0] * 7, SHAPE[1] * 7), np.uint8)
    for label in range(1, 30):
        centre = rng.uniform(0, labels.shape[::-1])
        axes = rng.uniform(60, 300, 2)
        cv2.ellipse(labels, (centre, axes, rng.uniform(0, 180)), label, cv2.FILLED)
    visible, thermal = rng.random((2, 30), np.float32)[:, labels]
    visible = resize(visible, (SHAPE[0] * visible_scale, SHAPE[1] * visible_scale))
    thermal = resize(thermal, SHAPE)
    for image in (visible, thermal):
        image += 0.02 * rng.random(image.shape, np.float32)
        image.flags.writeable = False
    return visible, thermal


def apply_misalignment(
    pixels, angle=6, scale=1.05, shift=(0.03, -0.04), shear=0, border=cv2.BORDER_REPLICATE
):
    """Return the warped image, and the transform from the original's pixels to its pixels."""
    height, width = pixels.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), angle, scale)
    matrix[:, 2] += np.multiply(shift, width)
    matrix[0, 1:] += shear, -shear * height / 2
    return cv2.warpAffine(pixels, matrix, (width, height), borderMode=border), matrix


def measure_error(matrix, expected_matrix, shape=SHAPE):
    """Return the mean distance, in pixels, between two transforms' images of four inner points."""
    points = np.array([[x * shape[1], y * shape[0], 1] for x in (0.3, 0.7) for y in (0.3, 0.7)])
    return np.linalg.norm(points @ (matrix - expected_matrix).T, axis=1).mean()


def register_images(moving, fixed, **parameters):
    return Nmi(**parameters).register(Sample(moving), Sample(fixed))


@pytest.mark.parametrize("noise_range", [1, 3, 16])
def test_nmi_matches_scikit_image(noise_range):
    rng = np.random.default_rng(0)
    moving = rng.integers(16, size=(40, 30))
    fixed = (5 * moving + rng.integers(noise_range, size=moving.shape)) % 16
    level = np.ones((41, 31, 4), np.float32)
    level[:40, :30, 0] = moving / 15
    y, x = np.indices(moving.shape)
    no_edges = np.zeros_like(x)
    points = np.dstack([x, y, fixed / 15, no_edges, no_edges]).reshape(-1, 5).astype(np.float32)
    (nmi,), _ = compute_similarities(level, points, IDENTITY[np.newaxis], bin_count=16)
    expected = metrics.normalized_mutual_information(moving, fixed, bins=16)
    assert nmi == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("border", [cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE])
@pytest.mark.parametrize("seed", range(4))
def test_recovers_affine_transform(seed, border):
    visible, thermal = render_scene(seed)
    angle, scale, x, y, shear = np.random.default_rng(seed).uniform(-1, 1, 5)
    moving, expected = apply_misalignment(
        visible, 12 * angle, 1 + 0.1 * scale, (0.07 * x, 0.07 * y), 0.05 * shear, border
    )
    assert measure_error(register_images(moving, thermal), expected) < 0.5


def test_recovers_transform_with_paper_settings():
    visible, thermal = render_scene()
    moving, expected = apply_misalignment(visible, angle=4, shift=(0.02, 0.02))
    assert measure_error(register_images(moving, thermal, edges=0, reach=None), expected) < 0.5


@pytest.mark.parametrize("levels", [1, 4])
def test_recovers_transform_with_other_level_counts(levels):
    visible, thermal = render_scene()
    moving, expected = apply_misalignment(visible)
    assert measure_error(register_images(moving, thermal, levels=levels, size=160), expected) < 0.5


def test_recovers_transform_across_resolutions():
    visible, thermal = render_scene(visible_scale=7)
    moving, misalignment = apply_misalignment(visible)
    expected = misalignment @ scaling(SHAPE, moving.shape)
    assert measure_error(register_images(moving, thermal), expected) < 0.5 * 7


@pytest.mark.parametrize(
    ("reframing", "shape"),
    [
        (scaling((128, 140), SHAPE), (128, 140)),
        (np.array([[1, 0, -25], [0, 1, 0], [0, 0, 1]]), (128, 146)),
        (np.array([[1, 0, 0], [0, 1, 20], [0, 0, 1]]), (88, 96)),
    ],
    ids=["stretched", "wider", "shorter"],
)
def test_recovers_transform_across_aspect_ratios(reframing, shape):
    visible, thermal = render_scene()
    misaligned, misalignment = apply_misalignment(visible)
    moving = warp(misaligned, reframing.astype(float), shape)
    expected = (np.linalg.inv(reframing) @ np.vstack([misalignment, [0, 0, 1]]))[:2]
    assert measure_error(register_images(moving, thermal), expected) < 0.6


@pytest.mark.parametrize(
    "encode_image",
    [
        lambda image: (29500 + 700 * image).astype(np.uint16),
        lambda image: (12 * image).astype(np.uint8),
        lambda image: (image - image.mean()) * 1e-9,
        lambda image: image * 1e30,
        lambda image: cv2.applyColorMap((250 * image).astype(np.uint8), cv2.COLORMAP_JET),
    ],
    ids=["narrow-16-bit", "dark", "tiny-zero-mean", "huge", "false-colour"],
)
def test_supports_pixel_types_and_ranges(encode_image):
    visible, thermal = render_scene()
    moving, expected = apply_misalignment(visible)
    assert measure_error(register_images(moving, encode_image(thermal)), expected) < 0.5
    assert measure_error(register_images(encode_image(moving), thermal), expected) < 0.5


def test_tolerates_defective_pixels_in_narrow_range():
    visible, thermal = render_scene()
    moving, expected = apply_misalignment(visible)
    raw_counts = (29500 + 700 * thermal).astype(np.uint16)
    raw_counts[10::40, 10::30] = 0
    raw_counts[30::40, 20::30] = 65535
    assert measure_error(register_images(moving, raw_counts), expected) < 0.5


def test_ignores_masked_and_non_finite_pixels():
    visible, thermal = render_scene()
    moving, expected = apply_misalignment(visible)
    mask = np.indices(SHAPE)[0] < 70
    # Outside the mask, this image would match the fixed one exactly at the identity.
    corrupted = np.where(mask, moving, thermal)
    matrix = Nmi().register(Sample(corrupted, mask), Sample(thermal))
    assert measure_error(matrix, expected) < 1
    assert np.array_equal(matrix, register_images(np.where(mask, moving, np.nan), thermal))
    assert measure_error(Nmi().register(Sample(corrupted), Sample(thermal, mask)), expected) < 1


@pytest.mark.parametrize(
    "unusable",
    [
        Sample(NOISE),
        Sample(NOISE[:128, :96, 0]),
        Sample(NOISE[:9, :9]),
        Sample(NOISE[:1, :1]),
        Sample(NOISE, np.indices(NOISE.shape[:2])[0] < 100),
        Sample(NOISE, np.zeros(NOISE.shape[:2], bool)),
        Sample(np.zeros(SHAPE, np.uint8)),
        Sample(np.full(SHAPE, 30000, np.uint16)),
        Sample(np.full(SHAPE, np.nan, np.float32)),
    ],
)
def test_rejects_noise_and_blank_images(unusable):
    scene = Sample(render_scene()[0])
    for pair, role in [((unusable, scene), "moving"), ((scene, unusable), "fixed")]:
        with pytest.raises(Failure, match=role) as error:
            Nmi().register(*pair)
        assert error.value.reason == Reason.NO_SIGNAL


def test_short_reach_keeps_identity_unless_scenes_match():
    visible, thermal = render_scene()
    moving, expected = apply_misalignment(visible, angle=2, scale=1, shift=(0.03, -0.02))
    assert measure_error(register_images(moving, thermal, reach=0.02), expected) < 0.5
    for seed in range(1, 5):
        unrelated, _ = render_scene(seed)
        assert np.array_equal(register_images(unrelated, thermal, reach=0.02), IDENTITY)


def test_concurrent_calls_agree_on_read_only_input():
    visible, thermal = render_scene()
    moving, _ = apply_misalignment(visible)
    moving.flags.writeable = False
    with ThreadPoolExecutor(2) as executor:
        matrices = list(executor.map(register_images, [moving] * 4, [thermal] * 4))
    assert all(np.array_equal(matrix, matrices[0]) for matrix in matrices)


def read_training_pairs(manifest_path):
    with manifest_path.open() as file:
        rows = [row for row in csv.DictReader(file) if row.get("split") != "test"]
    for row in rows:
        visible = np.asarray(Image.open(manifest_path.parent / row["visible"]))
        thermal = np.asarray(Image.open(manifest_path.parent / row["thermal"]))
        yield visible, thermal


def test_registers_real_pairs(data):
    rng = np.random.default_rng(0)
    relative_errors = []
    for visible, thermal in read_training_pairs(data / "speakingfaces.csv"):
        for border in [cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE] * 2:
            angle, scale, *shift = rng.uniform([-10, 0.92, -0.05, -0.05], [10, 1.08, 0.05, 0.05])
            moving, expected = apply_misalignment(visible, angle, scale, shift, border=border)
            error = measure_error(register_images(moving, thermal), expected, moving.shape)
            relative_errors.append(error / moving.shape[1])
    assert np.mean(np.array(relative_errors) <= 0.03) >= 0.65


def test_keeps_identity_for_crops_of_different_subjects(data):
    matrices = [
        register_images(resize(visible, SHAPE), resize(thermal, SHAPE), reach=0.02)
        for visible, thermal in list(read_training_pairs(data / "chimeric.csv"))[::4]
    ]
    assert np.mean([np.array_equal(matrix, IDENTITY) for matrix in matrices]) >= 0.95


def render_training_images(create_texture, jitter_pixels):
    """Return a randomly translated image for each of `SUBJECTS`, who share most of a pattern."""
    rng = np.random.default_rng(0)
    common_pattern = create_texture(99, blur=3)
    images = []
    for index, subject in enumerate(SUBJECTS):
        pattern = common_pattern + 0.6 * create_texture(subject, blur=2)
        translation = np.column_stack([np.eye(2), rng.uniform(-jitter_pixels, jitter_pixels, 2)])
        noise = 0.2 * create_texture(200 + index, blur=1)
        images.append(Sample(warp(pattern, translation, SHAPE) + noise))
    return images


def fit_component(component, *inputs):
    items = list(zip(*inputs, strict=True))
    return component.with_state(component.fit(Examples(items, SUBJECTS, None)))


def test_congealing_removes_jitter(create_texture):
    images = render_training_images(create_texture, jitter_pixels=3)
    congeal = fit_component(Congeal(), images)
    first, second = (congeal.process(image).data[16:-16, 16:-16].ravel() for image in images[:2])
    assert np.corrcoef(first, second)[0, 1] > 0.9


def test_congealing_passes_aligned_images_through(create_texture):
    images = render_training_images(create_texture, jitter_pixels=0)
    assert fit_component(Congeal(), images).process(images[0]) is images[0]


@pytest.mark.parametrize(
    ("moving_jitter", "fixed_jitter", "expected_weight"), [(3, 0, 1), (0, 3, 0)]
)
def test_steady_applies_estimates_only_if_they_reduce_jitter(
    create_texture, moving_jitter, fixed_jitter, expected_weight
):
    moving_images = render_training_images(create_texture, moving_jitter)
    fixed_images = render_training_images(create_texture, fixed_jitter)
    registrar = fit_component(Nmi(steady=True, reach=0.03), moving_images, fixed_images)
    assert registrar.describe()["share_followed"] == expected_weight
    with pytest.raises(Failure, match="blank"):
        registrar.register(Sample(np.zeros(SHAPE, np.uint8)), fixed_images[0])
