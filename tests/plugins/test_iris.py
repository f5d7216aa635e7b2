"""Iris segmentation, encoding, comparison and quality."""

import cv2
import numpy as np
import polars as pl
import pytest

from multibio import Failure, InputError, Sample, evaluate, read_image, write_image
from multibio.toolkit.hamming import compute_hamming, compute_rotated_hamming
from multibio_iris.encoding import SHEET_SHAPE, encode_sheet, unpack_bits
from multibio_iris.eye import find_eyes
from multibio_iris.matcher import IrisCode
from multibio_iris.quality import IrisQuality, QualityMeasures
from multibio_iris.sheet import RubberSheet
from multibio_iris.variants import normalize_image
from multibio_synthetic import faces
from multibio_synthetic.irises import generate_eye, render_eye
from multibio_synthetic.noise import generate_blurred_noise

MATCHER = IrisCode()
CENTRE_X, CENTRE_Y = CENTRE = (171, 112)
LIMBUS_RADIUS = 90
EYELID_LEVEL = 170


def extract_template(pixels):
    return MATCHER.extract(RubberSheet().process(Sample(pixels)))


def measure_quality(pixels):
    return QualityMeasures(*IrisQuality().measure(RubberSheet().process(Sample(pixels))))


def draw_eye(seed=0, pupil_radius=35, texture_amplitude=12):
    """Draw an eye without eyelids, with both boundaries centred on `CENTRE`."""
    texture = texture_amplitude * generate_blurred_noise(np.random.default_rng(seed), 2, (40, 300))
    y, x = np.indices((240, 320), np.float32)
    radius, angle = cv2.cartToPolar(x - CENTRE_X, y - CENTRE_Y)
    columns = angle * 300 / (2 * np.pi)
    rows = (radius - pupil_radius) / (LIMBUS_RADIUS - pupil_radius) * 39
    iris = 110 + cv2.remap(texture, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)
    pixels = np.select([radius < pupil_radius, radius < LIMBUS_RADIUS], [15, iris], 200)
    return cv2.GaussianBlur(pixels, (0, 0), 0.7).astype(np.uint8)


def rotate_eye(pixels, degrees):
    matrix = cv2.getRotationMatrix2D(CENTRE, degrees, 1)
    return cv2.warpAffine(pixels, matrix, (320, 240), borderMode=cv2.BORDER_REPLICATE)


def add_upper_eyelid(pixels, row_count):
    pixels[:row_count] = EYELID_LEVEL
    return pixels


def add_lamp_reflections(pixels):
    for angle in np.arange(8) * np.pi / 4:
        location = np.add(CENTRE, [22 * np.cos(angle), 22 * np.sin(angle)]).astype(int)
        cv2.circle(pixels, location.tolist(), 4, 255, cv2.FILLED)
    return pixels


def add_contact_lens(pixels):
    return cv2.circle(pixels, CENTRE, 76, 250, 3, cv2.LINE_AA)


def add_glare(pixels):
    return cv2.circle(pixels, (CENTRE_X + 12, CENTRE_Y + 14), 15, 255, cv2.FILLED)


def apply_dark_brown_tint(pixels):
    is_iris = cv2.circle(np.zeros_like(pixels), CENTRE, LIMBUS_RADIUS, 1, cv2.FILLED)[..., None]
    tinted = 12 + pixels[..., None] * np.array([0.2, 0.03, 0.01])
    return np.where(is_iris, tinted, pixels[..., None]).astype(np.uint8)


@pytest.fixture(scope="module")
def reference():
    return extract_template(draw_eye())


@pytest.fixture(scope="module")
def impostor_reference():
    return extract_template(draw_eye(seed=1))


@pytest.mark.parametrize("word_count", [1, 7, 128])
def test_hamming_matches_numpy(word_count):
    rng = np.random.default_rng(word_count)
    references, probes = rng.integers(2**64, size=(2, 5, word_count), dtype=np.uint64)
    pairs = rng.integers(5, size=(30, 2))
    expected = np.bitwise_count(references[pairs[:, 0]] ^ probes[pairs[:, 1]]).sum(axis=1)
    np.testing.assert_array_equal(compute_hamming(references, probes, pairs), expected)
    with pytest.raises(ValueError, match="length"):
        compute_hamming(references, np.hstack([probes, probes]), pairs)


def count_bits_at_best_shift(reference, probe, max_shift, min_bits):
    """Return the differing and the compared bits at the shift with the highest z-score."""
    bits, is_valid = map(unpack_bits, reference)
    unpacked_probe = [unpack_bits(row) for row in probe]
    counts = []
    for shift in range(-max_shift, max_shift + 1):
        probe_bits, is_probe_valid = np.roll(unpacked_probe, -shift, axis=2)
        differences = (bits != probe_bits)[is_valid & is_probe_valid]
        if differences.size >= min_bits:
            counts.append((differences.sum(), differences.size))

    def compute_z_score(count_pair):
        differing_count, compared_count = count_pair
        return (compared_count - 2 * differing_count) / compared_count**0.5

    return max(counts, key=compute_z_score, default=(0, 0))


