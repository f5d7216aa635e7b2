"""The inflation of a score by a faint artefact, such as a dirty lens, that both images share.

Such an artefact leaves each image inside the training distribution, and raises any impostor score
to that of a genuine pair in poor conditions. But the two images' conditions are then similar. So
for each kind of artefact, a logistic regression separates the genuine training trials from the
impostor trials of degraded copies.

An image's *condition* is its descriptor's coordinates on some axes: first one for each kind of
artefact and one for all smudges, and then the leading principal components.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from multibio import Array, GuardExamples, State
from multibio.toolkit.concurrency import map_concurrently
from multibio.toolkit.logistic import fit_line, fit_logistic
from multibio.toolkit.subsets import subsample_array
from multibio_guards.degradations import (
    FAINT_KINDS,
    SMUDGE_KINDS,
    Degradation,
    SampleDegrader,
    keep_pixels,
)
from multibio_guards.novelty import compute_onset
from multibio_guards.outliers import MAX_FITTED_SAMPLES, add_variance_floor

ARTEFACT_AXIS_COUNT = len(FAINT_KINDS) + 1
PRINCIPAL_COMPONENT_COUNT = 16
DEGRADED_SAMPLE_COUNT = 40
MIN_GENUINE_TRIALS = 20
MIN_DEGRADED_TRIALS = 10
SIMILAR_PAIR_SHARE = 0.25
"""Only this share of the degraded pairs, the most similar in condition, is learned from. The others
are indistinguishable from genuine pairs with one poor image."""
MAX_DEFICIT_LLR = 4.0
"""How far below the threshold a degraded pair is still learned from."""
MIN_DISTANCE_QUANTILE = 0.02
"""Of the genuine trials' distances in condition. The regression does not extrapolate below it."""
REGRESSION_RIDGE = 1e-2
INFLATION_LLR_PER_LOG_ODDS = 20.0
HEAVY_SMUDGE_DEVIATIONS = 2.25
"""From this far along the axis of all smudges, two images are withheld at any score."""
MAX_WITHHELD_GENUINE_SHARE = 0.005
NO_EVIDENCE_MARGIN_LLR = 0.1


class ArtefactRegressions(NamedTuple):
    """The field names are keys of the stored state."""

    line: tuple[float, float]
    """The slope and offset from the input's final score to its log-likelihood ratio."""
    nearest: float
    """The minimum distance between two conditions."""
    weights: Array
    """For each artefact axis, the weights of its `compute_features`, and last an offset."""
    min_threshold: float = -np.inf
    """The regressions learn from no lower scores, and would withhold all of them. Models of format
    2 lack it."""

    @property
    def score_count(self) -> int:
        return self.weights.shape[1] - 3

    def compute_features(self, scores: Array, references: Array, probes: Array) -> Array:
        """Return features shaped (artefact axes, trials, features). Higher is more genuine.

        They are the scores, the log distance between the two conditions, and the negated smaller
        coordinate on that axis.
        """
        log_distances = np.log(np.maximum(_compute_distances(references, probes), self.nearest))
        shared = np.minimum(references, probes)[:, :ARTEFACT_AXIS_COUNT]
        return np.array([np.column_stack([scores, log_distances, -column]) for column in shared.T])

    def estimate_inflation(self, scores: Array, references: Array, probes: Array) -> Array:
        """Return the largest result of the regressions. It is negative for most trials."""
        features = self.compute_features(scores, references, probes)
        results = np.einsum("ktf,kf->kt", features, self.weights[:, :-1]) + self.weights[:, -1:]
        return results.max(axis=0)

    def compute_evidence(self, scores: Array, thresholds: Array | float) -> Array:
        """Return by how much the input's own log-likelihood ratio exceeds that of no evidence."""
        slope, offset = self.line
        return slope * scores[:, -1] + offset - np.minimum(thresholds - NO_EVIDENCE_MARGIN_LLR, 0)


def fit_artefact_regressions(examples: GuardExamples) -> State:
    """Return the state's keys "axes" and "faults", or nothing if no faint artefact matters."""
    line = fit_line(examples.source_scores[:, -1], examples.genuine)
    if line is None or examples.genuine.sum() < MIN_GENUINE_TRIALS:
        return {}

    def degrade_examples(degradation: Degradation) -> GuardExamples:
        return examples.perturb(SampleDegrader(degradation), DEGRADED_SAMPLE_COUNT)

    degraded_by_kind = map_concurrently(partial(map_concurrently, degrade_examples), FAINT_KINDS)
    axes = _fit_axes(examples, degraded_by_kind)
    conditions = np.array(examples.items) @ axes.T
    references, probes = conditions[examples.pairs[examples.genuine].T]
    scores = examples.source_scores[examples.genuine]
    min_distance = np.quantile(_compute_distances(references, probes), MIN_DISTANCE_QUANTILE)
    weights = np.zeros((ARTEFACT_AXIS_COUNT, scores.shape[1] + 3))
    regressions = ArtefactRegressions(
        line, max(float(min_distance), 1e-3), weights, examples.loosest_threshold
    )

    evidence = regressions.compute_evidence(scores, examples.threshold)
    genuine_features = regressions.compute_features(scores, references, probes)
    for kind, degraded_sets in enumerate(degraded_by_kind):
        impostor_features = [
            _select_near_matches(regressions, degraded, axes)[kind] for degraded in degraded_sets
        ]
        matched_features = genuine_features[kind, evidence >= 0]
        weights[kind] = _fit_weights(matched_features, np.vstack(impostor_features))
    if not weights.any():
        return {}
    inflation = regressions.estimate_inflation(scores, references, probes)
    weights[:, -1] -= compute_onset(inflation, evidence, 1, 0, MAX_WITHHELD_GENUINE_SHARE)
    if weights[: len(SMUDGE_KINDS), :-1].any():
        shared_smudges = -genuine_features[-1, :, -1]
        smudges = conditions[:, ARTEFACT_AXIS_COUNT - 1]
        weights[-1, -2:] = _fit_heavy_smudge_limit(smudges, shared_smudges, evidence)
    return {"axes": axes, "faults": regressions._asdict()}


