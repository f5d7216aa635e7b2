"""Percentiles by sorting, which is much faster than `np.percentile` on arrays of a face's size."""

import numpy as np

from multibio import Array


def compute_percentiles(values: Array, *ranks: float) -> list[float]:
    """Return the percentiles at `ranks` (0 to 100), interpolated linearly as in `np.percentile`."""
    sorted_values = np.sort(values, axis=None)
    last_index = values.size - 1
    percentiles = []
    for rank in ranks:
        index, fraction = divmod(rank * last_index / 100, 1)
        lower = sorted_values.item(int(index))
        upper = sorted_values.item(min(int(index) + 1, last_index))
        percentiles.append((1 - fraction) * lower + fraction * upper)
    return percentiles


def compute_percentile(values: Array, rank: float) -> float:
    return compute_percentiles(values, rank)[0]


def compute_median(values: Array) -> float:
    return compute_percentile(values, 50)
