"""Quantized search vectors, from which a large gallery selects a probe's shortlist."""

from math import ceil

import numpy as np

from multibio.contracts.components import Templates
from multibio.contracts.sample import Array
from multibio.gallery.enrolled import EnrolledSamples
from multibio.gallery.growable_array import GrowableArray
from multibio.graphs.fitted import FittedNode

GROUP_COUNT = 32
"""For many probes at once, the shortlist has the best template of each of this many groups."""
VALUES_PER_CHUNK = 1 << 22
"""The number of vector elements that are converted to floats at a time."""
SUBSAMPLING_STRIDE = 16
"""One score in this many is used to estimate the cutoff of the shortlist."""
CUTOFF_RANK_MARGIN = 8
MAX_CODE = 127


class SearchVectors:
    """One matcher's search vectors, with 8 bits per element. They are computed on first use."""

    def __init__(self, matcher: FittedNode, expected_size: int) -> None:
        self.matcher = matcher
        self.sample_rows = GrowableArray(expected_size)
        """The gallery row of each of the matcher's templates."""
        self._codes = GrowableArray(expected_size)
        self._steps = GrowableArray(expected_size)

    def __len__(self) -> int:
        return self._steps.size

    def update(self, enrolled: EnrolledSamples) -> None:
        """Add the vectors of the templates that `enrolled` has gained."""
        templates, _ = enrolled.get_templates(self.matcher, np.zeros(0, int))
        if not len(templates):
            return
        chunk_size = max(VALUES_PER_CHUNK // templates[0].size, 1)
        for start in range(self._codes.size, len(templates), chunk_size):
            vectors = self._compute_vectors(templates[start : start + chunk_size])
            steps = np.maximum(np.abs(vectors).max(axis=1), 1e-30) / np.float32(MAX_CODE)
            self._codes.extend(np.rint(vectors / steps[:, None]).astype(np.int8))
            self._steps.extend(steps)

    def get_codes(self, indices: Array) -> tuple[Array, Array]:
        """Return the int8 codes of some templates, and the step of each."""
        return self._codes.rows[indices], self._steps.rows[indices]

    def find_best(self, template: Array, count: int, excluded: Array) -> Array:
        """Return the indices of the `count` likeliest matches. Those in `excluded` rank last."""
        from multibio.gallery.vector_scan import compute_dot_products  # it imports numba

        steps = self._steps.rows
        (vector,) = self._compute_vectors([template])
        scores = compute_dot_products(self._codes.rows[: len(steps)], steps, vector)
        scores[excluded[excluded < len(steps)]] = -np.inf
        subsample = scores[::SUBSAMPLING_STRIDE]
        rank = min(len(subsample), 2 * count // SUBSAMPLING_STRIDE + CUTOFF_RANK_MARGIN)
        indices = np.flatnonzero(scores >= np.partition(subsample, -rank)[-rank])
        if len(indices) < count:
            indices = np.arange(len(scores))
        return indices[np.argsort(-scores[indices], kind="stable")[:count]]

    def find_best_per_group(self, templates: Templates, excluded: Array) -> Array:
        """For each of `templates`, return the index of its likeliest match in each group."""
        if len(templates) == 1:
            return self.find_best(templates[0], GROUP_COUNT, excluded)[None]
        vectors = self._compute_vectors(templates)
        steps = self._steps.rows
        max_group_size = max(VALUES_PER_CHUNK // vectors.shape[1], 1)
        group_size = min(ceil(len(steps) / GROUP_COUNT), max_group_size)
        best_indices = []
        for start in range(0, len(steps), group_size):
            stop = min(start + group_size, len(steps))
            scores = vectors @ (self._codes.rows[start:stop] * steps[start:stop, None]).T
            scores[:, excluded[(excluded >= start) & (excluded < stop)] - start] = -np.inf
            best_indices.append(start + scores.argmax(axis=1))
        return np.transpose(best_indices)

    def _compute_vectors(self, templates: Templates) -> Array:
        return np.asarray(self.matcher.component.search_vectors(np.asarray(templates)), np.float32)
