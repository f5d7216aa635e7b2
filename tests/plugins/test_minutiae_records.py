"""Standard minutiae records: reading, writing and matching them."""

import struct
from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, strategies as st

import multibio
from multibio import Failure, InputError, Sample
from multibio.datasets.captures import Capture, FileBytes
from multibio_cli.main import run
from multibio_fingerprint.pairing import build_prior_covariance, condition_process
from multibio_fingerprint.record_matcher import VIEW_COLUMN, RecordMatcher
from multibio_fingerprint.records import (
    ANSI,
    BIFURCATION,
    ISO,
    Record,
    View,
    encode_record,
    parse_record,
    read_record,
)

MATCHER = RecordMatcher()
# Written out from the standards' layouts: a bifurcation at (100, 14), pointing up, on finger 7.
EXAMPLE_BODY = "0000 012c 0190 00c5 00c5 01 00  07 00 5a 01  8064 000e {angle} 50  0000"
EXAMPLE_RECORDS = {
    ISO: bytes.fromhex("464d5200 20323000 00000024" + EXAMPLE_BODY.format(angle="40")),
    ANSI: bytes.fromhex("464d5200 20323000 0026 01030000" + EXAMPLE_BODY.format(angle="2d")),
}


def generate_view(seed, minutia_count=40):
    rng = np.random.default_rng(seed)
    return View(
        locations=rng.integers(100, 400, minutia_count)
        + 1j * rng.integers(100, 400, minutia_count),
        angles=rng.random(minutia_count),
        types=rng.integers(1, 3, minutia_count),
        qualities=np.zeros(minutia_count),
    )


def simulate_impression(view, seed, degrees=10):
    """Rotate and jitter the minutiae of `view`, and drop a fifth of them."""
    rng = np.random.default_rng(seed)
    rotation = np.exp(-1j * np.radians(degrees))
    jitter = rng.normal(0, 2, (len(view.locations), 2)) @ [1, 1j]
    locations = (view.locations - 250 - 250j) * rotation + 260 + 240j + jitter
    angles = view.angles + degrees / 360
    keep_mask = rng.random(len(jitter)) > 0.2
    return View(*(column[keep_mask] for column in (locations, angles, view.types, view.qualities)))


def encode_views(*views, image_size=(500, 500), pixels_per_cm=(197, 197), standard=ISO):
    return encode_record(Record(image_size, pixels_per_cm, list(views)), standard)


def extract_template(content):
    return MATCHER.extract(Sample(np.frombuffer(content, np.uint8)))


def compare_records(reference, probe):
    return MATCHER.compare(extract_template(reference), extract_template(probe))


@pytest.fixture(scope="module")
def print_paths(tmp_path_factory):
    """Two consecutive images of each of two fingers."""
    from multibio_synthetic.dataset import generate_people

    path = generate_people(tmp_path_factory.mktemp("prints"), 0, subjects=2, samples=2)
    return multibio.Manifest.read(path).files(["fingerprint"])["fingerprint"]


@pytest.fixture(scope="module")
def record_model():
    return multibio.Model.load("fingerprint-iso")


@pytest.fixture(scope="module")
def image_model():
    return multibio.Model.load("fingerprint")


@pytest.mark.parametrize("standard", [ISO, ANSI])
def test_parses_and_encodes_standard_layout(standard):
    record = parse_record(EXAMPLE_RECORDS[standard])
    (view,) = record.views
    assert record.image_size == (300, 400)
    assert record.pixels_per_cm == (197, 197)
    assert view.finger_position == 7
    assert list(zip(*view[:4], strict=True)) == [(100 + 14j, 0.25, BIFURCATION, 80)]
    assert {name: encode_record(record, name) for name in EXAMPLE_RECORDS} == EXAMPLE_RECORDS


def test_examples_of_both_standards_agree(data):
    ansi = parse_record((data / "fingerprint-formats/ansi-378-2004.raw").read_bytes())
    iso = parse_record((data / "fingerprint-formats/iso-19794-2-2005.raw").read_bytes())
    assert [(view.finger_position, len(view.locations)) for view in iso.views] == [(7, 27), (2, 22)]
    for ansi_view, iso_view in zip(ansi.views, iso.views, strict=True):
        assert np.array_equal(ansi_view.locations, iso_view.locations)
        assert np.abs(ansi_view.angles - iso_view.angles).max() < 2.5 / 360


@given(st.lists(st.integers(0, 255), max_size=50), st.sampled_from([ISO, ANSI]))
def test_record_round_trips(minutia_counts, standard):
    views = [generate_view(seed, count) for seed, count in enumerate(minutia_counts)]
    record = parse_record(encode_views(*views, standard=standard))
    for view, parsed_view in zip(views, record.views, strict=True):
        assert np.array_equal(view.locations, parsed_view.locations)
        assert np.array_equal(view.types, parsed_view.types)
        angle_errors = abs((view.angles - parsed_view.angles + 0.5) % 1 - 0.5)
        assert (angle_errors <= 1.001 / 360).all()


