"""From a match score to belief masses: Singh, Vatsa and Noore (2008), Eq. 25-26."""

from typing import NamedTuple

import numpy as np

from multibio import Array
from multibio.toolkit.beliefs import CONFLICT, GENUINE, IMPOSTOR, Masses
from multibio.toolkit.curves import evaluate_curve
from multibio.toolkit.densities import MIN_ACCURACY, Densities, compute_log_density
from multibio.toolkit.scaling import clip_extreme_scores, drop_missing, moments, sum_class_weights


class ConflictModel(NamedTuple):
    """One source's mass on genuine ∩ impostor. `ConflictModel(*stored)` restores it."""

    gaussian: Array
    """A mixture of one component."""
    accuracy: float
    """The fraction of the overlap's trials that the source alone decides correctly."""
    relative_log_masses: Array
    """At the densities' knots, the log of its mass over the geometric mean of the other two."""


def fit_conflict_model(
    scores: Array, genuine: Array, weight: Array, densities: Densities
) -> ConflictModel:
    """Fit a Gaussian to the scores where the classes overlap, or to the two around their gap."""
    scores, genuine, weight = drop_missing(clip_extreme_scores(scores, genuine), genuine, weight)
    # The classes are balanced, or the many impostors would dominate the overlap.
    weight = weight / sum_class_weights(genuine, weight)
    low, high = sorted([scores[genuine].min(), scores[~genuine].max()])
    in_overlap = (scores >= low) & (scores <= high)
    scores, genuine, weight = scores[in_overlap], genuine[in_overlap], weight[in_overlap]

    mean, sigma = moments(scores, weight)
    if high == low:
        _, _, impostor_sigmas = densities.impostor
        sigma = impostor_sigmas.min()
    is_correct = (densities.compute_llr(scores) > 0) == genuine
    accuracy = max(float(np.average(is_correct, weights=weight)), MIN_ACCURACY)
    conflict = ConflictModel(np.array([[1], [mean], [sigma]]), accuracy, np.zeros(0))
    return conflict._replace(relative_log_masses=_tabulate_conflict(densities, conflict))


def compute_paper_masses(scores: Array, densities: Densities, conflict: ConflictModel) -> Masses:
    """Each score's log masses by Eq. 25-26 as printed."""
    genuine_prior, impostor_prior, conflict_prior = np.log([*densities.accuracy, conflict.accuracy])
    return _normalize_log_masses(
        genuine_prior + compute_log_density(densities.genuine, scores),
        impostor_prior + compute_log_density(densities.impostor, scores),
        conflict_prior + compute_log_density(conflict.gaussian, scores),
    )


def compute_monotone_masses(scores: Array, densities: Densities, conflict: ConflictModel) -> Masses:
    """Log masses by Eq. 26, made monotone: a higher score is more genuine and less impostor."""
    genuine_accuracy, impostor_accuracy = densities.accuracy
    prior_log_odds = np.log(genuine_accuracy / impostor_accuracy)
    half_log_odds = (evaluate_curve(densities.curve, scores) + prior_log_odds) / 2
    knots, _ = densities.curve
    log_conflict = np.interp(scores, knots, conflict.relative_log_masses)
    return _normalize_log_masses(half_log_odds, -half_log_odds, log_conflict)


def _tabulate_conflict(densities: Densities, conflict: ConflictModel) -> Array:
    """The `relative_log_masses` that keep the other two masses monotone.

    They equal Eq. 26's where the likelihood ratio is 1, and from there change no faster than the
    other two masses do.
    """
    knots, llr = densities.curve
    masses = compute_paper_masses(knots, densities, conflict)
    unconstrained = masses[CONFLICT] - (masses[GENUINE] + masses[IMPOSTOR]) / 2
    max_steps = np.diff(llr) / 2
    steps = np.clip(np.diff(unconstrained), -max_steps, max_steps)
    constrained = np.append(0, np.cumsum(steps))
    # The first and the last knot only extrapolate the curve.
    neutral_knot = 1 + np.abs(llr[1:-1]).argmin()
    constrained = constrained - constrained[neutral_knot] + unconstrained[neutral_knot]
    # In a wide gap the conflict has all the mass, but it must fade out where either class lies.
    upper_limits = (min(-llr[1], llr[-2]) - np.abs(llr)) / 2
    return np.minimum(constrained, upper_limits)


def _normalize_log_masses(genuine: Array, impostor: Array, conflict: Array) -> Masses:
    masses = np.array([genuine, impostor, conflict])
    masses -= masses.max(axis=0)
    masses -= np.log(sum(np.exp(masses)))
    return dict(zip((GENUINE, IMPOSTOR, CONFLICT), masses, strict=True))