def _compute_distances(references: Array, probes: Array) -> Array:
    return np.linalg.norm((references - probes)[:, ARTEFACT_AXIS_COUNT:], axis=1)


def _fit_axes(examples: GuardExamples, degraded_by_kind: list[list[GuardExamples]]) -> Array:
    """An artefact's axis is its mean shift of the descriptors, in their standard deviations."""
    descriptors = np.array(examples.items)
    unaltered = examples.perturb(SampleDegrader(keep_pixels), DEGRADED_SAMPLE_COUNT)
    degraded_means = [
        np.mean([degraded.items for degraded in degraded_sets], axis=(0, 1))
        for degraded_sets in degraded_by_kind
    ]
    shifts = np.array(degraded_means) - np.mean(unaltered.items, axis=0)
    artefact_axes = shifts / add_variance_floor(descriptors.var(axis=0))
    artefact_axes /= (descriptors @ artefact_axes.T).std(axis=0).clip(1e-6)[:, None]
    smudge_axis = artefact_axes[: len(SMUDGE_KINDS)].mean(axis=0)
    axes = np.vstack([artefact_axes, smudge_axis, _fit_principal_axes(descriptors)])
    return axes.astype(np.float32)


def _fit_principal_axes(descriptors: Array) -> Array:
    descriptors = subsample_array(MAX_FITTED_SAMPLES, descriptors)
    deviations = np.sqrt(add_variance_floor(descriptors.var(axis=0)))
    z_scores = (descriptors - descriptors.mean(axis=0)) / deviations
    eigenvalues, eigenvectors = np.linalg.eigh(z_scores @ z_scores.T)
    leading = slice(-PRINCIPAL_COMPONENT_COUNT, None)
    norms = np.sqrt(eigenvalues[leading].clip(1e-3))
    return eigenvectors[:, leading].T @ z_scores / norms[:, None] / deviations


def _select_near_matches(
    regressions: ArtefactRegressions, degraded: GuardExamples, axes: Array
) -> Array:
    """Return the features of the impostor pairs that are similar in condition and nearly match."""
    is_impostor = ~degraded.genuine
    references, probes = (np.array(degraded.items) @ axes.T)[degraded.pairs[is_impostor].T]
    features = regressions.compute_features(degraded.source_scores[is_impostor], references, probes)
    distances = _compute_distances(references, probes)
    is_similar = distances <= np.quantile(distances, SIMILAR_PAIR_SHARE)
    is_near_match = degraded.scores[is_impostor] > degraded.threshold - MAX_DEFICIT_LLR
    return features[:, is_similar & is_near_match]


def _fit_weights(genuine_features: Array, impostor_features: Array) -> Array | float:
    """Return one regression's weights and offset, or 0 if either class has too few trials."""
    genuine_features = genuine_features[np.isfinite(genuine_features).all(axis=1)]
    impostor_features = impostor_features[np.isfinite(impostor_features).all(axis=1)]
    if len(genuine_features) < MIN_GENUINE_TRIALS or len(impostor_features) < MIN_DEGRADED_TRIALS:
        return 0
    labels = np.repeat([True, False], [len(genuine_features), len(impostor_features)])
    features = np.vstack([genuine_features, impostor_features])
    slopes, offset = fit_logistic(features, labels, ridge=REGRESSION_RIDGE)
    return -INFLATION_LLR_PER_LOG_ODDS * np.append(slopes, offset)


def _fit_heavy_smudge_limit(
    smudges: Array, shared_smudges: Array, evidence: Array
) -> tuple[float, float]:
    """Return the weight and the offset of a limit on the axis of all smudges alone.

    Heavy smudges raise scores into the genuine range, where a regression would trust them.
    """
    slope = INFLATION_LLR_PER_LOG_ODDS
    min_onset = smudges.mean() + HEAVY_SMUDGE_DEVIATIONS
    onset = compute_onset(shared_smudges, evidence, slope, min_onset, MAX_WITHHELD_GENUINE_SHARE)
    return -slope, -slope * onset
