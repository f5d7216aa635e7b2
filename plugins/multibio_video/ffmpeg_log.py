"""Silencing FFmpeg, which prints every defect of a file to standard error.

OpenCV has no call for that. It reads `OPENCV_FFMPEG_LOGLEVEL` only at its first use of FFmpeg,
which may be the host program's, so the level is set through FFmpeg's own function.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from io import BytesIO
from typing import Any

import cv2

from multibio.toolkit.library_settings import SharedOverride

AV_LOG_QUIET = -8


@cache
def _load_opencv_library() -> ctypes.CDLL:
    """OpenCV's extension module, through which the symbols of its dependencies are found."""
    empty_stream: Any = BytesIO()
    cv2.VideoCapture(empty_stream, cv2.CAP_FFMPEG, [])  # the first use resets FFmpeg's level
    return ctypes.CDLL(cv2._native.__file__)  # type: ignore[attr-defined]


def _silence_ffmpeg_log() -> Callable[[], object]:
    library = _load_opencv_library()
    if not hasattr(library, "av_log_set_level"):  # Windows' build does not export it
        return lambda: None
    previous_level = library.av_log_get_level()
    library.av_log_set_level(AV_LOG_QUIET)
    return lambda: library.av_log_set_level(previous_level)


SILENT_FFMPEG_LOG = SharedOverride(_silence_ffmpeg_log)