@pytest.mark.parametrize(("max_shift", "min_bits"), [(0, 1), (3, 1), (5, 310), (2, 10_000)])
def test_rotated_hamming_matches_numpy(max_shift, min_bits):
    codes = np.random.default_rng(max_shift).integers(2**64, size=(6, 2, 19), dtype=np.uint64)
    pairs = np.indices((6, 6)).reshape(2, -1).T.copy()
    expected = [count_bits_at_best_shift(*codes[pair], max_shift, min_bits) for pair in pairs]
    counts = compute_rotated_hamming(codes, codes, pairs, max_shift, min_bits)
    np.testing.assert_array_equal(counts, expected)
    with pytest.raises(ValueError, match="shape"):
        compute_rotated_hamming(codes, codes[..., :9].copy(), pairs, max_shift, min_bits)


def test_code_holds_phase_quadrants_of_sinusoid():
    row_count, column_count = SHEET_SHAPE
    phase = 16 * 2 * np.pi * np.arange(column_count) / column_count + 0.3
    sheet = np.tile(0.5 + 0.1 * np.cos(phase), (row_count, 1)).astype(np.float32)
    code = encode_sheet(sheet, np.ones(SHEET_SHAPE, bool), (24, 9), fragile_fraction=0.2)
    bits, is_valid = map(unpack_bits, code)
    responses = np.repeat([np.cos(phase[::2]), np.sin(phase[::2])], 32, axis=0)
    np.testing.assert_array_equal(bits, responses > 0)
    np.testing.assert_array_equal(is_valid, abs(responses) > 0.2 * abs(responses).mean())


@pytest.mark.parametrize("pupil_radius", [20, 35, 58])
def test_locates_boundaries_within_one_pixel(pupil_radius):
    pupil, limbus, _ = next(find_eyes(normalize_image(draw_eye(pupil_radius=pupil_radius))))
    np.testing.assert_allclose([pupil.centre, limbus.centre], complex(*CENTRE), atol=1)
    np.testing.assert_allclose([pupil.radius, limbus.radius], [pupil_radius, LIMBUS_RADIUS], atol=1)


TRANSFORMED_EYES = {
    "dilated": lambda: draw_eye(pupil_radius=50),
    "rotated": lambda: rotate_eye(draw_eye(), 17),
    "reflections in the pupil": lambda: add_lamp_reflections(draw_eye()),
    "in a corner of 640x480": lambda: np.pad(draw_eye(), ((230, 10), (20, 300)), "edge"),
    "cropped": lambda: draw_eye()[45:, :245],
    "small": lambda: cv2.resize(draw_eye(), (192, 144), interpolation=cv2.INTER_AREA),
    "large RGB": lambda: np.dstack([cv2.resize(draw_eye(), (2400, 1800))] * 3),
    "narrow 16-bit range": lambda: draw_eye().astype(np.uint16) * 3 + 29_500,
    "floats": lambda: draw_eye().astype(np.float32) ** 0.6,
}


@pytest.mark.parametrize("name", TRANSFORMED_EYES)
def test_transformed_iris_matches_only_its_reference(name, reference, impostor_reference):
    probe = extract_template(TRANSFORMED_EYES[name]())
    assert MATCHER.compare(reference, probe) < 0.15
    assert MATCHER.compare(impostor_reference, probe) > 0.38


@pytest.mark.parametrize("transform", [add_contact_lens, add_glare, apply_dark_brown_tint])
def test_acquires_iris_with_lens_glare_or_dark_colour(transform, reference):
    assert MATCHER.compare(reference, extract_template(transform(draw_eye()))) < 0.36


def test_masks_eyelids_eyelashes_and_reflections():
    pixels = add_upper_eyelid(draw_eye(), 60)
    cv2.circle(pixels, (CENTRE_X + 62, CENTRE_Y), 5, 255, cv2.FILLED)
    cv2.line(pixels, (CENTRE_X - 80, CENTRE_Y), (CENTRE_X - 45, CENTRE_Y), 10, 2)
    mask = RubberSheet().process(Sample(pixels)).mask
    assert not mask[30:, 370:400].any()
    assert not mask[[31, 31], [0, 256]].any()
    assert mask[:, 30:220].mean() > 0.9


def test_applies_sample_mask_to_sheet():
    pixels = draw_eye()
    upper_half = np.indices(pixels.shape)[0] < CENTRE_Y
    assert not RubberSheet().process(Sample(pixels, upper_half)).mask[:, 5:250].any()


def test_few_common_bits_give_weaker_score_or_none(reference):
    def select_angles(start, stop):
        template = reference.copy()
        template[1, :start] = 0
        template[1, stop:] = 0
        return template

    full_distance, half_distance, eighth_distance = (
        MATCHER.compare(reference, select_angles(0, stop)) for stop in (256, 128, 32)
    )
    assert full_distance < half_distance < eighth_distance
    assert np.isnan(MATCHER.compare(reference, select_angles(0, 14)))
    assert np.isnan(MATCHER.compare(select_angles(0, 100), select_angles(128, 228)))


