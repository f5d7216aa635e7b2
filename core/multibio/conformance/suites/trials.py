"""The suites of the per-trial components: normalisers, belief fusers and selectors."""

from dataclasses import replace
from typing import Any, Self
from unittest import SkipTest

import numpy as np

from multibio.conformance.assertions import CHANCE_AUC, compute_auc, is_identical, require
from multibio.conformance.example_samples import ExampleSource, choose_input_count
from multibio.conformance.example_trials import ExampleTrials
from multibio.conformance.suites.base import Suite
from multibio.contracts.components import State
from multibio.contracts.sample import Array
from multibio.engine.scoring import to_evidence
from multibio.toolkit.beliefs import ELEMENT_NAMES

PREFERRED_SOURCE_COUNT = 3
SAMPLE_FAILURE_RATE = 0.1
BLOCK_TRIAL_COUNT = 333
"""An odd size, which leaves a remainder in vectorised loops."""
SINGLE_TRIAL_COUNT = 20
SINGLE_GENUINE_TRIAL_COUNT = 10
MASS_TOLERANCE = 1e-9


class TrialSuite(Suite[ExampleTrials]):
    """The results of a run are its `score` and its details, by name."""

    @classmethod
    def create(cls, component: Any, example_source: ExampleSource) -> Self:
        source_count = choose_input_count(component, PREFERRED_SOURCE_COUNT)
        trials = ExampleTrials.generate(source_count, with_cohort=component.cohort != "unused")
        return cls(component, trials, "synthetic scores")

    def compute_state(self, inputs: ExampleTrials) -> State:
        return self.component.fit(inputs, inputs.genuine, np.ones(len(inputs)))

    def run(self, component: Any, inputs: ExampleTrials) -> dict[str, Array]:
        evidence = to_evidence(component.run(inputs))
        results = {**evidence.details, "score": evidence.score}
        for name, values in results.items():
            require(
                isinstance(values, np.ndarray) and values.shape[:1] == (len(inputs),),
                f"the output '{name}' must be an array with one entry per trial, "
                f"of length {len(inputs)}",
            )
        return results

    def list_arrays(self, inputs: ExampleTrials) -> list[Array]:
        return [inputs.score_matrix]

    def select_first_half(self, inputs: ExampleTrials) -> ExampleTrials:
        return inputs[np.arange(len(inputs) // 2)]

    def create_incomplete_trials(self) -> ExampleTrials:
        """Copy the examples, with some failed samples. The first sample fails in every source."""
        rng = np.random.default_rng(0)
        has_failed = rng.random(self.examples.sample_qualities.shape) < SAMPLE_FAILURE_RATE
        has_failed[0] = True
        return self.copy_examples().mask_failures(has_failed)

    def select_scorable_trials(self, has_score: Array) -> Array:
        """Mark the trials that must get a score. `has_score` is shaped (trials, sources)."""
        return has_score.all(axis=1)

    def check_outputs(self) -> None:
        scores = self.baseline["score"]
        require(
            scores.ndim == 1 and np.isfinite(scores).all(),
            "the component must return one finite score for each trial that has all its inputs; "
            "clip a probability before taking its logarithm",
        )

    def check_batch(self) -> None:
        shuffled_indices = np.random.default_rng(0).permutation(len(self.examples))
        genuine_indices = np.flatnonzero(self.examples.genuine)
        single_indices = [
            *shuffled_indices[:SINGLE_TRIAL_COUNT],
            *genuine_indices[:SINGLE_GENUINE_TRIAL_COUNT],
        ]
        blocks = [shuffled_indices[:BLOCK_TRIAL_COUNT]]
        blocks += [np.array([index]) for index in single_indices]
        for trials in (self.copy_examples(), self.create_incomplete_trials()):
            trials_copy = trials[np.arange(len(trials))]
            full_results = self.run(self.fitted, trials_copy)
            for block in blocks:
                for name, values in self.run(self.fitted, trials[block]).items():
                    require(
                        is_identical(values, full_results[name][block]),
                        f"a trial's '{name}' depends on the rest of its block; learn statistics "
                        "in `fit`, and use no matrix product across trials, whose rounding varies",
                    )

    def check_direction(self) -> None:
        auc = compute_auc(self.baseline["score"], self.examples.genuine)
        require(
            auc > CHANCE_AUC,
            f"the output has a ROC AUC of {auc:.2f}, which is not above {CHANCE_AUC}; "
            "higher must mean more similar, in the output as in the inputs",
        )

    def check_missing_inputs(self) -> None:
        self._validate_incomplete_run(self.fitted, self.create_incomplete_trials())
        fitted_on_incomplete = self.fit(self.create_incomplete_trials())
        self._validate_incomplete_run(fitted_on_incomplete, self.create_incomplete_trials())
        if self.component.cohort == "optional":
            trials = replace(self.create_incomplete_trials(), cohort_scores=None)
            self._validate_incomplete_run(self.fit(trials), trials)

    def _validate_incomplete_run(self, component: Any, trials: ExampleTrials) -> None:
        has_input = ~np.isnan(self.create_incomplete_trials().score_matrix)
        has_output = np.isfinite(self.run(component, trials)["score"])
        require(
            not has_output[~has_input.any(axis=1)].any(),
            "a trial whose inputs are all missing gets a score; "
            "return NaN where every score is NaN",
        )
        require(
            has_output[self.select_scorable_trials(has_input)].all(),
            "a missing score (NaN) suppresses the evidence of the other scores; "
            "leave NaN out, in `fit` too, as `np.nanmean` and `np.nansum` do",
        )

    def check_masses(self) -> None:
        mass_names = [name for name in ELEMENT_NAMES.values() if name in self.baseline]
        if not mass_names:
            raise SkipTest("the component returns no masses")
        for results in (self.baseline, self.run(self.fitted, self.create_incomplete_trials())):
            has_score = np.isfinite(results["score"])
            masses = np.array([results[name][has_score] for name in mass_names])
            totals = masses.sum(axis=0)
            require(
                (masses >= -MASS_TOLERANCE).all() and np.allclose(totals, 1),
                f"the masses ({', '.join(mass_names)}) have a minimum of {masses.min():.3g}, and "
                f"their sums range from {totals.min():.6g} to {totals.max():.6g}; they must be "
                f"non-negative, sum to 1, and be named {', '.join(ELEMENT_NAMES.values())}; "
                "do not return logarithms",
            )


class BeliefFuserSuite(TrialSuite):
    def select_scorable_trials(self, has_score: Array) -> Array:
        return has_score.sum(axis=1) >= (self.component.get_quorum(self.examples.sources) or 1)


class SelectorSuite(TrialSuite):
    def check_outputs(self) -> None:
        super().check_outputs()
        require(
            np.isin(self.baseline.get("branch"), range(self.examples.sources)).all(),
            "a selector must return each trial's source index, from 0 to "
            f'{self.examples.sources - 1}: `Evidence(score, {{"branch": branch}})`',
        )
