"""The quality vector [Q, A, θ] of Vatsa, Singh, Noore and Ross (2010), section III."""

from typing import ClassVar

import numpy as np

from multibio import Array, InputError, Quality, Sample
from multibio.toolkit.activity import compute_activity
from multibio.toolkit.images import require_texture, resize
from multibio_reconciler.edges import compute_edge_quality
from multibio_reconciler.pose import estimate_yaw

FACE_SHAPE = (128, 96)
"""The height and the width, in pixels, at which a face is measured."""


class FaceQuality(Quality):
    """The edge quality Q, the activity level A and the yaw θ of a cropped face."""

    takes: ClassVar[str | None] = "image"
    measures: ClassVar[tuple[str, ...]] = ("edges", "activity", "yaw")

    pose: str | None = None
    """A manifest column with the yaw in degrees. Where there is no value, it is estimated."""

    def measure(self, image: Sample) -> Array:
        pixels = resize(require_texture(image.data), FACE_SHAPE)
        activity = compute_activity(pixels, window=max(FACE_SHAPE)).item()  # Eq. 10
        yaw = self._read_manifest_yaw(image)
        if yaw is None:
            yaw = estimate_yaw(pixels)
        return np.array([compute_edge_quality(pixels), activity, yaw])

    def _read_manifest_yaw(self, image: Sample) -> float | None:
        if self.pose is None or not image.meta:
            return None
        column = self.pose.lower()  # as in a manifest's metadata
        if column not in image.meta:
            raise InputError(f"the manifest has no column '{self.pose}', which `pose` names")
        text = image.meta[column]
        if not text:
            return None
        try:
            return float(text)
        except ValueError:
            raise InputError(f"'{text}' in column '{self.pose}' is not a number") from None
