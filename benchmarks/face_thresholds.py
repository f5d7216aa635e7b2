"""Thresholds of the ready-made face models, which hold in every source of the training manifest.

A group of look-alikes has too few pairs to show its own tail. A face network's impostor scores are
close to normal, so each source's threshold comes from their mean and standard deviation, and the
model takes the highest.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from multibio import Array, Manifest, Registry
from multibio.decision.patterns import create_pattern
from multibio.decision.policy import Policy
from multibio.decision.thresholds import FMR_GRID, Thresholds
from multibio.engine.comparisons import Comparisons
from multibio.engine.scoring import ScoringPass
from multibio.graphs.fitted import FittedNode
from multibio.verification.graph_training import open_sample_store

FACE_FMRS = FMR_GRID[FMR_GRID >= 2e-5]
"""The rates that the manifest's trials support. `identify` extends them along the last slope."""
FMRS_PER_DECADE = 6
TAIL_QUANTILE_LEVELS = (0.9, 0.99)


class FaceTrials(NamedTuple):
    sources: Array
    """Empty for genuine trials, which serve only to map the higher scores to ratios."""
    scores: Array
    """The uncalibrated scores of the face node."""
    llrs: Array


def find_face_node(policy: Policy) -> FittedNode:
    """Return the node that has all of the face's evidence, and no other."""
    return [node for node in policy.output.walk() if node.modalities == {"visible"}][-1]


def score_faces(policy: Policy, manifest: Manifest, cache_directory: Path) -> FaceTrials:
    """Score the pairs within each `group` of `manifest`, and drop those without a score."""
    table = manifest.table
    groups = table["group"].to_numpy()
    pairs = np.argwhere(np.triu(groups[:, None] == groups, 1))
    with open_sample_store(
        manifest.captures(["visible"]),
        Registry().catalog,
        worker_count=None,
        progress=None,
        cache_directory=cache_directory,
        scheduler=None,
    ) as samples:
        comparisons = Comparisons(samples, pairs)
        scores = ScoringPass(comparisons).get_scores(find_face_node(policy), np.arange(len(pairs)))
        llrs = policy.score(comparisons).calibrated_llr
    is_impostor = manifest.subjects[pairs[:, 0]] != manifest.subjects[pairs[:, 1]]
    sources = np.where(is_impostor, table["source"].to_numpy()[pairs[:, 0]], "")
    has_score = ~np.isnan(llrs)
    return FaceTrials(sources[has_score], scores[has_score], llrs[has_score])


def fit_normal(scores: Array) -> tuple[float, float]:
    return scores.mean(), scores.std()


def fit_normal_tail(scores: Array) -> tuple[float, float]:
    """Fit a normal distribution to the upper quantiles, for scores with a long lower tail."""
    low_score, high_score = np.quantile(scores, TAIL_QUANTILE_LEVELS)
    low_z, high_z = norm.ppf(TAIL_QUANTILE_LEVELS)
    deviation = (high_score - low_score) / (high_z - low_z)
    return high_score - high_z * deviation, deviation


def fit_face_thresholds(
    trials: FaceTrials, fit_distribution: Callable[[Array], tuple[float, float]] = fit_normal
) -> Thresholds:
    """For each rate, convert the highest of the sources' quantiles to a log-likelihood ratio."""
    quantiles = []
    for source in sorted(set(trials.sources) - {""}):
        mean, deviation = fit_distribution(trials.scores[trials.sources == source])
        quantiles.append(norm.isf(FACE_FMRS, mean, deviation))
    score_thresholds = np.max(quantiles, axis=0)
    if score_thresholds[-1] > trials.scores.max():
        raise ValueError(
            f"the strictest threshold, {score_thresholds[-1]:.3f}, is above the highest score, "
            f"{trials.scores.max():.3f}, so it has no log-likelihood ratio"
        )
    order = np.argsort(trials.scores)
    llr_thresholds = np.interp(score_thresholds, trials.scores[order], trials.llrs[order])
    decade_start = -1 - FMRS_PER_DECADE
    last_decade_rise = llr_thresholds[-1] - llr_thresholds[decade_start]
    tail_scale = last_decade_rise / np.log(FACE_FMRS[decade_start] / FACE_FMRS[-1])
    return Thresholds(FACE_FMRS, np.maximum(llr_thresholds, 0), float(tail_scale), FACE_FMRS[-1])


def replace_face_thresholds(policy: Policy, face_thresholds: Thresholds) -> Policy:
    """Return `policy` with `face_thresholds` for a face alone.

    The thresholds for a face with other inputs rise by as much, and never fall, since a
    look-alike's score adds as much evidence there.
    """
    face_matchers = create_pattern(policy.output.find_matchers(["visible"]))
    face_pattern = create_pattern(policy.output.matchers) - face_matchers
    face_slope, _, old_face_thresholds = policy.calibrations[face_pattern]

    def compute_increase(fmr: float) -> float:
        return max(face_thresholds.get_threshold(fmr) - old_face_thresholds.get_threshold(fmr), 0)

    calibrations = dict(policy.calibrations)
    for pattern, calibration in policy.calibrations.items():
        thresholds = calibration.thresholds
        if pattern == face_pattern:
            calibrations[pattern] = calibration._replace(thresholds=face_thresholds)
        elif thresholds and not face_matchers <= pattern:
            scale = calibration.slope / face_slope
            values = [
                thresholds.get_threshold(fmr) + scale * compute_increase(fmr)
                for fmr in thresholds.rates
            ]
            raised_thresholds = thresholds._replace(values=np.maximum.accumulate(values))
            calibrations[pattern] = calibration._replace(thresholds=raised_thresholds)
    return replace(policy, calibrations=calibrations)
