"""With local weights, a command opens no connection, writes only its cache, and imports little."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from skimage import data as photographs

ROOT = Path(__file__).parents[2]
AUDITED_COMMAND = """
import os, sys

def exit_on_socket_use(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os._exit(99)

sys.addaudithook(exit_on_socket_use)
from multibio_cli.main import run
run(sys.argv[1:])
"""
MODULE_LISTING_COMMAND = """
import sys
from multibio_cli.main import run
try:
    run(sys.argv[1:])
finally:
    print(*sys.modules, file=sys.stderr)
"""
UNNEEDED_MODULES = {"asyncio", "matplotlib", "numba", "onnx", "polars", "rich", "scipy", "yaml"}


@pytest.mark.skipif(not os.environ.get("MULTIBIO_WEIGHTS"), reason="MULTIBIO_WEIGHTS is not set")
def test_verify_face_deep_opens_no_connection_and_writes_only_to_cache(tmp_path):
    """Native code, which the audit hook cannot see, would reach the proxy."""
    home = tmp_path / "home"
    home.mkdir()
    portrait = Image.fromarray(photographs.astronaut())
    portrait.save(tmp_path / "a.jpg")
    portrait.rotate(10).save(tmp_path / "b.jpg")
    arguments = ["verify", "face-deep", "--reference=../a.jpg", "--probe=../b.jpg"]
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        environment = {
            "HOME": str(home),
            "TMPDIR": str(home),
            "PYTHONDONTWRITEBYTECODE": "1",
            "MULTIBIO_WEIGHTS": str(Path(os.environ["MULTIBIO_WEIGHTS"]).absolute()),
        }
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            environment[name] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        command = [sys.executable, "-c", AUDITED_COMMAND, *arguments]
        subprocess.run(command, env=environment, cwd=home, check=True)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    files = [path for path in home.rglob("*") if path.is_file()]
    assert files
    assert all(path.is_relative_to(home / ".cache" / "multibio") for path in files), files


@pytest.mark.skipif(not os.environ.get("MULTIBIO_WEIGHTS"), reason="MULTIBIO_WEIGHTS is not set")
def test_verify_face_deep_imports_no_unneeded_library(tmp_path):
    """Only the first run converts the networks, with onnx."""
    Image.fromarray(photographs.astronaut()).save(tmp_path / "a.jpg")
    command = [sys.executable, "-c", MODULE_LISTING_COMMAND]
    command += ["verify", "face-deep", f"--reference={tmp_path}/a.jpg", f"--probe={tmp_path}/a.jpg"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    for allowed_modules in ({"onnx"}, set()):
        process = subprocess.run(command, env=environment, capture_output=True, check=True)
        modules = set(process.stderr.decode().split())
        assert "onnxruntime" in modules
        assert modules & UNNEEDED_MODULES <= allowed_modules


def test_only_session_factory_imports_onnx_runtime():
    sources = [path for name in ("core", "plugins", "cli") for path in (ROOT / name).rglob("*.py")]
    importers = [path.name for path in sources if "import onnxruntime" in path.read_text("utf-8")]
    assert importers == ["inference.py"]
