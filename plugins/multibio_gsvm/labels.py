"""Labels for training windows: 1 is Good, 0 is Bad, and NaN is unlabelled.

The paper does not say where its labels come from.
"""

from collections.abc import Sequence

import numpy as np

from multibio import Array, InputError, Sample, TrainingError
from multibio.toolkit.activity import sum_windows
from multibio_gsvm.windows import correlate_windows

MAX_BAD_CORRELATION = 0.5
MIN_GOOD_CORRELATION = 0.85
"""A degraded window whose correlation with its original lies between these two is unlabelled."""
MAX_CLOSER_IMPOSTOR_FRACTION = 0.1
"""The fraction of other subjects to whom a Good window may be closer than to its own."""
MANIFEST_LABELS = {"good": 1.0, "bad": 0.0, "": np.nan}


def compute_degradation_labels(variants: Array) -> Array:
    """Label each window by its correlation with the original's: (images, variants, windows).

    `variants` is the result of `generate_variants`.
    """
    rows = []
    for image_variants in variants:
        original = image_variants[0]
        rows.append([correlate_windows(variant, original) for variant in image_variants])
    correlations: Array = np.array(rows)
    is_bad = correlations < MAX_BAD_CORRELATION
    is_good = correlations > MIN_GOOD_CORRELATION
    return np.select([is_bad, is_good], [0, 1], np.nan)


def compute_identity_labels(bands: Array, subjects: Array, window: int) -> Array:
    """Label a window Good if it is closer to its subject's other samples than to other subjects'.

    `bands` is shaped (samples, ..., y, x). A subject's only sample is unlabelled.
    """
    _, subject_indices, sample_counts = np.unique(subjects, return_inverse=True, return_counts=True)
    subject_count = len(sample_counts)
    if subject_count < 2 or sample_counts.max() < 2:
        raise TrainingError(
            "it needs two subjects, and two usable samples of one, in every fold; "
            f"a fold has {len(subjects)} samples of {subject_count} subjects"
        )
    subject_means = [bands[subject_indices == index].mean(axis=0) for index in range(subject_count)]
    distances = np.array([sum_windows((bands - mean) ** 2, window) for mean in subject_means])

    # Leaving a sample out of its own subject's mean scales its distance by n / (n - 1).
    own_subject = subject_indices, np.arange(len(subjects))
    own_counts = np.expand_dims(sample_counts[subject_indices], tuple(range(1, bands.ndim)))
    genuine_distances = distances[own_subject] * (own_counts / np.maximum(own_counts - 1, 1)) ** 2
    distances[own_subject] = np.inf
    closer_impostor_counts = (distances <= genuine_distances).sum(axis=0)
    is_good = closer_impostor_counts <= MAX_CLOSER_IMPOSTOR_FRACTION * (subject_count - 1)
    return np.where(own_counts > 1, is_good, np.nan)


def read_manifest_labels(images: Sequence[Sample], column: str) -> Array:
    """One label per image, from a manifest `column` whose cells are good, bad or empty."""
    labels = []
    for image in images:
        text = image.meta.get(column.lower())
        if text is None:
            raise InputError(f"the manifest has no column '{column}', which `labels` names")
        if text.lower() not in MANIFEST_LABELS:
            raise InputError(f"{image.id}: {column} is '{text}', and must be good, bad or empty")
        labels.append(MANIFEST_LABELS[text.lower()])
    return np.array(labels)
