"""The pose of a face in an image, and the framing of a crop around it.

A point is the complex number x + iy, so one multiplication scales and rotates it. Face coordinates
have their origin midway between the eyes, and the inter-eye distance (IED) as their unit: the eyes
are at x = -0.5 and x = 0.5.
"""

from typing import NamedTuple

import numpy as np

from multibio import Array


class Pose(NamedTuple):
    """The similarity transform from face coordinates to an image's pixel coordinates."""

    origin: complex
    """The midpoint of the eyes."""
    axis: complex
    """The vector from the eye on the image's left to the eye on its right."""

    @property
    def matrix(self) -> Array:
        """The transform as a 3x3 matrix."""
        origin, axis = self
        return np.array(
            [[axis.real, -axis.imag, origin.real], [axis.imag, axis.real, origin.imag], [0, 0, 1]]
        )

    def transform(self, matrix: Array) -> Pose:
        """Return the pose of the same face after the affine transform `matrix` of the image."""
        (xx, xy, shift_x), (yx, yy, shift_y) = matrix[:2].tolist()
        x_basis, y_basis = complex(xx, yx), complex(xy, yy)
        origin = x_basis * self.origin.real + y_basis * self.origin.imag
        axis = x_basis * self.axis.real + y_basis * self.axis.imag
        return Pose(origin + complex(shift_x, shift_y), axis)


IDENTITY_POSE = Pose(0, 1)


class Framing(NamedTuple):
    """The bounding box of a crop, in face coordinates."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def from_image(cls, pose: Pose, shape: tuple[int, ...]) -> Framing:
        """Return the framing of a whole image of `shape` around `pose`, ignoring the roll."""
        eye_distance = abs(pose.axis)
        top_left = (-0.5 - 0.5j - pose.origin) / eye_distance
        bottom_right = top_left + complex(shape[1], shape[0]) / eye_distance
        return cls(top_left.real, top_left.imag, bottom_right.real, bottom_right.imag)

    def compute_matrix(self, pose: Pose, shape: tuple[int, int]) -> Array:
        """Return the 3x3 transform from a crop of `shape` to the image with a face at `pose`."""
        pixel_width = (self.right - self.left) / shape[1]
        pixel_height = (self.bottom - self.top) / shape[0]
        crop_to_face = [
            [pixel_width, 0, self.left + pixel_width / 2],
            [0, pixel_height, self.top + pixel_height / 2],
            [0, 0, 1],
        ]
        return pose.matrix @ crop_to_face

    def compute_pose(self, shape: tuple[int, int]) -> Pose:
        """Return the pose of the face in the pixel coordinates of a crop of `shape`."""
        return IDENTITY_POSE.transform(np.linalg.inv(self.compute_matrix(IDENTITY_POSE, shape)))


INNER_FACE_FRAMING = Framing(-0.6, -0.4, 0.6, 1.3)
"""From the eyebrows to below the mouth, where every live face has skin."""
INNER_FACE_SHAPE = (32, 24)
"""The rows and columns of the grid on which the inner face is sampled."""
