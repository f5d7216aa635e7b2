"""The results of training that the test metrics need: held-out metrics and thresholds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from multibio.contracts.sample import Array
from multibio.metrics.rates import Roc


class OperatingPoint(NamedTuple):
    """The threshold for one target FMR, and its decisions on the test trials."""

    threshold: float | None
    """For trials with every input. None if each repeat has its own."""
    accepted: Sequence[Array]
    """For each block, the mask of the accepted trials."""


class HeldOutMetrics(NamedTuple):
    """The metrics of one repeat's held-out training scores."""

    eer: float | None
    eer_threshold: float
    cllr: float | None
    lowest_fmr: float

    @classmethod
    def from_roc(cls, roc: Roc) -> HeldOutMetrics:
        return cls(roc.eer, roc.eer_threshold, roc.cllr, roc.lowest_fmr)


class TrainingSummary(NamedTuple):
    repeats: Sequence[HeldOutMetrics]
    operating_points: Mapping[float, OperatingPoint]
    """By target FMR."""
    deployed_fmr: float | None = None
    """The key of the operating point at which a stored model decides."""
