"""Which frames of a video or an animated image are read, and the limits of such a file."""

import numpy as np

MAX_SELECTED_FRAME_COUNT = 16
MAX_FRAME_COUNT = 1800
"""One minute, at 30 frames per second."""
MAX_FRAME_PIXEL_COUNT = 10_000_000
"""Enough for 4K."""


def check_frame_limits(width: int, height: int, frame_count: int, max_total_pixels: int) -> None:
    """Raise `ValueError` if `frame_count` frames of `width` by `height` pixels exceed a limit.

    `max_total_pixels` is for all frames together, and so bounds the time that decoding takes.
    """
    if width * height > MAX_FRAME_PIXEL_COUNT:
        raise ValueError(
            f"a frame of {width}x{height} is past the limit of "
            f"{MAX_FRAME_PIXEL_COUNT // 10**6} megapixels"
        )
    max_frame_count = min(MAX_FRAME_COUNT, max_total_pixels // max(width * height, 1))
    if frame_count > max_frame_count:
        raise ValueError(
            f"the file is past the limit of {max_frame_count:,} frames of {width}x{height}; "
            "trim it to a few seconds"
        )


def select_frame_indices(frame_count: int) -> list[int]:
    """At most `MAX_SELECTED_FRAME_COUNT` evenly spaced indices, from the first to the last."""
    indices = np.linspace(0, frame_count - 1, min(frame_count, MAX_SELECTED_FRAME_COUNT))
    return np.rint(indices).astype(int).tolist()
