"""Quality measures of an iris sample."""

from typing import ClassVar, NamedTuple

import numpy as np

from multibio import Array, InputError, Quality, Sample
from multibio_iris.encoding import CELL_GRID, compute_ring_spectra, compute_wavelet_responses
from multibio_iris.eye import Eye, measure_pupil_level

SHARPNESS_CYCLES = 48
"""The frequency at which sharpness is measured, in cycles around the pupil."""
SHARPNESS_GAIN = 10
"""Scales the sharpness of an iris in focus to about 1."""
GREY_LEVEL_PERCENTILES = (15, 50, 85)
"""The iris's low, median and high grey level. Its range is from the low to the high one."""
RANGE_FLOOR_GREY_LEVELS = 0.005
"""Added to the divisor of the sharpness."""
MIN_PUPIL_DIFFERENCE_GREY_LEVELS = 0.01
"""The minimum divisor of the contrast."""


class QualityMeasures(NamedTuple):
    """The quality measures of one iris. The fields' names are the keys of a sheet's notes."""

    visible: float
    """The fraction of the iris that is free of eyelids, eyelashes and reflections."""
    sharpness: float
    """The amplitude of the fine texture over the iris's range of grey levels."""
    contrast: float
    """That range over the difference in grey level between the iris and the pupil."""
    dilation: float
    """The pupil's radius over the iris's."""
    radius: float
    """The iris's radius, in pixels of the original image."""


def measure_quality(
    pixels: Array, eye: Eye, sheet: Array, mask: Array, original_scale: float
) -> QualityMeasures:
    """Measure an unwrapped iris. `original_scale` is the original image's size over `pixels`'."""
    low, median, high = np.percentile(sheet[mask], GREY_LEVEL_PERCENTILES).tolist()
    level_range = high - low
    spectra = compute_ring_spectra(sheet, mask)
    (fine_amplitudes,) = abs(compute_wavelet_responses(spectra, (SHARPNESS_CYCLES,)))
    fine_amplitude = float(np.median(fine_amplitudes[mask[CELL_GRID]]))
    pupil_difference = median - measure_pupil_level(pixels, eye.pupil)
    return QualityMeasures(
        visible=float(mask.mean()),
        sharpness=SHARPNESS_GAIN * fine_amplitude / (level_range + RANGE_FLOOR_GREY_LEVELS),
        contrast=level_range / max(pupil_difference, MIN_PUPIL_DIFFERENCE_GREY_LEVELS),
        dilation=float(eye.pupil.radius / eye.limbus.radius),
        radius=float(original_scale * eye.limbus.radius),
    )


class IrisQuality(Quality):
    """A rubber sheet's visible fraction, sharpness, contrast, dilation and radius in pixels."""

    takes: ClassVar[str | None] = "image"
    measures: ClassVar[tuple[str, ...]] = QualityMeasures._fields

    def measure(self, image: Sample) -> Array:
        if any(name not in image.notes for name in QualityMeasures._fields):
            raise InputError("iris-quality takes the output of the preprocessor rubber-sheet")
        return np.array([image.notes[name] for name in QualityMeasures._fields])
