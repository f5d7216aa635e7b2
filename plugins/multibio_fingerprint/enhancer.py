"""The `ridges` preprocessor, which analyses a print once for all downstream nodes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from multibio import Array, Preprocessor, Sample
from multibio_fingerprint import drawing
from multibio_fingerprint.ridges import get_ridge_analysis
from multibio_fingerprint.scale import WORKING_DPI


class Enhancer(Preprocessor):
    """A fingerprint, segmented, resampled to 333 dpi and enhanced by Gabor filters.

    The resolution comes from the manifest's `dpi` column, or else from the period of the ridges.
    """

    takes: ClassVar[str | None] = "image"
    instance_count: ClassVar[int | None] = 10

    def process(self, image: Sample) -> Sample:
        analysis = get_ridge_analysis(image)
        resampled = replace(image, meta={**image.meta, "dpi": str(WORKING_DPI)})
        return resampled.derive(analysis.enhanced, analysis.mask, ridges=analysis)

    def illustrate(self, output: Sample, *images: Sample) -> Mapping[str, Array]:
        analysis = get_ridge_analysis(output)
        return {
            "orientation": drawing.draw_orientation(analysis),
            "period": drawing.draw_period(analysis),
            "enhanced": analysis.enhanced,
        }
