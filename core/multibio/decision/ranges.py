"""Range checks for precomputed scores. A score far outside the training range is no evidence."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array

if TYPE_CHECKING:  # it imports polars
    from multibio.datasets.scores.dataset import ScoreDataset

MAX_EXCESS_WIDTHS = 2
"""How far outside the training range a score may lie, in widths of that range."""
TRAINING_OUTLIER_WIDTHS = 100
"""An extreme value this many widths beyond all other training scores is not part of the range."""
MIN_OUT_OF_RANGE_COUNT = 5
"""This many out-of-range scores, if they are at least half of a source's, show another scale."""
MIN_OUTSIDE_COUNT = 20
MIN_OUTSIDE_SHARE = 0.25
"""Spreads are compared if this many distinct values, and this share, lie outside the range."""
MIN_SPREAD_WIDTHS = 0.05
MAX_SPREAD_WIDTHS = 2
"""The limits on the spread of the central 90% of the scores."""


class ScoreRange(NamedTuple):
    """The lowest and the highest training score of a source."""

    low: float
    high: float

    @classmethod
    def fit(cls, scores: Array) -> ScoreRange:
        """Ignore an extreme outlier at either end, such as the largest float."""
        scores = scores[~np.isnan(scores)]
        if not len(scores):
            return cls(-np.inf, np.inf)
        low, high = float(scores.min()), float(scores.max())
        inner_scores = scores[(scores > low) & (scores < high)]
        if len(inner_scores) < len(scores) / 2 or not np.ptp(inner_scores):
            return cls(low, high)
        max_gap = TRAINING_OUTLIER_WIDTHS * np.ptp(inner_scores)
        if inner_scores.min() - low >= max_gap:
            low = float(inner_scores.min())
        if high - inner_scores.max() >= max_gap:
            high = float(inner_scores.max())
        return cls(low, high)

    def find_out_of_range(self, scores: Array) -> Array:
        """Mark the scores that exceed the range by more than `MAX_EXCESS_WIDTHS`."""
        excess = np.maximum(self.low - scores, scores - self.high)
        return excess > MAX_EXCESS_WIDTHS * (self.high - self.low)

    def mask_out_of_range(self, name: str, scores: Array) -> list[str]:
        """Replace the out-of-range scores of the source `name` by NaN, and return any note."""
        is_out_of_range = self.find_out_of_range(scores)
        if not is_out_of_range.any():
            return []
        scores[is_out_of_range] = np.nan
        return [
            f"'{name}' was trained on scores from {self.low:.4g} to {self.high:.4g}. In "
            f"{is_out_of_range.sum():,} trials it is far outside that range, and counts as missing."
        ]

    def validate_scale(self, location: str, name: str, scores: Array) -> None:
        """Raise `InputError` if the source `name` is on another scale than in training.

        Some of its scores would then fall inside the range by chance, and be trusted.
        """
        low, high = self
        scores = scores[~np.isnan(scores)]
        outside = scores[(scores < low) | (scores > high)]
        if low == high or len(outside) < MIN_OUTSIDE_SHARE * max(len(scores), 1):
            return
        out_of_range_count = np.count_nonzero(self.find_out_of_range(outside))
        is_shifted = out_of_range_count >= max(MIN_OUT_OF_RANGE_COUNT, len(scores) / 2)
        spread = np.ptp(np.quantile(scores, [0.05, 0.95], method="nearest")) / (high - low)
        has_other_spread = not MIN_SPREAD_WIDTHS <= spread <= MAX_SPREAD_WIDTHS
        if is_shifted or (has_other_spread and len(np.unique(outside)) >= MIN_OUTSIDE_COUNT):
            raise InputError(
                f"{location}: '{name}' is on another scale than in training. Its scores run from "
                f"{scores.min():.4g} to {scores.max():.4g}, and {len(outside):,} of "
                f"{len(scores):,} lie outside the training range, {low:.4g} to {high:.4g}. Convert "
                "them or train again; if they are failure codes, make them NaN or give --missing"
            )


def fit_and_apply_ranges(dataset: ScoreDataset) -> dict[str, ScoreRange]:
    """Fit each source's range, validate the held-out trials, and mask the table in place."""
    table, splits = dataset.table, dataset.splits
    ranges = {}
    for name in table.sources:
        scores = table.get_scores(name)
        ranges[name] = ScoreRange.fit(scores[splits.fitting_trials])
        ranges[name].validate_scale(table.name, name, scores[splits.held_out_trials])
        dataset.notes.extend(ranges[name].mask_out_of_range(name, scores))
    return ranges
