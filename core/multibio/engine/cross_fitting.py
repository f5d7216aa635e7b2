"""Cross-fitting: training a graph so that every training trial gets a held-out score.

Each node is fitted once on all training subjects, and once for each pair of folds without their
subjects (see `toolkit.folds`). Score nodes, the calibration and the thresholds are then fitted on
scores from those fold copies, which saw neither subject of a trial.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy as shallow_copy
from dataclasses import replace
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np

from multibio.contracts.components import Templates
from multibio.contracts.errors import TrainingError
from multibio.contracts.sample import Array
from multibio.contracts.trials import Trials
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.pooled_trials import PooledTrials
from multibio.engine.scoring import NodeTrials, ScoringPass, to_evidence
from multibio.engine.source import ScoreSource
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Node, list_nodes
from multibio.io.files import hash_repr
from multibio.metrics.intervals import Bootstrap
from multibio.toolkit.concurrency import map_concurrently
from multibio.toolkit.folds import Folds
from multibio.toolkit.subsets import subsample_by_class

SCALE_TRIALS_PER_CLASS = 3000
"""The trials on which a fold copy's scores are converted to the final node's units."""
SCALE_IMPOSTOR_QUANTILE = 0.99
IDENTITY_SCALE = (1.0, 0.0)


class TrainingSubset(NamedTuple):
    """The data that one copy of the graph is fitted on."""

    rows: Array
    """Its samples."""
    trial_mask: Array
    """Which training trials are between those samples."""
    key: str


class LabelledPairs(NamedTuple):
    """The training trials, in the order of their folds."""

    pairs: Array
    genuine: Array
    weight: Array
    """How many trials each one represents, after subsampling."""


class CrossFittedNode(NamedTuple):
    final: FittedNode
    """Fitted on all training subjects."""
    fold_copies: list[FittedNode]
    """One for each of `Trainer.parts`, fitted without that part's subjects."""


class _ComponentFit(NamedTuple):
    component: Any
    scale: tuple[float, float] = IDENTITY_SCALE


