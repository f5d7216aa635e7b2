"""Within-class covariance normalisation (WCCN).

The directions along which one subject's features vary, such as pose and expression, are shrunk.
Unlike a discriminant subspace, this keeps the directions that distinguish unseen subjects.
"""

import numpy as np
from pydantic import Field

from multibio.contracts.components import State
from multibio.contracts.sample import Array, Examples
from multibio.toolkit.cosine import UnitMatcher
from multibio.toolkit.subsets import subsample_by_subject

MAX_TRAINING_SAMPLES = 400
"""The most samples from which the covariance is estimated."""
RANK_TOLERANCE = 1e-9
"""The fraction of the largest eigenvalue below which an eigenvalue counts as 0."""
BISECTION_STEPS = 12
"""The steps in the search for a template's original length."""


def whiten_vector(vector: Array, centre: Array, axes: Array, shrinkage: Array) -> Array:
    """Centre `vector`, remove the share `shrinkage` along each of `axes`, and normalise it."""
    whitened = vector - centre
    whitened -= (axes @ whitened * shrinkage) @ axes
    return whitened / max(np.linalg.norm(whitened), np.finfo(np.float32).tiny)


class WhitenedMatcher(UnitMatcher):
    """The cosine between feature vectors after whitening. Subclasses write `extract`.

    `extract` returns features of one fixed shape. `fit` learns the whitening, and `project` applies
    it and scales the vector to length 1.
    """

    directions: int = Field(96, ge=1)
    """How many directions of within-subject variation are shrunk."""
    ridge: float = Field(0.3, gt=0)
    """The variance assumed in every direction, as a fraction of the mean within-subject one."""

    def fit(self, examples: Examples[Array]) -> State:
        indices = subsample_by_subject(MAX_TRAINING_SAMPLES, examples.subjects)
        features = np.stack([examples.items[index].ravel() for index in indices]).astype(float)
        is_same_subject = examples.subjects[indices, None] == examples.subjects[indices]
        subject_means = (is_same_subject / is_same_subject.sum(axis=1, keepdims=True)) @ features
        residuals = features - subject_means

        # The Gram matrix has the scatter matrix's eigenvalues, and is far smaller.
        variances, eigenvectors = np.linalg.eigh(residuals @ residuals.T)
        nonzero = np.flatnonzero(variances > RANK_TOLERANCE * max(variances[-1], RANK_TOLERANCE))
        largest = nonzero[-self.directions :]
        axes = (eigenvectors[:, largest] / np.sqrt(variances[largest])).T @ residuals
        ridge_variance = self.ridge * variances[nonzero].sum() / max(len(nonzero), 1)
        shrinkage = 1 - (1 + variances[largest] / ridge_variance) ** -0.5
        return {
            "centre": features.mean(axis=0).astype(np.float32),
            "axes": axes.astype(np.float32),
            "shrink": shrinkage.astype(np.float32),
        }

    def project(self, template: Array) -> Array:
        state = self.state
        return whiten_vector(template.ravel(), state["centre"], state["axes"], state["shrink"])

    def unproject(self, template: Array) -> Array | None:
        centre, axes, shrinkage = self.state["centre"], self.state["axes"], self.state["shrink"]
        if self.excess(centre) is None:
            return None
        direction = template + (axes @ template * shrinkage / (1 - shrinkage)) @ axes

        # Bisect for the length at which the features meet the constraint of `excess`.
        min_length = 0.0
        max_length = float(np.linalg.norm(centre) / np.linalg.norm(direction))
        for _ in range(BISECTION_STEPS):
            length = (min_length + max_length) / 2
            features = centre + np.float32(length) * direction
            excess = self.excess(features)
            if excess is not None and excess > 0:
                max_length = length
            else:
                min_length = length
        return features

    def excess(self, features: Array) -> float | None:
        """How far `features` exceed a constraint that all extracted ones meet; None if unknown.

        It must be a convex function that is 0 for every result of `extract`. With it, `unproject`
        recovers the length that `project` normalises away.
        """
        return None
