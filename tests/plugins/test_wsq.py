"""The fingerprint plugin's reader of WSQ images."""

import struct
import sys

import _wsq
import numpy as np
import pytest
from PIL import Image

import multibio
from multibio import Failure, read_image
from multibio_fingerprint.wsq import read_wsq

HEIGHT, WIDTH = 200, 160


@pytest.fixture
def pixels(create_texture):
    return (255 * create_texture(shape=(HEIGHT, WIDTH))).astype(np.uint8)


@pytest.fixture
def content(pixels):
    return _wsq.compress(pixels.tobytes(), HEIGHT, WIDTH, 12)


def test_reads_pixels_and_resolution_of_a_real_file(data):
    directory = data / "fingerprint-formats"
    sample = read_wsq(directory / "sample.wsq")
    expected = np.asarray(Image.open(directory / "sample.png").convert("L"))
    assert np.array_equal(sample.data, expected)
    assert sample.meta == {"dpi": "500"}


@pytest.mark.parametrize("name", ["a.wsq", "a.png", "a"])
def test_read_image_detects_wsq_by_content(tmp_path, pixels, content, name):
    (tmp_path / name).write_bytes(content)
    assert np.abs(read_image(tmp_path / name) - pixels.astype(int)).mean() < 6


def test_bytes_reach_the_reader_through_the_registry(tmp_path, content):
    plugin = tmp_path / "shape_writer.py"
    plugin.write_text(
        "import multibio\n@multibio.hookimpl\ndef multibio_writers():\n"
        "    return {'shape': lambda sample: repr(sample.data.shape).encode()}"
    )
    registry = multibio.Registry(plugins=[plugin])
    assert multibio.convert(content, "shape", registry=registry) == b"(200, 160)"


def test_rejects_truncated_file(tmp_path, content):
    for length in (10, len(content) // 2):
        (tmp_path / "a.wsq").write_bytes(content[:length])
        with pytest.raises(Failure, match=r"a\.wsq: the WSQ image is damaged or truncated"):
            read_image(tmp_path / "a.wsq")


def test_rejects_image_past_the_size_limit(tmp_path):
    frame_header = struct.pack(">HHxxHH", 0xFFA2, 17, 11_000, 12_000)
    (tmp_path / "a.wsq").write_bytes(b"\xff\xa0" + frame_header)
    with pytest.raises(Failure, match="12000x11000 is past the limit of 120 megapixels"):
        read_image(tmp_path / "a.wsq")


def test_names_the_missing_extra(tmp_path, content, monkeypatch):
    (tmp_path / "a.wsq").write_bytes(content)
    monkeypatch.setitem(sys.modules, "_wsq", None)
    with pytest.raises(Failure, match="'wsq' extra"):
        read_image(tmp_path / "a.wsq")
