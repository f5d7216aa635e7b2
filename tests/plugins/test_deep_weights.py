"""Downloading, verifying and caching weights. The only server is on the loopback interface."""

import hashlib
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from unittest.mock import Mock

import numpy as np
import onnx.parser
import pytest

from multibio import Failure, MultibioError
from multibio.toolkit.inference import create_onnx_session
from multibio_deep import conversion, sessions, weights
from multibio_deep.weights import DIRECTORY_VARIABLE, WEIGHT_FILES, WeightFile, read_weights

CONTENT = b"weights" * 1000


@pytest.fixture
def server(tmp_path, monkeypatch):
    """An HTTP server with a mock of each weight file. The cache directory is empty."""
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=site_directory)
    http_server = HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
    for network, file in list(WEIGHT_FILES.items()):
        (site_directory / file.name).write_bytes(CONTENT)
        url = f"http://127.0.0.1:{http_server.server_port}/{file.name}"
        mock_file = WeightFile(url, hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setitem(WEIGHT_FILES, network, mock_file)
    for module in (weights, sessions):
        monkeypatch.setattr(module, "get_cache_directory", lambda: tmp_path / "cache")
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between retries
    monkeypatch.delenv(DIRECTORY_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield http_server
    stop_server(http_server)


def stop_server(server):
    server.shutdown()
    server.server_close()


def test_downloads_once_and_shows_progress(server, capsys):
    assert read_weights(WEIGHT_FILES["yunet"]) == CONTENT
    assert "100%" in capsys.readouterr().err
    stop_server(server)
    assert read_weights(WEIGHT_FILES["yunet"]) == CONTENT


def test_rejects_download_with_wrong_hash(server, tmp_path):
    (tmp_path / "site" / WEIGHT_FILES["yunet"].name).write_bytes(b"other")
    with pytest.raises(MultibioError, match=r"SHA256 hash .* does not match"):
        read_weights(WEIGHT_FILES["yunet"])
    assert not any((tmp_path / "cache").iterdir())


def test_retries_failed_download(server, tmp_path, monkeypatch):
    served_path = tmp_path / "site" / WEIGHT_FILES["sface"].name
    served_path.unlink()
    monkeypatch.setattr(time, "sleep", lambda _: served_path.write_bytes(CONTENT))
    assert read_weights(WEIGHT_FILES["sface"]) == CONTENT


def test_proxy_error_names_proxy_without_password(server, monkeypatch):
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("http_proxy", "http://ann:secret@127.0.0.1:port")
    with pytest.raises(MultibioError, match=r"InvalidURL.*127\.0\.0\.1:port") as error:
        read_weights(WEIGHT_FILES["sface"])
    assert "secret" not in str(error.value)


def test_connection_error_lists_urls(server):
    stop_server(server)
    with pytest.raises(MultibioError, match="MULTIBIO_WEIGHTS") as error:
        read_weights(WEIGHT_FILES["resnet"])
    assert not isinstance(error.value, Failure)
    assert all(file.url in str(error.value) for file in WEIGHT_FILES.values())


def test_local_directory_is_verified_and_disables_downloads(server, tmp_path, monkeypatch):
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(tmp_path))
    file = WEIGHT_FILES["yunet"]
    with pytest.raises(MultibioError, match="cannot be read"):
        read_weights(file)
    (tmp_path / file.name).write_bytes(b"other")
    with pytest.raises(MultibioError, match="not the published file"):
        read_weights(file)
    (tmp_path / file.name).write_bytes(CONTENT)
    assert read_weights(file) == CONTENT
    assert not (tmp_path / "cache").exists()


MATRIX = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)


@pytest.fixture
def converter(server, monkeypatch):
    """Replaces the conversion of "resnet" with a network that multiplies by `MATRIX`."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        product (float[64, 64] input) => (float[64, 64] output) { output = MatMul(input, matrix) }
    """)
    mock = Mock(return_value=conversion.ConvertedNetwork(model, {"matrix": MATRIX}))
    monkeypatch.setitem(conversion.CONVERTERS, "resnet", mock)
    return mock


def assert_graph_has_matrix():
    session = create_onnx_session(lambda: sessions.load_graph("resnet"))
    (output,) = session.run(None, {"input": np.eye(64, dtype=np.float32)})
    np.testing.assert_array_equal(output, MATRIX)


@pytest.mark.parametrize("file_name", sessions.CACHE_FILES)
def test_converts_graph_again_only_if_cache_is_corrupted(converter, file_name):
    path = sessions.load_graph("resnet").with_name(file_name)
    assert_graph_has_matrix()
    assert converter.call_count == 1
    content = path.read_bytes()
    corruptions = [b"", content[:-1], content[:9] + bytes([content[9] ^ 1]) + content[10:]]
    for expected_count, corrupted_content in enumerate(corruptions, 2):
        path.unlink()  # a session may have mapped it
        path.write_bytes(corrupted_content)
        assert_graph_has_matrix()
        assert converter.call_count == expected_count


def test_converts_graph_again_for_another_runtime(converter, monkeypatch):
    path = sessions.load_graph("resnet")
    monkeypatch.setattr("onnxruntime.__version__", "0.1")
    assert sessions.load_graph("resnet") != path
    assert converter.call_count == 2


def test_loads_graph_with_unwritable_cache(converter, tmp_path, monkeypatch):
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(tmp_path / "site"))
    (tmp_path / "cache").touch()
    assert_graph_has_matrix()


def test_building_graphs_imports_no_network_library():
    code = (
        "import sys, multibio\n"
        "multibio.Registry().graphs(['face-deep', 'face-onnx', 'multimodal-deep'])\n"
        "assert not {'onnx', 'onnxruntime', 'pooch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
