"""The paper's own setting: each subband's windows are classified by their activity alone.

Where only one spectrum is Good, Eq. 15-18 give it the larger weight. The keys of the state are:

- "verdicts": for each spectrum, whether it is Good at each of `ACTIVITY_GRID`
- "scales": for each spectrum and subband, the activity that is scaled to 1
- "classifiers": a summary of each spectrum's classifier
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from multibio import Array, State
from multibio.toolkit.activity import compute_activity, expand_windows
from multibio_gsvm.machine import MachineTrainer

ACTIVITY_GRID = np.linspace(0, 1, 1025)
"""The classifiers have one feature, so they are stored as lookup tables over these activities."""
SCALE_QUANTILE = 0.99
"""The quantile of a subband's training activities that is scaled to 1."""


def compute_good_weight(good_activity: Array, bad_activity: Array, bad_median: Array) -> Array:
    """Eq. 15-18 for the Good window, with the two weights normalised to sum to 1; at least ½."""
    good_term = np.abs(good_activity + 2 * bad_activity - bad_median)
    bad_term = np.abs(bad_median - bad_activity)
    weight = good_term / np.maximum(good_term + bad_term, np.finfo(float).tiny)
    return np.where(good_activity + bad_activity > 0, np.maximum(weight, 0.5), 0.5)


def compute_first_weight(activities: Array, is_good: Array) -> Array:
    """Step 4: the first image's weight. Both arguments are shaped (2, ..., y, x)."""
    medians = np.median(activities, axis=(-2, -1), keepdims=True)
    first_if_good, second_if_good = compute_good_weight(activities, activities[::-1], medians[::-1])
    weight_if_one_good = np.where(is_good[0], first_if_good, 1 - second_if_good)
    return np.where(is_good[0] == is_good[1], 0.5, weight_if_one_good)


def fit_state(
    bands: Sequence[Array],
    labels: Array,
    window: int,
    train_machine: MachineTrainer,
    min_standard_errors: float | None,
) -> State:
    """Train both spectra's classifiers.

    Each of `bands` is shaped (samples, 2, subbands, y, x), and `labels` broadcasts to (2, samples,
    windows). A classifier must beat the majority class by `min_standard_errors`, if that is given.
    """
    scales = []
    scaled_activities = []
    for band in bands:
        activities = compute_activity(band, window)
        scale = np.quantile(activities, SCALE_QUANTILE, axis=(0, 3, 4)) + 1e-12
        scales.append(scale)
        scaled_activities.append(_scale_activities(activities, scale))
    features = flatten_by_spectrum(scaled_activities)
    labels = np.broadcast_to(labels, features.shape)

    tables = []
    summaries = []
    for spectrum in (0, 1):
        table, summary = _fit_lookup_table(
            features[spectrum], labels[spectrum], train_machine, min_standard_errors
        )
        tables.append(table)
        summaries.append(summary)
    return {
        "verdicts": np.array(tables),
        "scales": np.concatenate(scales, axis=1),
        "classifiers": summaries,
    }


def compute_band_weights(state: State, bands: list[Array], window: int) -> list[Array]:
    """The first image's weight for each coefficient of `bands`, shaped (2, subbands, y, x)."""
    first_table, second_table = state["verdicts"]
    band_ends = np.cumsum([band.shape[1] for band in bands])
    scales = np.split(state["scales"], band_ends[:-1], axis=1)
    weights = []
    for band, scale in zip(bands, scales, strict=True):
        activities = _scale_activities(compute_activity(band, window), scale)
        grid_indices = np.rint(activities * (len(ACTIVITY_GRID) - 1)).astype(int)
        is_good = np.array([first_table[grid_indices[0]], second_table[grid_indices[1]]])
        window_weights = compute_first_weight(activities, is_good).astype(np.float32)
        weights.append(expand_windows(window_weights, window, band.shape))
    return weights


def flatten_by_spectrum(bands: list[Array]) -> Array:
    """Join arrays shaped (samples, 2, subbands, y, x) as (2, samples, windows)."""
    return np.dstack([band.reshape(len(band), 2, -1) for band in bands]).swapaxes(0, 1)


def _fit_lookup_table(
    activities: Array,
    labels: Array,
    train_machine: MachineTrainer,
    min_standard_errors: float | None,
) -> tuple[Array, dict[str, Any]]:
    """Whether one spectrum is Good at each of `ACTIVITY_GRID`, and a summary of its classifier."""
    is_labelled = ~np.isnan(labels)
    machine, summary = train_machine(activities[is_labelled, None], labels[is_labelled] == 1)
    if min_standard_errors is not None:
        good_fraction = summary["good_share"]
        majority_accuracy = max(good_fraction, 1 - good_fraction)
        validation_count = summary["windows"] / 3  # `GranularSVC` holds out a third
        standard_error = np.sqrt(majority_accuracy * (1 - majority_accuracy) / validation_count)
        min_accuracy = majority_accuracy + min_standard_errors * standard_error
        if summary["validation_accuracy"] < min_accuracy:
            return np.full(len(ACTIVITY_GRID), good_fraction >= 0.5), summary
    return machine.decide(ACTIVITY_GRID[:, None]) > 0, summary


def _scale_activities(activities: Array, scale: Array) -> Array:
    """Activities from 0 to 1, by a `scale` for each spectrum and subband."""
    return np.minimum(activities / scale[..., None, None], 1)
