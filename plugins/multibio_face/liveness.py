"""Presentation attack detection: a print or a screen shows a face only in the visible spectrum."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from multibio import Array, Failure, Gate, Sample
from multibio.toolkit.images import scaling
from multibio_face.cropper import PRECROPPED_METHOD
from multibio_face.geometry import INNER_FACE_FRAMING, INNER_FACE_SHAPE, Pose
from multibio_face.resampling import warp_to_grey
from multibio_face.thermal import ThermalFace
from multibio_face.thermal.head import Head
from multibio_face.thermal.palettes import PaletteName
from multibio_face.thermal.silhouette import segment_foreground
from multibio_face.visible import VisibleFace
from multibio_face.visible.detector import make_working_copy, normalize_intensities

HEAD_WIDTH_IED = 2.3
"""The width of a head, in inter-eye distances."""
HEAD_CENTRE = 0.2j
"""The centre of a head, in face coordinates."""
MAX_WIDTH_RATIO = 1.7
"""The maximum factor by which the head's width may differ between the spectra."""


class LiveThermal(Gate):
    """Vetoes a visible face that has no warm face at the same position in its thermal frame.

    It takes the visible frame, then the thermal one. They must have about the same field of view.
    """

    arity = (2, 2)
    takes: ClassVar[str | None] = "image"

    reach: float = Field(0.4, gt=0)
    """The maximum distance between the centres of the two faces, in head widths."""
    warm: float = Field(0.5, ge=0, le=1)
    """The minimum fraction of the visible face's area that must be at skin temperature."""
    palette: PaletteName | None = None
    """The thermal images' colour map, as for `thermal-face`."""

    def veto(self, visible: Sample, thermal: Sample) -> str | None:  # type: ignore[override]
        visible_pixels = make_working_copy(normalize_intensities(visible.data))
        visible_face = VisibleFace().detector.detect(visible_pixels)

        thermal_detector = ThermalFace(palette=self.palette).detector
        try:
            # White-hot only: read as black-hot, a cold face would pass as live.
            thermal_face = thermal_detector.search(thermal.data)
        except Failure as failure:
            return f"no face found in the thermal frame: {failure.detail}"
        if (
            visible_face.method == PRECROPPED_METHOD
            and thermal_face.head is None
            and thermal_face.score >= thermal_detector.threshold
        ):
            return None  # both faces are pre-cropped, so there are no positions to compare

        temperatures = thermal_face.search_image
        pose = visible_face.pose.transform(scaling(visible_pixels.shape, temperatures.shape))
        if not any(
            self._is_colocated(pose, head) for head in thermal_detector.find_faces(temperatures)
        ):
            return (
                f"no thermal face of similar size within reach={self.reach:g} head widths "
                "of the visible face"
            )
        warm_fraction = measure_warm_fraction(temperatures, pose)
        if warm_fraction < self.warm:
            return (
                f"the fraction of the visible face at skin temperature is {warm_fraction:.2f}, "
                f"below warm={self.warm:g}"
            )
        return None

    def _is_colocated(self, pose: Pose, head: Head) -> bool:
        """Return whether a visible face at `pose` and a thermal `head` coincide."""
        expected_width = HEAD_WIDTH_IED * abs(pose.axis)
        expected_centre = pose.origin + HEAD_CENTRE * pose.axis
        has_similar_size = 1 / MAX_WIDTH_RATIO < head.width / expected_width < MAX_WIDTH_RATIO
        is_near = abs(head.centre - expected_centre) <= self.reach * expected_width
        return has_similar_size and is_near


def measure_warm_fraction(temperatures: Array, pose: Pose) -> float:
    """Return the fraction of the inner face that is nearer to skin than to ambient temperature."""
    foreground = segment_foreground(temperatures, 0.5).astype(np.float32)
    matrix = INNER_FACE_FRAMING.compute_matrix(pose, INNER_FACE_SHAPE)
    return float(warp_to_grey(foreground, matrix, INNER_FACE_SHAPE).mean())
