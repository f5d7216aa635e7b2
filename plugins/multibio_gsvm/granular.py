"""The 2ν granular SVM, as a scikit-learn classifier: Singh, Vatsa and Noore (2008), section 2."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.cluster.vq import kmeans, vq

from multibio import Array
from multibio.toolkit.svm import (
    RbfMachine,
    ZeroMarginError,
    build_constant_machine,
    fit_two_nu_svm,
)
from multibio_gsvm.machine import GranularMachine, Granule
from multibio_gsvm.svm import BinaryClassifier


class Points(NamedTuple):
    """Training points, with their labels and whether each is held out for validation."""

    features: Array
    positive: Array
    is_held_out: Array

    def select_rows(self, mask: Array) -> Points:
        return Points(self.features[mask], self.positive[mask], self.is_held_out[mask])


class Partition(NamedTuple):
    """A division of the feature space into granules, with its validation result."""

    correct_count: int
    compound_margin: float
    centres: Array
    granules: list[Granule]


def compute_compound_margin(granules: Sequence[Granule], global_granule: Granule) -> float:
    """Eq. 9: how far the granules' mean dual objective lies from that of one global machine."""
    objectives = [granule.machine.objective for granule in granules]
    point_counts = [granule.point_count for granule in granules]
    return abs(np.average(objectives, weights=point_counts) - global_granule.machine.objective)


def _compute_column_ranges(features: Array) -> tuple[Array, Array]:
    """Each column's minimum and span. A span of 0 is returned as 1."""
    span = np.ptp(features, axis=0)
    return features.min(axis=0), np.where(span > 0, span, 1)


class GranularSVC(BinaryClassifier):
    """The 2ν-GSVM: one 2ν-SVM for each granule of the feature space.

    Each count in `granules` gives a k-means partition. Each granule takes the best of `nus` on a
    held-out third of the data, and the partition that is most accurate there is selected, the
    compound margin breaking ties. A granule's majority class gets a ν that is lower in proportion.
    Where no machine beats that class, the granule predicts it.
    """

    def __init__(
        self,
        granules: Sequence[int] = (2, 3, 5),
        nus: Sequence[float] = (0.95, 0.75, 0.5, 0.25, 0.05),
        gamma: float = 4.0,
        random_state: int = 0,
    ) -> None:
        self.granules = granules
        self.nus = nus
        self.gamma = gamma
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803 (scikit-learn's name)
        features, positive = self._validate_training_data(X, y)
        self.low_, self.span_ = _compute_column_ranges(features)
        is_held_out = self._draw_validation_mask(positive)
        points = Points((features - self.low_) / self.span_, positive, is_held_out)

        global_granule = self._fit_granule(points)
        partitions = [self._fit_partition(points, count, global_granule) for count in self.granules]
        best = max(
            partitions, key=lambda partition: (partition.correct_count, partition.compound_margin)
        )
        self.centres_ = best.centres
        self.compound_margin_ = float(best.compound_margin)
        self.validation_accuracy_ = float(best.correct_count / max(is_held_out.sum(), 1))
        groups = _group_by_centre(points, best.centres)
        self.granules_ = [
            self._refit_granule(granule, group)
            for granule, group in zip(best.granules, groups, strict=True)
        ]
        return self

    @property
    def machine_(self) -> GranularMachine:
        return GranularMachine(self.low_, self.span_, self.centres_, self.granules_)

    def _draw_validation_mask(self, positive: Array) -> Array:
        """A random third of each class."""
        rng = np.random.default_rng(self.random_state)
        is_held_out = np.zeros(len(positive), bool)
        for class_mask in (positive, ~positive):
            shuffled_indices = rng.permutation(np.flatnonzero(class_mask))
            is_held_out[shuffled_indices[2::3]] = True
        return is_held_out

    def _fit_partition(self, points: Points, count: int, global_granule: Granule) -> Partition:
        """Split the points into up to `count` granules by k-means, and train each one."""
        distinct_points = np.unique(points.features, axis=0)
        rng = np.random.default_rng(self.random_state)
        centres, _ = kmeans(points.features, rng.permutation(distinct_points)[:count])
        centre_indices, _ = vq(points.features, centres)
        centres = centres[np.unique(centre_indices)]  # drop those with no point
        granules = [self._fit_granule(group) for group in _group_by_centre(points, centres)]
        correct_count = sum(granule.correct_count for granule in granules)
        compound_margin = compute_compound_margin(granules, global_granule)
        return Partition(correct_count, compound_margin, centres, granules)

    def _fit_granule(self, points: Points) -> Granule:
        """Train one granule, with the ν that does best on its held-out points."""
        minimum, span = _compute_column_ranges(points.features)
        points = points._replace(features=(points.features - minimum) / span)
        validation = points.select_rows(points.is_held_out)
        machines = self._fit_candidate_machines(points.select_rows(~points.is_held_out))
        correct_counts = []
        for machine in machines:
            predictions = machine.decide(validation.features) > 0
            correct_counts.append(int((predictions == validation.positive).sum()))
        best = np.argmax(correct_counts)
        return Granule(minimum, span, machines[best], len(points.positive), correct_counts[best])

    def _fit_candidate_machines(self, points: Points) -> list[RbfMachine]:
        """A machine for each of `nus` that gives a margin, and last the majority class."""
        positive_count = int(points.positive.sum())
        negative_count = len(points.positive) - positive_count
        majority_sign = 1.0 if positive_count >= negative_count else -1.0
        majority_machine = build_constant_machine(majority_sign, points.features.shape[1])
        if not positive_count or not negative_count:
            return [majority_machine]

        machines = []
        for nu in sorted(self.nus, reverse=True):
            nu_plus = nu * min(1, negative_count / positive_count)
            nu_minus = nu * min(1, positive_count / negative_count)
            try:
                machine = fit_two_nu_svm(
                    points.features, points.positive, (nu_plus, nu_minus), self.gamma
                )
            except ZeroMarginError:
                break  # a smaller ν has no margin either
            machines.append(machine)
        return [*machines, majority_machine]

    def _refit_granule(self, granule: Granule, points: Points) -> Granule:
        """Train the granule again with the held-out points added, if its ν still gives a margin."""
        if granule.machine.nu is None:
            return granule
        features = granule.scale_features(points.features)
        try:
            machine = fit_two_nu_svm(features, points.positive, granule.machine.nu, self.gamma)
        except ZeroMarginError:
            return granule
        return granule._replace(machine=machine)


def _group_by_centre(points: Points, centres: Array) -> list[Points]:
    """For each of `centres`, the points that are nearest to it."""
    centre_indices, _ = vq(points.features, centres)
    return [points.select_rows(centre_indices == index) for index in range(len(centres))]
