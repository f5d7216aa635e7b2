"""How a capture's inputs reach plugins' readers, and which of them count as images."""

import io
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from multibio import BytesReader, Failure, FileFormat, InputError, Manifest, Reason, Sample
from multibio.datasets import readers
from multibio.datasets.captures import Capture, FileBytes, convert_to_source


def read_upload(reader):
    capture = Capture({"voice": FileBytes(b"\x01\x02\x03", "upload.own")})
    return capture.read("voice", {".own": reader}).data.tolist()


def read_in_subprocess(path):
    code = "import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read())"
    return np.frombuffer(subprocess.check_output([sys.executable, "-c", code, path]), np.uint8)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no /dev/shm")
@pytest.mark.parametrize(
    "read_file",
    [
        lambda path: np.fromfile(str(path), np.uint8),
        lambda path: np.memmap(Path(path).resolve(), mode="r"),
        read_in_subprocess,
    ],
)
def test_path_reader_gets_a_private_file_in_memory(read_file):
    paths = []

    def read_and_record(path):
        paths.append(path)
        assert path.parent.stat().st_mode & 0o077 == 0
        return read_file(path)

    assert read_upload(read_and_record) == [1, 2, 3]
    (path,) = paths
    assert (path.suffix, path.is_relative_to("/dev/shm")) == (".own", True)
    assert not path.parent.exists()


def test_bytes_reader_needs_no_temporary_file_and_accepts_a_path(monkeypatch, tmp_path):
    monkeypatch.setattr(readers, "MEMORY_DIRECTORY", str(tmp_path / "absent"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    reader = BytesReader(lambda content: np.frombuffer(content, np.uint8))
    assert read_upload(reader) == [1, 2, 3]
    (tmp_path / "a.own").write_bytes(b"\x07")
    assert reader(tmp_path / "a.own").tolist() == [7]


def test_path_reader_works_without_tmpfs(monkeypatch, tmp_path):
    monkeypatch.setattr(readers, "MEMORY_DIRECTORY", str(tmp_path / "absent"))
    assert read_upload(lambda path: np.fromfile(path, np.uint8)) == [1, 2, 3]


@pytest.mark.parametrize(
    "create_error", [ValueError, lambda text: Failure(Reason.UNREADABLE, text)]
)
def test_error_names_the_upload_instead_of_its_temporary_file(create_error):
    def raise_error(path):
        raise create_error(f"bad header in {path}")

    with pytest.raises(Failure, match=r"bad header in upload\.own$"):
        read_upload(raise_error)


def test_signature_is_matched_as_latin_1_bytes():
    reader = BytesReader(lambda content: np.frombuffer(content, np.uint8))
    capture = Capture({"voice": FileBytes(b"\xff\xa0\x07", "upload")})
    assert capture.read("voice", {"\xff\xa0": reader}).data.tolist() == [0xFF, 0xA0, 7]


def test_input_metadata_overrides_capture_and_reader_metadata():
    sample = Sample(np.ones(2), meta={"dpi": 300, "rate": 8000, "gain": 1})
    meta = {"print.dpi": "1000", "dpi": "500", "iris.dpi": "72", "rate": "", "gain": "2"}
    capture = Capture({"print": FileBytes(b"", "a.own")}, meta=meta)
    merged = capture.read("print", {".own": BytesReader(lambda _: sample)}).meta
    assert merged == meta | {"dpi": "1000", "rate": "8000"}


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.zeros((48, 40), np.uint8), True),
        (np.zeros((48, 40), np.uint16), True),
        (np.zeros((48, 40, 1), np.uint8), True),
        (np.zeros((48, 40, 4), np.uint8), True),
        (np.full((48, 40), 36.6, np.float32), True),
        (np.ones((48, 40, 3)), True),
        (np.ones(512, np.float32), False),
        (np.ones((1, 512), np.uint8), False),
        (np.ones((40, 20), np.float32), False),
        (np.full((80, 300), -4.5, np.float32), False),
        (np.ones((48, 40), np.int64), False),
        (np.ones((48, 40), bool), False),
        (np.ones((48, 40, 2), np.uint8), False),
        (np.ones((48, 40, 3, 2), np.uint8), False),
    ],
    ids=lambda value: f"{value.dtype}{value.shape}" if isinstance(value, np.ndarray) else None,
)
def test_array_is_an_image_if_shaped_and_typed_as_pixels(array, expected):
    assert Capture({"input": convert_to_source(array, "input")}).is_image("input", {}) is expected