def test_long_ansi_record_has_six_byte_length():
    content = encode_views(*[generate_view(0, 255)] * 45, standard=ANSI)
    assert struct.unpack_from(">HIH", content, 8) == (0, len(content), 0x0103)
    assert len(parse_record(content).views) == 45


@given(st.data(), st.sampled_from([ISO, ANSI]))
def test_corrupted_record_fails_or_has_finite_score(draws, standard):
    content = encode_views(generate_view(0, 12), generate_view(1, 8), standard=standard)
    offsets = st.integers(4, 40) | st.integers(4, len(content) - 1)
    corrupted = bytearray(content)
    for offset in draws.draw(st.lists(offsets, max_size=6)):
        corrupted[offset] = draws.draw(st.integers(0, 255))
    with suppress(Failure):
        assert np.isfinite(compare_records(bytes(corrupted), content))
    length = draws.draw(st.integers(8, len(content) - 1))
    with pytest.raises(ValueError, match=f"truncated after {length} bytes"):
        parse_record(content[:length])


def test_conditioning_matches_gaussian_process_posterior():
    view = generate_view(0, 6)
    headings = np.exp(1j * view.angles)
    prior = build_prior_covariance(view.locations - view.locations.mean(), headings).astype(float)
    mean = np.zeros((2, 12))
    variance = np.diag(prior).copy()
    factors = np.zeros((12, 12))
    observed_variables = [3, 9, 1]
    values = np.random.default_rng(0).normal(size=(3, 2))
    for step, variable in enumerate(observed_variables):
        condition_process(mean, variance, prior, factors, step, variable, values[step], 2.0)
    observed_covariance = prior[np.ix_(observed_variables, observed_variables)] + 2 * np.eye(3)
    weights = np.linalg.solve(observed_covariance, prior[observed_variables])
    assert mean == pytest.approx(values.T @ weights)
    assert variance == pytest.approx(np.diag(prior - prior[:, observed_variables] @ weights))


@pytest.fixture(scope="module")
def finger_views():
    return [generate_view(seed) for seed in range(12)]


@pytest.fixture(scope="module")
def best_impostor_score(finger_views):
    contents = [encode_views(view) for view in finger_views]
    return max(compare_records(*pair) for pair in combinations(contents, 2))


@pytest.mark.parametrize("degrees", [0, 25, 180])
def test_genuine_scores_are_symmetric_and_exceed_impostors(
    degrees, finger_views, best_impostor_score
):
    for seed, view in enumerate(finger_views):
        reference = encode_views(view)
        probe = encode_views(simulate_impression(view, seed, degrees), standard=ANSI)
        score = compare_records(reference, probe)
        assert score == compare_records(probe, reference)
        assert score > best_impostor_score + 30


def test_compensates_for_resolution_and_resized_image():
    view = generate_view(0)
    probe = encode_views(simulate_impression(view, 0))
    expected_score = compare_records(encode_views(view), probe)

    doubled_view = view._replace(locations=2 * view.locations)
    doubled = encode_views(doubled_view, image_size=(1000, 1000), pixels_per_cm=(394, 394))
    assert compare_records(doubled, probe) == expected_score

    headings = np.exp(2j * np.pi * view.angles)
    half_width_view = view._replace(
        locations=view.locations.real / 2 + 1j * view.locations.imag,
        angles=np.arctan2(headings.imag, headings.real / 2) / (2 * np.pi),
    )
    half_width = encode_views(half_width_view, image_size=(250, 500))
    assert compare_records(half_width, probe) > 0.8 * expected_score


def test_records_with_many_minutiae_or_views_cause_no_false_match(record_model):
    rows, columns = np.divmod(np.arange(225), 15)
    grid_view = generate_view(99, 225)._replace(locations=100 + 100j + 20 * columns + 20j * rows)
    views = [generate_view(seed) for seed in range(100, 120)]
    multi_view_record = encode_views(*views)
    probes = [encode_views(generate_view(seed)) for seed in range(25)]
    references = [encode_views(generate_view(99, 255)), encode_views(grid_view), multi_view_record]
    for reference in references:
        assert {record_model.verify(reference, probe).decision for probe in probes} == {"reject"}
    genuine_probe = encode_views(simulate_impression(views[7], 0))
    assert record_model.verify(multi_view_record, genuine_probe).decision == "accept"


