"""The default pooler, which averages likelihood ratios over everything that is not known.

For an impostor, a likelihood ratio has an expectation of 1. So has a mean of such ratios, however
they depend on each other, and a product of independent ones. A threshold for one ratio therefore
holds its false match rate for them too (see Vovk and Wang 2021 on e-values).
"""

import numpy as np

from multibio import Array, Pooler, Sample
from multibio_attempts.sharpness import measure_sharpness

MIN_RELATIVE_QUALITY = 0.5
"""The best frame of a time segment is preferred only with this share of the best quality."""


class LikelihoodPooler(Pooler):
    """Takes sharp frames from all parts of a clip, and the mean of their likelihood ratios.

    The ratios of different instances are multiplied, over every assignment to the references.
    """

    def measure(self, image: Sample) -> Array:
        return np.array([measure_sharpness(image.data)])

    def rank(self, qualities: Array, count: int) -> Array:
        """Adjacent frames are nearly equal, so each of `count` time segments offers its best."""
        is_preferred = np.zeros(len(qualities), bool)
        for segment in np.array_split(np.arange(len(qualities)), count):
            is_preferred[segment[qualities[segment].argmax()]] = True
        is_preferred &= qualities >= MIN_RELATIVE_QUALITY * qualities.max()
        return np.lexsort([-qualities, ~is_preferred])

    def pool(self, llrs: Array, instances: Array, max_instance_count: int) -> Array:
        """Each number of matching instances is equally likely, and each assignment of that size."""
        instance_llrs = _pool_frames(llrs, instances)
        log_sums = _sum_over_assignments(instance_llrs)[:, 1 : max_instance_count + 1]
        log_counts = _sum_over_assignments(instance_llrs * 0)[:, 1 : max_instance_count + 1]
        with np.errstate(invalid="ignore"):  # a size without any assignment gives NaN
            return _compute_log_mean(log_sums - log_counts)


def _pool_frames(llrs: Array, instances: Array) -> Array:
    """Return the ratios shaped (trials, references, instances)."""
    columns = [
        _compute_log_mean(np.where(instances[:, None] == instance, llrs, np.nan))
        for instance in range(instances.max() + 1)
    ]
    return np.stack(columns, axis=-1)


def _compute_log_mean(logs: Array) -> Array:
    """Return the log of the mean along the last axis, without the NaNs. All NaN gives NaN."""
    counts = (~np.isnan(logs)).sum(axis=-1)
    log_sums = np.logaddexp.reduce(np.where(np.isnan(logs), -np.inf, logs), axis=-1)
    return np.where(counts > 0, log_sums - np.log(np.maximum(counts, 1)), np.nan)


def _sum_over_assignments(llrs: Array) -> Array:
    """Return, for each size from 0 on, the log of the sum of all assignments' ratios.

    An assignment pairs references with instances, and uses each at most once. The dynamic program
    adds one row of `llrs` at a time, and keeps a sum for each subset of its columns.
    """
    if llrs.shape[1] < llrs.shape[2]:
        llrs = llrs.transpose(0, 2, 1)
    trial_count, row_count, column_count = llrs.shape
    llrs = np.where(np.isnan(llrs), -np.inf, llrs)
    subsets = np.arange(1 << column_count)
    log_sums = np.full((trial_count, len(subsets)), -np.inf)
    log_sums[:, 0] = 0
    for row in range(row_count):
        earlier_sums = log_sums.copy()
        for column in range(column_count):
            bit = 1 << column
            extended = subsets[subsets & bit > 0]
            new_terms = earlier_sums[:, extended ^ bit] + llrs[:, row, column, None]
            log_sums[:, extended] = np.logaddexp(log_sums[:, extended], new_terms)
    sizes = np.bitwise_count(subsets)
    return np.column_stack(
        [
            np.logaddexp.reduce(log_sums[:, sizes == size], axis=1)
            for size in range(column_count + 1)
        ]
    )