def test_any_pil_image_is_an_image_and_hashes_like_its_pixels():
    pixels = np.full((4, 6), -3, np.float32)
    capture = Capture({"thermal": convert_to_source(Image.fromarray(pixels), "thermal")})
    assert capture.is_image("thermal", {})
    assert pickle.loads(pickle.dumps(capture)).is_image("thermal", {})
    assert capture.content_hash == Capture({"thermal": pixels}).content_hash
    assert type(capture.read("thermal", {}).data) is np.ndarray


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [("a.png", b"\x89PNG", True), ("a.OWN", b"\x89PNG", False), ("a.png", b"OWN\0", False)],
)
def test_file_is_an_image_unless_a_reader_matches(tmp_path, name, content, expected):
    failing_readers = dict.fromkeys([".own", "OWN\0"], pytest.fail)
    (tmp_path / name).write_bytes(content)
    for source in (tmp_path / name, FileBytes(content, name)):
        assert Capture({"input": source}).is_image("input", failing_readers) is expected


def test_missing_file_counts_as_an_image_and_absent_input_does_not(tmp_path):
    capture = Capture({"visible": tmp_path / "missing.png"})
    assert capture.is_image("visible", {})
    assert not capture.is_image("thermal", {})


def test_content_hash_is_stable():
    inputs = {"voice": FileBytes(b"\x01\x02", "a.own"), "face": np.arange(6.0).reshape(2, 3)}
    assert Capture(inputs).content_hash == "40328bdfd9b3ab65d3542cc9"


def test_bytes_of_an_unknown_format_say_how_to_select_a_reader():
    readers = {".wav": BytesReader(lambda content: np.frombuffer(content, np.uint8))}
    file = io.BytesIO(b"RIFF\4\0\0\0WAVE")
    with pytest.raises(Failure, match=r"such as 'a\.wav': the attribute `name` of an io\.BytesIO"):
        Capture({"voice": convert_to_source(file.getvalue(), "voice")}).read("voice", readers)
    file.name = "a.wav"
    assert (
        len(Capture({"voice": convert_to_source(file, "voice")}).read("voice", readers).data) == 12
    )


def test_file_format_gets_the_input_and_its_metadata_and_yields_to_a_signature():
    def read_channel(stream, input_name, meta):
        return np.array([stream.read()[int(meta["channel"])], len(input_name)])

    readers = {
        "broken": FileFormat(lambda stream: stream.read()[99], pytest.fail),
        "own": FileFormat(lambda stream: stream.read(1) == b"\7", read_channel, has_images=False),
    }
    source = FileBytes(b"\7\1\2", "a")
    capture = Capture(
        {"left": source, "right": source}, meta={"channel": "1", "right.channel": "2"}
    )
    assert [capture.read(name, readers).data.tolist() for name in capture.inputs] == [
        [1, 4],
        [2, 5],
    ]
    assert not capture.is_image("left", readers)
    readers["\7"] = BytesReader(lambda _: np.zeros(1))
    assert capture.read("left", readers).data.tolist() == [0]


def test_flat_directory_is_not_a_manifest(tmp_path):
    (tmp_path / "ann.jpg").touch()
    with pytest.raises(InputError, match=r"subdirectory per subject is expected.*SUBJECT.ann\.jpg"):
        Manifest.read(tmp_path)
