import json
import runpy
from collections import Counter

import cv2
import numpy as np
import polars as pl
import pytest
import pywt

import multibio
from multibio import Failure, InputError, Roc, Sample, Trials
from multibio.toolkit.criteria import compute_det_loss
from multibio.toolkit.images import grey, resize
from multibio_reconciler.edges import compute_subband_energies
from multibio_reconciler.margins import COMPLEX_RULE, FIRST_MATCHER, SECOND_MATCHER, SIMPLE_RULE
from multibio_reconciler.quality import FaceQuality
from multibio_reconciler.selector import Reconciler, fit_branch_calibration

EDGE_QUALITY, ACTIVITY, YAW = range(3)
"""The entries of the quality vector."""
FIRST_MATCHER_ROWS = [[score, -500, 0, 0, 0.95, 0.3] for score in (-4, 2.5, 9)]
"""Trials whose qualities select the first matcher. Its score in the second is uncertain."""


def measure_quality(pixels, **meta):
    return FaceQuality(pose="yaw" if meta else None).measure(Sample(pixels, meta=meta))


def test_subband_energies_match_pywavelets(create_texture):
    pixels = create_texture()
    finest_first = pywt.swt2(pixels.astype(float), "haar", 3)[::-1]
    details = np.array(
        [np.array(subbands) * 2**level for level, (_, subbands) in enumerate(finest_first, 1)]
    )
    expected = (details[..., :112, :80] ** 2).reshape(3, 3, 7, 16, 5, 16).mean(axis=(3, 5))
    energies = compute_subband_energies(pixels)
    np.testing.assert_allclose(energies, expected.reshape(3, 3, -1), rtol=1e-3)


@pytest.fixture
def face(synthetic_manifest):
    """A synthetic face with some background, as floats."""
    return grey(
        multibio.read_image(
            synthetic_manifest.parent / pl.read_csv(synthetic_manifest)["visible"][0]
        )
    )


def assert_degradation_lowers_edge_quality(pixels):
    noise = np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    blurred = [cv2.GaussianBlur(pixels, (0, 0), sigma) for sigma in (1, 2, 4)]
    noisy = [pixels + sigma * noise for sigma in (0.02, 0.05, 0.2)]
    for degraded in (blurred, noisy):
        qualities = [measure_quality(image)[EDGE_QUALITY] for image in [pixels, *degraded]]
        assert (np.diff([1, *qualities, 0]) < 0).all()


@pytest.mark.parametrize("shape", [(128, 96), (112, 92), (192, 168)])
def test_blur_and_noise_lower_edge_quality(face, shape):
    assert_degradation_lowers_edge_quality(resize(face, shape))


def test_blur_and_noise_lower_edge_quality_of_real_faces(data):
    for subject in range(1, 11):
        pixels = multibio.read_image(data / f"orl/s{subject}/1.pgm") / np.float32(255)
        assert_degradation_lowers_edge_quality(pixels)


def test_shadow_lowers_edge_quality(face):
    pixels = resize(face, (128, 96))
    shadowed = pixels * np.repeat(np.float32([1, 0.05]), 48)
    assert measure_quality(shadowed)[EDGE_QUALITY] < 0.7 * measure_quality(pixels)[EDGE_QUALITY]


def test_activity_follows_equation_10(create_texture):
    pixels = create_texture()
    square_sum = sum((np.diff(pixels, axis=axis) ** 2).sum() for axis in (0, 1))
    expected = np.sqrt(square_sum / pixels.size)
    assert measure_quality(pixels)[ACTIVITY] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("degrees", [-20, -10, 0, 10, 20])
def test_yaw_follows_a_rotating_cylinder(create_texture, degrees):
    surface = create_texture(shape=(128, 200), blur=4)
    longitudes = np.degrees(np.arcsin(np.linspace(-0.99, 0.99, 96))) - degrees
    pixels = surface[:, np.abs(longitudes).round().astype(int)]
    assert measure_quality(pixels)[YAW] == pytest.approx(degrees, abs=5)


def test_reads_yaw_from_the_manifest(create_texture):
    pixels = create_texture()
    assert measure_quality(pixels, yaw="-30")[YAW] == -30
    assert measure_quality(pixels, yaw=None)[YAW] == measure_quality(pixels)[YAW]
    with pytest.raises(InputError, match="'left' in column 'yaw'"):
        measure_quality(pixels, yaw="left")
    with pytest.raises(InputError, match="no column 'yaw'"):
        measure_quality(pixels, pitch="0")


