"""A base class for matchers that compare unit vectors by cosine similarity."""

import numpy as np

from multibio.contracts.components import Matcher, Templates
from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array

PAIRS_PER_CHUNK = 128
"""Few enough that the gathered templates stay in the CPU cache."""


class UnitMatcher(Matcher):
    """The cosine between templates of length 1. Subclasses write `extract`.

    `extract`, or else `project`, must return a vector of length 1. Scores run from -1 to 1.
    """

    direction = "similarity"

    def search_vectors(self, templates: Array) -> Array:
        return templates

    def compare(self, reference: Array, probe: Array) -> float:
        return self.compare_pairs([reference], [probe], np.zeros((1, 2), int))[0]

    def compare_pairs(self, references: Templates, probes: Templates, pairs: Array) -> Array:
        if not len(pairs):
            return np.empty(0)
        references, probes = np.asarray(references), np.asarray(probes)
        reference_size, probe_size = references.shape[1], probes.shape[1]
        if reference_size != probe_size:
            raise InputError(
                f"embeddings of {reference_size} and of {probe_size} values cannot be compared"
            )
        chunks = np.array_split(pairs, len(pairs) // PAIRS_PER_CHUNK + 1)
        cosines = [np.vecdot(references[chunk[:, 0]], probes[chunk[:, 1]]) for chunk in chunks]
        return np.concatenate(cosines, dtype=float)
