"""The ellipse that models a head in a thermal frame."""

from typing import NamedTuple

import cv2
import numpy as np

from multibio import Array
from multibio_face.geometry import Framing, Pose

CROP_HALF_WIDTH_FRACTION = 0.45
"""Half the width of a tight crop, relative to the head's width."""
CROP_HALF_HEIGHT_FRACTION = 0.37
CROP_OFFSET_FRACTION = 0.05
"""Half the height of a tight crop, and its downward offset, relative to the head's height."""
WHOLE_HEAD_MARGIN = 0.4
"""The margin at which a crop holds the whole head, and has no offset."""
ROLL_REGULARIZATION = 0.1
"""The fraction of the horizontal variance that is added to the vertical one, to estimate roll."""


class Head(NamedTuple):
    """The ellipse that has the same moments as a head's silhouette, in pixels."""

    centre: complex
    width: float
    height: float
    roll: float
    """In radians."""

    @property
    def pose(self) -> Pose:
        """The coordinate system whose origin is the head's centre, and whose unit is its width."""
        return Pose(self.centre, self.width * complex(np.exp(1j * self.roll)))

    @property
    def aspect_ratio(self) -> float:
        return self.height / self.width

    def compute_framing(self, margin: float) -> Framing:
        """Return the crop from the eyebrows to the chin and cheek to cheek, enlarged by `margin`.

        It is in the coordinates of `pose`.
        """
        half_width = CROP_HALF_WIDTH_FRACTION * (1 + margin)
        half_height = CROP_HALF_HEIGHT_FRACTION * (1 + margin) * self.aspect_ratio
        offset = CROP_OFFSET_FRACTION * self.aspect_ratio * max(0, 1 - margin / WHOLE_HEAD_MARGIN)
        return Framing(-half_width, offset - half_height, half_width, offset + half_height)


def fit_ellipse(weights: Array) -> Head:
    """Return the ellipse with the same first and second moments as an image of `weights`."""
    moments = cv2.moments(weights.astype(np.float32))
    area = moments["m00"]
    centre = complex(moments["m10"] / area, moments["m01"] / area)
    variance_x = moments["mu20"] / area
    variance_y = moments["mu02"] / area
    covariance_xy = moments["mu11"] / area

    # A round head has no principal axis, so the roll is regularised towards upright.
    variance_difference = max(variance_y - variance_x, 0) + ROLL_REGULARIZATION * variance_x
    roll = -0.5 * np.arctan2(2 * covariance_xy, variance_difference)

    covariance = np.array([[variance_x, covariance_xy], [covariance_xy, variance_y]])
    x_axis, y_axis = np.array([[np.cos(roll), np.sin(roll)], [-np.sin(roll), np.cos(roll)]])
    # A uniform ellipse's diameter is 4 standard deviations.
    width = 4 * float(np.sqrt(x_axis @ covariance @ x_axis))
    height = 4 * float(np.sqrt(y_axis @ covariance @ y_axis))
    return Head(centre, width, height, float(roll))
