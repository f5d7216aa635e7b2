"""The suite of gates. An output is the reason for a veto, or None."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from multibio.conformance.assertions import require
from multibio.conformance.suites.samples import SampleSuite
from multibio.contracts.sample import Sample

MAX_BONA_FIDE_VETO_RATE = 0.5


class GateSuite(SampleSuite):
    def call(self, component: Any, samples: Sequence[Sample]) -> Any:
        return component.veto(*samples)

    def validate_output(self, output: Any, samples: Sequence[Sample]) -> None:
        require(
            output is None or (isinstance(output, str) and output),
            f"`veto` must return a non-empty string, or None to pass a capture, not {output!r}",
        )

    def check_direction(self) -> None:
        veto_rate = np.mean([reason is not None for reason in self.copy_outputs()])
        require(
            veto_rate < MAX_BONA_FIDE_VETO_RATE,
            f"the gate vetoes {veto_rate:.0%} of the examples, which are bona fide, and the limit "
            f"is {MAX_BONA_FIDE_VETO_RATE:.0%}; return None to pass a capture, or check the gate "
            "on live captures with --samples",
        )

    def validate_blank_output(self, output: Any, blank_samples: Sequence[Sample]) -> None:
        require(
            output is not None,
            "the gate passes a blank capture; veto it, or raise "
            "`Failure(Reason.NO_SIGNAL, detail)`",
        )
