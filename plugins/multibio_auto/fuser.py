"""Score fusion that selects its normalisation and its rule on the training subjects.

The keys of its state are:

- "viewers": each source's `FeatureExtractor`
- "witnesses": each source's `SourceCalibration`, and its fallback for trials without a cohort
- "rule": the weights and the offset that combine the sources' log-likelihood ratios (LLRs)
- "choices": the `Selection` of the rule, and then of each source's normalisation
- "spoof_probability": the parameter, as it was in training
- "fences" and "tied", only with qualities: the outlier bounds, and a `TiedFusion`
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from multibio import Array, BeliefFuser, State, Trials
from multibio.toolkit.scaling import clip_extreme_scores, clip_outliers, compress_low_outliers
from multibio.toolkit.subsets import select_hard_examples
from multibio.toolkit.tied_fusion import TiedFusion, fit_tied_fusion
from multibio_auto.features import (
    SCORE,
    TOP_T_NORM,
    TOP_Z_NORM,
    FeatureExtractor,
    fit_feature_extractor,
)
from multibio_auto.model import (
    SourceCalibration,
    TrainingSet,
    apply_spoof_hypotheses,
    combine_llrs,
    compute_source_llrs,
    fit_calibration,
    fit_rules,
)
from multibio_auto.selection import Selection, build_splits, select_normalization, select_rule

FEATURE_TRIALS_PER_CLASS = 40_000
"""The most trials whose features are computed in training."""
REGRESSION_TRIALS_PER_CLASS = 3000
"""The most of those on which the regressions are fitted."""

DESCRIPTIONS = {
    "rivals": "normalised by each sample's highest scores with the training subjects",
    "s-norm": "normalised by each sample's scores with all training subjects (s-norm)",
    "mix": "a fitted mix of raw and cohort-normalised scores",
    "none": "used without a cohort",
    "product": "multiplied with equal weights, each with a floor so that none can veto",
    "weighted": "multiplied with fitted weights, each with a floor so that none can veto",
    "linear": "weighted by logistic regression",
    "blend": "combined by a blend of their product, a weighted product and logistic regression",
}
"""The report's text for each normalisation and each rule."""


class Auto(BeliefFuser):
    """Chooses each source's normalisation, and the rule, by cross-validation over subjects."""

    version = "2"
    migrates_from = ("1",)
    cohort = "optional"

    use_cohort: bool = True
    """Whether a score may be normalised by its samples' scores with training subjects."""

    spoof_probability: float = Field(1e-6, ge=0, lt=1)
    """The probability that an impostor fools a given source. It limits one source's evidence to
    log(1 / spoof_probability), so that the others can outweigh it; 0 sets no limit."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        """With qualities, a quality-dependent rule is stacked on the selected one."""
        state = self._fit_without_qualities(trials, genuine, weight)
        if trials.ties().any():
            outlier_bounds, scores = clip_outliers(trials.scores, genuine, weight)
            llrs = self.with_state(state)._compute_llrs(trials)
            fused = clip_extreme_scores(combine_llrs(llrs, *state["rule"]), genuine)
            tied_fusion = fit_tied_fusion(trials, scores, genuine, weight, fused)
            state = {**state, "fences": outlier_bounds, "tied": tied_fusion}
        return {**state, "spoof_probability": self.spoof_probability}

    def migrate_state(self, version: str, state: State) -> State:
        """Version 1 trusts every source without limit."""
        return {**state, "spoof_probability": 0.0}

    def fuse(self, trials: Trials) -> Array:
        llrs = self._compute_llrs(trials)
        fused = self._combine_sources(trials, llrs, np.ones(trials.sources, bool))
        spoof_probability = self.state["spoof_probability"]
        if not spoof_probability or trials.sources == 1:
            return fused
        leave_one_out_llrs = [
            self._combine_sources(trials, llrs, is_used)
            for is_used in ~np.eye(trials.sources, dtype=bool)
        ]
        # Regularisation shrinks fitted weights, and the limit must shrink with the evidence.
        scale = min(self._compute_source_weights().max(), 1)
        return scale * apply_spoof_hypotheses(
            fused / scale, np.array(leave_one_out_llrs) / scale, spoof_probability
        )

    def describe(self) -> Mapping[str, Any]:
        rule, *normalizations = (Selection(*stored) for stored in self.state["choices"])
        normalization_names = [selection.name for selection in normalizations]
        weights, _ = self.state["rule"]
        return {
            "chose": _format_summary(normalization_names, rule, "tied" in self.state),
            "normalization": normalization_names,
            "rule": rule.name,
            "weights": weights.sum(axis=1).round(3).tolist(),
            "held_out_error_by_rule": rule.losses,
            "held_out_error_by_normalization": [selection.losses for selection in normalizations],
        }

    def _compute_llrs(self, trials: Trials) -> Array:
        """The sources' LLRs, shaped (sources, 2, trials)."""
        llrs = []
        for source, calibrations in enumerate(self.state["witnesses"]):
            calibration, fallback = (SourceCalibration(*stored) for stored in calibrations)
            extractor = FeatureExtractor(*self.state["viewers"][source])
            features = extractor.compute_features(trials, source)
            llrs.append(compute_source_llrs(calibration, fallback, features))
        return np.array(llrs)

    def _compute_source_weights(self) -> Array:
        """The total weight of each source's LLR in the fused one."""
        weights = self.state["rule"][0].sum(axis=1)
        if "tied" not in self.state:
            return weights
        *gaussian_weights, regression_weight, rule_weight = TiedFusion(*self.state["tied"]).weights
        return rule_weight * weights + gaussian_weights + regression_weight

    def _combine_sources(self, trials: Trials, llrs: Array, is_used: Array) -> Array:
        """The fused LLR of the sources of the mask `is_used`, as if the others were missing."""
        weights, offset = self.state["rule"]
        fused = combine_llrs(llrs[is_used], weights[is_used], offset)
        if "tied" not in self.state:
            return fused
        scores = compress_low_outliers(trials.scores, self.state["fences"])
        return TiedFusion(*self.state["tied"])(trials, np.where(is_used, scores, np.nan), fused)

    def _fit_without_qualities(self, trials: Trials, genuine: Array, weight: Array) -> State:
        indices, weight = select_hard_examples(
            trials.scores, genuine, weight, FEATURE_TRIALS_PER_CLASS
        )
        trials, genuine = trials[indices], genuine[indices]
        extractors = []
        source_features = []
        for source in range(trials.sources):
            extractor, values = fit_feature_extractor(
                trials, source, genuine, weight, self.use_cohort
            )
            extractors.append(extractor)
            source_features.append(values)
        features = np.array(source_features)

        indices, weight = select_hard_examples(
            _compute_rank_scores(features), genuine, weight, REGRESSION_TRIALS_PER_CLASS
        )
        genuine = genuine[indices]
        features = np.apply_along_axis(clip_extreme_scores, 2, features[..., indices], genuine)
        training_set = TrainingSet(features, genuine, weight)
        rule, normalizations = _cross_validate(training_set, trials.folds()[indices])

        calibrations = []
        llrs = []
        for source, (normalization, _) in enumerate(normalizations):
            values = features[source]
            source_set = TrainingSet(values, genuine, weight)
            calibration = fallback = fit_calibration("none", source_set)
            if normalization == "none":  # so that scoring computes no cohort scores
                extractors[source] = extractors[source]._replace(typical_spreads=np.empty(0))
            else:
                calibration = fit_calibration(normalization, source_set)
            calibrations.append((calibration, fallback))
            llrs.append(compute_source_llrs(calibration, fallback, values))
        return {
            "viewers": extractors,
            "witnesses": calibrations,
            "rule": fit_rules(TrainingSet(np.array(llrs), genuine, weight))[rule.name],
            "choices": [rule, *normalizations],
        }


