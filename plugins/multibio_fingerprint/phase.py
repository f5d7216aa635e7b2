"""Minutiae as the singularities (spirals) of the ridges' phase.

A closed path around a ridge ending or a bifurcation crosses one more ridge on one side, so the
phase along it changes by ±2π: its winding number is ±1. This needs no thinning, and finds endings
and bifurcations in the same way.
"""

from typing import Any

import numpy as np

from multibio import Array
from multibio.toolkit.kernels import inner_kernel, kernel

TWO_PI = np.float32(2 * np.pi)


def differentiate_phase(response: Array, normal: Array) -> tuple[Array, Array]:
    """Return the phase's gradient (x + iy) and its winding number, for each 2x2 block of pixels."""
    padded_phase = np.pad(np.angle(response), (0, 1), "edge")
    padded_normal = np.pad(normal, (0, 1), "edge")
    gradient = np.empty(normal.shape, np.complex64)
    winding = np.empty(normal.shape, np.float32)
    _compute_phase_differences(padded_phase, padded_normal, gradient.view(np.float32), winding)
    return gradient, winding


def find_minutiae(winding: Array, normal: Array, strength: Array) -> Array:
    """Return rows of x, y, direction and strength, the strongest first, where `strength` is not 0.

    A minutia's direction points to the side with the additional ridge.
    """
    y, x = np.nonzero(winding * strength)
    direction = normal[y, x] - winding[y, x] * np.pi / 2
    minutiae = np.column_stack([x + 0.5, y + 0.5, direction, strength[y, x]]).astype(np.float32)
    return minutiae[np.argsort(-minutiae[:, 3], kind="stable")]


@kernel()
def _compute_phase_differences(
    phase: Array, normal: Array, gradient: Array, winding: Array
) -> None:
    for y in range(winding.shape[0]):
        for x in range(winding.shape[1]):
            block_normal = normal[y, x]
            top_left = phase[y, x]
            top_right = _align_phase(phase[y, x + 1], normal[y, x + 1] - block_normal)
            bottom_right = _align_phase(phase[y + 1, x + 1], normal[y + 1, x + 1] - block_normal)
            bottom_left = _align_phase(phase[y + 1, x], normal[y + 1, x] - block_normal)
            top = _wrap_angle(top_right - top_left)
            right = _wrap_angle(bottom_right - top_right)
            bottom = _wrap_angle(bottom_right - bottom_left)
            left = _wrap_angle(bottom_left - top_left)
            winding[y, x] = np.rint((top + right - bottom - left) / TWO_PI)
            gradient[y, 2 * x] = (top + bottom) / 2
            gradient[y, 2 * x + 1] = (left + right) / 2


@inner_kernel()
def _align_phase(phase: float, normal_difference: float) -> float:
    """Negate the phase where the normal jumps by π, since it is measured along the normal."""
    return -phase if abs(normal_difference) > TWO_PI / 4 else phase


@inner_kernel()
def _wrap_angle(angle: Any) -> Any:
    return angle - TWO_PI * np.rint(angle / TWO_PI)
