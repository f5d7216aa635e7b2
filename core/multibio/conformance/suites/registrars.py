"""The suite of registrars."""

from contextlib import suppress
from dataclasses import replace
from unittest import SkipTest

import numpy as np

from multibio.conformance.assertions import require
from multibio.conformance.suites.samples import SampleSuite
from multibio.contracts.errors import Failure
from multibio.contracts.sample import Sample

SHIFT_FRACTION = 0.03
"""The test shift, as a fraction of the moving image's width and height."""
SHIFTED_PAIR_COUNT = 5
MIN_SHIFT_RESPONSE = 0.25
"""Below this absolute response, the transform is taken not to depend on the pixels."""


class RegistrarSuite(SampleSuite):
    def check_direction(self) -> None:
        """A transform from fixed to moving coordinates follows a shift of the moving image."""
        responses = []
        for moving, fixed in self.copy_examples().items[:SHIFTED_PAIR_COUNT]:
            with suppress(Failure):
                responses.append(self._measure_shift_response(moving, fixed))
        if not responses or abs(np.median(responses)) < MIN_SHIFT_RESPONSE:
            raise SkipTest("the transform does not respond to a shift of the moving image")
        require(
            np.median(responses) > 0,
            "the matrix maps the moving image to the fixed image; return the inverse, "
            "from the fixed image's (x, y) to the moving image's",
        )

    def _measure_shift_response(self, moving: Sample, fixed: Sample) -> float:
        """Shift `moving`, and measure the displacement of the transformed centre of `fixed`.

        The result is 1 if the displacement equals the shift, and -1 if it is the opposite.
        """
        shift_yx = np.ceil(SHIFT_FRACTION * np.array(moving.data.shape[:2])).astype(int)
        shifted = replace(moving, data=np.roll(moving.data, shift_yx, axis=(0, 1)))
        if moving.mask is not None:
            shifted = replace(shifted, mask=np.roll(moving.mask, shift_yx, axis=(0, 1)))
        matrix = self.fitted.register(moving, fixed)
        shifted_matrix = self.fitted.register(shifted, fixed)

        height, width = fixed.data.shape[:2]
        displacement_xy = (shifted_matrix - matrix)[:2] @ [width / 2, height / 2, 1]
        shift_xy = shift_yx[::-1]
        return displacement_xy @ shift_xy / (shift_xy @ shift_xy)
