"""The batches, presets and input ranges of the `onnx` matcher, the `onnx` gate, and `box-crop`."""

import os
from contextlib import suppress
from pathlib import Path
from unittest import SkipTest

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.stats import norm
from skimage import data as photographs

import multibio
from multibio import Failure, InputError, Sample, TrainingError
from multibio_deep import geometry
from multibio_deep.crops import ArcFaceCrop, BoxCrop
from multibio_deep.detector import YuNet
from multibio_embeddings.bpcer import fit_threshold
from multibio_embeddings.gate import OnnxGate
from multibio_embeddings.matcher import Onnx

WEIGHTS_DIRECTORY = Path(os.environ.get("MULTIBIO_WEIGHTS", "absent"))
GATED_GRAPH = """
graphs:
  gated:
    inputs: [image]
    nodes:
      live:  {gate: onnx, from: image, with: {classes: [live, attack], bpcer: 0.2}}
      score: {matcher: onnx, from: image}
      none:  {guard: none, from: image}
    output: score
"""


def require_weights(file_name):
    if not (WEIGHTS_DIRECTORY / file_name).is_file():
        pytest.skip(f"MULTIBIO_WEIGHTS has no {file_name}")
    return WEIGHTS_DIRECTORY / file_name


def save_network(path, body="y = Flatten(x)", input_type="float[n, 3, 12, 10]"):
    """Save a network from `x` to `y`, which `body` defines in ONNX's text syntax."""
    header = '<ir_version: 9, opset_import: ["" : 17]>'
    text = f"{header} network ({input_type} x) => (float[] y) {{ {body} }}"
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def define_constant(name, *values):
    shape = "[3, 1, 1]" if len(values) == 3 else ""
    return f"{name} = Constant<value = float{shape} {{{', '.join(map(str, values))}}}>() "


def save_colour_detector(path, channel_indices=(1, 2)):
    """Save a detector whose outputs are the means of channels. By default, blue is an attack."""
    indices = f"int64[{len(channel_indices)}] {{{', '.join(map(str, channel_indices))}}}"
    return save_network(
        path,
        f"indices = Constant<value = {indices}>() means = GlobalAveragePool(x) "
        "flat = Flatten(means) y = Gather<axis = 1>(flat, indices)",
    )


@pytest.fixture
def create_image(create_texture):
    def create_rgb(seed=0, shape=(12, 10), offsets=(0, 0, 0)):
        texture = np.dstack([create_texture(3 * seed + index, shape) for index in range(3)])
        return (100 * texture + offsets).astype(np.uint8)

    return create_rgb


def assert_parallel(template, expected):
    np.testing.assert_allclose(template, expected.ravel() / np.linalg.norm(expected), atol=1e-5)


@pytest.mark.parametrize(
    ("batch_size", "body", "expected_sizes"),
    [
        ("n", "y = Flatten(x)", [4, 2]),
        (1, "y = Flatten(x)", [1] * 6),
        (5, "y = Flatten(x)", [5, 5]),
        ("n", "s = Constant<value = int64[2] {1, 360}>() y = Reshape(x, s)", [1] * 6),
        ("n", "y = Flatten<axis = 0>(x)", [4, 2]),
        ("n", "q, s, z = DynamicQuantizeLinear(x) y = Cast<to = 1>(q)", [1] * 6),
    ],
)
def test_batches_give_single_results(
    tmp_path, create_image, monkeypatch, batch_size, body, expected_sizes
):
    matcher = Onnx(model=save_network(tmp_path / "m.onnx", body, f"float[{batch_size}, 3, 12, 10]"))
    images = [Sample(create_image(seed, offsets=20 * seed)) for seed in range(6)]
    expected = [matcher.extract(image) for image in images]
    matcher.extract_batch(images[:2])  # the first batch also tests the network
    batch_sizes = []
    run_session = onnxruntime.InferenceSession.run

    def run_counted(session, names, inputs):
        batch_sizes.append(len(inputs["x"]))
        return run_session(session, names, inputs)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", run_counted)
    failure, *templates = matcher.extract_batch([Sample(np.zeros((12, 10))), *images])
    assert isinstance(failure, Failure)
    np.testing.assert_array_equal(templates, expected)
    assert batch_sizes == expected_sizes


