"""Features of one source's score: raw, as -log FMR, and cohort-normalised. All increase with it.

A sample's cohort scores are summarised over three tiers: all of them, the top ones, and the very
top ones, which are its closest impostors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from multibio import Array, Cohort, Trials
from multibio.toolkit.curves import evaluate_curve
from multibio.toolkit.fmr_curves import compute_max_neg_log_fmr, fit_neg_log_fmr_curve
from multibio.toolkit.scaling import compress_low_outliers, compute_outlier_bound, drop_missing

# The rows of a source's feature array.
SCORE = 0
"""The score, with low outliers compressed."""
NEG_LOG_FMR = 1
"""-log of the false match rate at that score."""
Z_NORM, T_NORM = 2, 3
"""The score standardised by the reference's cohort scores, and by the probe's."""
TOP_Z_NORM, TOP_T_NORM = 4, 5
"""The same, by the two top tiers."""
MEAN_CENTRED = 6
"""The score minus both sides' cohort means. If the two sides' biases add up in a score, this
removes all of them, where the mean of two standardised scores removes half."""
TOP_MEAN_CENTRED = 7
"""The same, by the two top tiers."""
FEATURE_COUNT = 8

MIN_COHORT_SIZE = 8
"""The fewest cohort scores from which a sample's statistics are computed."""
TIER_FRACTIONS = (1, 0.1, 0.015)
"""The fraction of a cohort in each tier. Unlike counts, fractions keep their meaning when the
cohort grows from a fold's to the whole training set's."""
MIN_TIER_SIZES = (1, 4, 2)
COHORT_SCORES_PER_BLOCK = 32_768
"""Few enough that the intermediate arrays stay in the CPU cache."""
MIN_SPREAD_FRACTION = 1e-3
"""The floor of a typical cohort spread, as a fraction of the FMR curve's range of scores."""

FMR_KNOT_COUNT = 16
FIRST_KNOT_NEG_LOG_FMR = 0.1


class CohortStatistics(NamedTuple):
    """The cohort scores of one side's samples, summarised by tier."""

    means: Array
    """Shaped (tiers, samples); NaN where the cohort is too small."""
    spreads: Array
    row: Array
    """Each trial's sample."""


class FeatureExtractor(NamedTuple):
    """Computes one source's features. `FeatureExtractor(*stored)` restores it."""

    outlier_bound: float
    neg_log_fmr_curve: Array
    typical_spreads: Array
    """The median sample's cohort spreads, shaped (sides, tiers); empty if it uses no cohort."""

    def compute_features(self, trials: Trials, source: int) -> Array:
        """The features, as (features, trials); NaN without a score or a large enough cohort."""
        use_cohort = len(self.typical_spreads) > 0
        sides = _summarize_sides(trials, source, self.outlier_bound) if use_cohort else []
        return self.normalize_scores(trials.score(source), sides)

    def normalize_scores(self, scores: Array, sides: Sequence[CohortStatistics]) -> Array:
        """`compute_features`, from the statistics of both sides or of none."""
        scores = compress_low_outliers(scores, self.outlier_bound)
        features = np.full((FEATURE_COUNT, len(scores)), np.nan)
        features[SCORE] = scores
        features[NEG_LOG_FMR] = evaluate_curve(self.neg_log_fmr_curve, scores)
        if not sides:
            return features

        features[MEAN_CENTRED] = scores
        features[TOP_MEAN_CENTRED] = scores
        for side, (means, spreads, row) in enumerate(sides):
            # One sample's spreads are noisy, so they are averaged with the typical ones.
            gains = 2 / (spreads + self.typical_spreads[side, :, None])
            gain, top_gain, very_top_gain = gains.take(row, axis=1)
            mean, top_mean, very_top_mean = means.take(row, axis=1)
            top_z_score = (scores - top_mean) * top_gain
            very_top_z_score = (scores - very_top_mean) * very_top_gain
            features[Z_NORM + side] = (scores - mean) * gain
            features[TOP_Z_NORM + side] = top_z_score + very_top_z_score
            features[MEAN_CENTRED] -= mean
            features[TOP_MEAN_CENTRED] -= (top_mean + very_top_mean) / 2
        return features


