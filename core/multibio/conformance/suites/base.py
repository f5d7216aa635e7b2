"""The checks that apply to every kind. A subclass defines how its kind is fitted and run."""

import json
from abc import ABC, abstractmethod
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, Self
from unittest import SkipTest

from multibio.conformance.assertions import is_identical, require
from multibio.conformance.example_samples import ExampleSource
from multibio.conformance.parameters import copy_through_json
from multibio.contracts.components import State
from multibio.contracts.errors import PluginError, TrainingError
from multibio.contracts.sample import Array
from multibio.engine.executors.threads import Workers
from multibio.io.serialization import decode, encode
from multibio.toolkit.inference import get_device

THREAD_COUNT = 2
DETERMINISM_HINT = "seed each random generator where it is used, and keep no state between calls"


class Suite[Inputs](ABC):
    """One component, its example inputs, and a `check_NAME` method per check.

    A check raises `PluginError` to fail and `SkipTest` if it does not apply. Most checks compare a
    further run with the `baseline`. The component only ever gets copies of `examples`, so one that
    writes to its inputs affects no other check.
    """

    def __init__(self, component: Any, examples: Inputs, origin: str) -> None:
        self.component = component
        """The component before it is fitted."""
        self.examples = examples
        self.origin = origin
        """Where `examples` came from, for the report."""
        self.baseline_fit_inputs = self.copy_examples()
        self.baseline_run_inputs = self.copy_examples()

    @classmethod
    @abstractmethod
    def create(cls, component: Any, example_source: ExampleSource) -> Self:
        """Create the suite with examples that `component` accepts."""

    @abstractmethod
    def compute_state(self, inputs: Inputs) -> State:
        """Call the component's `fit`. `inputs` is a copy of the examples, or their first half."""

    @abstractmethod
    def run(self, component: Any, inputs: Inputs) -> Any:
        """Return the results of `component`, as nested dicts and lists of arrays."""

    @abstractmethod
    def list_arrays(self, inputs: Inputs) -> list[Array]:
        """List the arrays in `inputs` that the component must not modify."""

    @abstractmethod
    def select_first_half(self, inputs: Inputs) -> Inputs: ...

    def copy_examples(self) -> Inputs:
        return deepcopy(self.examples)

    def fit(self, inputs: Inputs) -> Any:
        if not self.component.learns:
            return self.component
        return self.component.with_state(self.compute_state(inputs))

    @cached_property
    def fitted(self) -> Any:
        """The component, fitted on the examples."""
        return self.fit(self.baseline_fit_inputs)

    @cached_property
    def baseline(self) -> Any:
        """The results of the first run of `fitted` on the examples."""
        return self.run(self.fitted, self.baseline_run_inputs)

    def is_equal_to_baseline(self, component: Any) -> bool:
        """Whether `component`, another copy or fit, reproduces the baseline."""
        return is_identical(self.run(component, self.copy_examples()), self.baseline)

    @abstractmethod
    def check_outputs(self) -> None:
        """The outputs have the types and shapes of the kind, and are finite."""

    def check_use_before_fit(self) -> None:
        """An unfitted component raises `TrainingError`, and has no silent fallback."""
        if not self.component.learns:
            raise SkipTest("the component has no state to fit")
        try:
            is_unchanged = self.is_equal_to_baseline(self.component)
        except TrainingError:
            return
        require(
            is_unchanged,
            "before `fit`, the component returns different results and raises no error; read "
            "`self.state` with no fallback, or override `learns` if these parameters need no `fit`",
        )
        raise SkipTest("the component does not read its state on these examples")

    def check_determinism(self) -> None:
        """Concurrent runs and a second fit repeat the baseline, and fits are independent."""
        input_copies = [self.copy_examples() for _ in range(THREAD_COUNT)]
        workers = Workers(THREAD_COUNT, device=get_device())
        results = workers.map("Checking", partial(self.run, self.fitted), input_copies)
        require(
            is_identical(results, [self.baseline] * THREAD_COUNT),
            f"the same inputs gave different results; {DETERMINISM_HINT}",
        )
        if not self.component.learns:
            return
        with suppress(TrainingError):
            self.compute_state(self.select_first_half(self.copy_examples()))
        is_first_fit_intact = self.is_equal_to_baseline(self.fitted)
        # This fit precedes both assertions: it restores any shared state for the other checks.
        refitted = self.fit(self.copy_examples())
        require(
            self.is_equal_to_baseline(refitted),
            f"a second `fit` gave different results; {DETERMINISM_HINT}",
        )
        require(
            is_first_fit_intact,
            "a `fit` on other data changes the results of copies that were fitted earlier; "
            "have `fit` return what it learns, and store nothing itself",
        )

    def check_save_and_load(self) -> None:
        """Serialised parameters and state repeat the baseline."""
        reloaded = copy_through_json(self.component)
        if self.component.learns:
            reloaded = reloaded.with_state(decode(encode(self.fitted.state)))
        require(
            self.is_equal_to_baseline(reloaded),
            "the results differ after saving and loading; keep all learned values in the state "
            "that `fit` returns, and note that its tuples are loaded as lists",
        )
        try:
            json.dumps(dict(reloaded.describe()), allow_nan=False)
        except (TypeError, ValueError) as error:
            raise PluginError(
                f"`describe` must return JSON values, such as `array.tolist()`: {error}"
            ) from error

    @abstractmethod
    def check_batch(self) -> None:
        """A result does not depend on the other samples or trials of its batch."""

    def check_inputs_unchanged(self) -> None:
        """The baseline modified no input, and the component accepts read-only arrays."""
        for inputs in (self.baseline_fit_inputs, self.baseline_run_inputs):
            require(
                is_identical(self.list_arrays(inputs), self.list_arrays(self.examples)),
                "the component writes to its inputs, which other nodes share; work on a copy, "
                "as in `x = x - mean` instead of `x -= mean`",
            )
        read_only_inputs = self.copy_examples()
        for array in self.list_arrays(read_only_inputs):
            array.flags.writeable = False  # as in the engine
        self.run(self.fitted, read_only_inputs)

    def check_direction(self) -> None:
        """The output has the sign convention of the kind."""
        raise SkipTest("the component returns no scores")

    @abstractmethod
    def check_missing_inputs(self) -> None:
        """A blank sample or a missing score is never evidence for a match."""

    def check_masses(self) -> None:
        """Belief masses are non-negative, and sum to 1."""
        raise SkipTest("the component returns no masses")
