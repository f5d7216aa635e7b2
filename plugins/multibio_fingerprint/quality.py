"""Quality measures that predict how well a print will match."""

from typing import ClassVar

import numpy as np

from multibio import Array, Quality, Sample
from multibio_fingerprint.conversion import convert_to_record
from multibio_fingerprint.ridges import get_ridge_analysis
from multibio_fingerprint.segmentation import compute_area_cm2


class RidgeQuality(Quality):
    """A print's periodicity and coherence (0 to 1), its area in cm², and its number of minutiae."""

    takes: ClassVar[str | None] = "image"
    measures: ClassVar[tuple[str, ...]] = ("periodicity", "coherence", "area", "minutiae")

    def measure(self, image: Sample) -> Array:
        analysis = get_ridge_analysis(image)
        area_cm2 = compute_area_cm2(analysis.mask)
        minutia_count = len(analysis.minutiae)
        return np.array([analysis.periodicity, analysis.coherence, area_cm2, minutia_count])


class RecordQuality(Quality):
    """The number of minutiae in the fullest view of a record, or in an image."""

    measures: ClassVar[tuple[str, ...]] = ("minutiae",)

    def measure(self, image: Sample) -> Array:
        counts = [len(set(view.locations)) for view in convert_to_record(image).views]
        return np.array([max(counts, default=0)], float)