def fit_feature_extractor(
    trials: Trials, source: int, genuine: Array, weight: Array, use_cohort: bool
) -> tuple[FeatureExtractor, Array]:
    """Fit one source's extractor. It also returns the features of `trials`."""
    scores = trials.scores[:, source]
    outlier_bound = compute_outlier_bound(scores, genuine, weight)
    impostor_scores, impostor_weight = drop_missing(
        compress_low_outliers(scores[~genuine], outlier_bound), weight[~genuine]
    )
    max_level = compute_max_neg_log_fmr(impostor_weight)
    levels = np.linspace(FIRST_KNOT_NEG_LOG_FMR, max_level, FMR_KNOT_COUNT)
    curve = fit_neg_log_fmr_curve(impostor_scores, impostor_weight, levels)

    sides = _summarize_sides(trials, source, outlier_bound) if use_cohort else []
    if any(np.isnan(side.spreads[:, side.row]).all() for side in sides):
        sides = []
    median_spreads = [np.nanmedian(side.spreads[:, np.unique(side.row)], axis=1) for side in sides]
    typical_spreads = np.maximum(median_spreads, MIN_SPREAD_FRACTION * np.ptp(curve[0]))
    extractor = FeatureExtractor(outlier_bound, curve, typical_spreads)
    return extractor, extractor.normalize_scores(scores, sides)


def _summarize_sides(trials: Trials, source: int, outlier_bound: float) -> list[CohortStatistics]:
    cohorts = trials.cohort(source) if trials.has_cohort(source) else ()
    return [_summarize_cohort(cohort, outlier_bound) for cohort in cohorts]


def _summarize_cohort(cohort: Cohort, outlier_bound: float) -> CohortStatistics:
    sample_count, member_count = cohort.scores.shape
    cohort_sizes = member_count - np.isnan(cohort.scores).sum(axis=1)
    is_too_small = cohort_sizes < MIN_COHORT_SIZE
    if is_too_small.all():
        missing = np.full((len(TIER_FRACTIONS), sample_count), np.nan)
        return CohortStatistics(missing, missing, cohort.row)

    tier_sizes = np.outer(TIER_FRACTIONS, cohort_sizes).round()
    tier_sizes = np.maximum(tier_sizes, np.array(MIN_TIER_SIZES)[:, None]).astype(int)
    means = np.empty(tier_sizes.shape)
    mean_squares = np.empty(tier_sizes.shape)
    samples_per_block = max(COHORT_SCORES_PER_BLOCK // member_count, 1)
    for start in range(0, sample_count, samples_per_block):
        rows = slice(start, start + samples_per_block)
        # Highest first and NaN last. Measuring from the bound keeps the squares' rounding small.
        descending = -np.sort(-compress_low_outliers(cohort.scores[rows] - outlier_bound, 0))
        descending[np.isnan(descending)] = 0
        means[:, rows] = _average_tiers(descending, tier_sizes[:, rows])
        mean_squares[:, rows] = _average_tiers(descending**2, tier_sizes[:, rows])
    means[:, is_too_small] = np.nan
    spreads = np.sqrt(np.maximum(mean_squares - means**2, 0))
    spreads[-1] = spreads[0] / 2  # the very top tier is too small to have a spread of its own
    return CohortStatistics(means + outlier_bound, spreads, cohort.row)


def _average_tiers(values: Array, tier_sizes: Array) -> Array:
    """The mean of each row's first `tier_sizes` values. Beyond its first tier, a row is 0."""
    top_sizes = tier_sizes[1:]
    top_sums = np.cumsum(values[:, : top_sizes.max()], axis=1)
    sums = [values.sum(axis=1), *top_sums[np.arange(len(values)), top_sizes - 1]]
    return np.array(sums) / tier_sizes