class Trainer(ABC):
    """Fits nodes on one training split. Graphs that share a trainer share their common nodes."""

    def __init__(
        self,
        name: str,
        subjects: Array,
        sample_folds: Array,
        folds: Folds,
        parts: Sequence[ScoreSource],
        trials: LabelledPairs,
        seed: int,
    ) -> None:
        """`subjects` and `sample_folds` have a value per sample; a fold of -1 does not train.

        `parts` has the held-out trials of each pair of folds.
        """
        self.name = name
        self.subjects = subjects
        self.sample_folds = sample_folds
        self.folds = folds
        self.parts = parts
        self.pairs, self.genuine, self.weight = trials
        self.bootstrap = Bootstrap(subjects, sample_folds >= 0, seed)
        self.subsets = [self._select_subset(held_out) for held_out in [(), *folds.held_out]]
        """The whole split, and then the subset of each fold copy."""
        self._scoring_passes = [ScoringPass(part) for part in parts]
        self._copies: dict[str, list[FittedNode]] = {}
        """By `spec_hash`, the node as fitted on each of `subsets`."""
        self._fitting_locks: dict[str, Lock] = {}

    @abstractmethod
    def fit_on_samples(self, copies: list[FittedNode], subsets: list[TrainingSubset]) -> list[Any]:
        """Return a per-sample node's component, fitted on each of `subsets`."""

    @abstractmethod
    def select_cohorts(self, matcher: FittedNode, subset: TrainingSubset) -> tuple[Templates, ...]:
        """Return the cohorts that references and probes are compared with, or ()."""

    @abstractmethod
    def require_samples(self, node: FittedNode) -> None:
        """Raise `TrainingError` with the cause if most training samples fail at or above `node`."""

    def fit(self, node: Node) -> CrossFittedNode:
        """Fit `node` and its ancestors, unless that has been done."""
        for ancestor in node.walk():
            with self._fitting_locks.setdefault(ancestor.spec_hash, Lock()):
                if ancestor.spec_hash in self._copies:
                    continue
                try:
                    self._copies[ancestor.spec_hash] = self._fit_copies(ancestor)
                except TrainingError:
                    for source in ancestor.inputs:  # their failures are the more useful message
                        self.require_samples(self._copies[source.spec_hash][0])
                    raise
        final, *fold_copies = self._copies[node.spec_hash]
        return CrossFittedNode(final, fold_copies)

    def with_fitted_nodes(self, nodes: Iterable[FittedNode]) -> Self:
        """Return a trainer on the same data, which uses `nodes` and their ancestors as they are."""
        trainer = shallow_copy(self)
        trainer._copies = {node.spec_hash: [node] * len(self.subsets) for node in list_nodes(nodes)}
        trainer._scoring_passes = [ScoringPass(part) for part in self.parts]
        return trainer

    def compute_held_out_scores(self, node: Node) -> Array:
        """Return each training trial's score by the fold copy that saw neither of its subjects."""
        fold_copies = self.fit(node).fold_copies

        def score_part(index: int) -> Array:
            scoring = self._scoring_passes[index]
            return scoring.get_scores(fold_copies[index], np.arange(len(scoring.source)))

        return np.concatenate(map_concurrently(score_part, range(len(self.parts))))

    def _select_subset(self, held_out_folds: tuple[int, ...]) -> TrainingSubset:
        is_training_fold = ~np.isin(range(self.sample_folds.max() + 1), held_out_folds)
        rows = np.flatnonzero((self.sample_folds >= 0) & is_training_fold[self.sample_folds])
        trial_mask = np.logical_and(*is_training_fold[self.folds.sides.T])
        return TrainingSubset(rows, trial_mask, hash_repr(rows.tobytes(), len(self.genuine)))

    def _fit_copies(self, node: Node) -> list[FittedNode]:
        """Return `node` as fitted on each of `subsets`. Its inputs are fitted already."""
        copies = []
        for index, subset in enumerate(self.subsets):
            inputs = tuple(self._copies[source.spec_hash][index] for source in node.inputs)
            copy = FittedNode.from_node(node, inputs)
            if node.per_trial and not node.origin and node.component.cohort != "unused":
                copy = self._attach_cohorts(copy, subset)
            copies.append(copy)
        if node.component is None or node.origin or not node.component.learns:
            return copies

        is_cross_fitted = node.component.supervised and self.folds.held_out != [()]
        subsets = self.subsets if is_cross_fitted else self.subsets[:1]
        if node.per_trial:
            fits = self._fit_on_trials(copies, subsets)
        else:
            fits = [_ComponentFit(component) for component in self.fit_on_samples(copies, subsets)]
        if not is_cross_fitted:
            fits = fits * len(copies)
            subsets = subsets * len(copies)
        return [
            replace(
                copy,
                component=fit.component,
                scale=fit.scale,
                training_hash=hash_repr(copy.training_hash, subset.key),
            )
            for copy, fit, subset in zip(copies, fits, subsets, strict=True)
        ]

    def _attach_cohorts(self, node: FittedNode, subset: TrainingSubset) -> FittedNode:
        cohorts = tuple(
            () if source.per_trial else self.select_cohorts(source, subset)
            for source in node.filter_inputs("score")
        )
        return replace(node, cohorts=cohorts, cohort_hash=subset.key, training_hash=subset.key)

    def _fit_on_trials(
        self, copies: list[FittedNode], subsets: list[TrainingSubset]
    ) -> list[_ComponentFit]:
        node, *fold_copies = copies
        local_indices = [np.arange(len(part)) for part in self.parts]
        parts = list(map(NodeTrials, self._scoring_passes, fold_copies, local_indices, strict=True))
        held_out_trials = PooledTrials(
            parts, self.folds.part, np.concatenate(local_indices), self.folds.sides
        )

        def fit_component(subset: TrainingSubset) -> Any:
            mask = subset.trial_mask
            with wrap_component_errors(node, "fitting"):
                state = node.component.fit(
                    held_out_trials[mask], self.genuine[mask], self.weight[mask]
                )
                return node.component.with_state(state)

        components = map_concurrently(fit_component, subsets)

        def fit_scale(index: int) -> tuple[float, float]:
            if index == 0 or node.kind == "selector":
                return IDENTITY_SCALE
            mask = subsets[index].trial_mask
            with wrap_component_errors(node, "fitting"):
                return _fit_scale(
                    components[index], components[0], held_out_trials[mask], self.genuine[mask]
                )

        scales = map_concurrently(fit_scale, range(len(subsets)))
        return list(map(_ComponentFit, components, scales, strict=True))


def _fit_scale(
    fold_component: Any, final_component: Any, trials: Trials, genuine: Array
) -> tuple[float, float]:
    """Return the slope and offset that convert a fold copy's scores to the final component's.

    They align the high impostor scores and the median genuine ones. Without them, a rule such as
    min-max normalisation would give each fold its own units.
    """
    selection = subsample_by_class(SCALE_TRIALS_PER_CLASS, genuine)
    trials = trials[selection]
    genuine = genuine[selection]
    components = fold_component, final_component
    scores = np.array([to_evidence(component.run(trials)).score for component in components])
    has_scores = np.isfinite(scores).all(axis=0)
    genuine_scores = scores[:, has_scores & genuine]
    impostor_scores = scores[:, has_scores & ~genuine]
    if not genuine_scores.size or not impostor_scores.size:
        return IDENTITY_SCALE
    fold_anchor, final_anchor = anchors = np.quantile(
        impostor_scores, SCALE_IMPOSTOR_QUANTILE, axis=1
    )
    fold_span, final_span = np.median(genuine_scores, axis=1) - anchors
    slope = final_span / fold_span if min(fold_span, final_span) > 0 else 1.0
    return float(slope), float(final_anchor - slope * fold_anchor)
