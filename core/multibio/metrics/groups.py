"""Differential performance: each group's error rates at one common threshold."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.metrics.rate_intervals import summarize_rate
from multibio.metrics.trial_set import TrialBlock, TrialSet

PER_TRIAL_RATE_NAMES = ("fnmr", "fmr")
PER_SIDE_RATE_NAMES = ("fnmr", "fmr_within", "fmr_across")
"""The FMR within a group has both sides in it, and the FMR across has exactly one."""
MAX_MATRIX_GROUP_COUNT = 40
"""With more groups than this, the matrix of false matches between groups is omitted."""


def compute_group_metrics(
    trial_set: TrialSet, column: str, scores: Sequence[Array], accepted: Sequence[Array]
) -> Json:
    """The error rates for each value of the covariate `column`, and their inequality.

    `scores` and `accepted` hold one array for each block of `trial_set`.
    """
    covariate = trial_set.covariates[column]
    rate_names = PER_SIDE_RATE_NAMES if covariate.is_per_side else PER_TRIAL_RATE_NAMES
    rates_by_group: dict[str, Json] = {}
    for code, group in trial_set.list_covariate_values(column):
        rates_by_group[group] = {}
        for rate_name in rate_names:
            masks = [
                _select_trials(trial_set, block, column, code, rate_name) & ~np.isnan(block_scores)
                for block, block_scores in zip(trial_set, scores, strict=True)
            ]
            rates_by_group[group][rate_name] = _summarize_errors(trial_set, masks, accepted)
    worst_to_mean = {
        rate_name: compute_worst_to_mean(
            [rates[rate_name]["rate"] for rates in rates_by_group.values()]
        )
        for rate_name in rate_names
        if rate_name != "fmr_across"
    }
    metrics = {"values": rates_by_group, "worst_to_mean": worst_to_mean}
    if covariate.is_per_side and len(covariate.values) <= MAX_MATRIX_GROUP_COUNT:
        metrics["matrix"] = _compute_false_match_matrix(trial_set, column, scores, accepted)
    return metrics


def compute_worst_to_mean(rates: Sequence[float | None]) -> Json:
    """The ratio of the highest of the groups' `rates` to their geometric and arithmetic means.

    NIST reports the geometric ratio, which is undefined unless every group has an error.
    """
    defined_rates = np.array([rate for rate in rates if rate is not None])
    if not defined_rates.any():
        return {"geometric": None, "arithmetic": None}
    worst_rate = defined_rates.max()
    geometric_ratio = None
    if defined_rates.all():
        geometric_ratio = float(worst_rate / np.exp(np.log(defined_rates).mean()))
    return {"geometric": geometric_ratio, "arithmetic": float(worst_rate / defined_rates.mean())}


def _select_trials(
    trial_set: TrialSet, block: TrialBlock, column: str, code: int, rate_name: str
) -> Array:
    """The mask of the trials that count towards `rate_name` for the group `code`."""
    if rate_name == "fnmr":
        return block.genuine & trial_set.mask_covariate_value(column, code, block)
    has_reference, has_probe = (trial_set.covariates[column].get_codes(block.pairs) == code).T
    if rate_name == "fmr_across":
        return ~block.genuine & (has_reference ^ has_probe)
    return ~block.genuine & has_reference & has_probe


def _summarize_errors(
    trial_set: TrialSet, masks: Sequence[Array], accepted: Sequence[Array]
) -> Json:
    """The rate of wrong decisions among the trials that `masks` select."""
    bootstrap = trial_set.bootstrap
    error_counts = []
    trial_counts = []
    for block, mask, block_accepted in zip(trial_set, masks, accepted, strict=True):
        is_error = mask & (block_accepted != block.genuine)
        error_counts.append(bootstrap.count_by_cell(trial_set.compute_cells(block, is_error)))
        trial_counts.append(bootstrap.count_by_cell(trial_set.compute_cells(block, mask)))
    unit_count = trial_set.count_subject_pairs(masks)
    return summarize_rate(
        reduce(np.add, error_counts), reduce(np.add, trial_counts), bootstrap, unit_count
    )


def _compute_false_match_matrix(
    trial_set: TrialSet, column: str, scores: Sequence[Array], accepted: Sequence[Array]
) -> Json:
    """Rows are the references' groups and columns the probes'. Without roles it is symmetric."""
    covariate = trial_set.covariates[column]
    group_count = len(covariate.values)
    shape = (group_count, group_count)
    false_matches = np.zeros(shape, int)
    trials = np.zeros(shape, int)
    for block, block_scores, block_accepted in zip(trial_set, scores, accepted, strict=True):
        flat_indices = covariate.get_codes(block.pairs) @ [group_count, 1]
        is_scored_impostor = ~block.genuine & ~np.isnan(block_scores)
        for counts, mask in (
            (false_matches, is_scored_impostor & block_accepted),
            (trials, is_scored_impostor),
        ):
            counts += np.bincount(flat_indices[mask], minlength=counts.size).reshape(shape)
    if not trial_set.ordered:
        off_diagonal = ~np.eye(group_count, dtype=bool)
        false_matches += false_matches.T * off_diagonal
        trials += trials.T * off_diagonal
    tested_codes = np.flatnonzero(trials.any(axis=0) | trials.any(axis=1))
    submatrix = np.ix_(tested_codes, tested_codes)
    return {
        "groups": [covariate.values[code] for code in tested_codes],
        "false_matches": false_matches[submatrix].tolist(),
        "trials": trials[submatrix].tolist(),
    }
