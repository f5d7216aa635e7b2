"""What each input contributes to one decision, from the matchers that have already run."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.contracts.trials import Evidence
from multibio.decision.patterns import create_pattern
from multibio.decision.policy import Policy
from multibio.decision.single_input import find_separable_inputs
from multibio.decision.trial_scores import TrialScores
from multibio.engine.comparisons import Comparisons
from multibio.graphs.fitted import FittedNode
from multibio.verification.duplicates import find_duplicate_inputs

OPPOSING_LLR = -np.log(10)
"""An input whose own log-likelihood ratio is at most this is clear evidence against a match."""

type NodeResults = list[tuple[FittedNode, Array, Evidence]]
"""Each node that ran, with the indices of its trials and its result."""


class InputEvidence(NamedTuple):
    scores: dict[str, float]
    """Each input's own log-likelihood ratio. It is empty for a graph of one input."""
    duplicates: list[str]
    """The inputs whose reference and probe are one sample."""
    inseparable: list[str]
    """The inputs that a stored model requires, but that have no matcher of their own."""

    @property
    def opposing(self) -> list[str]:
        return [name for name, score in self.scores.items() if score <= OPPOSING_LLR]

    def format_remarks(self, reference_name: str) -> list[str]:
        """A sentence for each finding. `reference_name` stands for the reference in them."""
        sentences = [
            f"The probe's '{name}' is the same sample as {reference_name}, so its score is no "
            "evidence of a new capture."
            for name in self.duplicates
        ]
        sentences += [
            f"'{name}' is evidence against a match with {reference_name}: its own log-likelihood "
            f"ratio is {self.scores[name]:.2f}."
            for name in self.opposing
        ]
        sentences += [
            f"'{name}' is required, but reaches matchers only fused with another input, so only "
            "its presence was checked. Train a graph with a matcher for it."
            for name in self.inseparable
        ]
        return sentences


def inspect_inputs(
    policy: Policy,
    source: Comparisons,
    trial_scores: TrialScores,
    node_results: NodeResults,
    trial: int,
    subject_trials: Iterable[int],
) -> InputEvidence:
    """Return the input scores of `trial`, and the duplicates in all `subject_trials`."""
    output = policy.output
    separable_inputs = find_separable_inputs(output)
    skipped = create_pattern(output.matchers) - create_pattern(
        _list_run_matchers(node_results, trial)
    )
    scores = {}
    scored_inputs = separable_inputs if len(output.modalities) > 1 else []
    for name in scored_inputs:
        if name in trial_scores.required_checks:
            input_scores = trial_scores.required_checks[name].scores
        else:
            input_scores = policy.score_input(source, name, np.array([trial]), skipped)
        if not np.isnan(score := input_scores.llr[trial]):
            scores[name] = float(score)

    trials_by_matchers = defaultdict(list)
    for subject_trial in subject_trials:
        matchers = frozenset(_list_run_matchers(node_results, subject_trial))
        trials_by_matchers[matchers].append(subject_trial)
    duplicates = set()
    for matchers, trials in trials_by_matchers.items():
        duplicates |= find_duplicate_inputs(source, trials, matchers)

    required_inputs = trial_scores.required_inputs
    inseparable = required_inputs.difference(separable_inputs)
    return InputEvidence(scores, sorted(duplicates), sorted(inseparable))


def _list_run_matchers(node_results: NodeResults, trial: int) -> set[FittedNode]:
    return {
        node for node, indices, _ in node_results if node.kind == "matcher" and trial in indices
    }
