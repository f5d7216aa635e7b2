"""The `cosine` and `onnx` matchers, and the reader of .npy files."""

import pickle

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.spatial.distance import cdist

from multibio import Failure, InputError, Sample, evaluate
from multibio.graphs.fitted import hash_parameter_files
from multibio_embeddings.cosine import Cosine
from multibio_embeddings.matcher import Onnx
from multibio_embeddings.reader import read_npy


def test_cosine_matches_scipy_in_any_batch_and_at_any_scale():
    vectors = np.random.default_rng(0).normal(size=(20, 37))
    scales = np.geomspace(1e-200, 1e200, 20)[:, None]
    matcher = Cosine(size=37)
    pairs = np.indices((20, 20)).reshape(2, -1).T
    templates = np.array([matcher.extract(Sample(vector[None])) for vector in vectors * scales])
    scores = matcher.compare_pairs(templates, templates, pairs)
    np.testing.assert_allclose(scores, 1 - cdist(vectors, vectors, "cosine").ravel(), atol=1e-6)
    assert scores.tolist() == [matcher.compare(*templates[pair]) for pair in pairs]
    with pytest.raises(InputError, match="37 and of 5"):
        matcher.compare(templates[0], templates[1, :5])


def test_invalid_embedding_fails_with_file_name_and_cause(write_vector_manifest):
    path = write_vector_manifest()
    invalid_files = {
        "s1_0a.npy": (np.zeros(8), "zeros"),
        "s3_0a.npy": (np.r_[np.nan, 1:8], "not finite"),
        "s5_0a.npy": (np.arange(7.0), "7 values, not 8"),
        "s7_0a.npy": (np.eye(8), "shape"),
        "s9_0a.npy": (np.array(list("abcdefgh")), "real numbers"),
    }
    for name, (array, _) in invalid_files.items():
        np.save(path.parent / name, array)
    np.save(path.parent / "s0_0a.npy", np.arange(9.0))  # a minority size in training
    result = evaluate("embedding", path, columns={"embedding": "a"})
    details = [failure["detail"] for failure in result.metrics["systems"]["embedding"]["failures"]]
    for name, (_, cause) in invalid_files.items():
        assert any(name in detail and cause in detail for detail in details), name
    scores = result.scores.drop_nulls("embedding")
    assert len(scores) == 35 * 34 // 2
    assert scores.filter(genuine=1)["embedding"].median() > 0 > scores["embedding"].median()


