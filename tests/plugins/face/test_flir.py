"""Radiometric FLIR JPEGs: their two images, and one file for two inputs."""

import io
import json
import shutil
import struct
import subprocess
import sys
from contextlib import suppress
from itertools import product

import cv2
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image

import multibio
from command_line import run_command
from flir_files import (
    build_camera_record,
    build_flir_jpeg,
    build_from_pair,
    build_image_record,
    build_photograph_record,
    build_raw_record,
    compute_counts,
    encode_image,
)
from multibio import Failure, InputError, read_image
from multibio_synthetic.faces import generate_face, render_face
from service_process import run_service

CELSIUS = cv2.resize(np.random.default_rng(0).uniform(-10, 45, (3, 4)), (32, 24))
COUNTS = compute_counts(CELSIUS)
PHOTOGRAPH = cv2.resize(
    np.random.default_rng(1).integers(256, size=(3, 4, 3), dtype="u1"), (64, 48)
)
PREVIEW = np.full((24, 32, 3), (200, 30, 120), np.uint8)
RECORDS = {
    0x01: build_raw_record(COUNTS),
    0x0E: build_photograph_record(PHOTOGRAPH),
    0x20: build_camera_record(),
}
PALETTES = [cv2.COLORMAP_INFERNO, cv2.COLORMAP_JET, cv2.COLORMAP_HSV, cv2.COLORMAP_BONE]


def build_file(changes=None, **options):
    """The file of `RECORDS`, with some replaced or, by None, left out."""
    records = RECORDS | (changes or {})
    records = {key: record for key, record in records.items() if record is not None}
    return build_flir_jpeg(PREVIEW, records, **options)


def assert_similar(pixels, expected):
    assert pixels.shape == expected.shape
    assert np.abs(pixels - expected.astype(float)).mean() < 2


@pytest.mark.parametrize("encoding", ["swapped png", "png", "<", ">"])
@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_reads_degrees_in_every_encoding(encoding, byte_order):
    changes = {0x01: build_raw_record(COUNTS, encoding), 0x20: build_camera_record(byte_order)}
    celsius = read_image(build_file(changes, byte_order=byte_order), "thermal")
    assert celsius.dtype == np.float32
    np.testing.assert_allclose(celsius, CELSIUS, atol=0.005)


def test_corrects_for_air_and_window_as_flyr_does():
    counts = np.array([[9000, 13000, 16000, 30000]], np.uint16)
    camera_record = build_camera_record(distance=25, window_transmission=0.8)
    content = build_file({0x01: build_raw_record(counts, "<"), 0x20: camera_record})
    flyr_celsius = [-4.07, 29.552, 49.011, 115.216]
    np.testing.assert_allclose(read_image(content, "thermal")[0], flyr_celsius, atol=0.002)


@pytest.mark.parametrize(
    ("name", "flyr_range", "photograph_shape"),
    [
        ("ax8", (24.3597, 25.4692), (413, 551, 3)),
        ("flir_example", (25.9483, 62.3203), (456, 342, 3)),
    ],
)
def test_real_files_agree_with_flyr(data, name, flyr_range, photograph_shape):
    path = data / f"flir/{name}.jpg"
    celsius = read_image(path, "thermal")
    assert (celsius.min(), celsius.max()) == pytest.approx(flyr_range, abs=0.001)
    assert read_image(path, "visible").shape == photograph_shape


@pytest.mark.parametrize("camera_record", [None, b"\2\0", b"\2" + bytes(0x400)])
def test_reads_counts_without_constants(camera_record):
    pixels = read_image(build_file({0x20: camera_record}), "thermal")
    np.testing.assert_array_equal(pixels, COUNTS, strict=True)


def test_dead_pixel_does_not_prevent_degrees():
    counts = COUNTS.copy()
    counts[0, 0] = 0
    celsius = read_image(build_file({0x01: build_raw_record(counts)}), "thermal")
    assert celsius[0, 0] < -100
    np.testing.assert_allclose(celsius[1:], CELSIUS[1:], atol=0.005)


@pytest.mark.parametrize(
    ("alignment", "expected"),
    [
        (None, PHOTOGRAPH),
        (struct.pack("<fhh", 0, 0, 0), PHOTOGRAPH),
        (struct.pack("<fhh", 2, 5, -3), PHOTOGRAPH[9:33, 21:53]),
        (struct.pack("<fhh", 1, -4, 0), np.pad(PHOTOGRAPH[:, :-4], [(0, 0), (4, 0), (0, 0)])),
    ],
    ids=["absent", "zero", "inside", "partly outside"],
)
def test_crops_photograph_to_the_stated_field_of_view(alignment, expected):
    assert_similar(read_image(build_file({0x2A: alignment}), "visible"), expected)


