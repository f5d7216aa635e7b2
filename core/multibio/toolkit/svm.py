"""The 2ν-SVM with an RBF kernel, in a form that can be stored and that scores with numpy alone.

Singh, Vatsa and Noore (2008), section 2, after Chew, Lim and Bogner. The paper's Eq. 8 prints the
C-SVM's dual. The 2ν dual minimises ½ ΣΣ αᵢαⱼyᵢyⱼK(xᵢ, xⱼ) with 0 ≤ αᵢ ≤ Cᵢ, Σ αᵢyᵢ = 0, Σ αᵢ ≥ ν.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array

SOLVER_TOLERANCE = 1e-4
"""libsvm's stopping tolerance."""
MIN_MARGIN_TOLERANCES = 20
"""In units of `SOLVER_TOLERANCE`, the margin on libsvm's scale below which it counts as zero."""
DEFAULT_NUS = (0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 0.95)
"""The values of ν that `fit_nu_svm` tries, in order."""
KERNEL_ROWS_PER_BLOCK = 256
"""Few enough that a block of the kernel matrix stays in the CPU cache."""


class ZeroMarginError(ValueError):
    """ν is below the classes' overlap, so the solution is the degenerate w = 0."""


class RbfMachine(NamedTuple):
    """A fitted 2ν-SVM with margins at ±1. It is valid state: `RbfMachine(*stored)` restores it."""

    support_vectors: Array
    coefficients: Array
    bias: float
    gamma: float
    objective: float = 0.0
    """The dual's value, L."""
    nu: tuple[float, float] | None = None
    """(ν₊, ν₋), or None for a constant machine."""

    def decide(self, features: Array) -> Array:
        """The decision value of each row of `features`, positive for the positive class.

        A row's value does not depend on the other rows.
        """
        decision_values = np.empty(len(features))
        for start in range(0, len(features), KERNEL_ROWS_PER_BLOCK):
            rows = slice(start, start + KERNEL_ROWS_PER_BLOCK)
            kernel_matrix = compute_rbf_kernel(features[rows], self.support_vectors, self.gamma)
            decision_values[rows] = (kernel_matrix * self.coefficients).sum(axis=1)
        return decision_values + self.bias


def build_constant_machine(decision_value: float, feature_count: int) -> RbfMachine:
    """A machine with no support vectors, which returns `decision_value` for every row."""
    return RbfMachine(np.zeros((0, feature_count)), np.zeros(0), bias=decision_value, gamma=1.0)


def compute_rbf_kernel(first: Array, second: Array, gamma: float) -> Array:
    """The matrix exp(-γ |a - b|²), for each row a of `first` and each row b of `second`."""
    squared_distances = np.zeros((len(first), len(second)))
    for first_column, second_column in zip(first.T, second.T, strict=True):
        squared_distances += (first_column[:, None] - second_column) ** 2
    return np.exp(-gamma * squared_distances)


def compute_overall_nu(nu_plus: float, nu_minus: float) -> float:
    """Eq. 4: the overall ν, which is the harmonic mean of the two classes'."""
    return 2 * nu_plus * nu_minus / (nu_plus + nu_minus)


def compute_penalties(positive: Array, nu_plus: float, nu_minus: float, weight: Array) -> Array:
    """Eq. 5-7: each point's penalty Cᵢ, shared within its class by `weight`. They sum to 1."""
    positive_penalty = 1 / (weight[positive].sum() * (1 + nu_plus / nu_minus))
    negative_penalty = 1 / (weight[~positive].sum() * (1 + nu_minus / nu_plus))
    return weight * np.where(positive, positive_penalty, negative_penalty)


def fit_two_nu_svm(
    features: Array,
    positive: Array,
    nu: tuple[float, float],
    gamma: float,
    weight: Array | None = None,
) -> RbfMachine:
    """Train a 2ν-SVM on the rows of `features`, their `positive` labels and their `weight`.

    `nu` is (ν₊, ν₋), and `gamma` the kernel's γ. The 2ν dual is libsvm's ν-SVM with the penalties
    as sample weights. It raises `ZeroMarginError` if ν is too low.
    """
    from sklearn.svm import NuSVC  # only training needs scikit-learn

    point_count = len(positive)
    if weight is None:
        weight = np.ones(point_count)
    overall_nu = compute_overall_nu(*nu)
    penalties = compute_penalties(positive, *nu, weight)
    svm = NuSVC(nu=overall_nu, gamma=gamma, tol=SOLVER_TOLERANCE)
    try:
        svm.fit(features, positive, sample_weight=point_count * penalties)
    except ValueError as error:  # libsvm divides by the margin
        raise ZeroMarginError(f"ν = {nu} has no solution: {error}") from error

    support_vectors, coefficients = svm.support_vectors_, svm.dual_coef_[0]
    margin = overall_nu / np.abs(coefficients).sum()
    if margin * point_count < MIN_MARGIN_TOLERANCES * SOLVER_TOLERANCE:
        raise ZeroMarginError(f"ν = {nu} gives no margin, since the classes overlap; raise it")
    kernel_matrix = compute_rbf_kernel(support_vectors, support_vectors, gamma)
    objective = margin**2 * (coefficients @ kernel_matrix @ coefficients) / 2
    bias = float(svm.intercept_[0])
    return RbfMachine(support_vectors, coefficients, bias, gamma, float(objective), nu)


def fit_nu_svm(
    features: Array,
    positive: Array,
    gamma: float,
    weight: Array | None = None,
    nus: Sequence[float] = DEFAULT_NUS,
) -> RbfMachine:
    """Train a class-balanced machine, with ν₊ = ν₋ = the first of `nus` that gives a margin.

    With one class the machine is the constant ±1. If no ν gives a margin, it is the constant 0.
    """
    feature_count = features.shape[1]
    if not positive.any():
        return build_constant_machine(-1.0, feature_count)
    if positive.all():
        return build_constant_machine(1.0, feature_count)
    for nu in nus:
        with suppress(ZeroMarginError):
            return fit_two_nu_svm(features, positive, (nu, nu), gamma, weight)
    return build_constant_machine(0.0, feature_count)
