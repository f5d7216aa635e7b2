"""Decoding of a video's selected frames by OpenCV's FFmpeg, which gets a stream and no path."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import SEEK_END, SEEK_SET, BufferedIOBase
from typing import Any, BinaryIO

import cv2

from multibio import Sample
from multibio.toolkit.frames import check_frame_limits, select_frame_indices
from multibio.toolkit.library_settings import SILENT_OPENCV_LOG
from multibio_video.ffmpeg_log import SILENT_FFMPEG_LOG

MAX_FILE_BYTES = 500_000_000
MAX_TOTAL_PIXEL_COUNT = 2_000_000_000
"""Over all frames: 32 seconds of 1080p at 30 frames per second."""
UNDECODED_PACKETS = -1
"""The value of `CAP_PROP_FORMAT` with which `grab` reads a packet and does not decode it."""
CORRUPT_MESSAGE = (
    "no video frame can be decoded: the file is damaged or truncated, has no video stream, or "
    "has a codec that OpenCV lacks"
)


class _NonRaisingStream(BufferedIOBase):
    """OpenCV crashes if its stream raises, as `seek` does for an offset in a damaged file."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self._stream.read(-1 if size is None else size)
        except OSError:
            return b""

    def seek(self, offset: int, whence: int = SEEK_SET) -> int:
        try:
            return self._stream.seek(offset, whence)
        except OSError, OverflowError, ValueError:
            return -1


def read_video(stream: BinaryIO, *_: object) -> list[Sample]:
    """Return evenly spaced frames, upright and RGB, each with its index as the metadata `frame`."""
    file_bytes = stream.seek(0, SEEK_END)
    if file_bytes > MAX_FILE_BYTES:
        raise ValueError(
            f"a video of {file_bytes:,} bytes is past the limit of {MAX_FILE_BYTES // 10**6} MB"
        )
    with SILENT_OPENCV_LOG, SILENT_FFMPEG_LOG:
        indices = select_frame_indices(_count_packets(stream))
        frames, frame_count = _decode_frames(stream, indices)
        # A clip that was trimmed without re-encoding has packets that give no frame.
        if 0 < 2 * len(frames) <= len(indices):
            frames, _count = _decode_frames(stream, select_frame_indices(frame_count))
    if not frames:
        raise ValueError(CORRUPT_MESSAGE)
    return frames


def _count_packets(stream: BinaryIO) -> int:
    """Count the frames, within the limits. A browser's recording does not state their number."""
    with _open_video(stream, cv2.CAP_PROP_FORMAT, UNDECODED_PACKETS) as video:
        width = int(video.get(cv2.CAP_PROP_FRAME_WIDTH))
        height = int(video.get(cv2.CAP_PROP_FRAME_HEIGHT))
        packet_count = 0
        while video.grab():
            packet_count += 1
            check_frame_limits(width, height, packet_count, MAX_TOTAL_PIXEL_COUNT)
    return packet_count


def _decode_frames(stream: BinaryIO, indices: list[int]) -> tuple[list[Sample], int]:
    """Return the frames at `indices` that exist, and how many frames were decoded to reach them."""
    frames = []
    frame_count = 0
    with _open_video(stream) as video:
        video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        while frame_count <= max(indices, default=-1) and video.grab():
            if frame_count in indices and (pixels := video.retrieve()[1]) is not None:
                cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)
                frames.append(Sample(pixels, meta={"frame": str(frame_count)}))
            frame_count += 1
    return frames, frame_count


@contextmanager
def _open_video(stream: BinaryIO, *parameters: int) -> Iterator[cv2.VideoCapture]:
    stream.seek(0)
    source: Any = _NonRaisingStream(stream)
    # One thread, since the engine already runs one reader per core.
    video = cv2.VideoCapture(source, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1, *parameters])
    try:
        if not video.isOpened():
            raise ValueError(CORRUPT_MESSAGE)
        yield video
    finally:
        video.release()
