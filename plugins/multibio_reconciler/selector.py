"""The reconciliation algorithm of Vatsa, Singh, Noore and Ross (2010), section III and Fig. 2.

From the qualities, SVM₁ chooses between one matcher and fusion, and SVM₂ between the matchers. From
the two matchers' scores, SVM₃ chooses between the rules. The keys of the state are:

- "switches": the three SVMs
- "bands": for each matcher, the two scores between which it is too uncertain to decide alone
- "calibrations": for each branch, the slope and the offset from its score to a log-likelihood ratio
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from multibio import Array, Evidence, Roc, Selector, State, Trials
from multibio.toolkit.criteria import compute_det_loss
from multibio.toolkit.logistic import fit_line, fit_logistic
from multibio.toolkit.scaling import drop_missing
from multibio.toolkit.subsets import require_both_classes, subsample_by_class, subsample_trials
from multibio_reconciler.margins import (
    BRANCHES,
    COMPLEX_RULE,
    FIRST_MATCHER,
    MATCHERS,
    SECOND_MATCHER,
    SIMPLE_RULE,
    search_cheapest_margins,
    select_branches,
)
from multibio_reconciler.switch import Switch, fit_switch

MARGIN_SEARCH_TRIALS_PER_CLASS = 2000
CALIBRATION_BASE_WEIGHT = 0.5
"""Every trial's weight in a branch's calibration. A trial that is routed there gets 1 more."""
CALIBRATION_GENUINE_PRIOR = 0.01
"""The genuine class's share of the weight: low, so that the branches agree at low FMRs."""
NO_BRANCH = -1


def compute_genuine_accepts(scores: Array, genuine: Array, fmr: float) -> Array:
    """For each genuine trial, whether a branch accepts it at its own threshold for `fmr`.

    Quality cannot predict a false match, so impostor trials would only swamp the labels.
    """
    _, scored_labels = drop_missing(scores, genuine)
    require_both_classes(scored_labels)
    return scores[genuine] >= Roc(scores, genuine).threshold(fmr)


def fit_uncertainty_band(scores: Array, genuine: Array, max_abs_llr: float) -> Array:
    """The two scores between which a matcher's log-likelihood ratio is within ±`max_abs_llr`."""
    slope, offset = fit_line(scores, genuine) or (1, 0)
    return (np.array([-max_abs_llr, max_abs_llr]) - offset) / slope


def fit_branch_calibration(
    scores: Array, is_routed: Array, genuine: Array, weight: Array
) -> tuple[float, float]:
    """The line from a branch's score to a log-likelihood ratio, given that it was chosen.

    The choice is evidence too: log P(branch | genuine) / P(branch | impostor) joins the offset.
    """
    scores, routing_weight, genuine, weight = drop_missing(
        scores, is_routed + CALIBRATION_BASE_WEIGHT, genuine, weight
    )
    subsample = subsample_trials(scores[:, None], genuine, weight * routing_weight)
    (slope,), offset = fit_logistic(*subsample, prior=CALIBRATION_GENUINE_PRIOR)
    genuine_rate = np.average(routing_weight[genuine], weights=weight[genuine])
    impostor_rate = np.average(routing_weight[~genuine], weights=weight[~genuine])
    return float(slope), offset + float(np.log(genuine_rate / impostor_rate))


