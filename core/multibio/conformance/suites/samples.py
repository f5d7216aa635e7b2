"""The suite of preprocessors and image fusers, which the other per-sample suites extend."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self
from unittest import SkipTest

import numpy as np

from multibio.conformance.assertions import describe_error, is_identical, is_real_array, require
from multibio.conformance.batches import check_batch_method
from multibio.conformance.example_samples import ExampleSource, SampleExamples, create_examples
from multibio.conformance.suites.base import Suite
from multibio.contracts.components import State
from multibio.contracts.errors import Failure, InputError, PluginError, Reason, TrainingError
from multibio.contracts.sample import Array, Sample

MAX_REPORTED_REJECTIONS = 3
BATCH_SIZE = 4


class SampleSuite(Suite[SampleExamples]):
    """Runs a component on each capture. By default, an output must be a `Sample`."""

    @classmethod
    def create(cls, component: Any, example_source: ExampleSource) -> Self:
        rejections = []
        for candidate in example_source.iter_candidates(component):
            try:
                return cls(component, candidate.load(), candidate.origin)._drop_failed_examples()
            except Exception as error:
                rejection = f"on {candidate.origin}: {describe_error(error, type(component))}"
                if candidate.is_actual_input and not isinstance(error, Failure | InputError):
                    raise PluginError(rejection) from error
                rejections.append(rejection)
        message = (
            "the component accepts none of the example inputs; give --samples MANIFEST (or "
            "`samples`), or register a demo and a graph that connects the demo's data to it"
        )
        raise PluginError("\n".join([message, *rejections[:MAX_REPORTED_REJECTIONS]]))

    def _drop_failed_examples(self) -> Self:
        """Return a suite of the examples that do not fail. Raise `Failure` if they are too few."""
        usable_indices = []
        failures = []
        for index, outcome in enumerate(self._outcomes):
            if isinstance(outcome, Failure):
                failures.append(outcome)
            else:
                usable_indices.append(index)
        usable_examples = create_examples(
            [self.examples.items[index] for index in usable_indices],
            self.examples.subjects[usable_indices],
        )
        has_both_classes = len(set(usable_examples.genuine)) == 2
        if not failures:
            if has_both_classes:
                return self
            raise Failure(Reason.MISSING, "the checks need two subjects, one with two samples")
        if len(failures) > len(usable_indices) or not has_both_classes:
            raise failures[-1]
        return type(self)(self.component, usable_examples, self.origin)

    @cached_property
    def _outcomes(self) -> list[Any]:
        """The first output for each example, or its `Failure`."""
        outcomes = []
        for samples in self.baseline_run_inputs.items:
            try:
                outcomes.append(self.compute_output(samples))
            except Failure as failure:
                outcomes.append(failure)
        return outcomes

    def copy_outputs(self) -> list[Any]:
        """Return a copy of the first output for each example."""
        for outcome in self._outcomes:
            if isinstance(outcome, Failure):
                raise outcome
        return deepcopy(self._outcomes)

    @cached_property
    def baseline(self) -> Any:
        return self.collect_results(self.fitted, self.copy_outputs())

    def call(self, component: Any, samples: Sequence[Sample]) -> Any:
        """Call the per-sample method of `component` on one capture."""
        return component.run(*samples)

    def compute_output(self, samples: Sequence[Sample]) -> Any:
        """Return the output for one capture."""
        return self.call(self.fitted, samples)

    def collect_results(self, component: Any, outputs: list[Any]) -> Any:
        """Convert the `outputs` of `component` to the results that the checks compare."""
        return [get_arrays(output) for output in outputs]

    def compute_state(self, inputs: SampleExamples) -> State:
        return self.component.fit(inputs)

    def run(self, component: Any, inputs: SampleExamples) -> Any:
        outputs = [self.call(component, samples) for samples in inputs.items]
        return self.collect_results(component, outputs)

    def list_arrays(self, inputs: SampleExamples) -> list[Array]:
        arrays = []
        for samples in inputs.items:
            for sample in samples:
                arrays += get_arrays(sample)
        return arrays

    def select_first_half(self, inputs: SampleExamples) -> SampleExamples:
        count = len(inputs.items) // 2
        return create_examples(inputs.items[:count], inputs.subjects[:count])

    def check_outputs(self) -> None:
        items = self.copy_examples().items
        outputs = self.copy_outputs()
        for output, samples in zip(outputs, items, strict=True):
            self.validate_output(output, samples)
        for title, image in self.fitted.illustrate(outputs[0], *items[0]).items():
            require(
                is_real_array(image) and image.ndim > 1 and image.shape[2:] in ((), (3,)),
                f"`illustrate` must return grey or RGB arrays by title, and '{title}' is neither",
            )

    def validate_output(self, output: Any, samples: Sequence[Sample]) -> None:
        """Fail unless `output` is valid for the input `samples`."""
        require(
            isinstance(output, Sample) and output.id in {sample.id for sample in samples},
            "the output must be a `Sample` with its input's id; return `image.derive(data)`",
        )
        if output.mask is not None:
            require(
                output.mask.dtype == bool and output.mask.shape == output.data.shape[:2],
                f"the output's mask must be a bool array of shape {output.data.shape[:2]}, "
                f"not {output.mask.dtype} of shape {output.mask.shape}",
            )
        require_finite(output.data)

    def check_batch(self) -> None:
        output_alone = self._compute_last_output(batch_size=1)
        output_in_batch = self._compute_last_output(BATCH_SIZE)
        require(
            is_identical(output_alone, output_in_batch),
            "a sample's output depends on the samples before it; keep no state between calls",
        )
        check_batch_method(self.fitted, self.copy_examples().items)

    def _compute_last_output(self, batch_size: int) -> list[Array]:
        """Run a new copy of the component on the last `batch_size` examples."""
        if self.component.learns:
            component = self.component.with_state(self.fitted.state)
        else:
            component = self.component.model_copy()
        batch = self.copy_examples().items[-batch_size:]
        outputs = [self.call(component, samples) for samples in batch]
        return get_arrays(outputs[-1])

    def check_missing_inputs(self) -> None:
        samples = [replace(sample, notes={}) for sample in self.copy_examples().items[0]]
        try:
            self.compute_output(samples)
        except Exception as error:
            raise SkipTest(
                "the component needs the notes of its input node, which must reject blank samples"
            ) from error
        blank_samples = [replace(sample, data=np.zeros_like(sample.data)) for sample in samples]
        with suppress(Failure):
            self.validate_blank_output(self.compute_output(blank_samples), blank_samples)

    def validate_blank_output(self, output: Any, blank_samples: Sequence[Sample]) -> None:
        """Fail unless `output` is safe for `blank_samples`, for which no `Failure` was raised."""
        self.validate_output(output, blank_samples)


class ExtractorSuite(SampleSuite):
    """For the kinds with `extract`, which the engine calls on the unfitted component."""

    def compute_output(self, samples: Sequence[Sample]) -> Array:
        try:
            return self.call(self.component, samples)
        except TrainingError as error:
            raise PluginError(
                "`extract` reads the state, but runs before `fit`; move that step to `project`"
            ) from error


def get_arrays(output: Any) -> list[Array]:
    """Return the data and any mask of a `Sample`. Any other output is its own only array."""
    if not isinstance(output, Sample):
        return [output]
    if output.mask is None:
        return [output.data]
    return [output.data, output.mask]


def require_finite(array: Any) -> None:
    require(
        is_real_array(array) and np.isfinite(array).all(),
        "the output must be an array of finite, real numbers; "
        "raise `Failure(Reason.NO_SIGNAL, detail)` for a sample that gives none",
    )