@pytest.mark.parametrize(
    ("preset", "scale", "mean", "is_rgb"),
    [
        ("arcface", 1 / 127.5, 127.5, True),
        ("adaface", 1 / 127.5, 127.5, False),
        ("sface", 1, 0, True),
    ],
)
def test_preset_gives_its_makers_input(tmp_path, create_image, preset, scale, mean, is_rgb):
    path = save_network(tmp_path / "m.onnx", input_type="float[n, c, h, w]")
    rgb = create_image(shape=(112, 112))
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    expected = cv2.dnn.blobFromImage(bgr, scale, (112, 112), (mean,) * 3, swapRB=is_rgb)
    assert_parallel(Onnx(model=path, preset=preset).extract(Sample(rgb)), expected)


def test_sface_matches_opencv_with_and_without_preset():
    path = require_weights("face_recognition_sface_2021dec.onnx")
    crop = ArcFaceCrop().process(YuNet().process(Sample(photographs.astronaut())))
    recognizer = cv2.FaceRecognizerSF.create(str(path), "")
    expected = recognizer.feature(cv2.cvtColor(crop.data, cv2.COLOR_RGB2BGR))
    for preset in ("sface", "arcface", None):
        assert_parallel(Onnx(model=path, preset=preset).extract(crop), expected)
    with pytest.raises(InputError, match=r"subtracts 127.5 and divides by 128.*preset=adaface"):
        Onnx(model=path, preset="adaface").prepare()


@pytest.mark.parametrize(
    ("input_type", "body", "normalize"),
    [
        ("uint8", "y = Cast<to = 1>(x)", lambda x: x),
        (
            "float",
            define_constant("m", 127.5)
            + define_constant("s", 0.01)
            + "c = Sub(x, m) y = Mul(s, c)",
            lambda x: x - 127.5,
        ),
        ("float", define_constant("d", 255) + "i = Identity(x) y = Div(i, d)", lambda x: x),
        (
            "float",
            define_constant("m", -123, -117, -104) + "y = Add(x, m)",
            lambda x: x - [123, 117, 104],
        ),
        (
            "float",
            define_constant("m", 0.5) + define_constant("d", 0.25) + "c = Sub(x, m) y = Div(c, d)",
            lambda x: x / 255 - 0.5,
        ),
        (
            "float",
            "one = Constant<value = float[3] {1, 1, 1}>() m = Constant<value = float[3] "
            "{90, 90, 90}>() y = BatchNormalization<epsilon = 0.0>(x, one, one, m, one)",
            lambda x: x - 89.0,
        ),
    ],
)
def test_input_is_never_normalised_twice(tmp_path, create_image, input_type, body, normalize):
    path = save_network(tmp_path / "m.onnx", body, f"{input_type}[n, 3, 12, 10]")
    rgb = create_image()
    assert_parallel(Onnx(model=path).extract(Sample(rgb)), normalize(rgb).transpose(2, 0, 1))
    with pytest.raises(InputError, match=r"m\.onnx: .* so it needs mean=0 and scale="):
        Onnx(model=path, mean=127.5, scale=1 / 127.5).prepare()


@pytest.mark.parametrize(
    ("channel_indices", "classes", "threshold", "message"),
    [
        ((1, 2), ["live", "attack"], 0, "attack score is .* above threshold=0"),
        ((2, 1, 0), ["attack", "live", "attack"], 0, "attack score"),
        ((2,), ["attack"], 0.5, "attack score"),
        ((1,), ["live"], 0.5, "live score is .* below threshold=0.5"),
    ],
)
def test_gate_with_fixed_threshold_learns_nothing(
    tmp_path, create_image, channel_indices, classes, threshold, message
):
    path = save_colour_detector(tmp_path / "m.onnx", channel_indices)
    gate = OnnxGate(model=path, classes=classes, threshold=threshold, mean=0, scale=1 / 255)
    assert not gate.learns
    assert gate.veto(Sample(create_image(offsets=(0, 150, 0)))) is None
    with pytest.raises(Failure, match=f"vetoed: the {message}"):
        gate.run(Sample(create_image(offsets=(0, 0, 150))))
    with pytest.raises(Failure, match="no-signal"):
        gate.veto(Sample(np.zeros((12, 10))))


def test_gate_refuses_invalid_parameters(tmp_path, create_image):
    path = save_colour_detector(tmp_path / "m.onnx")
    for parameters in ({}, {"threshold": 0, "bpcer": 0.1}):
        with pytest.raises(ValueError, match="either threshold"):
            OnnxGate(model=path, classes=["live", "attack"], **parameters)
    with pytest.raises(InputError, match="has 2 values, but classes names 1"):
        OnnxGate(model=path, classes=["live"], threshold=0).veto(Sample(create_image()))


