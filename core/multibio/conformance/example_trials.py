"""Synthetic trials with all that the engine's have: scores, ids, qualities, folds and a cohort."""

from dataclasses import dataclass, replace

import numpy as np

from multibio.contracts.sample import Array
from multibio.contracts.trials import Cohort, Trials

SUBJECT_COUNT = 20
SAMPLES_PER_SUBJECT = 4
COHORT_SIZE = 30
FOLD_COUNT = 5
MIN_QUALITY = 0.3
MAX_D_PRIME = 4
"""The separation of genuine from impostor scores for two samples of quality 1."""


@dataclass(eq=False)
class ExampleTrials(Trials):
    score_matrix: Array
    """Shaped (trials, sources)."""
    pairs: Array
    """The sample indices of each trial's reference and probe, shaped (trials, 2)."""
    sample_qualities: Array
    """Shaped (samples, sources)."""
    cohort_scores: Array | None
    """Each sample's scores against the cohort, shaped (sources, samples, cohort members)."""

    @classmethod
    def generate(cls, source_count: int, with_cohort: bool) -> ExampleTrials:
        """Generate scores from 0 to 1. Genuine scores rise with the quality of their samples."""
        rng = np.random.default_rng(0)
        sample_count = SUBJECT_COUNT * SAMPLES_PER_SUBJECT
        pairs = np.column_stack(np.triu_indices(sample_count, 1))
        sample_qualities = rng.uniform(MIN_QUALITY, 1, (sample_count, source_count))
        trial_qualities = sample_qualities[pairs].mean(axis=1)
        latent_means = np.where(_is_genuine(pairs)[:, None], MAX_D_PRIME * trial_qualities, 0)
        score_matrix = _map_to_unit_interval(rng.normal(latent_means))
        cohort_scores = None
        if with_cohort:
            cohort_shape = (source_count, sample_count, COHORT_SIZE)
            cohort_scores = _map_to_unit_interval(rng.normal(size=cohort_shape))
        return cls(score_matrix, pairs, sample_qualities, cohort_scores)

    @property
    def genuine(self) -> Array:
        return _is_genuine(self.pairs)

    def mask_failures(self, has_failed: Array) -> ExampleTrials:
        """Set NaN for the samples marked in `has_failed`, which is shaped (samples, sources)."""
        cohort_scores = self.cohort_scores
        if cohort_scores is not None:
            cohort_scores = np.where(has_failed.T[..., None], np.nan, cohort_scores)
        return replace(
            self,
            score_matrix=np.where(has_failed[self.pairs].any(axis=1), np.nan, self.score_matrix),
            sample_qualities=np.where(has_failed, np.nan, self.sample_qualities),
            cohort_scores=cohort_scores,
        )

    @property
    def sources(self) -> int:
        return self.score_matrix.shape[1]

    @property
    def scores(self) -> Array:
        return self.score_matrix

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: Array) -> ExampleTrials:
        return replace(self, score_matrix=self.score_matrix[index], pairs=self.pairs[index])

    def score(self, source: int) -> Array:
        return self.score_matrix[:, source].copy()

    def ids(self) -> tuple[Array, Array]:
        references, probes = self.pairs.T
        return references.astype(str), probes.astype(str)

    def qualities(self) -> tuple[Array, Array]:
        references, probes = self.pairs.T
        return self.sample_qualities[references], self.sample_qualities[probes]

    def folds(self) -> Array:
        subjects = self.pairs // SAMPLES_PER_SUBJECT
        return subjects % FOLD_COUNT

    def has_cohort(self, source: int) -> bool:
        return self.cohort_scores is not None

    def cohort(self, source: int) -> tuple[Cohort, Cohort]:
        if self.cohort_scores is None:
            return super().cohort(source)
        references, probes = self.pairs.T
        source_scores = self.cohort_scores[source]
        return _create_cohort(source_scores, references), _create_cohort(source_scores, probes)


def _is_genuine(pairs: Array) -> Array:
    subjects = pairs // SAMPLES_PER_SUBJECT
    return subjects[:, 0] == subjects[:, 1]


def _create_cohort(cohort_scores: Array, sample_indices: Array) -> Cohort:
    distinct_indices, rows = np.unique(sample_indices, return_inverse=True)
    return Cohort(cohort_scores[distinct_indices], rows)


def _map_to_unit_interval(latent_scores: Array) -> Array:
    """A logistic function, which is 0.5 at half of `MAX_D_PRIME`."""
    return 1 / (1 + np.exp(1 - latent_scores / 2))