class Reconciler(Selector):
    """Picks one of two matchers by image quality, or else one of two fusion rules by their scores.

    It takes a quality node, the cheaper matcher, the costlier one, a simple rule and a complex one.
    """

    version = "2"
    migrates_from = ("1",)
    arity = (4, 4)
    rules = ("sum", "sequential")

    fmr: float = Field(1e-3, gt=0, lt=1)
    """The false match rate at which a branch must accept a genuine training trial."""
    gamma: float = Field(2.0, gt=0)
    """The γ of the SVMs' RBF kernels. The paper has 8."""
    loss: float = Field(0.005, ge=0, le=1)
    """The increase in FNMR that is allowed for speed, as a mean over the log of the FMR."""
    doubt: float = Field(4.0, ge=0)
    """A trial goes to the complex rule if its one matcher's log-likelihood ratio is nearer to 0
    than this. The paper has 0."""
    margin: float | None = Field(None, gt=-1, lt=1)
    """The decision value above which the quality SVMs choose the cheaper alternative; by default
    fitted to `loss`. The paper has 0."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        scores = trials.scores
        switches = self._fit_switches(trials, genuine, weight)
        bands = np.array(
            [fit_uncertainty_band(scores[:, matcher], genuine, self.doubt) for matcher in MATCHERS]
        )
        if self.margin is None:
            switches = self._fit_margins(switches, bands, trials, genuine, weight)
        branches = self._choose_branches(trials, switches, bands)
        calibrations = [
            fit_branch_calibration(scores[:, branch], branches == branch, genuine, weight)
            for branch in BRANCHES
        ]
        return {"switches": switches, "bands": bands, "calibrations": np.array(calibrations)}

    def migrate_state(self, version: str, state: State) -> State:
        """Early models of version 1 have no uncertainty bands, so their matchers decide alone."""
        return {"bands": np.empty((0, 2)), **state}

    def select(self, trials: Trials) -> Evidence:
        branches = self._choose_branches(trials, self._switches, self.state["bands"])
        llrs = np.full(len(trials), np.nan)
        for branch, (slope, offset) in enumerate(self.state["calibrations"]):
            is_routed = branches == branch
            if not is_routed.any():
                continue
            llrs[is_routed] = slope * trials[is_routed].score(branch) + offset
            # The complex rule comes last, so it also scores the trials that are rerouted here.
            fallback = NO_BRANCH if branch == COMPLEX_RULE else COMPLEX_RULE
            branches[is_routed & np.isnan(llrs)] = fallback
        return Evidence(llrs, {"branch": branches})

    def describe(self) -> Mapping[str, Any]:
        return {"support_vectors": [switch.support_vector_count for switch in self._switches]}

    @property
    def _switches(self) -> list[Switch]:
        return [Switch(*stored) for stored in self.state["switches"]]

    def _fit_switches(self, trials: Trials, genuine: Array, weight: Array) -> list[Switch]:
        """Train the SVMs on the genuine trials, labelled by the branches that accept them."""
        is_accepted = [
            compute_genuine_accepts(column, genuine, self.fmr) for column in trials.scores.T
        ]
        matcher_suffices = is_accepted[FIRST_MATCHER] | is_accepted[SECOND_MATCHER]
        qualities = _stack_qualities(trials[genuine])
        matcher_scores = trials.scores[genuine, None, : len(MATCHERS)]
        has_both_scores = ~np.isnan(matcher_scores).any(axis=(1, 2))
        weight = weight[genuine] * has_both_scores
        return [
            fit_switch(qualities, matcher_suffices, weight, self.gamma),
            fit_switch(
                qualities, is_accepted[FIRST_MATCHER], weight * matcher_suffices, self.gamma
            ),
            fit_switch(matcher_scores, is_accepted[SIMPLE_RULE], weight, self.gamma),
        ]

    def _fit_margins(
        self,
        switches: Sequence[Switch],
        bands: Array,
        trials: Trials,
        genuine: Array,
        weight: Array,
    ) -> list[Switch]:
        """The `switches`, with the margins of the cheapest routing that `loss` allows."""
        det_losses = np.zeros(trials.scores.shape)
        for branch in BRANCHES:
            det_losses[genuine, branch] = compute_det_loss(
                trials.scores[:, branch], genuine, weight
            )

        indices = subsample_by_class(MARGIN_SEARCH_TRIALS_PER_CLASS, genuine)
        qualities = _stack_qualities(trials[indices])
        matcher_scores = trials.scores[indices, : len(MATCHERS)]
        svm1, svm2, svm3 = switches
        decision_values = np.array(
            [svm1.decide(qualities), svm2.decide(qualities), svm3.decide(matcher_scores[:, None])]
        )
        is_uncertain = np.array(
            [_is_within_band(matcher_scores[:, matcher], bands[matcher]) for matcher in MATCHERS]
        )
        margins = search_cheapest_margins(
            decision_values, is_uncertain, det_losses[indices].T, genuine[indices], self.loss
        )
        return [
            switch.with_margin(margin) for switch, margin in zip(switches, margins, strict=True)
        ]

    def _choose_branches(self, trials: Trials, switches: Sequence[Switch], bands: Array) -> Array:
        """Fig. 2: each trial's branch.

        Both matchers run only for the trials that SVM₁ sends to fusion, and quality is measured
        only if an SVM depends on it.
        """
        svm1, svm2, svm3 = switches
        if svm1.is_constant and svm2.is_constant:
            qualities = np.zeros((len(trials), 1, 0))
        else:
            qualities = _stack_qualities(trials)
        margin = self.margin or 0  # a fitted margin is part of the SVM's bias
        use_matcher = svm1.decide(qualities) > margin
        use_first_matcher = svm2.decide(qualities) > margin

        use_simple_rule = np.zeros(len(trials), bool)
        if not use_matcher.all():
            fused_trials = trials[~use_matcher]
            matcher_scores = np.column_stack([fused_trials.score(matcher) for matcher in MATCHERS])
            use_simple_rule[~use_matcher] = svm3.decide(matcher_scores[:, None]) > 0
        branches = select_branches(use_matcher, use_first_matcher, use_simple_rule)
        if self.doubt:
            _reroute_uncertain_trials(trials, branches, bands)
        return branches


def _reroute_uncertain_trials(trials: Trials, branches: Array, bands: Array) -> None:
    """Change `branches` to the complex rule where a trial's one matcher scores within its band."""
    for matcher, band in enumerate(bands):
        indices = np.flatnonzero(branches == matcher)
        if len(indices):
            is_uncertain = _is_within_band(trials[indices].score(matcher), band)
            branches[indices[is_uncertain]] = COMPLEX_RULE


def _is_within_band(scores: Array, band: Array) -> Array:
    low, high = band
    return (low < scores) & (scores < high)


def _stack_qualities(trials: Trials) -> Array:
    """The qualities, shaped (trials, sides, measures)."""
    return np.stack(trials.qualities(), axis=1)
