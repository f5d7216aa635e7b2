"""The preprocessor `thermal-face`: it aligns, crops and contrast-stretches the detected face."""

import numpy as np
from pydantic import Field

from multibio import Sample
from multibio.toolkit.images import scaling
from multibio_face.cropper import PRECROPPED_METHOD, FaceCropper
from multibio_face.thermal.contrast import stretch_skin_contrast
from multibio_face.thermal.detector import ThermalDetector
from multibio_face.thermal.palettes import PaletteName
from multibio_face.thermal.symmetry import align_to_symmetry_axis


class ThermalFace(FaceCropper):
    """Detects, aligns and crops a thermal face; a pre-cropped one keeps its framing."""

    margin: float = Field(0.0, ge=0, le=1)
    """The relative enlargement of the tight crop of a face in a frame; 0.4 holds the whole head."""
    threshold: float = Field(41, ge=0, le=200)
    """The minimum face score. Clear faces score 60 to 120, and most other images below 0."""
    palette: PaletteName | None = None
    """The Matplotlib name of the images' colour map. By default it is detected, as is black-hot."""

    @property
    def detector(self) -> ThermalDetector:
        return ThermalDetector(self.threshold, self.palette)

    def process(self, image: Sample) -> Sample:
        score, temperatures, search_image, head = self.detector.detect(image.data)
        if head is None:
            method = PRECROPPED_METHOD
            face, matrix = self.resize_precropped(temperatures)
        else:
            method = "threshold"
            head = align_to_symmetry_axis(search_image, head)
            pose = head.pose.transform(scaling(search_image.shape, temperatures.shape))
            face, matrix = self.crop_face(temperatures, pose, head.compute_framing(self.margin))
        to_image = scaling(temperatures.shape, image.data.shape)[:2]
        matrix = to_image @ np.vstack([matrix, [0, 0, 1]])
        return image.derive(stretch_skin_contrast(face), matrix=matrix, method=method, score=score)
