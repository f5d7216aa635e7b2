"""Process-wide settings of other libraries, changed only while multibio's own calls need them."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any

PILLOW_WARNING_FILTER = ("ignore", None, Warning, re.compile(r"PIL\.(Image|TiffImagePlugin)$"), 0)


class SharedOverride:
    """Overrides a setting while any thread is inside it. The last thread to exit restores it.

    Args:
        override: Changes the setting, and returns the function that restores it.
    """

    def __init__(self, override: Callable[[], Callable[[], object]]) -> None:
        self._override = override
        self._lock = Lock()
        self._entry_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._restore = self._override()
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._restore()


def _silence_opencv_log() -> Callable[[], object]:
    import cv2

    logging = cv2.utils.logging
    previous_level = logging.getLogLevel()
    logging.setLogLevel(logging.LOG_LEVEL_SILENT)
    return lambda: logging.setLogLevel(previous_level)


def _disable_opencv_threads() -> Callable[[], object]:
    import cv2

    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    return lambda: cv2.setNumThreads(previous_count)


SILENT_OPENCV_LOG = SharedOverride(_silence_opencv_log)
SINGLE_OPENCV_THREAD = SharedOverride(_disable_opencv_threads)


@contextmanager
def ignore_pillow_warnings() -> Iterator[None]:
    """Ignore Pillow's warnings: about sizes within our limit, or harmless or fatal corruption.

    `warnings.catch_warnings` is not thread-safe: overlapping calls restore each other's filters.
    Here each call inserts and removes exactly one filter.
    """
    filters: Any = warnings.filters
    filters.insert(0, PILLOW_WARNING_FILTER)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread called `resetwarnings`
            filters.remove(PILLOW_WARNING_FILTER)
