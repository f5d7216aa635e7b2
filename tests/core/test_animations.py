"""Animated images, which are read as lists of frames."""

import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import ExifTags, Image

from multibio import BytesReader, Failure
from multibio.datasets.captures import Capture, FileBytes
from multibio.toolkit.frames import select_frame_indices

ANIMATED_FORMATS = ["GIF", "PNG", "WEBP", "AVIF"]


def encode_animation(image_format, frame_count, size=(32, 24), **options):
    """The red level of a frame is 6 times its index."""
    first, *others = (Image.new("RGB", size, (6 * i % 256, 90, 200)) for i in range(frame_count))
    stream = io.BytesIO()
    first.save(stream, image_format, append_images=others, quality=95, **options)
    return stream.getvalue()


def create_capture(content):
    return Capture({"face": FileBytes(content, "clip")})


@pytest.mark.parametrize("image_format", ANIMATED_FORMATS)
def test_reads_evenly_spaced_frames(image_format):
    capture = create_capture(encode_animation(image_format, 31))
    assert capture.may_have_several_samples("face", {})
    frames = capture.read_all("face", {})
    assert [frame.meta["frame"] for frame in frames] == [str(i) for i in range(0, 31, 2)]
    for index, frame in zip(range(0, 31, 2), frames, strict=True):
        assert frame.data.shape == (24, 32, 3)
        np.testing.assert_allclose(frame.data.mean((0, 1)), (6 * index, 90, 200), atol=4)
    with pytest.raises(Failure, match="clip: it holds 16 samples"):
        capture.read("face", {})


@pytest.mark.parametrize("image_format", ["PNG", "WEBP", "AVIF"])
def test_every_frame_is_upright(image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    frames = create_capture(encode_animation(image_format, 3, exif=exif)).read_all("face", {})
    assert [frame.data.shape for frame in frames] == [(32, 24, 3)] * 3


@pytest.mark.parametrize(
    ("image_format", "frame_count"),
    [*((name, 1) for name in ANIMATED_FORMATS), ("JPEG", 1), ("MPO", 2)],
)
def test_still_image_has_one_sample(image_format, frame_count):
    capture = create_capture(encode_animation(image_format, frame_count))
    assert not capture.may_have_several_samples("face", {})
    assert capture.read("face", {}).meta == {}


def test_only_multi_sample_readers_may_have_several_samples(tmp_path):
    sources = {"own": FileBytes(b"OWN", "a"), "array": np.ones(3), "missing": tmp_path / "a.gif"}
    for multi_sample in (False, True):
        readers = {"OWN": BytesReader(pytest.fail, multi_sample)}
        for name in (*sources, "absent"):
            expected = multi_sample and name == "own"
            assert Capture(sources).may_have_several_samples(name, readers) is expected


def test_rejects_animation_past_the_limits():
    with pytest.raises(Failure, match="clip: the file is past the limit of 1,800 frames of 2x2"):
        create_capture(encode_animation("GIF", 1801, (2, 2))).read_all("face", {})
    content = encode_animation("GIF", 30)
    for side, cause in [(3000, "limit of 27 frames"), (4000, "limit of 10 megapixels")]:
        enlarged = content[:6] + 2 * side.to_bytes(2, "little") + content[10:]
        with pytest.raises(Failure, match=cause):
            create_capture(enlarged).read_all("face", {})


@given(st.integers(1, 1800))
def test_selected_frames_are_distinct_and_span_the_file(frame_count):
    indices = select_frame_indices(frame_count)
    assert len(set(indices)) == len(indices) == min(frame_count, 16)
    assert (indices[0], indices[-1]) == (0, frame_count - 1)
    assert len(set(np.diff(indices))) <= 2


@given(st.sampled_from(ANIMATED_FORMATS), st.data())
def test_corrupt_animation_gives_frames_or_a_failure(image_format, draws):
    content = bytearray(encode_animation(image_format, 3))
    content[draws.draw(st.integers(0, len(content) - 1))] = draws.draw(st.integers(0, 255))
    capture = create_capture(bytes(content[: draws.draw(st.none() | st.integers(0, 300))]))
    may_have_several = capture.may_have_several_samples("face", {})
    with suppress(Failure):
        assert len(capture.read_all("face", {})) == 1 or may_have_several