def test_quality_is_independent_of_pixel_type_and_size(create_texture):
    pixels = create_texture()
    large_rgb = np.dstack([cv2.resize(pixels, (384, 512), interpolation=cv2.INTER_NEAREST)] * 3)
    quality = measure_quality((large_rgb * 65535).astype(np.uint16))
    np.testing.assert_allclose(quality, measure_quality(pixels), rtol=0.01)


def test_quality_rejects_flat_image():
    with pytest.raises(Failure):
        measure_quality(np.zeros((128, 96), np.uint8))


class BranchTrials(Trials):
    """A table of the four branches' scores and the probe's two qualities.

    `request_counts` records how many scores of each branch are requested.
    """

    sources = 4

    def __init__(self, table, request_counts=None):
        self.table = table
        self.request_counts = Counter() if request_counts is None else request_counts

    def __len__(self):
        return len(self.table)

    def __getitem__(self, selection):
        return BranchTrials(self.table[selection], self.request_counts)

    def score(self, source):
        self.request_counts[source] += len(self)
        return self.table[:, source]

    def qualities(self):
        return np.ones((len(self), 2)), self.table[:, 4:]


def draw_table(genuine_count=600, impostor_count=6000, seed=0):
    """Each matcher's accuracy follows one of the qualities, and each branch has its own scale."""
    rng = np.random.default_rng(seed)
    genuine = np.arange(genuine_count + impostor_count) < genuine_count
    qualities = rng.random((len(genuine), 2))
    separations = 2 + 6 * qualities
    scores = rng.normal(size=qualities.shape) + genuine[:, None] * separations
    true_llrs = (separations * scores - separations**2 / 2).sum(axis=1)
    matcher_scores = scores * [1, 100] + [0, -500]
    return np.column_stack([matcher_scores, scores.mean(axis=1), true_llrs, qualities]), genuine


def fit_reconciler(table, genuine, **parameters):
    selector = Reconciler(**parameters)
    return selector.with_state(selector.fit(BranchTrials(table), genuine, np.ones(len(table))))


def select_rows(selector, rows):
    return selector.select(BranchTrials(np.array(rows)))


@pytest.fixture(scope="module")
def reconciler():
    return fit_reconciler(*draw_table(), doubt=0, margin=0.25)


@pytest.mark.parametrize(
    ("qualities", "expected_branch"), [((0.95, 0.3), FIRST_MATCHER), ((0.05, 0.95), SECOND_MATCHER)]
)
def test_only_the_matcher_selected_by_quality_runs(reconciler, qualities, expected_branch):
    trials = BranchTrials(np.array([[0, 0, 0, 0, *qualities]]))
    assert reconciler.select(trials).details["branch"] == [expected_branch]
    assert trials.request_counts == {expected_branch: 1}


def test_each_rule_runs_only_for_its_own_trials(reconciler):
    table, _ = draw_table(seed=1)
    trials = BranchTrials(table)
    branch_counts = Counter(reconciler.select(trials).details["branch"].tolist())
    assert len(branch_counts) == 4
    fused_count = branch_counts[SIMPLE_RULE] + branch_counts[COMPLEX_RULE]
    requests_by_svm3 = Counter({FIRST_MATCHER: fused_count, SECOND_MATCHER: fused_count})
    assert trials.request_counts == branch_counts + requests_by_svm3


def test_branches_are_calibrated_to_one_scale(reconciler):
    table, genuine = draw_table(3000, 30_000, seed=1)
    roc = Roc(select_rows(reconciler, table).score, genuine)
    assert roc.eer < Roc(table[:, SIMPLE_RULE], genuine).eer + 0.005
    assert roc.cllr < roc.min_cllr + 0.04


@pytest.mark.parametrize("better_matcher", [FIRST_MATCHER, SECOND_MATCHER])
def test_uninformative_quality_loses_little_accuracy(better_matcher):
    table, genuine = draw_table()
    table[:, 4:] = np.random.default_rng(5).random((len(table), 2))
    table[genuine, better_matcher] += table[~genuine, better_matcher].std()
    scores = select_rows(fit_reconciler(table, genuine), table).score
    assert Roc(scores, genuine).eer < Roc(table[:, COMPLEX_RULE], genuine).eer + 0.01


@pytest.mark.parametrize("allowed_loss", [0.002, 0.02])
def test_fitted_margins_keep_near_the_allowed_loss(allowed_loss):
    selector = fit_reconciler(*draw_table(2000, 20_000), loss=allowed_loss)
    table, genuine = draw_table(3000, 30_000, seed=1)
    result = select_rows(selector, table)
    weight = np.ones(len(table))
    selector_loss = compute_det_loss(result.score, genuine, weight).mean()
    fusion_loss = compute_det_loss(table[:, COMPLEX_RULE], genuine, weight).mean()
    assert selector_loss < fusion_loss + allowed_loss + 0.01
    assert np.mean(result.details["branch"] < SIMPLE_RULE) > 0.3