def test_png_photograph_is_ycbcr():
    ycbcr = cv2.cvtColor(PHOTOGRAPH, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
    record = build_image_record(ycbcr, encode_image(ycbcr, "PNG"))
    assert_similar(read_image(build_file({0x0E: record}), "visible"), PHOTOGRAPH)


def test_both_images_follow_the_exif_orientation():
    content = build_file(orientation=6)
    np.testing.assert_allclose(read_image(content, "thermal"), np.rot90(CELSIUS, -1), atol=0.005)
    assert_similar(read_image(content, "visible"), np.rot90(PHOTOGRAPH, -1))


def test_file_without_a_raw_frame_is_an_ordinary_jpeg():
    assert_similar(read_image(build_file({0x01: None}), "visible"), PREVIEW)


def test_input_of_another_name_gets_the_preview_and_one_warning(caplog):
    for _ in range(2):
        assert_similar(read_image(build_file(), "lwir"), PREVIEW)
    assert caplog.text.count("set the metadata lwir.flir to thermal or visible") == 1


@pytest.mark.parametrize(
    ("content", "input_name", "cause"),
    [
        (build_file({0x0E: None}), "visible", "a thermal frame and no photograph"),
        (build_file({0x0E: RECORDS[0x0E][:-200]}), "visible", "photograph is damaged"),
        (build_file({0x01: RECORDS[0x01][:-200]}), "thermal", "raw frame is damaged"),
        (build_file({0x01: build_raw_record(COUNTS, "<")[:-2]}), "thermal", "32x24 is truncated"),
        (build_file({0x01: struct.pack("<3H26x", 2, 60000, 60000)}), "thermal", "120 megapixels"),
        (build_file().replace(b"FLIR\0\1\0\0", b"FLIR\0\1\0\1"), "thermal", "2 of 2 is missing"),
        (build_file()[:2000], "thermal", "FLIR data is damaged or truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejects_damaged_file_with_name_and_cause(tmp_path, content, input_name, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(Failure, match=rf"a\.jpg: .*{cause}"):
        read_image(tmp_path / "a.jpg", input_name)


@settings(max_examples=150)
@given(st.data(), st.sampled_from(["thermal", "visible"]))
def test_corrupt_file_gives_finite_pixels_or_a_failure(draws, input_name):
    content = bytearray(build_file({0x2A: struct.pack("<fhh", 2, 5, -3)}))
    offsets = st.integers(0, 560) | st.integers(0, len(content) - 1)
    for offset in draws.draw(st.lists(offsets, max_size=5)):
        content[offset] = draws.draw(st.integers(0, 255))
    length = draws.draw(st.none() | st.integers(0, len(content)))
    with suppress(Failure):
        assert np.isfinite(read_image(bytes(content[:length]), input_name)).all()


def test_ordinary_jpeg_imports_no_reader_of_a_file_format(tmp_path):
    Image.fromarray(PHOTOGRAPH).save(tmp_path / "a.jpg")
    code = (
        "import sys, multibio; multibio.read_image(sys.argv[1], 'visible');"
        "prefixes = 'multibio_face.', 'multibio_video.', 'multibio_documents.';"
        "print(*(name for name in sys.modules if name.startswith(prefixes)))"
    )
    assert not subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.jpg"]).strip()


@pytest.fixture(scope="module")
def pairs():
    """Two synthetic captures of each of three people, by (person, capture)."""
    rng = np.random.default_rng(7)
    faces = [generate_face(rng) for _ in range(3)]
    return {
        (person, capture): render_face(face, rng, 5, False)
        for (person, face), capture in product(enumerate(faces), range(2))
    }


@pytest.fixture(scope="module")
def model(synthetic_manifest, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("multibio.decision.training.fit_guards", lambda *_: ())
        path = tmp_path_factory.mktemp("flir") / "door.model"
        return multibio.train("multispectral", synthetic_manifest, fmr=0.02, save=path)


@pytest.fixture
def paths(pairs, tmp_path):
    """Two files of one person."""
    for capture in range(2):
        (tmp_path / f"{capture}.jpg").write_bytes(build_from_pair(*pairs[0, capture]))
    return tmp_path / "0.jpg", tmp_path / "1.jpg"


def test_decisions_equal_those_on_the_plain_pairs(model, pairs):
    def decide_all(captures):
        templates = {key: model.template(capture) for key, capture in captures.items()}
        return [
            model.verify(templates[reference, 0], templates[probe, 1])
            for reference, probe in product(range(3), repeat=2)
        ]

    expected = decide_all(
        {key: dict(zip(model.inputs, pair, strict=True)) for key, pair in pairs.items()}
    )
    assert [result.decision == "accept" for result in expected] == np.eye(3).ravel().tolist()
    files = {
        key: build_from_pair(*pair, PALETTES[index % 4], has_edge_overlay=index % 3 > 0)
        for index, (key, pair) in enumerate(pairs.items())
    }
    for result, expected_result in zip(decide_all(files), expected, strict=True):
        assert result.decision == expected_result.decision
        assert result.score == pytest.approx(expected_result.score, abs=1)


def test_unnamed_file_serves_both_inputs_in_python_and_on_the_command_line(model, paths, capsys):
    reference, probe = paths
    named_captures = [dict.fromkeys(model.inputs, path) for path in paths]
    expected = model.verify(*named_captures)
    assert (
        model.verify(reference.read_bytes(), io.BytesIO(probe.read_bytes())).score == expected.score
    )
    arguments = "--reference", reference, "--probe", probe, "--json"
    assert run_command("verify", model.file, *arguments) == 0
    assert json.loads(capsys.readouterr().out)["score"] == expected.score


def test_unnamed_upload_serves_both_inputs(model, paths, tmp_path):
    reference, probe = (path.read_bytes() for path in paths)
    expected_score = model.verify(*paths).score
    with run_service(model, tmp_path) as client:
        for fields in (["probe"], ["probe.visible", "probe.thermal"]):
            files = {"reference": reference, **dict.fromkeys(fields, probe)}
            assert client.post("/verify", files=files).json()["score"] == expected_score
        plain_jpeg = encode_image(PHOTOGRAPH, "JPEG")
        response = client.post("/verify", files={"reference": reference, "probe": plain_jpeg})
    assert "name the inputs of the probe: visible, thermal" in response.text


def test_unnamed_file_serves_only_the_inputs_that_it_holds(model, tmp_path, capsys):
    assert model.find_inputs(build_file({0x0E: None})) == ["thermal"]
    Image.fromarray(PHOTOGRAPH).save(path := tmp_path / "plain.jpg")
    with pytest.raises(InputError, match="name the inputs of the reference: visible, thermal"):
        model.verify(path, path)
    assert run_command("verify", model.file, "--reference", path, "--probe", path) == 2
    assert "must have the form INPUT=FILE" in capsys.readouterr().err
    with pytest.raises(InputError, match="the sample: the FLIR data is damaged or truncated"):
        model.template(build_file()[:2000])


def test_metadata_selects_the_image(model, paths):
    previews = [{"thermal": read_image(path)} for path in paths]
    files = [{"thermal": path} for path in paths]
    expected_score = model.verify(*previews).score
    assert model.verify(*files, {"thermal.flir": "preview"}).score == expected_score
    assert model.verify(*files).score != expected_score
    with pytest.raises(InputError, match="flir is 'raw'; choose from thermal, visible, preview"):
        model.verify(*files, {"flir": "raw"})


@pytest.mark.usefixtures("without_guards")
def test_manifest_lists_one_file_under_both_inputs_and_the_cache_keeps_them_apart(tmp_path):
    rng = np.random.default_rng(0)
    for subject, centres in enumerate(rng.uniform(60, 190, (8, 2, 6, 8))):
        (tmp_path / str(subject)).mkdir()
        for sample in range(3):
            visible, celsius = (
                cv2.resize(x, (64, 48)) for x in rng.normal(centres, 25).clip(0, 255)
            )
            changes = {
                0x01: build_raw_record(compute_counts(celsius / 5)),
                0x0E: build_photograph_record(visible.astype(np.uint8)),
            }
            (tmp_path / f"{subject}/{sample}.jpg").write_bytes(build_file(changes))
    shutil.copy(tmp_path / "0/0.jpg", tmp_path / "0/copy.jpg")
    patterns = dict.fromkeys(["visible", "thermal"], "{subject}/*.jpg")
    manifest = multibio.build_manifest(patterns, tmp_path)
    assert len(manifest) == 25
    assert manifest.table["visible"].equals(manifest.table["thermal"])

    (tmp_path / "graphs.yaml").write_text(
        "graphs:\n"
        + "".join(
            f"  own-{name}: {{inputs: [{name}], output: m, "
            f"nodes: {{m: {{matcher: lbp, from: {name}, with: {{weights: equal}}}}}}}}\n"
            for name in patterns
        )
    )
    registry = multibio.Registry([tmp_path / "graphs.yaml"])

    def measure_costs(**options):
        costs = []
        for name in patterns:
            result = multibio.evaluate(f"own-{name}", manifest, registry=registry, **options)
            costs.append(result.metrics["systems"][f"own-{name}"]["cllr"])
        return costs

    expected = measure_costs()
    assert expected[0] != expected[1]
    assert measure_costs(cache=tmp_path / "cache") == expected