def _cross_validate(training_set: TrainingSet, folds: Array) -> tuple[Selection, list[Selection]]:
    """Select the rule and the normalisations, from values shaped (sources, features, trials)."""
    features, genuine, weight = training_set
    required_masks = []
    for values in features:
        has_score = ~np.isnan(values[SCORE])
        required_masks += [has_score & genuine, has_score & ~genuine]
    splits = build_splits(folds, required_masks)

    normalizations = []
    llrs_by_source = []
    for values in features:
        normalization, llrs = select_normalization(TrainingSet(values, genuine, weight), splits)
        normalizations.append(normalization)
        llrs_by_source.append(llrs)
    llrs_by_split = [np.array(llrs) for llrs in zip(*llrs_by_source, strict=True)]
    return select_rule(llrs_by_split, training_set, splits), normalizations


def _compute_rank_scores(features: Array) -> Array:
    """Each source's raw and top-normalised scores, as -log of their upper tail's probability.

    That puts all sources on one scale, for the selection of hard examples. The result is shaped
    (trials, columns).
    """
    raw_scores = features[:, SCORE]
    top_normalized_scores = features[:, TOP_Z_NORM] + features[:, TOP_T_NORM]
    columns = []
    for scores in (*raw_scores, *top_normalized_scores):
        score_count = np.count_nonzero(~np.isnan(scores))
        if not score_count:
            continue
        order = np.argsort(scores)
        ranks = np.empty(len(scores))
        ranks[order] = np.searchsorted(scores[order], scores[order])  # sorted queries are faster
        neg_log_tail = -np.log1p(-ranks / (score_count + 1))
        columns.append(np.where(np.isnan(scores), np.nan, neg_log_tail))
    return np.column_stack(columns)


def _format_summary(normalizations: Sequence[str], rule: Selection, has_qualities: bool) -> str:
    """The report's account of what was selected, from each source's normalisation and the rule."""
    sentences = [
        f"{_format_source_label(normalizations, name)}: {DESCRIPTIONS[name]}."
        for name in dict.fromkeys(normalizations)
    ]
    sentences.append(f"The likelihood ratios are {DESCRIPTIONS[rule.name]}.")
    if rule.losses:
        sentences.append("Chosen by cross-validation over training subjects.")
    else:
        sentences.append(
            "These are defaults, since the training data is too little to cross-validate."
        )
    if has_qualities:
        sentences.append("That is blended with a rule that weights each source by its quality.")
    return " ".join(sentences)


def _format_source_label(normalizations: Sequence[str], name: str) -> str:
    """A label for the sources whose normalisation is `name`, such as "Sources 1, 3"."""
    numbers = [str(index + 1) for index, other in enumerate(normalizations) if other == name]
    if len(numbers) == len(normalizations):
        return "All scores"
    noun = "Sources" if len(numbers) > 1 else "Source"
    return f"{noun} {', '.join(numbers)}"
