"""The default method: a classifier of each spectrum's windows, by features of all subbands.

Where only one spectrum is Good, the weights move from ½ towards it, by the fraction `move` of the
way. `variants` are training images with their degraded copies, as from `generate_variants`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from multibio import Array
from multibio.toolkit.images import resize
from multibio_gsvm.machine import GranularMachine, MachineTrainer
from multibio_gsvm.windows import (
    GRID_SHAPE,
    compute_relative_features,
    compute_window_features,
    extract_texture,
)

MOVE_CANDIDATES = (0, 0.25, 0.5, 0.75, 1)
"""The values of `move` that are tried. 0 is the plain average."""
DEFAULT_MOVE = 0.5
"""For training samples that lack genuine or impostor pairs."""
SEPARATION_RELATIVE_TOLERANCE = 0.01
"""The largest move that is this near the best one is selected, since real degradations are more
varied than the simulated ones."""


class WindowClassifier(NamedTuple):
    """One spectrum's classifier of windows."""

    median_features: Array
    """The undegraded training images' median, shaped (windows, features)."""
    machine: GranularMachine

    def predict_degradation(self, pixels: Array) -> Array:
        """For each window of the grid, from 0 if it is clearly Good to 1 if it is clearly Bad."""
        features = compute_relative_features(compute_window_features(pixels), self.median_features)
        return (0.5 - self.machine.decide(features)).clip(0, 1).reshape(GRID_SHAPE)


def compute_first_weight(degradation: Array, move: float) -> Array:
    """The first spectrum's weight in each window, from both spectra's predicted `degradation`."""
    first, second = degradation
    return (0.5 + move / 2 * (second - first)).astype(np.float32)


def fit_window_classifier(
    variants: Array, labels: Array, subjects: Array, train_machine: MachineTrainer
) -> tuple[WindowClassifier, dict[str, Any]]:
    """Train on the `labels` of the windows of `variants`. It also returns a summary.

    The summary's accuracy comes from a second fit, which holds out every fourth subject.
    """
    features = _map_variants(compute_window_features, variants)
    median_features = np.median(features[:, 0], axis=0)
    features = compute_relative_features(features, median_features)
    is_labelled = ~np.isnan(labels)
    is_good = labels == 1
    machine, summary = train_machine(features[is_labelled], is_good[is_labelled])

    is_held_out = np.isin(subjects, np.unique(subjects)[3::4])[:, None, None]
    is_training = is_labelled & ~is_held_out
    is_test = is_labelled & is_held_out
    if is_training.any() and is_test.any():
        test_machine, _ = train_machine(features[is_training], is_good[is_training])
        is_correct = (test_machine.decide(features[is_test]) > 0) == is_good[is_test]
        summary["held_out_accuracy"] = round(float(is_correct.mean()), 3)
    return WindowClassifier(median_features, machine), summary


def fit_move(
    variants_by_spectrum: Sequence[Array], classifiers: Sequence[WindowClassifier], subjects: Array
) -> float:
    """The move that best separates subjects, when a probe has one spectrum degraded or none.

    The largest move need not be best: a probe that is fused with other weights than its reference
    scores lower for that alone.
    """
    if not 1 < len(np.unique(subjects)) < len(subjects):
        return DEFAULT_MOVE

    # Each variant of the first spectrum is paired with the second's original, and then vice versa.
    all_variants = np.arange(variants_by_spectrum[0].shape[1])
    originals = np.zeros_like(all_variants)
    pairings = np.append(all_variants, originals), np.append(originals, all_variants)
    textures = []
    degradations = []
    for variants, classifier, indices in zip(
        variants_by_spectrum, classifiers, pairings, strict=True
    ):
        textures.append(_map_variants(_extract_unit_texture, variants)[:, indices])
        degradations.append(_map_variants(classifier.predict_degradation, variants)[:, indices])

    separations = np.empty(len(MOVE_CANDIDATES))
    for index, move in enumerate(MOVE_CANDIDATES):
        window_weights = compute_first_weight(np.array(degradations), move)
        separations[index] = _measure_separation(_fuse_textures(textures, window_weights), subjects)
    best = separations.max()
    is_near_best = separations >= best - SEPARATION_RELATIVE_TOLERANCE * abs(best)
    return MOVE_CANDIDATES[np.flatnonzero(is_near_best)[-1]]


def _fuse_textures(textures: Sequence[Array], window_weights: Array) -> Array:
    first, second = textures
    weights = _map_variants(lambda grid: resize(grid, first.shape[2:]), window_weights)
    return second + weights * (first - second)


def _measure_separation(fused_textures: Array, subjects: Array) -> float:
    """How far the best genuine scores lie above the impostor scores, in the impostors' σ.

    A score is the agreement of two textures' signs. The undegraded images are the references, and
    all variants are the probes.
    """
    signs = np.sign(fused_textures).reshape(*fused_textures.shape[:2], -1)
    scores = np.tensordot(signs[:, 0], signs, axes=(1, 2))  # (references, probes, variants)
    is_same_subject = subjects[:, None] == subjects
    genuine = is_same_subject & ~np.eye(len(subjects), dtype=bool)
    best_scores = np.where(genuine[..., None], scores, -np.inf).max(axis=0)
    genuine_scores = best_scores[genuine.any(axis=0)]
    impostor_scores = scores[~is_same_subject]
    return float((genuine_scores.mean() - impostor_scores.mean()) / (impostor_scores.std() or 1))


def _extract_unit_texture(pixels: Array) -> Array:
    """The texture at half the resolution, with a mean magnitude of 1."""
    texture = extract_texture(pixels)[::2, ::2]
    return texture / (np.abs(texture).mean() or 1)


def _map_variants(function: Callable[[Array], Array], variants: Array) -> Array:
    """Apply `function` to each 2D array of `variants`, shaped (images, variants, y, x)."""
    return np.array([[function(variant) for variant in row] for row in variants])
