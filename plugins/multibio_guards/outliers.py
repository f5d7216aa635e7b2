"""Out-of-distribution (OOD) scores: how far a descriptor lies from the training descriptors.

The training descriptors are summarised by the means and variances of a few clusters, so no sample
is stored. The distance is the mean fourth power of the z-scores, in which a few extreme elements
outweigh the many small differences of a new subject. The OOD score is the log of that distance, in
standard deviations of its values for held-out subjects.
"""

from typing import NamedTuple

import numpy as np

from multibio import Array
from multibio.toolkit.concurrency import map_concurrently
from multibio.toolkit.scaling import compute_robust_scale
from multibio.toolkit.subsets import subsample_array

MAX_FITTED_SAMPLES = 300
MAX_CLUSTER_COUNT = 4
MIN_CLUSTER_SIZE = 30
VARIANCE_PRIOR_SAMPLES = 10
"""The weight of the overall variance in each cluster's variance."""
VARIANCE_FLOOR_SHARE = 0.1
"""The share of the mean variance that is added to each, so that none is near zero."""
MAX_OOD_SCORE = 1000.0
"""The score of a descriptor whose length differs from that of the training descriptors."""


class OodScorer(NamedTuple):
    """Stored in a guard's state as a list of these fields."""

    means: Array
    """Shaped (clusters, descriptor length), as `precisions` is."""
    precisions: Array
    median_log_distance: float
    log_distance_deviation: float

    def score_descriptor(self, descriptor: Array) -> float:
        if len(descriptor) != self.means.shape[1]:
            return MAX_OOD_SCORE
        (log_distance,) = _compute_log_distances(descriptor[None], self.means, self.precisions)
        return float((log_distance - self.median_log_distance) / self.log_distance_deviation)


def fit_ood_scorer(descriptors: Array, folds: Array) -> tuple[OodScorer, Array]:
    """Return the scorer, and each descriptor's OOD score against the other folds."""
    log_distances = np.empty(len(descriptors))

    def fit_without(is_held_out: Array) -> tuple[Array, Array]:
        clusters = _fit_clusters(descriptors[~is_held_out])
        log_distances[is_held_out] = _compute_log_distances(descriptors[is_held_out], *clusters)
        return clusters

    held_out_masks = [np.zeros(len(folds), bool), *(folds == fold for fold in np.unique(folds))]
    final_clusters, *_ = map_concurrently(fit_without, held_out_masks)
    median, deviation = compute_robust_scale(log_distances, np.ones(len(log_distances)))
    scorer = OodScorer(*final_clusters, median, deviation)
    return scorer, (log_distances - median) / deviation


def _compute_log_distances(descriptors: Array, means: Array, precisions: Array) -> Array:
    """Return the log of each descriptor's distance from the nearest cluster."""
    with np.errstate(over="ignore", invalid="ignore"):
        squared_z_scores = descriptors[:, None] - means
        squared_z_scores *= squared_z_scores
        squared_z_scores *= precisions
        distances = np.vecdot(squared_z_scores, squared_z_scores).min(axis=1) / means.shape[1]
    return np.log(np.fmin(distances, 1e38) + 1e-12)


def _fit_clusters(descriptors: Array) -> tuple[Array, Array]:
    """Return the clusters' means and precisions. They separate conditions such as lighting."""
    descriptors = descriptors[subsample_array(MAX_FITTED_SAMPLES, np.arange(len(descriptors)))]
    overall_variances = descriptors.var(axis=0)
    z_scores = (descriptors - descriptors.mean(axis=0)) / np.sqrt(
        add_variance_floor(overall_variances)
    )
    clusters = [np.arange(len(descriptors))]
    while len(clusters) < MAX_CLUSTER_COUNT and len(clusters[-1]) >= 2 * MIN_CLUSTER_SIZE:
        clusters = [half for rows in clusters for half in _split_cluster(z_scores, rows)]
    means = []
    precisions = []
    for rows in clusters:
        scatter = len(rows) * descriptors[rows].var(axis=0)
        prior_scatter = VARIANCE_PRIOR_SAMPLES * overall_variances
        variances = (scatter + prior_scatter) / (len(rows) + VARIANCE_PRIOR_SAMPLES)
        means.append(descriptors[rows].mean(axis=0))
        precisions.append(1 / add_variance_floor(variances))
    return np.array(means), np.array(precisions)


def _split_cluster(z_scores: Array, rows: Array) -> list[Array]:
    """Split `rows` into two halves along their first principal component."""
    centered = z_scores[rows] - z_scores[rows].mean(axis=0)
    _, eigenvectors = np.linalg.eigh(centered @ centered.T)
    return np.array_split(rows[np.argsort(eigenvectors[:, -1])], 2)


def add_variance_floor(variances: Array) -> Array:
    return variances + np.float32(VARIANCE_FLOOR_SHARE * variances.mean() or 1)