def test_exported_record_replaces_its_image(print_paths, record_model, image_model, tmp_path):
    reference, genuine_probe, impostor_probe, _ = print_paths
    record_path = tmp_path / "a.dat"
    with pytest.raises(SystemExit, match="0"):
        run(["convert", str(reference), "--to", ISO, "--out", str(record_path)])
    expected_score = record_model.verify(reference, genuine_probe).score
    assert record_model.verify(record_path, genuine_probe).score == expected_score

    ansi_record = multibio.convert(record_path, ANSI)
    assert record_model.verify(ansi_record, genuine_probe).decision == "accept"
    assert record_model.verify(ansi_record, impostor_probe).decision == "reject"

    with pytest.raises(InputError, match="use the graph fingerprint-iso"):
        image_model.verify(record_path, record_path)
    with pytest.raises(InputError, match="may be your own work"):
        multibio.convert(genuine_probe, ISO, save=record_path)
    with pytest.raises(InputError, match="2005 and ANSI"):
        multibio.convert(ansi_record.replace(b" 20", b"030"), ISO)


@pytest.mark.parametrize("layout", [(1, 4), (2, 2)])
def test_image_of_four_fingers_gives_no_decision(print_paths, image_model, layout):
    pixels = np.pad(multibio.read_image(print_paths[0]), 20, "edge")
    decision = image_model.verify(print_paths[1], np.tile(pixels, layout))
    assert decision.decision == "none"
    assert "several fingers" in str(decision)


@pytest.mark.usefixtures("without_guards")
def test_separates_records_of_another_extractor(data):
    systems = multibio.evaluate("fingerprint-iso", data / "fvc-iso.csv").metrics["systems"]
    assert systems["fingerprint-iso"]["eer"] < 0.07


@pytest.mark.parametrize(("view_count", "minutia_count"), [(20, 255), (20, 101), (21, 10)])
def test_rejects_record_above_size_limits(view_count, minutia_count):
    views = [generate_view(seed, minutia_count) for seed in range(view_count)]
    with pytest.raises(Failure, match="limits are 20 views and 2,000 minutiae"):
        extract_template(encode_views(*views))


def test_accepts_record_at_size_limits():
    views = [generate_view(seed, 100) for seed in range(20)]
    template = extract_template(encode_views(*views))
    assert len(np.unique(template[:, VIEW_COLUMN])) == 20


def encode_fingers(*finger_positions, standard=ISO):
    views = [
        generate_view(seed, 10)._replace(finger_position=position)
        for seed, position in enumerate(finger_positions)
    ]
    return encode_views(*views, standard=standard)


def read_fingers(content, **meta):
    capture = Capture({"fingerprint": FileBytes(content, "a.iso")}, meta=meta)
    return capture.read_all("fingerprint", {"FMR\0": read_record})


@pytest.mark.parametrize(
    ("finger_positions", "expected_meta"),
    [((2, 2), {"position": "right-index"}), ((10,), {"position": "left-little"}), ((0, 14), {})],
)
def test_record_of_one_finger_keeps_its_bytes(finger_positions, expected_meta):
    content = encode_fingers(*finger_positions)
    (sample,) = read_fingers(content)
    assert (sample.data.tobytes(), sample.meta) == (content, expected_meta)


@pytest.mark.parametrize("standard", [ISO, ANSI])
def test_record_gives_one_sample_per_finger_with_the_same_minutiae(standard):
    content = encode_fingers(1, 9, 0, 1, standard=standard)
    samples = read_fingers(content)
    assert [sample.meta.get("position") for sample in samples] == ["right-thumb", "left-ring", None]
    whole = extract_template(content)
    for sample, view_indices in zip(samples, [(0, 3), (1,), (2,)], strict=True):
        expected_rows = whole[np.isin(whole[:, VIEW_COLUMN], view_indices)]
        assert np.array_equal(MATCHER.extract(sample)[:, :4], expected_rows[:, :4])


def test_stated_position_overrides_one_finger_but_not_several():
    assert read_fingers(encode_fingers(2), position="left-ring")[0].meta["position"] == "left-ring"
    samples = read_fingers(encode_fingers(2, 7), position="left-ring")
    assert [sample.meta["position"] for sample in samples] == ["right-index", "left-index"]


def test_size_limits_apply_to_all_fingers_together():
    (sample,) = read_fingers(encode_fingers(*[2, 3, 4] * 7))
    with pytest.raises(Failure, match="has 21 views"):
        MATCHER.extract(sample)


def test_convert_keeps_every_finger_and_writes_a_stated_position():
    content = encode_fingers(2, 2, 7)
    assert multibio.convert(content, ISO) == content
    converted = multibio.convert(encode_fingers(0), ISO, {"position": "left-thumb"})
    assert converted == encode_fingers(6)
    with pytest.raises(Failure, match="position is 'toe'; choose from right-thumb"):
        multibio.convert(encode_fingers(0), ISO, {"position": "toe"})


def test_record_of_several_fingers_is_compared_by_position(record_model):
    right_index, left_index = generate_view(0), generate_view(1)
    reference = encode_views(
        right_index._replace(finger_position=2), left_index._replace(finger_position=7)
    )
    probe = simulate_impression(left_index, 0)
    decisions = [
        record_model.verify(reference, encode_views(probe._replace(finger_position=code))).decision
        for code in (7, 0, 2)
    ]
    assert decisions == ["accept", "accept", "reject"]