def test_rejects_images_without_usable_iris(create_texture):
    rng = np.random.default_rng(0)
    images = [
        np.zeros((240, 320), np.uint8),
        np.pad([[255]], 150).astype(np.uint8),
        rng.integers(256, size=(240, 320), dtype=np.uint8),
        *(
            create_texture(seed, (240, 320), sigma)
            for seed, sigma in enumerate([2, 4, 8, 8, 16, 16, 24])
        ),
        *faces.render_face(faces.generate_face(rng), rng, 0, False),
        draw_eye(texture_amplitude=0),
        cv2.GaussianBlur(draw_eye(), (0, 0), 7),
        cv2.resize(draw_eye(), (96, 72), interpolation=cv2.INTER_AREA),
        draw_eye()[:8],
        draw_eye()[0],
        add_upper_eyelid(draw_eye(), 150),
    ]
    for pixels in images:
        with pytest.raises(Failure):
            extract_template(pixels)


@pytest.mark.parametrize(
    ("parameter", "minimum"), [("min_radius", 100), ("min_visible", 0.99), ("min_sharpness", 9)]
)
def test_quality_failure_names_value_and_parameter(parameter, minimum):
    with pytest.raises(Failure, match=rf"is [\d.]+, below {parameter}={minimum}$"):
        RubberSheet(**{parameter: minimum}).process(Sample(add_upper_eyelid(draw_eye(), 60)))


def test_quality_measures_reflect_capture_conditions():
    baseline = measure_quality(draw_eye())
    assert baseline.radius == pytest.approx(LIMBUS_RADIUS, abs=1)
    assert baseline.dilation == pytest.approx(35 / LIMBUS_RADIUS, abs=0.01)
    enlarged = measure_quality(cv2.resize(draw_eye(), (1280, 960)))
    assert enlarged.radius == pytest.approx(4 * LIMBUS_RADIUS, abs=4)
    occluded = measure_quality(add_upper_eyelid(draw_eye(), 75))
    assert occluded.visible < baseline.visible - 0.15
    blurred = measure_quality(cv2.GaussianBlur(draw_eye(), (0, 0), 2))
    assert blurred.sharpness < 0.7 * baseline.sharpness
    low_contrast = measure_quality(draw_eye(texture_amplitude=5))
    assert low_contrast.contrast < 0.6 * baseline.contrast


@pytest.mark.parametrize("component", [MATCHER, IrisQuality()], ids=["matcher", "quality"])
def test_requires_rubber_sheet_input(component):
    with pytest.raises(InputError, match="rubber-sheet"):
        component.run(Sample(draw_eye()))


def test_illustrates_boundaries_sheet_and_code():
    image = Sample(draw_eye())
    sheet = RubberSheet().process(image)
    pictures = RubberSheet().illustrate(sheet, image)
    red, green, _ = pictures["boundaries"][CENTRE_Y, CENTRE_X + LIMBUS_RADIUS].tolist()
    assert green > red + 50
    assert pictures["sheet"].shape == (*SHEET_SHAPE, 3)
    code_picture = MATCHER.illustrate(MATCHER.extract(sheet), sheet)["code"]
    assert set(np.unique(code_picture)) == {0, 128, 255}


@pytest.mark.usefixtures("without_guards")
def test_graph_separates_synthetic_irises(tmp_path):
    rng = np.random.default_rng(0)
    rows = []
    for subject in range(16):
        iris = generate_eye(rng)
        split = "test" if subject > 4 else "train"
        for sample_index in range(4):
            file_name = f"{subject}-{sample_index}.png"
            write_image(tmp_path / file_name, render_eye(iris, rng))
            rows.append({"subject": f"s{subject}", "split": split, "iris": file_name})
    pl.DataFrame(rows).write_csv(tmp_path / "eyes.csv")
    result = evaluate("iris", tmp_path / "eyes.csv")
    assert result.metrics["systems"]["iris"]["eer"] < 0.1


def test_separates_real_irises(data):
    rows = pl.read_csv(data / "iitd.csv").filter(split="train").head(40)
    codes = np.array([extract_template(read_image(data / path)) for path in rows["iris"]])
    pairs = np.column_stack(np.triu_indices(40, 1))
    genuine = np.equal(*rows["subject"].to_numpy()[pairs.T])
    distances = MATCHER.compare_pairs(codes, codes, pairs)
    assert distances[genuine].max() < 0.33 < distances[~genuine].min()


def test_rejects_real_face_images(data):
    for path in pl.read_csv(data / "yaleb.csv")["visible"][::80]:
        with pytest.raises(Failure):
            extract_template(cv2.resize(read_image(data / path), None, fx=3, fy=3))
