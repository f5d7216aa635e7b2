"""Comparison of precomputed embeddings by their cosine similarity."""

from collections import Counter
from typing import ClassVar

import numpy as np
from pydantic import Field

from multibio import Array, Examples, Failure, Reason, Sample, State
from multibio.toolkit.cosine import UnitMatcher


class Cosine(UnitMatcher):
    """The cosine between precomputed embeddings, such as one in each .npy file."""

    takes: ClassVar[str | None] = "vector"
    supervised = False

    size: int | None = Field(None, ge=2)
    """The number of values in an embedding. By default, the most common number in training."""

    @property
    def learns(self) -> bool:
        return self.size is None

    def extract(self, image: Sample) -> Array:
        return normalize_embedding(image.data)

    def fit(self, examples: Examples[Array]) -> State:
        size_counts = Counter(len(template) for template in examples.items)
        most_common_size, _ = size_counts.most_common(1)[0]
        return {"size": most_common_size}

    def unproject(self, template: Array) -> Array:
        return template

    def project(self, template: Array) -> Array:
        expected_size = self.size or self.state["size"]
        if len(template) != expected_size:
            raise Failure(
                Reason.UNREADABLE, f"the embedding has {len(template)} values, not {expected_size}"
            )
        return template


def normalize_embedding(embedding: Array) -> Array:
    """Return a float32 vector of length 1. Raise `Failure` if `embedding` is not usable."""
    vector = np.squeeze(embedding).astype(float)
    if vector.ndim != 1:
        raise Failure(
            Reason.UNREADABLE, f"an array of shape {embedding.shape} is not a single embedding"
        )
    if not np.isfinite(vector).all():
        raise Failure(Reason.NO_SIGNAL, "some values of the embedding are not finite numbers")
    if not len(vector) or vector.min() == vector.max():
        raise Failure(Reason.NO_SIGNAL, "the embedding is all zeros, or constant")
    vector /= abs(vector).max()  # so that the squares neither overflow nor underflow
    return (vector / np.linalg.norm(vector)).astype(np.float32)
