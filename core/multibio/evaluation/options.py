"""The options that all evaluations share."""

from collections.abc import Sequence
from dataclasses import dataclass

from multibio.contracts.sample import Json
from multibio.metrics.a_dcf import DEFAULT_COST, DetectionCost


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    call: str
    """The name of the public function, for the provenance."""
    arguments: Json
    """Its arguments, for the provenance."""
    fmrs: Sequence[float]
    by: Sequence[str]
    seed: int
    ablation: bool = False
    detection_cost: DetectionCost = DEFAULT_COST
