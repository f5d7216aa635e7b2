"""One of the reconciler's three SVMs. Each predicts whether the cheaper alternative suffices."""

from typing import NamedTuple

import numpy as np

from multibio import Array
from multibio.toolkit.subsets import subsample_array
from multibio.toolkit.svm import RbfMachine, build_constant_machine, fit_nu_svm

TRAINING_TRIALS_PER_LABEL = 150
NU_CANDIDATES = (0.8, 0.95)
"""They are high, since few trials need the costlier alternative, and a low ν would overfit them."""


class Switch(NamedTuple):
    """An SVM on features shaped (trials, sides, measures). `Switch(*stored)` restores it.

    A measure is scaled to 0-1 over all sides at once. On their own range, the small differences
    among good references would look large, and the SVM would learn their identities.
    """

    minimum: Array
    span: Array
    machine: RbfMachine

    @property
    def support_vector_count(self) -> int:
        return len(RbfMachine(*self.machine).support_vectors)

    @property
    def is_constant(self) -> bool:
        return self.support_vector_count == 0

    def decide(self, features: Array) -> Array:
        """Decision values: positive where the cheaper alternative suffices.

        They are NaN where a feature is missing, unless the switch is constant.
        """
        machine = RbfMachine(*self.machine)
        if self.is_constant:
            return np.full(len(features), machine.bias)
        return machine.decide(_scale_features(features, self.minimum, self.span))

    def with_margin(self, margin: float) -> Switch:
        """A copy whose decision values are lower by `margin`. An infinite one makes it constant."""
        if np.isinf(margin):
            return build_constant_switch(use_cheaper=margin < 0)
        return self._replace(machine=self.machine._replace(bias=self.machine.bias - margin))


def build_constant_switch(use_cheaper: bool) -> Switch:
    machine = build_constant_machine(1.0 if use_cheaper else -1.0, feature_count=0)
    return Switch(np.zeros(1), np.ones(1), machine)


def fit_switch(features: Array, cheaper_suffices: Array, weight: Array, gamma: float) -> Switch:
    """Train a switch with balanced labels. Trials with a `weight` of 0 are left out."""
    is_usable = (weight > 0) & ~np.isnan(features).any(axis=(1, 2))
    if not is_usable.any():
        return build_constant_switch(use_cheaper=False)
    minimum = features[is_usable].min(axis=(0, 1))
    span = np.ptp(features[is_usable], axis=(0, 1))
    span[span == 0] = 1

    index_groups = [
        subsample_array(TRAINING_TRIALS_PER_LABEL, np.flatnonzero(is_usable & label_mask))
        for label_mask in (cheaper_suffices, ~cheaper_suffices)
    ]
    indices = np.concatenate(index_groups)
    scaled = _scale_features(features[indices], minimum, span)
    machine = fit_nu_svm(scaled, cheaper_suffices[indices], gamma, weight[indices], NU_CANDIDATES)
    return Switch(minimum, span, machine)


def _scale_features(features: Array, minimum: Array, span: Array) -> Array:
    """Scale to 0-1, and flatten to (trials, sides · measures)."""
    scaled = ((features - minimum) / span).clip(0, 1)
    _, side_count, measure_count = scaled.shape
    return scaled.reshape(-1, side_count * measure_count)
