"""Comparison of two sets of minutiae, which gives an approximate log-likelihood ratio (LLR).

The pairs of minutiae with the most similar neighbourhoods are the seeds from which `pairing` grows
a correspondence. Lengths are in pixels at 500 dpi.
"""

import numpy as np

from multibio import Array
from multibio.toolkit.kernels import kernel
from multibio_fingerprint.pairing import build_prior_covariance, score_best_pairing

SEED_COUNT = 20
NEIGHBOUR_COUNT = 8
"""The number of nearest minutiae that form a minutia's neighbourhood."""
NEIGHBOUR_TOLERANCE_PIXELS = np.float32(8)
NEIGHBOUR_TOLERANCE_PER_PIXEL = np.float32(0.3)
"""The growth of that tolerance with the neighbour's distance."""
NEIGHBOUR_TOLERANCE_RADIANS = np.float32(0.6)
DENSITY_SIGMA_PIXELS = 40
"""The Gaussian over which the local density of minutiae is measured."""

ROTATION_PENALTY_LLR = 20
"""The penalty for a rotation between the prints, per unit of 1 - cosine. Most are upright."""
MAX_ROTATION_PENALTY_LLR = 8
SET_SIZE_PENALTY_LLR = 4
"""The penalty per log of the number of possible pairs, relative to `REFERENCE_PAIR_COUNT`."""
REFERENCE_PAIR_COUNT = 1000


class MinutiaSet:
    """The minutiae of one view, with the values that every comparison needs.

    `features` has one column per minutia. Its rows are x, y, the cosine and the sine of the
    direction, and the type's sign.
    """

    def __init__(self, features: Array) -> None:
        locations = features[0] + 1j * features[1]
        headings = features[2] + 1j * features[3]
        distances = np.abs(locations[:, None] - locations)
        densities = np.exp(-((distances / DENSITY_SIGMA_PIXELS) ** 2) / 2).sum(axis=1)

        self.features = np.ascontiguousarray(features, np.float32)
        self.neighbourhoods = _describe_neighbourhoods(locations, headings, distances)
        self.log_densities = np.log(0.5 + densities).astype(np.float32)
        self.covariance = build_prior_covariance(locations - locations.mean(), headings)
        self.sort_key = (len(locations), self.features.tobytes())


def compare_minutia_sets(first: MinutiaSet, second: MinutiaSet) -> float:
    """Return the approximate LLR that two sets are of one finger."""
    # The smaller set comes first. A fixed order also makes scores symmetric.
    if second.sort_key < first.sort_key:
        first, second = second, first
    rotation_cosines = np.einsum("ki,kj->ij", first.features[2:4], second.features[2:4])
    rotation_penalties = np.minimum(
        ROTATION_PENALTY_LLR * (1 - rotation_cosines), MAX_ROTATION_PENALTY_LLR
    )
    similarities = _compare_neighbourhoods(first.neighbourhoods, second.neighbourhoods)
    seed_scores = similarities - rotation_penalties / MAX_ROTATION_PENALTY_LLR
    seeds = np.argsort(-seed_scores, axis=None, kind="stable")[:SEED_COUNT]
    llr = score_best_pairing(
        first.features,
        second.features,
        first.covariance,
        second.log_densities,
        rotation_penalties,
        seeds,
    )
    return llr - SET_SIZE_PENALTY_LLR * np.log(seed_scores.size / REFERENCE_PAIR_COUNT)


def _describe_neighbourhoods(locations: Array, headings: Array, distances: Array) -> Array:
    """Return the neighbours' x, y, cosine and sine in each minutia's own reference frame.

    The shape is (4, neighbours, minutiae).
    """
    neighbours = np.argsort(distances, kind="stable")[:, 1 : NEIGHBOUR_COUNT + 1].T
    offsets = (locations[neighbours] - locations) / headings
    rotations = headings[neighbours] / headings
    return np.array([offsets.real, offsets.imag, rotations.real, rotations.imag], np.float32)


@kernel(fastmath=True)
def _compare_neighbourhoods(first: Array, second: Array) -> Array:
    """For each pair (i, j) of minutiae, return a soft count of i's neighbours that j has too."""
    similarities = np.zeros((first.shape[2], second.shape[2]), np.float32)
    best_fits = np.empty(second.shape[2], np.float32)
    for i in range(first.shape[2]):
        for neighbour in range(first.shape[1]):
            x, y = first[0, neighbour, i], first[1, neighbour, i]
            cos, sin = first[2, neighbour, i], first[3, neighbour, i]
            distance = np.sqrt(x * x + y * y)
            tolerance = NEIGHBOUR_TOLERANCE_PIXELS + NEIGHBOUR_TOLERANCE_PER_PIXEL * distance
            location_weight = np.float32(1) / tolerance**2
            best_fits[:] = 0
            for k in range(second.shape[1]):  # the neighbours of j
                for j in range(len(best_fits)):
                    location_error = (x - second[0, k, j]) ** 2 + (y - second[1, k, j]) ** 2
                    direction_error = (cos - second[2, k, j]) ** 2 + (sin - second[3, k, j]) ** 2
                    location_loss = location_weight * location_error
                    direction_loss = direction_error / NEIGHBOUR_TOLERANCE_RADIANS**2
                    best_fits[j] = max(best_fits[j], np.float32(1) - location_loss - direction_loss)
            for j in range(len(best_fits)):
                similarities[i, j] += best_fits[j]
    return similarities
