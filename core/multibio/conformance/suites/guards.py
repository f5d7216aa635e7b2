"""The suite of guards. An output is a sample's features before `project`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from multibio.conformance.assertions import is_real_array, require
from multibio.conformance.example_samples import SampleExamples, create_examples
from multibio.conformance.suites.samples import ExtractorSuite, require_finite
from multibio.contracts.components import State
from multibio.contracts.errors import TrainingError
from multibio.contracts.guards import GuardExamples, GuardTrials, Perturbation
from multibio.contracts.sample import Array, Sample

THRESHOLD_LLR = 5.0
MATCH_LLR = 12.0
NON_MATCH_LLR = -5.0
FOLD_COUNT = 3
MAX_WITHHELD_GENUINE_SHARE = 0.5


class GuardSuite(ExtractorSuite):
    """The results of a run are the projected `features`, and the `values` and `limits` of pairs.

    The scores are synthetic: genuine pairs match, and so do all pairs of perturbed samples.
    """

    def compute_state(self, inputs: SampleExamples) -> State:
        state = self.component.fit(self._create_guard_examples(inputs, is_perturbed=False))
        if state is None:
            raise TrainingError("`fit` returned None on the examples; give others with --samples")
        return state

    def collect_results(self, component: Any, outputs: list[Any]) -> Any:
        features = [component.project(output) for output in outputs]
        require(
            all(is_real_array(vector) and vector.ndim == 1 for vector in features)
            and len(set(map(len, features))) == 1,
            "`project`, or without it `extract`, must return vectors of one length",
        )
        references, probes = np.array(features)[self.examples.pairs.T]
        values, limits = _measure_matches(component, references, probes)
        return {"features": np.array(features), "values": values, "limits": limits}

    def validate_output(self, output: Any, samples: Sequence[Sample]) -> None:
        require_finite(output)

    def check_direction(self) -> None:
        is_withheld = self.baseline["values"] > self.baseline["limits"]
        withheld_share = is_withheld[self.examples.genuine].mean()
        require(
            withheld_share < MAX_WITHHELD_GENUINE_SHARE,
            f"the guard withholds {withheld_share:.0%} of the clean genuine pairs, above the "
            f"limit of {MAX_WITHHELD_GENUINE_SHARE:.0%}; exceed the limit only for a fault",
        )

    def check_batch(self) -> None:
        super().check_batch()
        references, probes = self.baseline["features"][self.examples.pairs[-1:].T]
        values, limits = _measure_matches(self.fitted, references, probes)
        expected = self.baseline["values"][-1], self.baseline["limits"][-1]
        require(
            np.allclose([values[0], limits[0]], expected, rtol=1e-6),
            "a trial's value or limit depends on the other trials of its block",
        )

    def check_missing_inputs(self) -> None:
        probes = self.baseline["features"]
        _measure_matches(self.fitted, np.full(probes.shape, np.nan), probes)
        super().check_missing_inputs()

    def _create_guard_examples(self, inputs: SampleExamples, is_perturbed: bool) -> GuardExamples:
        scores = np.where(inputs.genuine | is_perturbed, MATCH_LLR, NON_MATCH_LLR)
        return GuardExamples(
            items=[self.compute_output(samples) for samples in inputs.items],
            subjects=inputs.subjects,
            pairs=inputs.pairs,
            folds=np.unique(inputs.subjects, return_inverse=True)[1] % FOLD_COUNT,
            scores=scores,
            threshold=THRESHOLD_LLR,
            loosest_threshold=THRESHOLD_LLR,
            source_scores=scores[:, None],
            templates=[],
            _perturb=partial(self._perturb_examples, inputs),
        )

    def _perturb_examples(
        self, inputs: SampleExamples, perturbation: Perturbation, sample_count: int
    ) -> GuardExamples:
        items = [(perturbation(sample),) for (sample,) in inputs.items[:sample_count]]
        perturbed_inputs = create_examples(items, inputs.subjects[:sample_count])
        return self._create_guard_examples(perturbed_inputs, is_perturbed=True)


def _measure_matches(guard: Any, references: Array, probes: Array) -> tuple[Array, Array]:
    """Return the values and limits of trials whose scores are above the threshold."""
    values, limits = guard.measure(GuardTrials.of(references, probes, MATCH_LLR, THRESHOLD_LLR))
    require(
        np.shape(values) == (len(probes),) and np.shape(limits) in ((), (len(probes),)),
        "`measure` must return a value for each trial, and one limit or one for each trial",
    )
    require(
        not np.isnan(values).any() and not np.isnan(limits).any(),
        "`measure` returns NaN, which withholds the evidence; if a reference's features are NaN, "
        "judge the probe alone, as `np.fmin` does",
    )
    return np.asarray(values, float), np.broadcast_to(np.asarray(limits, float), len(probes))
