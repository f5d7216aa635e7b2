"""Daugman's rubber sheet model: the iris unwrapped to a rectangle, the sheet.

The sheet is invariant to the iris's size and position, and to the pupil's dilation.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from pydantic import Field

from multibio import Array, Failure, Preprocessor, Reason, Sample
from multibio.toolkit.images import resize
from multibio_iris import drawing
from multibio_iris.encoding import CELL_GRID, SHEET_SHAPE
from multibio_iris.eye import Eye, find_eyes, is_complete_close_up
from multibio_iris.geometry import blur_image, build_directions, is_inside_image, sample_image
from multibio_iris.occlusion import find_eyelashes_and_reflections
from multibio_iris.quality import QualityMeasures, measure_quality
from multibio_iris.variants import iter_image_variants

SIGMAS_PER_LIMBUS_RADIUS = 200
"""The limbus's radius over the sigma of the blur before the sheet is sampled."""
RADIAL_RANGE = (0.03, 0.95)
"""The sheet's first and last row, as fractions of the distance from the pupil to the limbus."""
MIN_CONTRAST = 0.04
MAX_CONTRAST_OVER_SHARPNESS = 0.25
"""The maximum difference between an iris's contrast and its sharpness."""
CLOSE_UP_CONTRAST = 1
"""From this contrast, an iris is accepted only in a complete close-up."""


class RubberSheet(Preprocessor):
    """Finds the iris in a close-up of one eye, and unwraps it with a mask of its visible part."""

    takes: ClassVar[str | None] = "image"
    instance_count: ClassVar[int | None] = 2

    min_radius: float = Field(40, ge=0)
    """The minimum radius of the iris, in pixels."""
    min_visible: float = Field(0.2, gt=0, le=1)
    """The fraction of the iris that must be free of eyelids, eyelashes and reflections."""
    min_sharpness: float = Field(0.25, ge=0)
    """An iris in focus measures about 1. Two blurred ones may match by chance."""

    def process(self, image: Sample) -> Sample:
        sheet, _, _ = self._segment_iris(image)
        return sheet

    def illustrate(self, output: Sample, *images: Sample) -> Mapping[str, Array]:
        _, pixels, eye = self._segment_iris(images[0])
        return {
            "boundaries": drawing.draw_segmentation(pixels, eye),
            "sheet": drawing.draw_sheet(output.data, np.asarray(output.mask)),
        }

    def _segment_iris(self, image: Sample) -> tuple[Sample, Array, Eye]:
        """Return the first acceptable sheet, with the image variant and the eye that gave it.

        If every candidate fails, raise the first one's `Failure`.
        """
        failures = []
        for variant_index, pixels in enumerate(iter_image_variants(image.data)):
            for eye in find_eyes(pixels):
                # Each further variant is another chance of a false detection.
                if variant_index > 0 and not is_complete_close_up(pixels, eye):
                    continue
                try:
                    return self._unwrap_iris(image, pixels, eye), pixels, eye
                except Failure as failure:
                    failures.append(failure)
        if failures:
            raise failures[0]
        raise Failure(Reason.NOT_FOUND, "no pupil with an iris around it was found")

    def _unwrap_iris(self, image: Sample, pixels: Array, eye: Eye) -> Sample:
        points = _compute_sheet_points(eye)
        sigma = eye.limbus.radius / SIGMAS_PER_LIMBUS_RADIUS
        sheet = sample_image(blur_image(pixels, sigma, sigma), points)

        mask = eye.is_between_eyelids(points) & is_inside_image(points, pixels.shape)
        if image.mask is not None:
            image_mask = resize(image.mask.astype(np.float32), pixels.shape)
            mask &= sample_image(image_mask, points) > 0.99
        if mask.any():
            mask &= ~find_eyelashes_and_reflections(sheet, mask)
        _require_minimum(
            "visible fraction", mask[CELL_GRID].mean(), "min_visible", self.min_visible
        )

        measures = measure_quality(pixels, eye, sheet, mask, len(image.data) / len(pixels))
        _require_iris_texture(measures, pixels, eye)
        _require_minimum("radius in pixels", measures.radius, "min_radius", self.min_radius)
        _require_minimum("sharpness", measures.sharpness, "min_sharpness", self.min_sharpness)
        return image.derive(sheet, mask, **measures._asdict())


def _compute_sheet_points(eye: Eye) -> Array:
    """Return the location in the image of each pixel of the sheet."""
    row_count, column_count = SHEET_SHAPE
    directions = build_directions(column_count)
    inner_points = eye.pupil.compute_points(directions)
    outer_points = eye.limbus.compute_points(directions)
    fractions = np.linspace(*RADIAL_RANGE, row_count)[:, None]
    return inner_points + fractions * (outer_points - inner_points)


def _require_iris_texture(measures: QualityMeasures, pixels: Array, eye: Eye) -> None:
    # A uniform disc has no contrast. A whole eye whose iris was taken for the pupil has a high
    # contrast, and little fine texture.
    max_contrast = MAX_CONTRAST_OVER_SHARPNESS + measures.sharpness
    if not MIN_CONTRAST < measures.contrast < max_contrast:
        cause = f"outside the range {MIN_CONTRAST} to {max_contrast:.2f}"
    elif measures.contrast >= CLOSE_UP_CONTRAST and not is_complete_close_up(pixels, eye):
        cause = f"and {CLOSE_UP_CONTRAST} or more requires a large iris with complete boundaries"
    else:
        return
    raise Failure(
        Reason.NOT_FOUND,
        f"the region around the pupil is not an iris; its contrast is {measures.contrast:.2f}, "
        f"{cause}",
    )


def _require_minimum(measure: str, value: float, parameter: str, minimum: float) -> None:
    if value < minimum:
        raise Failure(
            Reason.LOW_QUALITY,
            f"the iris's {measure} is {value:.3g}, below {parameter}={minimum:g}",
        )
