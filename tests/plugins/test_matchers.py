import cv2
import numpy as np
import pytest
import pywt
from scipy import fft
from skimage.feature import local_binary_pattern

from multibio import Examples, Failure, Sample, TrainingError
from multibio_gabor.matcher import MAX_VECTORIZED_PAIR_COUNT, LogPolarGabor
from multibio_gabor.transform import (
    build_filter_factors,
    compute_responses,
    encode_phase,
    unpack_bits,
)
from multibio_hog.matcher import WhitenedHog, compute_orientation_planes
from multibio_lbp.kernels import compute_codes, compute_histograms
from multibio_lbp.matchers import Lbp, WhitenedLbp

MATCHERS = [
    Lbp(),
    WhitenedLbp(),
    WhitenedHog(),
    LogPolarGabor(),
    LogPolarGabor(grid="polar"),
    LogPolarGabor(shape=(32, 150)),
]


def list_all_pairs(count):
    return np.column_stack(np.triu_indices(count, 1))


def fit_matcher(matcher, images, subjects):
    """Return the fitted matcher, and the projected templates of `images`."""
    templates = [matcher.extract(Sample(image)) for image in images]
    examples = Examples(templates, subjects, list_all_pairs(len(images)))
    fitted = matcher.with_state(matcher.fit(examples))
    return fitted, np.stack([fitted.project(template) for template in templates])


@pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern`")
@pytest.mark.parametrize("radius", [1, 2, 3])
def test_lbp_codes_match_scikit_image(radius):
    pixels = np.random.default_rng(radius).random((40, 31), np.float32)
    interior = np.s_[radius:-radius, radius:-radius]
    codes = compute_codes(pixels, radius)
    np.testing.assert_array_equal(codes, local_binary_pattern(pixels, 8, radius)[interior])

    uniform_codes = local_binary_pattern(pixels, 8, radius, "nri_uniform")[interior].astype(int)
    expected = np.bincount(uniform_codes.ravel(), minlength=59) / uniform_codes.size
    (histogram,) = compute_histograms(codes, 1, 1)
    # scikit-image numbers the bins differently.
    np.testing.assert_allclose(np.sort(histogram), np.sort(expected), atol=1e-7)


def test_lbp_of_flat_patch_is_invariant_to_rounding(create_texture):
    pixels = (255 * create_texture()).astype(np.uint8)
    pixels[20:90, 20:70] = 77
    floats = pixels.astype(np.float32) / 255
    reconstructed = pywt.waverec2(pywt.wavedec2(floats, "db4", level=3), "db4")
    assert not np.array_equal(reconstructed, floats)
    expected = Lbp().extract(Sample(pixels))
    for variant in (floats, pixels.astype(np.float32), reconstructed):
        np.testing.assert_array_equal(Lbp().extract(Sample(variant)), expected)


def test_weighted_chi_square_matches_opencv(create_texture):
    weights = np.linspace(0, 2, 49, dtype=np.float32)
    matcher = Lbp().with_state({"weights": weights})
    reference, probe = (matcher.extract(Sample(create_texture(seed))) for seed in (0, 1))
    region_distances = [
        cv2.compareHist(reference_region, probe_region, cv2.HISTCMP_CHISQR_ALT) / 2
        for reference_region, probe_region in zip(reference, probe, strict=True)
    ]
    distance = matcher.compare(matcher.project(reference), matcher.project(probe))
    assert distance == pytest.approx(weights @ region_distances, 2e-4)


def test_training_selects_discriminative_half(create_texture):
    subjects = np.arange(18) // 3
    # Only the upper half depends on the subject.
    images = [
        np.vstack([create_texture(subject)[:64], create_texture(100 + index)[64:]])
        for index, subject in enumerate(subjects)
    ]
    lbp, _ = fit_matcher(Lbp(), images, subjects)
    weights = lbp.state["weights"].reshape(7, 7)
    assert weights[:3].mean() > 5 * weights[4:].mean()

    gabor, _ = fit_matcher(LogPolarGabor(keep=0.4), images, subjects)
    selected_bits = unpack_bits(gabor.state["masks"])
    assert selected_bits.mean() == pytest.approx(0.4, abs=0.01)
    assert selected_bits[18:].mean() < 0.01


def test_whitening_removes_within_subject_variation():
    rng = np.random.default_rng(0)
    subjects = np.arange(120) // 6
    nuisance_direction = rng.normal(size=50)
    subject_means = rng.normal(size=(20, 50))
    features = subject_means[subjects] + 3 * rng.normal(size=(120, 1)) * nuisance_direction
    features = (features + 0.3 * rng.normal(size=(120, 50))).astype(np.float32)
    state = WhitenedHog().fit(Examples(features[:60], subjects[:60], None))
    matcher = WhitenedHog().with_state(state)

    test_templates = np.array([matcher.project(row) for row in features[60:]])
    scores = test_templates @ test_templates.T
    genuine = subjects[60:, None] == subjects[60:]
    assert scores[genuine].min() > np.quantile(scores[~genuine], 0.95)


def test_gabor_responses_match_full_resolution_filtering(create_texture):
    pixels = create_texture()
    radial_gains, angular_gains = build_filter_factors(128, 96, (4, 9), 3)
    filters = [radial * angular for radial in radial_gains for angular in angular_gains]
    expected = fft.ifft2(filters * fft.fft2(pixels))[:, ::2, ::2]
    responses = compute_responses(pixels, (4, 9), 3)
    np.testing.assert_allclose(responses, expected, atol=1e-6)
    bits = unpack_bits(encode_phase(responses.reshape(6, -1))).T.reshape(64, 64, 48)
    np.testing.assert_array_equal(bits[:12:2], responses.real > 0)
    np.testing.assert_array_equal(bits[1:12:2], responses.imag > 0)


@pytest.mark.parametrize(
    "parameters", [{}, {"grid": "polar"}, {"shape": (32, 32), "patches": (8, 8), "shift": 4}]
)
def test_gabor_scores_do_not_depend_on_pair_count(create_texture, parameters):
    rng = np.random.default_rng(0)
    matcher = LogPolarGabor(**parameters)
    masks = rng.integers(2**64, size=matcher._compared_word_indices.shape, dtype=np.uint64)
    matcher = matcher.with_state({"masks": masks})
    code_length = len(matcher.extract(Sample(create_texture())))
    codes = rng.integers(2**64, size=(5, code_length), dtype=np.uint64)
    pairs = list_all_pairs(len(codes))
    assert len(pairs) > MAX_VECTORIZED_PAIR_COUNT
    expected = [matcher.compare(codes[reference], codes[probe]) for reference, probe in pairs]
    np.testing.assert_array_equal(matcher.compare_pairs(codes, codes, pairs), expected)


@pytest.mark.parametrize("grid", ["cartesian", "polar"])
def test_gabor_shifts_compensate_small_misalignment(create_texture, grid):
    reference = create_texture(shape=(128, 128))
    if grid == "cartesian":
        misaligned = np.roll(reference, (2, -4), (0, 1))
    else:
        rotation = cv2.getRotationMatrix2D((63.5, 63.5), 360 / 96, 1)
        misaligned = cv2.warpAffine(reference, rotation, (128, 128))

    def compute_distance(probe, shift):
        matcher = LogPolarGabor(grid=grid, keep=1, shift=shift)
        return matcher.compare(matcher.extract(Sample(reference)), matcher.extract(Sample(probe)))

    assert compute_distance(0.1 + reference / 2, shift=0) < 0.001
    assert compute_distance(misaligned, shift=2) < compute_distance(misaligned, shift=0) / 2
    assert compute_distance(create_texture(1), shift=0) == pytest.approx(0.5, abs=0.03)


def test_hog_assigns_ramp_to_one_orientation():
    vertical_ramp = np.indices((9, 9), np.float32)[0]
    centre_votes = compute_orientation_planes(vertical_ramp, 8)[:, 4, 4]
    assert centre_votes == pytest.approx([0, 0, np.sqrt(2), 0, 0, 0, 0, 0], abs=1e-3)


def test_gabor_shift_is_in_pixels_of_its_shape(create_texture):
    strip = create_texture(shape=(48, 244))
    matcher = LogPolarGabor(shape=(48, 240), keep=1)
    reference, probe = (matcher.extract(Sample(strip[:, x : x + 240])) for x in (0, 4))
    assert matcher.compare(reference, probe) < 0.05
    assert LogPolarGabor(shape=(48, 240), keep=1, shift=1).compare(reference, probe) > 0.2


def test_gabor_serializes_shape_only_if_it_is_not_the_default():
    assert "shape" not in LogPolarGabor(shape=(128, 96)).model_dump()
    assert LogPolarGabor(shape=(48, 240)).model_dump()["shape"] == (48, 240)


@pytest.mark.parametrize("matcher", MATCHERS, ids=lambda matcher: type(matcher).__name__)
class TestMatcherContract:
    def test_requires_fitting(self, create_texture, matcher):
        template = matcher.extract(Sample(create_texture(0) + 0.2 * create_texture(100)))
        with pytest.raises(TrainingError, match="before it is fitted"):
            matcher.compare(matcher.project(template), matcher.project(template))

    def test_rejects_flat_image(self, matcher):
        with pytest.raises(Failure, match="flat"):
            matcher.extract(Sample(np.full((128, 96), 9, np.uint8)))

    def test_batch_scores_equal_single_scores_and_separate_subjects(self, create_texture, matcher):
        subjects = np.arange(8) // 2
        images = [
            create_texture(subject) + 0.2 * create_texture(100 + index)
            for index, subject in enumerate(subjects)
        ]
        matcher, templates = fit_matcher(matcher, images, subjects)
        pairs = list_all_pairs(len(images))
        scores = matcher.compare_pairs(templates, templates, pairs)
        expected = [
            matcher.compare(templates[reference], templates[probe]) for reference, probe in pairs
        ]
        assert scores.tolist() == expected

        similarities = scores if matcher.direction == "similarity" else -scores
        genuine = subjects[pairs[:, 0]] == subjects[pairs[:, 1]]
        assert similarities[genuine].min() > similarities[~genuine].max()
