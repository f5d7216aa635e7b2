"""Video files as lists of frames."""

import socket
import struct
import tempfile
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given, strategies as st

import multibio
from multibio import Failure
from multibio.datasets import readers
from multibio.datasets.captures import Capture, FileBytes
from multibio.engine.readers import load_readers
from multibio_video import reader

CATALOG = multibio.Registry().catalog
CODEC_BY_SUFFIX = {".mp4": "mp4v", ".mov": "mp4v", ".avi": "MJPG", ".mkv": "mp4v", ".webm": "VP80"}
IDENTITY_MATRIX = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
CLOCKWISE_MATRIX = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)


def render_frame(index, shape=(48, 64)):
    """RGB pixels whose red level is 5 times `index`, with a white top left corner."""
    pixels = np.full((*shape, 3), (5 * index % 256, 90, 200), np.uint8)
    pixels[:16, :16] = 255
    return pixels


def write_video(path, frame_count, shape=(48, 64)):
    codec = cv2.VideoWriter.fourcc(*CODEC_BY_SUFFIX[path.suffix])
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, 30, shape[::-1])
    for index in range(frame_count):
        writer.write(cv2.cvtColor(render_frame(index, shape), cv2.COLOR_RGB2BGR))
    writer.release()
    return path


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    return {suffix: write_video(directory / f"clip{suffix}", 46) for suffix in CODEC_BY_SUFFIX}


def read_frames(file):
    capture = Capture({"face": FileBytes(file, "upload") if isinstance(file, bytes) else file})
    return capture.read_all("face", load_readers([capture], CATALOG))


def assert_frames(frames, indices, transform=np.asarray):
    assert [frame.meta for frame in frames] == [{"frame": str(index)} for index in indices]
    for frame, index in zip(frames, indices, strict=True):
        expected = transform(render_frame(index))
        assert frame.data.shape == expected.shape
        assert np.abs(frame.data - expected.astype(float)).mean() < 5


@pytest.mark.parametrize("suffix", CODEC_BY_SUFFIX)
def test_reads_evenly_spaced_rgb_frames_without_a_temporary_file(paths, suffix, monkeypatch):
    monkeypatch.setattr(readers, "MEMORY_DIRECTORY", "absent")
    monkeypatch.setattr(tempfile, "tempdir", "absent")
    capture = Capture({"face": paths[suffix]})
    assert capture.may_have_several_samples("face", load_readers([capture], CATALOG))
    assert capture.is_image("face", load_readers([capture], CATALOG))
    for file in (paths[suffix], paths[suffix].read_bytes()):
        assert_frames(read_frames(file), range(0, 46, 3))


@pytest.mark.parametrize("frame_count", [1, 5])
def test_short_clip_gives_all_its_frames(tmp_path, frame_count):
    assert_frames(read_frames(write_video(tmp_path / "a.mp4", frame_count)), range(frame_count))


def test_applies_the_rotation_of_a_phone(paths):
    head, _, tail = paths[".mp4"].read_bytes().rpartition(IDENTITY_MATRIX)
    frames = read_frames(head + CLOCKWISE_MATRIX + tail)
    assert_frames(frames, range(0, 46, 3), lambda pixels: np.rot90(pixels, -1))


def test_reads_a_recording_that_states_no_duration(paths):
    content = paths[".webm"].read_bytes()
    start = content.index(b"\x44\x89\x88")  # the element Duration, which is replaced by Void
    frames = read_frames(content[:start] + b"\xec\x89" + bytes(9) + content[start + 11 :])
    assert_frames(frames, range(0, 46, 3))


def test_spaces_the_frames_of_a_trimmed_clip_over_its_edit_list(paths):
    content = bytearray(paths[".mp4"].read_bytes())
    struct.pack_into(">I", content, content.index(b"elst") + 12, 200)  # milliseconds
    assert_frames(read_frames(bytes(content)), range(6))


def test_rejects_video_past_a_limit_before_decoding(paths, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_decode_frames", lambda *_: pytest.fail("it decoded frames"))
    with pytest.raises(Failure, match=r"long\.mp4: .* limit of 1,800 frames of 16x16"):
        read_frames(write_video(tmp_path / "long.mp4", 1801, (16, 16)))
    with pytest.raises(Failure, match="4000x2512 is past the limit of 10 megapixels"):
        read_frames(write_video(tmp_path / "wide.avi", 1, (2512, 4000)))
    monkeypatch.setattr(reader, "MAX_TOTAL_PIXEL_COUNT", 45 * 64 * 48)
    with pytest.raises(Failure, match="limit of 45 frames of 64x48"):
        read_frames(paths[".mp4"])
    monkeypatch.setattr(reader, "MAX_FILE_BYTES", 100)
    with pytest.raises(Failure, match="bytes is past the limit"):
        read_frames(paths[".mp4"])


def test_damaged_video_gives_frames_or_a_failure_and_prints_nothing(paths, capfd):
    @given(st.sampled_from(sorted(paths)), st.data())
    def read_damaged_video(suffix, draws):
        content = bytearray(paths[suffix].read_bytes())
        offsets = st.integers(0, len(content) - 1)
        for offset in draws.draw(st.lists(offsets, max_size=20)):
            content[offset] ^= 0x5A
        with suppress(Failure):
            frames = read_frames(bytes(content[: draws.draw(st.none() | offsets)]))
            assert 1 <= len(frames) <= 16

    capfd.readouterr()
    read_damaged_video()
    with pytest.raises(Failure, match=r"upload: no video frame .* damaged or truncated"):
        read_frames(paths[".mp4"].read_bytes()[:500])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "prefix",
    [
        b"",
        b"\0\0\0\x10ftypisom\0\0\0\0",
        b"\0\0\0\x10ftypjp2 \0\0\0\0",
        b"RIFF\xff\xff\xff\x7fAVI LIST",
        b"\x1a\x45\xdf\xa3",
        b"\x1a\x45\xdf\xa3\x84webm",
        b"\x1a\x45\xdf\xa3\x01\0\xff\xff\xff\xff\xff\xffwebm",
    ],
)
def test_follows_no_playlist(tmp_path, prefix):
    write_video(tmp_path / "other.avi", 2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlists = [
            "ffconcat version 1.0\nfile other.avi\n",
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
        ]
        for playlist in playlists:
            (tmp_path / "a.mp4").write_bytes(prefix + playlist.encode())
            with pytest.raises(Failure, match=r"a\.mp4"):
                read_frames(tmp_path / "a.mp4")
        with pytest.raises(BlockingIOError):
            server.accept()
