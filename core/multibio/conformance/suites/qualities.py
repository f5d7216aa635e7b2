"""The suite of quality components."""

from collections.abc import Sequence
from typing import Any

from multibio.conformance.assertions import require
from multibio.conformance.suites.samples import SampleSuite, require_finite
from multibio.contracts.sample import Sample


class QualitySuite(SampleSuite):
    def validate_output(self, output: Any, samples: Sequence[Sample]) -> None:
        require_finite(output)

    def check_outputs(self) -> None:
        super().check_outputs()
        shapes = sorted({vector.shape for vector in self.copy_outputs()})
        require(
            len(shapes) == 1 and len(shapes[0]) == 1,
            "`measure` must return a 1-D vector of the same length for every sample, "
            f"not arrays of shape {', '.join(map(str, shapes))}",
        )
