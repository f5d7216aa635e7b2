"""Routing by the three SVMs, and the search for their margins.

An SVM sends a trial to the cheaper alternative if its decision value exceeds its margin.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from multibio import Array

FIRST_MATCHER, SECOND_MATCHER, SIMPLE_RULE, COMPLEX_RULE = BRANCHES = range(4)
"""The sources, in order of cost. The paper's are LBP, Gabor, sum and sequential."""
MATCHERS = (FIRST_MATCHER, SECOND_MATCHER)
RELATIVE_BRANCH_COSTS = np.array([1, 2, 3, 3.1])
"""Approximate run times. Measured ones would make training depend on the machine."""
MARGIN_QUANTILES = np.linspace(0.1, 0.9, 9)
"""The quantiles of an SVM's decision values that are tried as its margin, beside ±∞."""
RULE_MARGIN_STRIDE = 5
"""SVM₃ tries only +∞, the median and -∞, since the two rules cost almost the same."""


def select_branches(use_matcher: Array, use_first_matcher: Array, use_simple_rule: Array) -> Array:
    """Fig. 2: each trial's branch, from the decisions of SVM₁, SVM₂ and SVM₃."""
    matchers = np.where(use_first_matcher, FIRST_MATCHER, SECOND_MATCHER)
    rules = np.where(use_simple_rule, SIMPLE_RULE, COMPLEX_RULE)
    return np.where(use_matcher, matchers, rules)


def search_cheapest_margins(
    decision_values: Array,
    is_uncertain: Array,
    det_losses: Array,
    genuine: Array,
    max_loss_increase: float,
) -> Sequence[float]:
    """The margins of the cheapest routing within `max_loss_increase` of the complex rule's loss.

    Each SVM has a row of `decision_values`, each matcher one of `is_uncertain`, and each branch one
    of `det_losses`. The columns are trials.
    """
    trial_indices = np.arange(len(genuine))
    max_loss = det_losses[COMPLEX_RULE, genuine].mean() + max_loss_increase

    def compute_cost_and_loss(margins: Sequence[float]) -> tuple[float, float]:
        thresholds = np.array(margins)[:, None]
        # A margin of -∞ makes an SVM constant, so it passes trials with a NaN value too.
        decisions = (decision_values > thresholds) | (thresholds == -np.inf)
        branches = select_branches(*decisions)
        for matcher in MATCHERS:
            branches[(branches == matcher) & is_uncertain[matcher]] = COMPLEX_RULE
        loss = det_losses[branches, trial_indices][genuine].mean()
        genuine_cost = RELATIVE_BRANCH_COSTS[branches[genuine]].mean()
        impostor_cost = RELATIVE_BRANCH_COSTS[branches[~genuine]].mean()
        cost = genuine_cost + impostor_cost if loss <= max_loss else np.inf
        return cost, loss

    svm1_margins, svm2_margins, svm3_margins = (
        [np.inf, *np.quantile(np.nan_to_num(values), MARGIN_QUANTILES), -np.inf]
        for values in decision_values
    )
    candidates = product(svm1_margins, svm2_margins, svm3_margins[::RULE_MARGIN_STRIDE])
    return min(candidates, key=compute_cost_and_loss)