def test_trained_gate_conforms_and_vetoes_in_a_saved_model(tmp_path, create_image):
    for subject in range(30):
        (tmp_path / f"faces/{subject}").mkdir(parents=True)
        for index in range(2):
            image = create_image(subject) + create_image(100 + 2 * subject + index) // 4
            multibio.write_image(tmp_path / f"faces/{subject}/{index}.png", image)
    (tmp_path / "gated.yaml").write_text(GATED_GRAPH)
    detector_path = save_colour_detector(tmp_path / "detector.onnx")
    options = {
        "registry": multibio.Registry([tmp_path / "gated.yaml"]),
        "settings": {"live.model": detector_path, "score.model": save_network(tmp_path / "m.onnx")},
    }
    multibio.train("gated", tmp_path / "faces", save=tmp_path / "gated.model", **options)
    model = multibio.Model.load(tmp_path / "gated.model")
    reference = create_image(offsets=(0, 20, 0))
    assert model.verify(reference, reference + 1).decision == "accept"
    decision = model.verify(reference, create_image(offsets=(0, 0, 100)))
    assert decision.decision == "reject"
    assert "attack score" in str(decision)

    settings = {"model": detector_path, "classes": ["live", "attack"], "bpcer": 0.4}
    checks = multibio.conformance_checks("onnx", settings, tmp_path / "faces", options["registry"])
    assert {check.subject for check in checks} == {"gate onnx"}
    for check in checks:
        with suppress(SkipTest):
            check()


@pytest.mark.parametrize("correlation", [0, 0.6, 1])
def test_threshold_meets_bpcer_on_new_subjects(correlation):
    """The scores are standard normal, so each threshold's true BPCER is known."""
    rng = np.random.default_rng(0)
    subjects = np.arange(100).repeat(5)
    true_rates = []
    for _ in range(200):
        subject_effects = np.sqrt(correlation) * rng.normal(size=100)[subjects]
        scores = subject_effects + np.sqrt(1 - correlation) * rng.normal(size=500)
        true_rates.append(norm.sf(fit_threshold(scores, subjects, 0.05)))
    assert np.mean(np.array(true_rates) <= 0.05) >= 0.87
    assert np.median(true_rates) > 0.015
    with pytest.raises(TrainingError, match=r"bpcer=0\.001 needs 2302 independent"):
        fit_threshold(scores, subjects, 0.001)


def test_box_crop_reflects_the_border_and_undoes_quarter_turns(create_image):
    image = create_image(shape=(120, 140))
    landmarks = geometry.MEAN_LANDMARKS * 50 + (5, 9.5)  # a box of 74 pixels, around (30, 30)
    expected = np.pad(image, ((44, 0), (44, 0), (0, 0)), "reflect")[:148, :148]
    for _ in range(4):
        face = Sample(image, notes={"image_landmarks": landmarks})
        crop = BoxCrop(scale=2, size=148).process(Sample(image), face)
        np.testing.assert_array_equal(crop.data, expected)
        landmarks = landmarks[:, ::-1] * (1, -1) + (0, image.shape[1])
        image = np.rot90(image)


def test_real_detector_scores_box_crop_like_its_makers_crop():
    path = require_weights("antispoof.onnx")
    rgb = photographs.astronaut()
    detector_path = require_weights("face_detection_yunet_2023mar.onnx")
    detector = cv2.FaceDetectorYN.create(str(detector_path), "", rgb.shape[:2])
    x, y, width, height = detector.detect(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1][0, :4]
    side = int(1.5 * max(width, height))
    square = cv2.getRectSubPix(rgb, (side, side), (float(x + width / 2), float(y + height / 2)))
    square = cv2.resize(square, (128, 128), interpolation=cv2.INTER_AREA)
    crop = BoxCrop().process(Sample(rgb), YuNet().process(Sample(rgb)))
    assert np.corrcoef(crop.data.ravel(), square.ravel())[0, 1] > 0.8

    inputs = {"input": cv2.dnn.blobFromImage(crop.data, 1 / 255)}
    live_logit, attack_logit = onnxruntime.InferenceSession(path).run(None, inputs)[0][0]
    parameters = {"model": path, "classes": ["live", "attack"], "mean": 0, "scale": 1 / 255}
    score = attack_logit - live_logit
    assert OnnxGate(threshold=score + 0.01, **parameters).veto_batch([crop] * 2) == [None] * 2
    assert OnnxGate(threshold=score - 0.01, **parameters).veto(crop)
    assert OnnxGate(threshold=0, **parameters).veto(crop) is None
