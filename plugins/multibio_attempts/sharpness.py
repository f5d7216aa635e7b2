"""A cheap measure of an unprocessed frame, which falls with blur and with poor exposure."""

import numpy as np

from multibio import Array

MEASURED_SIDE_PIXELS = 240
"""A larger frame is subsampled to about this shorter side."""
MIN_IMAGE_SIDE_PIXELS = 24
DETAIL_SIGMAS_PIXELS = (1.0, 2.0)
"""The band between these two blurs holds detail, and little of a sensor's noise."""
MIN_SHARPNESS = 1e-6


def measure_sharpness(data: Array) -> float:
    """Return the root mean square of an image's detail, or 1 for data that is no image."""
    if data.ndim < 2 or min(data.shape[:2]) < MIN_IMAGE_SIDE_PIXELS:
        return 1.0
    import cv2

    step = max(min(data.shape[:2]) // MEASURED_SIDE_PIXELS, 1)
    pixels = np.atleast_3d(data[::step, ::step])
    green_or_grey = np.nan_to_num(pixels[..., pixels.shape[2] // 2].astype(np.float32))
    fine, coarse = (
        cv2.GaussianBlur(green_or_grey, (0, 0), sigma) for sigma in DETAIL_SIGMAS_PIXELS
    )
    return max(float((fine - coarse).std()), MIN_SHARPNESS)