def test_uncertain_matcher_defers_to_the_complex_rule():
    selector = fit_reconciler(*draw_table(), margin=0)
    branches = select_rows(selector, FIRST_MATCHER_ROWS).details["branch"]
    assert branches.tolist() == [FIRST_MATCHER, COMPLEX_RULE, FIRST_MATCHER]


def test_state_without_bands_migrates_to_matchers_that_never_defer():
    selector = fit_reconciler(*draw_table(), margin=0)
    old_state = {key: selector.state[key] for key in ("switches", "calibrations")}
    migrated = selector.with_state(selector.migrate_state("1", old_state))
    branches = select_rows(migrated, FIRST_MATCHER_ROWS).details["branch"]
    assert branches.tolist() == [FIRST_MATCHER] * 3
    assert selector.migrate_state("1", selector.state)["bands"] is selector.state["bands"]


def test_quality_is_not_measured_if_no_svm_depends_on_it(monkeypatch):
    table, genuine = draw_table()
    table[genuine, FIRST_MATCHER] += 20
    selector = fit_reconciler(table, genuine)
    monkeypatch.delattr(BranchTrials, "qualities")
    assert np.mean(select_rows(selector, table).details["branch"] == FIRST_MATCHER) > 0.99


def test_calibration_counts_the_choice_of_branch_as_evidence():
    genuine = np.arange(1000) < 100
    uninformative_scores = np.tile([-1.0, 1.0], 500)
    offsets = []
    for is_routed in (genuine, ~genuine, np.zeros(1000, bool)):
        _, offset = fit_branch_calibration(uninformative_scores, is_routed, genuine, np.ones(1000))
        offsets.append(offset)
    assert offsets == pytest.approx([np.log(3), -np.log(3), 0], abs=0.05)


def test_missing_score_or_quality_routes_to_the_complex_rule(reconciler):
    nan = np.nan
    rows = [[nan, 0, 1, 1, 0.95, 0.3], [nan, 0, 1, 1, nan, nan], [nan] * 4 + [0.95, 0.3]]
    result = select_rows(reconciler, rows)
    assert result.details["branch"].tolist() == [COMPLEX_RULE, COMPLEX_RULE, -1]
    assert np.isnan(result.score).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "case", ["tiny", "separable", "constant quality", "missing quality", "missing values"]
)
def test_trains_on_degenerate_data(case):
    table, genuine = draw_table(3, 9) if case == "tiny" else draw_table(100, 1000)
    if case == "separable":
        table[genuine, :4] += 4 * table[:, :4].std(axis=0)
    elif case == "constant quality":
        table[:, 4:] = 0.5
    elif case == "missing quality":
        table[:, 4:] = np.nan
    elif case == "missing values":
        table[np.random.default_rng(0).random(table.shape) < 0.2] = np.nan
    selector = fit_reconciler(table, genuine)
    test_table, test_genuine = draw_table(seed=1)
    assert Roc(select_rows(selector, test_table).score, test_genuine).eer < 0.07


def test_score_is_independent_of_batch_and_storage(reconciler):
    def to_nested_lists(value):
        if isinstance(value, tuple | list):
            return [to_nested_lists(item) for item in value]
        return value

    json.dumps(reconciler.state, default=np.ndarray.tolist, allow_nan=False)
    state = {key: to_nested_lists(value) for key, value in reconciler.state.items()}
    restored = reconciler.with_state(state)
    table, _ = draw_table(30, 30, seed=2)
    single_scores = [select_rows(restored, [row]).score[0] for row in table]
    np.testing.assert_array_equal(single_scores, select_rows(reconciler, table).score)


def test_reproduces_paper_b_on_synthetic_faces(synthetic_manifest, request, monkeypatch, capsys):
    monkeypatch.setattr("multibio.evaluation.timing.MAX_TIMED_TRIALS", 1)
    monkeypatch.setattr("sys.argv", ["papers.py", str(synthetic_manifest), "--paper", "B"])
    runpy.run_path(request.config.rootpath / "benchmarks/papers.py")["main"]()
    report = capsys.readouterr().out
    assert "beyond the data" in report
    assert "| reconciler beats sequential |" in report
    (overall_row,) = (line for line in report.splitlines() if line.startswith("| Overall"))
    eers = [float(cell.split(")")[0]) for cell in overall_row.split("(")[1:]]
    assert len(eers) == 8
    matcher_eers, selector_eers = eers[:2], eers[-2:]
    assert max(selector_eers) <= min(matcher_eers) + 4
