"""Input validation and output cropping, shared by `visible-face` and `thermal-face`.

An input is either a frame, in which the face must be located, or a pre-cropped face, which fills
the image.
"""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from multibio import Array, Failure, Preprocessor, Reason
from multibio.toolkit.images import grey, scaling
from multibio_face.geometry import Framing, Pose
from multibio_face.haar_cascade import find_cascade_file
from multibio_face.resampling import resize_image, shrink_to_fit, warp_to_grey

MIN_IMAGE_SIDE_PIXELS = 16
"""The minimum side of an image that can show a face."""
WORKING_SIDE_PIXELS = 1280
"""The maximum side of the working copy, on which faces are detected."""
MIN_CROP_ASPECT_RATIO = 0.85
MAX_CROP_ASPECT_RATIO = 1.7
"""The limits of a pre-cropped face's height divided by its width."""
PRECROPPED_METHOD = "ready"
"""The value of the note `method` for a pre-cropped face."""

CropSide = Annotated[int, Field(ge=16, le=2048)]


class FaceCropper(Preprocessor):
    """A preprocessor that outputs a grey face of a fixed size."""

    takes: ClassVar[str | None] = "image"
    instance_count: ClassVar[int | None] = 1

    shape: tuple[CropSide, CropSide] = (128, 96)
    """The height and width of the output, in pixels."""

    def model_post_init(self, context: Any) -> None:
        find_cascade_file()  # so that `multibio check` reports an OpenCV build that lacks the file

    def resize_precropped(self, pixels: Array) -> tuple[Array, Array]:
        """Return a pre-cropped face at the output size, and its 2x3 transform to `pixels`."""
        face = resize_image(grey(shrink_to_fit(pixels, WORKING_SIDE_PIXELS)), self.shape)
        return face, scaling(self.shape, pixels.shape)[:2]

    def crop_face(self, pixels: Array, pose: Pose, framing: Framing) -> tuple[Array, Array]:
        """Return the aligned face at `pose`, and its 2x3 transform to `pixels`."""
        matrix = framing.compute_matrix(pose, self.shape)
        return warp_to_grey(pixels, matrix, self.shape), matrix[:2]


def has_crop_aspect_ratio(shape: tuple[int, ...]) -> bool:
    """Return whether an image of `shape` has the proportions of a pre-cropped face."""
    return MIN_CROP_ASPECT_RATIO <= shape[0] / shape[1] <= MAX_CROP_ASPECT_RATIO


def sanitize_image(pixels: Array) -> Array:
    """Return `pixels` with non-finite values replaced by the finite minimum.

    Raise `Failure` if the array is not a grey or RGB image, is too small, or is blank.
    """
    is_grey_or_rgb = pixels.ndim == 2 or pixels.shape[2:] == (3,)
    if not is_grey_or_rgb or min(pixels.shape[:2]) < MIN_IMAGE_SIDE_PIXELS:
        raise Failure(
            Reason.NO_SIGNAL,
            f"an array of shape {pixels.shape} cannot show a face: expected a grey or RGB image "
            f"of at least {MIN_IMAGE_SIDE_PIXELS}x{MIN_IMAGE_SIDE_PIXELS} pixels",
        )
    if pixels.dtype.kind == "f":
        is_finite = np.isfinite(pixels)
        if not is_finite.all():
            fill_value = pixels[is_finite].min() if is_finite.any() else 0
            pixels = np.where(is_finite, pixels, fill_value)
    # Row by row, so that the test usually ends at the first row.
    if all((row == pixels[0, 0]).all() for row in pixels):
        raise Failure(Reason.NO_SIGNAL, "the image is blank: all pixels have the same value")
    return pixels
