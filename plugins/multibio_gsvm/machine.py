"""A trained 2ν-GSVM, in a form that can be stored and that scores with numpy alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from multibio import Array
from multibio.toolkit.svm import RbfMachine, build_constant_machine


class Granule(NamedTuple):
    """A region of the feature space, with its own scaling to 0-1 and its own machine."""

    minimum: Array
    span: Array
    machine: RbfMachine
    point_count: int
    correct_count: int
    """The number of held-out points that it classified correctly."""

    def scale_features(self, features: Array) -> Array:
        return (features - self.minimum) / self.span

    def decide(self, features: Array) -> Array:
        return self.machine.decide(self.scale_features(features))


class GranularMachine(NamedTuple):
    """The granules. A point is scaled to 0-1, and goes to the granule with the nearest centre."""

    minimum: Array
    span: Array
    centres: Array
    granules: list[Granule]

    @classmethod
    def from_stored(cls, stored: Any) -> GranularMachine:
        """Restore it from stored state, in which every tuple has become a list."""
        minimum, span, centres, stored_granules = stored
        granules = []
        for fields in stored_granules:
            granule = Granule(*fields)
            granules.append(granule._replace(machine=RbfMachine(*granule.machine)))
        return cls(minimum, span, centres, granules)

    @classmethod
    def from_constant(cls, decision_value: float, feature_count: int) -> GranularMachine:
        """A machine that returns `decision_value` for every point."""
        minimum, span = np.zeros(feature_count), np.ones(feature_count)
        machine = build_constant_machine(decision_value, feature_count)
        granule = Granule(minimum, span, machine, point_count=0, correct_count=0)
        return cls(minimum, span, centres=minimum[None], granules=[granule])

    def decide(self, features: Array) -> Array:
        """The decision value of each row of `features`, positive for the positive class."""
        features = (features - self.minimum) / self.span
        granule_indices = np.square(features[:, None] - self.centres).sum(axis=2).argmin(axis=1)
        decision_values = np.empty(len(features))
        for index, granule in enumerate(self.granules):
            in_granule = granule_indices == index
            decision_values[in_granule] = granule.decide(features[in_granule])
        return decision_values


type MachineTrainer = Callable[[Array, Array], tuple[GranularMachine, dict[str, Any]]]
"""From features and boolean labels to a machine, and a summary of it for the report."""
