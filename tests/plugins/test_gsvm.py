import cvxopt
import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.datasets import make_moons
from sklearn.utils.estimator_checks import parametrize_with_checks

from multibio import Examples, InputError, Sample
from multibio.io.serialization import decode, encode
from multibio.toolkit.svm import ZeroMarginError, compute_rbf_kernel
from multibio_face.thermal import ThermalFace
from multibio_face.visible import VisibleFace
from multibio_gsvm.fuser import GsvmFuser
from multibio_gsvm.granular import GranularSVC
from multibio_gsvm.labels import compute_identity_labels
from multibio_gsvm.single_feature import compute_first_weight, compute_good_weight
from multibio_gsvm.svm import TwoNuSVC
from multibio_synthetic import faces

NU_PAIRS = [(0.5, 0.5), (0.3, 0.7), (0.8, 0.25)]


def make_unbalanced_moons(count=120):
    """A third of the points are positive."""
    return make_moons((2 * count // 3, count // 3), noise=0.25, random_state=0)


@pytest.mark.parametrize(("nu_plus", "nu_minus"), NU_PAIRS)
def test_two_nu_dual_matches_a_qp_solver(nu_plus, nu_minus):
    features, labels = make_unbalanced_moons()
    signs = 2.0 * labels - 1
    count = len(labels)
    overall_nu = 2 * nu_plus * nu_minus / (nu_plus + nu_minus)
    positive_penalty = 1 / (40 * (1 + nu_plus / nu_minus))
    negative_penalty = 1 / (80 * (1 + nu_minus / nu_plus))
    penalties = np.where(signs > 0, positive_penalty, negative_penalty)
    kernel_matrix = compute_rbf_kernel(features, features, 4)
    problem = [  # cvxopt's P, q, G, h, A and b
        np.outer(signs, signs) * kernel_matrix,
        np.zeros(count),
        np.vstack([-np.eye(count), np.eye(count), -np.ones(count)]),
        np.concatenate([np.zeros(count), penalties, [-overall_nu]]),
        signs[None],
        np.zeros(1),
    ]
    options = {"show_progress": False, "abstol": 1e-13, "reltol": 1e-11, "feastol": 1e-11}
    oracle = cvxopt.solvers.qp(*map(cvxopt.matrix, problem), options=options)
    alphas = np.ravel(oracle["x"])
    bias = oracle["y"][0]
    margin = oracle["z"][2 * count]

    model = TwoNuSVC(nu_plus, nu_minus).fit(features, labels)
    assert model.machine_.objective == pytest.approx(oracle["primal objective"], rel=1e-4)
    expected = (kernel_matrix @ (alphas * signs) + bias) / margin
    np.testing.assert_allclose(model.decision_function(features), expected, atol=2e-3)


@pytest.mark.parametrize(("nu_plus", "nu_minus"), NU_PAIRS)
def test_nu_bounds_margin_errors_and_support_vectors_per_class(nu_plus, nu_minus):
    features, labels = make_unbalanced_moons(300)
    model = TwoNuSVC(nu_plus, nu_minus).fit(features, labels)
    margins = (2 * labels - 1) * model.decision_function(features)
    for label, nu, sign in [(1, nu_plus, 1), (0, nu_minus, -1)]:
        in_class = labels == label
        margin_error_fraction = (margins[in_class] < 1 - 1e-3).mean()
        support_vector_fraction = (sign * model.machine_.coefficients > 0).sum() / in_class.sum()
        assert margin_error_fraction <= nu <= support_vector_fraction


def test_rejects_nu_below_the_class_overlap():
    rng = np.random.default_rng(0)
    with pytest.raises(ZeroMarginError, match="raise it"):
        TwoNuSVC(0.1, 0.1).fit(rng.random((300, 1)), rng.random(300) < 0.5)


@parametrize_with_checks([TwoNuSVC(), GranularSVC()])
def test_scikit_learn_conformance(estimator, check):
    check(estimator)


def test_granules_beat_one_machine_on_a_checkerboard():
    features = np.random.default_rng(0).random((1600, 2))
    labels = (features * 4).astype(int).sum(axis=1) % 2

    def measure_accuracy(granule_counts):
        model = GranularSVC(granule_counts).fit(features[:800], labels[:800])
        return model.score(features[800:], labels[800:])

    assert measure_accuracy((1, 9)) > max(measure_accuracy((1,)), 0.85)


def test_granule_may_hold_one_class():
    features = np.concatenate([np.linspace(0, 1, 30), np.linspace(9, 10, 30)])[:, None]
    model = GranularSVC((2,)).fit(features, features[:, 0] > 5)
    assert [granule.machine.nu for granule in model.granules_] == [None, None]
    assert model.predict([[0.5], [9.5]]).tolist() == [False, True]
    assert model.compound_margin_ > 0


def test_weight_follows_equation_15_where_the_printed_weights_sum_to_one():
    good_activity, bad_activity, median = 0.6, 0.2, 0.3
    expected = (good_activity + 2 * bad_activity - median) / (good_activity + bad_activity)
    assert compute_good_weight(good_activity, bad_activity, median) == pytest.approx(expected)
    assert compute_good_weight(0.0, 0.0, 0.3) == 0.5


@given(st.integers(0, 1000))
def test_good_window_never_gets_the_smaller_weight(seed):
    rng = np.random.default_rng(seed)
    activities = rng.random((2, 3, 4, 5)) ** 4
    is_good = rng.random((2, 3, 4, 5)) < 0.5
    weight = compute_first_weight(activities, is_good)
    np.testing.assert_allclose(weight + compute_first_weight(activities[::-1], is_good[::-1]), 1)
    assert (weight[is_good[0] == is_good[1]] == 0.5).all()
    assert ((weight >= 0.5) & (weight <= 1))[is_good[0] & ~is_good[1]].all()


def test_window_that_identifies_its_subject_is_labelled_good():
    rng = np.random.default_rng(0)
    subjects = np.arange(41) // 4
    bands = rng.normal(size=(41, 8, 16))
    bands[..., :8] += 3 * rng.normal(size=(11, 8, 8))[subjects]
    labels = compute_identity_labels(bands, subjects, 8)[:, 0]
    assert labels[:40, 0].all()
    assert labels[:40, 1].mean() < 0.2
    assert np.isnan(labels[40]).all()


def make_occluded_pair(create_texture, subject, sample_index):
    """Two images of a subject. For an odd `sample_index`, the second's left half is occluded."""
    noise = 0.1 * create_texture(900 + sample_index, blur=0.8)
    first = create_texture(2 * subject, blur=0.8) + noise
    second = create_texture(2 * subject + 1, blur=0.8) + noise
    meta = {"q1": "good", "q2": "good"}
    if sample_index % 2:
        second[:, :48] = second.mean()
        meta["q2"] = "Bad"
    return Sample(first, meta=meta), Sample(second, meta=meta)


def make_occluded_examples(create_texture, count):
    items = [make_occluded_pair(create_texture, index // 4, index) for index in range(count)]
    return Examples(items, np.arange(count) // 4, None)


def make_face_crops(subject, sample_index):
    """A synthetic subject's visible and thermal crops."""
    person = faces.generate_face(np.random.default_rng(subject))
    rng = np.random.default_rng([subject, sample_index])
    visible, thermal = faces.render_face(person, rng, 5, False)
    return VisibleFace().run(Sample(visible)), ThermalFace().run(Sample(thermal))


@pytest.fixture(scope="module")
def face_fuser():
    """A fuser that was trained on clean synthetic faces, and then stored and restored."""
    items = [make_face_crops(index // 3, index) for index in range(36)]
    fuser = GsvmFuser(training_windows=600)
    state = fuser.fit(Examples(items, np.arange(36) // 3, None))
    return fuser.with_state(decode(encode(state)))


@pytest.fixture(scope="module")
def unseen_crops():
    return make_face_crops(50, 0)


def compute_finest_weights(fuser, images):
    """The first image's weights in the finest band: (subbands, y, x)."""
    return fuser.weights(images, fuser.decompose(images))[-1]


def test_clean_spectra_get_equal_weights_from_accurate_classifiers(face_fuser, unseen_crops):
    assert np.median(compute_finest_weights(face_fuser, unseen_crops)) == 0.5
    description = face_fuser.describe()
    assert description["first"]["held_out_accuracy"] > 0.85
    assert description["second"]["held_out_accuracy"] > 0.85
    assert description["move"] > 0


@pytest.mark.parametrize("spectrum", [0, 1])
def test_noise_in_unnormalised_input_lowers_weights_locally(face_fuser, unseen_crops, spectrum):
    def compute_spectrum_weights(images):
        (first_weights,) = compute_finest_weights(face_fuser, images)
        return first_weights if spectrum == 0 else 1 - first_weights

    pixels = unseen_crops[spectrum].data.copy()
    pixels[:, :48] += np.random.default_rng(0).normal(0, 0.2, (128, 48))
    unnormalized = list(unseen_crops)
    unnormalized[spectrum] = Sample(pixels.clip(0, 1))
    weights = compute_spectrum_weights([*unseen_crops, *unnormalized])
    clean_weights = compute_spectrum_weights(unseen_crops)
    assert weights[:, :16].mean() < 0.5 - face_fuser.describe()["move"] / 3
    np.testing.assert_allclose(weights[:, 36:], clean_weights[:, 36:], rtol=0, atol=0.02)


def test_activity_feature_lowers_the_weight_of_an_occluded_region(create_texture):
    fuser = GsvmFuser(features="activity", training_windows=600)
    fuser = fuser.with_state(fuser.fit(make_occluded_examples(create_texture, 40)))
    images = make_occluded_pair(create_texture, 50, 1)
    weights = compute_finest_weights(fuser, images)
    assert weights[..., :24].mean() > 0.54
    assert weights[..., 24:].mean() == pytest.approx(0.5, abs=0.02)
    assert "note" not in fuser.describe()

    # A model of format 1 has this state, and no parameter `features`.
    restored = GsvmFuser().with_state(fuser.state)
    np.testing.assert_array_equal(compute_finest_weights(restored, images), weights)


@pytest.mark.parametrize("features", ["subbands", "activity"])
def test_reads_labels_from_the_manifest(create_texture, features):
    examples = make_occluded_examples(create_texture, 16)
    first, second = GsvmFuser(labels=("q1", "q2"), features=features).fit(examples)["classifiers"]
    assert first["good_share"] == 1
    assert second["good_share"] == pytest.approx(0.5, abs=0.06)
    all_good = GsvmFuser(labels=("q1", "q1"), features=features)
    assert "plain average" in all_good.with_state(all_good.fit(examples)).describe()["note"]


def test_rejects_unknown_label_column(create_texture):
    with pytest.raises(InputError, match="no column 'q3'"):
        GsvmFuser(labels=("q1", "q3")).fit(make_occluded_examples(create_texture, 16))