class FileCreatingPickle:
    """Creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_reader_rejects_pickles_and_invalid_headers(tmp_path):
    payload = FileCreatingPickle(tmp_path / "unpickled")
    np.save(tmp_path / "objects.npy", np.array([payload]))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(payload))
    (tmp_path / "empty.npy").touch()
    with (tmp_path / "archive.npy").open("wb") as file:
        np.savez(file, a=np.ones(3))
    with (tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)
    for name in ("objects", "pickle", "empty", "archive", "huge", "absent"):
        with pytest.raises(Failure, match=f"unreadable.*{name}.npy"):
            read_npy(tmp_path / f"{name}.npy")
    assert not payload.path.exists()


def test_reader_returns_native_contiguous_array(tmp_path):
    stored = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    np.save(tmp_path / "a.npy", stored)
    array = read_npy(tmp_path / "a.npy")
    np.testing.assert_array_equal(array, stored)
    assert array.dtype.isnative
    assert array.flags.c_contiguous


def save_dense_network(path, shape, input_count=None, input_type=TensorProto.FLOAT, seed=0):
    """Save a network of one dense layer, and return its weights. `flat` is its second output."""
    weights = np.random.default_rng(seed).normal(size=(input_count or np.prod(shape[1:]), 64))
    nodes = [
        helper.make_node("Cast", ["image"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["real"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["embedding"]),
    ]
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        for name in ("embedding", "flat")
    ]
    graph = helper.make_graph(
        nodes,
        "dense",
        [helper.make_tensor_value_info("image", input_type, shape)],
        outputs,
        [numpy_helper.from_array(weights.astype(np.float32), "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, path)
    return weights


@pytest.fixture
def rgb(create_texture):
    return (255 * np.dstack([create_texture(seed, (12, 10)) for seed in range(3)])).astype(np.uint8)


def to_chw(pixels):
    return pixels.transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("shape", "settings", "preprocess"),
    [
        (["n", 3, 12, 10], {}, lambda rgb: to_chw(rgb / 127.5 - 1)),
        ([4, 12, 10, 3], {}, lambda rgb: rgb / 127.5 - 1),
        ([1, 1, 12, 10], {"mean": 0}, lambda rgb: rgb @ [0.299, 0.587, 0.114]),
        ([1, 3, 6, 5], {"mean": 0}, lambda rgb: to_chw(rgb.reshape(6, 2, 5, 2, 3).sum((1, 3)))),
        ([1, 3, "h", "w"], {"size": (12, 10), "mean": 0}, to_chw),
        ([1, "a", "b", "c"], {"size": (12, 10), "mean": 0, "layout": "nhwc"}, lambda rgb: rgb),
        (
            [1, 3, 12, 10],
            {"channels": "bgr", "mean": (10, 20, 90), "scale": (1, 2, 3)},
            lambda rgb: to_chw((rgb[..., ::-1] - [10, 20, 90]) * [1, 2, 3]),
        ),
    ],
)
def test_network_input_follows_settings(tmp_path, rgb, shape, settings, preprocess):
    pixels = preprocess(rgb).ravel()
    embedding = pixels @ save_dense_network(tmp_path / "m.onnx", shape, len(pixels))
    matcher = Onnx(model=tmp_path / "m.onnx", **settings)
    for data in (rgb, rgb.astype(np.uint16) * 257, rgb / np.float32(255)):
        template = matcher.extract(Sample(data))
        np.testing.assert_allclose(template, embedding / np.linalg.norm(embedding), atol=1e-5)


def test_supports_uint8_input_grey_image_and_named_output(tmp_path, rgb):
    save_dense_network(tmp_path / "m.onnx", [1, 12, 10, 3], input_type=TensorProto.UINT8)
    matcher = Onnx(model=tmp_path / "m.onnx", mean=0, scale=1, output="flat")
    image = Sample(rgb[..., 0])
    expected = rgb[..., [0, 0, 0]]
    template = matcher.extract(image)
    np.testing.assert_allclose(template, expected.ravel() / np.linalg.norm(expected), atol=1e-6)
    np.testing.assert_array_equal(matcher.illustrate(template, image)["input"], expected)


def test_reloads_overwritten_model(tmp_path, rgb):
    matcher = Onnx(model=tmp_path / "m.onnx")
    templates = []
    for seed in range(2):
        save_dense_network(matcher.model, [1, 3, 12, 10], seed=seed)
        templates.append(matcher.extract(Sample(rgb)))
    assert abs(matcher.compare(*templates)) < 0.5


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ([1, 360], {}, "must take one batch of images"),
        ([1, 3, "h", "w"], {}, "set size"),
        ([1, "a", "b", "c"], {}, "set layout"),
        ([1, 3, 12, 10], {"size": (9, 9)}, r"takes a size of \(12, 10\), not \(9, 9\)"),
        ([1, 3, "h", "w"], {"size": (9, 9)}, r"fails on an input of shape \(1, 3, 9, 9\)"),
        ([1, 3, 12, 10], {"layout": "nhwc"}, "takes 10 channels as nhwc"),
        ([1, 1, 36, 10], {"channels": "bgr"}, "channels cannot be bgr"),
        ([1, 3, 12, 10], {"preset": "arcface"}, r"not \(112, 112\) \(preset=arcface\)"),
        ([1, 3, 12, 10], {"output": "logits"}, "no output 'logits'.*embedding"),
        ([1, 1, 36, 10], {"mean": (1, 2, 3)}, "one mean"),
    ],
)
def test_incompatible_model_error_names_file_and_cause(tmp_path, rgb, shape, settings, message):
    save_dense_network(tmp_path / "m.onnx", shape, 360)
    with pytest.raises(InputError, match=f"m.onnx.*{message}"):
        Onnx(model=tmp_path / "m.onnx", **settings).extract(Sample(rgb))


def test_rejects_missing_or_corrupted_model(tmp_path, rgb):
    matcher = Onnx(model=tmp_path / "m.onnx")
    with pytest.raises(InputError, match=r"m\.onnx: no such file"):
        matcher.extract(Sample(rgb))
    matcher.model.write_text("not a model")
    with pytest.raises(InputError, match=r"m\.onnx: cannot be loaded"):
        matcher.extract(Sample(rgb))


def test_external_weights_are_used_and_hashed(tmp_path, rgb, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_dense_network("m.onnx", [1, 3, 12, 10])
    matcher = Onnx(model="m.onnx")
    original_template = matcher.extract(Sample(rgb))
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="m.data")
    assert np.array_equal(matcher.extract(Sample(rgb)), original_template)
    original_hashes = hash_parameter_files(matcher)
    weights = np.fromfile("m.data", np.float32)
    weights[::-1].tofile("m.data")
    assert hash_parameter_files(matcher) != original_hashes
    assert not np.array_equal(matcher.extract(Sample(rgb)), original_template)
    (tmp_path / "m.data").unlink()
    with pytest.raises(InputError, match=r"'m\.data', which is not in its directory"):
        matcher.extract(Sample(rgb))


def test_rejects_blank_and_noise_images(tmp_path):
    save_dense_network(tmp_path / "m.onnx", [1, 3, 12, 10])
    noise = np.random.default_rng(0).integers(256, size=(300, 200, 3), dtype=np.uint8)
    for data in (0 * noise, noise, noise[:40, :40, 0], noise[0, :, 0]):
        with pytest.raises(Failure):
            Onnx(model=tmp_path / "m.onnx").extract(Sample(data))


@pytest.mark.usefixtures("without_guards")
def test_onnx_graph_separates_textures(tmp_path, create_texture):
    save_dense_network(tmp_path / "m.onnx", ["n", 1, 16, 12])
    for subject in range(12):
        directory = tmp_path / "faces" / f"s{subject}"
        directory.mkdir(parents=True)
        for index in range(3):
            pixels = 200 * create_texture(subject, blur=4) + 50 * create_texture(
                100 + 3 * subject + index
            )
            cv2.imwrite(str(directory / f"{index}.png"), pixels.astype(np.uint8))
    result = evaluate("onnx", tmp_path / "faces", settings={"network.model": tmp_path / "m.onnx"})
    assert result.metrics["systems"]["onnx"]["eer"] < 0.02
