"""Score fusion as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from multibio.contracts.sample import Array
from multibio.datasets.labels import BONA_FIDE_LABELS
from multibio.datasets.scores.dataset import orient_scores
from multibio.datasets.scores.inputs import ScoreOptions, to_source_columns
from multibio.datasets.scores.loading import load_scores
from multibio.datasets.scores.schema import SUBJECT_COLUMNS
from multibio.datasets.scores.table import ScoreTable
from multibio.decision.ranges import fit_and_apply_ranges
from multibio.decision.thresholds import select_supported_fmr
from multibio.decision.trial_scores import TrialScores
from multibio.engine.executors.threads import Workers
from multibio.engine.table_training import TableComparisons
from multibio.evaluation.rule_training import RuleOptions, RuleTrainer
from multibio.evaluation.systems.rules import build_rule_nodes
from multibio.registry import Registry

MIN_CROSS_FIT_TRIALS = 20
"""The fewest trials of each class for which the calibration is fitted on held-out scores."""
NO_DECISION_MARGIN = -1e-9


class ScoreFusion(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A fusion rule as a scikit-learn classifier over scores shaped (trials, sources).

    NaN is a missing score, and distances are recognised. Unlike the rest of multibio, it raises
    scikit-learn's own errors for bad arrays. A source on another scale than in `fit` raises
    `InputError`.

    Args:
        rule: A belief fuser's name.
        fmr: The false match rate at which `predict` decides. By default, the threshold is a
            log-likelihood ratio of 0.
        settings: The rule's parameters, by name.
        seed: The seed of the cross-validation folds.

    Example:
        import numpy as np

        genuine = np.arange(2000) < 200
        scores = np.random.default_rng(0).normal(size=(2000, 2)) + 3 * genuine[:, None]
        fusion = multibio.ScoreFusion("logistic", fmr=0.01).fit(scores, genuine)
        print(fusion.log_likelihood_ratio([[2.5, 3.0]]), fusion.predict([[2.5, np.nan]]))
    """

    def __init__(
        self,
        rule: str = "auto",
        fmr: float | None = None,
        settings: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.rule = rule
        self.fmr = fmr
        self.settings = settings
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike, subjects: ArrayLike | None = None) -> Self:  # noqa: N803
        """Train the rule, its calibration and its thresholds.

        Args:
            X: The scores.
            y: Each trial's label, out of two values. The genuine label is recognised by its text,
                such as "target", and otherwise is the greater value.
            subjects: The reference's and the probe's subject in each trial, shaped (trials, 2).
                With them, the folds are subject-disjoint, so the thresholds hold for new subjects.
        """
        scores, labels = validate_data(self, X, y, dtype=float, ensure_all_finite="allow-nan")
        check_classification_targets(labels)
        self.classes_, class_counts = np.unique(labels, return_counts=True)
        if len(self.classes_) != 2:
            raise ValueError(
                f"Only binary classification is supported; y has {len(self.classes_)} class(es)"
            )
        self._genuine_index = 0 if BONA_FIDE_LABELS.get(str(self.classes_[0]).lower()) else 1
        columns = to_source_columns(scores)
        columns["genuine"] = labels == self.classes_[self._genuine_index]
        if subjects is not None:
            columns |= dict(zip(SUBJECT_COLUMNS, np.asarray(subjects).T, strict=True))
        dataset = load_scores(columns, ScoreOptions(screen_values=False))
        self._ranges = fit_and_apply_ranges(dataset)
        self._signs = dataset.signs

        settings = {f"{self.rule}.{name}": value for name, value in (self.settings or {}).items()}
        (node,) = build_rule_nodes(Registry().catalog, [self.rule], dataset.roles, settings)
        cross_fit = self.fmr is not None or int(class_counts.min()) >= MIN_CROSS_FIT_TRIALS
        options = RuleOptions.detect(dataset, [node], for_new_data=True)
        options = replace(options, use_cohort=False, fit_thresholds=cross_fit)
        with Workers():
            self.policy_ = RuleTrainer(dataset, self.seed).train(node, options).policy
        if self.fmr is not None:
            select_supported_fmr(
                self.fmr, self.policy_.full_evidence_thresholds.lowest_fmr, "the scores"
            )
        return self

    def log_likelihood_ratio(self, X: ArrayLike) -> Array:  # noqa: N803
        """Return each trial's fused score, or NaN for a trial without evidence."""
        return self._score_trials(X).llr

    def decision_function(self, X: ArrayLike) -> Array:  # noqa: N803
        """Return each trial's margin from the threshold. A positive one predicts `classes_[1]`.

        A trial without a decision gets a small margin on the side of the impostor class.
        """
        scored = self._score_trials(X)
        margins = scored.llr
        if self.fmr is not None:
            margins = margins - self.policy_.get_thresholds(self.fmr)[scored.pattern_indices]
        is_undecided = np.isnan(margins) | (scored.conflict & (margins >= 0))
        margins = np.where(is_undecided, NO_DECISION_MARGIN, margins)
        return margins if self._genuine_index == 1 else -margins

    def predict(self, X: ArrayLike) -> Array:  # noqa: N803
        """Return each trial's label. A trial without a decision gets the impostor label."""
        margins = self.decision_function(X)
        return self.classes_[(margins > 0).astype(int)]

    def predict_proba(self, X: ArrayLike) -> Array:  # noqa: N803
        """Return the probabilities of `classes_`, at the prior odds that the threshold implies."""
        return expit(self.decision_function(X)[:, None] * [-1, 1])

    def _score_trials(self, scores: ArrayLike) -> TrialScores:
        check_is_fitted(self)
        array = validate_data(self, scores, reset=False, dtype=float, ensure_all_finite="allow-nan")
        columns = to_source_columns(array)
        for name, column in columns.items():
            self._ranges[name].validate_scale("X", name, column)
            self._ranges[name].mask_out_of_range(name, column)
        table = ScoreTable(pl.DataFrame(columns))
        oriented_scores = orient_scores(table, self._signs)
        return self.policy_.score(TableComparisons(table, oriented_scores, np.arange(len(table))))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags
