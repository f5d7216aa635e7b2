"""multibio changes no other library's settings, and writes caches only in its own directory."""

import ast
import io
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from multibio import read_image
from multibio.toolkit.library_settings import SharedOverride

ROOT = Path(__file__).parents[2]
SOURCE_PATHS = {
    ".".join(path.relative_to(ROOT / package_root).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path
    for package_root in ("core", "plugins", "cli")
    for path in (ROOT / package_root).rglob("*.py")
}
IMPORT_SCRIPT = """
import gc, logging, os, signal, sys, warnings
from importlib import import_module

import cv2, matplotlib, numba, numpy
from PIL import Image, ImageFile

def get_state():
    return {
        "warnings": list(warnings.filters),
        "environment": dict(os.environ),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "pillow": (sorted(Image.OPEN), Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
        "opencv": (cv2.getNumThreads(), cv2.utils.logging.getLogLevel()),
        "matplotlib": repr(matplotlib.rcParams),
        "numpy": (numpy.geterr(), numpy.get_printoptions()),
        "numba": numba.config.CACHE_DIR,
        "interpreter": (gc.get_threshold(), signal.getsignal(signal.SIGINT), list(sys.path)),
    }

for name in sys.argv[1].split():
    import_module(name)
Image.init()
expected_state = get_state()
for name in sys.argv[2].split():
    import_module(name)
    for key, value in get_state().items():
        assert value == expected_state[key], f"importing {name} changed {key}"
"""


def list_imported_libraries():
    """They are imported first, so that their own side effects are not attributed to multibio."""
    names = set()
    for path in SOURCE_PATHS.values():
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.add(node.module)
    return sorted(name for name in names if not name.startswith("multibio"))


def test_no_import_changes_global_state():
    arguments = " ".join(list_imported_libraries()), " ".join(SOURCE_PATHS)
    result = subprocess.run(
        [sys.executable, "-c", IMPORT_SCRIPT, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.filterwarnings("error")
def test_reading_images_is_silent_and_changes_no_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 3000)
    Image.new("L", (64, 64)).save(tmp_path / "large.png")
    cv2.imwrite(str(tmp_path / "uint16.png"), np.ones((8, 8, 3), np.uint16))
    paths = [tmp_path / "large.png", tmp_path / "uint16.png", ROOT / "tests/files/turned.heic"]
    Image.init()

    def get_settings():
        return list(warnings.filters), sorted(Image.OPEN), cv2.utils.logging.getLogLevel()

    expected_settings = get_settings()
    with ThreadPoolExecutor(4) as pool:
        assert all(pixels.size for pixels in pool.map(read_image, paths * 20))
    assert get_settings() == expected_settings
    with pytest.warns(Image.DecompressionBombWarning):
        Image.open(io.BytesIO(paths[0].read_bytes()))


def test_overlapping_overrides_restore_once_at_the_last_exit():
    events = []

    def apply_override():
        events.append("changed")
        return lambda: events.append("restored")

    shared_override = SharedOverride(apply_override)
    with shared_override:
        with shared_override:
            pass
        assert events == ["changed"]
    assert events == ["changed", "restored"]


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on the XDG directories")
def test_cli_keeps_matplotlib_and_numba_caches_in_its_own_directory(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (tmp_path / "own_plugin.py").write_text(
        "import matplotlib.font_manager\n"
        "from multibio.toolkit.kernels import kernel\n"
        "@kernel()\ndef double(x): return 2 * x\n"
        "double(1)"
    )
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG_", "MPL", "NUMBA_"))
    }
    command = [Path(sys.executable).with_name("multibio"), "list", "--plugin", "own_plugin.py"]
    subprocess.run(command, cwd=tmp_path, env=environment | {"HOME": str(home)}, check=True)
    cache_directory = home / ".cache/multibio"
    assert sorted(path.name for path in cache_directory.iterdir()) == ["matplotlib", "numba"]
    assert [*home.iterdir(), *(home / ".cache").iterdir()] == [home / ".cache", cache_directory]
    assert list(tmp_path.rglob("*.nbi")) == list(cache_directory.rglob("*.nbi"))
