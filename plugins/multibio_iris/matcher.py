"""Comparison of iris codes by their masked Hamming distance.

The distance is normalised for the number of bits compared: with fewer bits, chance alone moves it
further from 0.5.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from multibio import Array, Failure, InputError, Matcher, Reason, Sample, Templates
from multibio.toolkit.hamming import compute_rotated_hamming
from multibio.toolkit.images import require_texture
from multibio_iris.encoding import ANGLE_COUNT, SHEET_SHAPE, encode_sheet, unpack_bits

Cycles = Annotated[float, Field(ge=4, le=64)]
TYPICAL_BIT_COUNT = 8192
"""The number of bits compared at which the distance equals the fraction of them that differ."""


class IrisCode(Matcher):
    """A 16,384-bit phase code of a rubber sheet, compared by masked Hamming distance."""

    takes: ClassVar[str | None] = "image"
    direction = "distance"

    cycles: tuple[Cycles, Cycles] = (24, 9)
    """The two wavelets' frequencies, in cycles around the pupil."""
    fragile: float = Field(0.2, ge=0, le=1)
    """A bit is masked if its response is below this fraction of the mean in its ring."""
    shifts: int = Field(15, ge=0, le=ANGLE_COUNT // 2)
    """The maximum rotation in each direction, in steps of 1.4 degrees."""
    min_bits: int = Field(1000, ge=1)
    """With fewer bits valid in both codes, there is no score."""

    def extract(self, image: Sample) -> Array:
        if image.data.shape != SHEET_SHAPE or image.mask is None:
            raise InputError(
                "iris-code takes the output of the preprocessor rubber-sheet, which has the shape "
                f"{SHEET_SHAPE} and a mask"
            )
        code = encode_sheet(require_texture(image.data), image.mask, self.cycles, self.fragile)
        valid_count = np.bitwise_count(code[1]).sum()
        if valid_count < self.min_bits:
            raise Failure(
                Reason.LOW_QUALITY,
                f"the iris code has {valid_count} valid bits, below min_bits={self.min_bits}",
            )
        return code

    def compare(self, reference: Array, probe: Array) -> float:
        return self.compare_pairs([reference], [probe], np.zeros((1, 2), int))[0]

    def compare_pairs(self, references: Templates, probes: Templates, pairs: Array) -> Array:
        if not len(pairs):
            return np.empty(0)
        differing_counts, compared_counts = compute_rotated_hamming(
            np.asarray(references), np.asarray(probes), pairs, self.shifts, self.min_bits
        ).T
        compared_counts = np.where(compared_counts > 0, compared_counts, np.nan)
        raw_distances = differing_counts / compared_counts
        return 0.5 - (0.5 - raw_distances) * np.sqrt(compared_counts / TYPICAL_BIT_COUNT)

    def illustrate(self, output: Array, *images: Sample) -> Mapping[str, Array]:
        bits, is_valid = map(unpack_bits, output)
        levels = np.where(is_valid, 255 * bits, 128).astype(np.uint8)
        return {"code": levels.repeat(2, axis=0).repeat(2, axis=1)}
