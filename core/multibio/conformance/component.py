"""The checks of one component, and the tables of checks and of suites."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from unittest import SkipTest

from multibio.conformance.assertions import describe_error
from multibio.conformance.check import Check
from multibio.conformance.example_samples import ExampleSource
from multibio.conformance.parameters import check_parameters
from multibio.conformance.suites.base import Suite
from multibio.conformance.suites.gates import GateSuite
from multibio.conformance.suites.guards import GuardSuite
from multibio.conformance.suites.matchers import MatcherSuite
from multibio.conformance.suites.qualities import QualitySuite
from multibio.conformance.suites.registrars import RegistrarSuite
from multibio.conformance.suites.samples import SampleSuite
from multibio.conformance.suites.trials import BeliefFuserSuite, SelectorSuite, TrialSuite
from multibio.contracts import components
from multibio.contracts.components import Component
from multibio.contracts.errors import GraphError, PluginError
from multibio.contracts.guards import Guard
from multibio.graphs.configuration import create_component
from multibio.toolkit.inference import use_device

SUITE_BY_CONTRACT: dict[type, type[Suite[Any]]] = {
    components.Preprocessor: SampleSuite,
    components.Registrar: RegistrarSuite,
    components.ImageFuser: SampleSuite,
    components.Quality: QualitySuite,
    components.Gate: GateSuite,
    Guard: GuardSuite,
    components.Matcher: MatcherSuite,
    components.Normalizer: TrialSuite,
    components.BeliefFuser: BeliefFuserSuite,
    components.Selector: SelectorSuite,
}

HINT_BY_CHECK = {
    "parameters": "fix that line",
    "outputs": "fix that line",
    "use-before-fit": "read what `fit` learned only from `self.state`",
    "determinism": "keep no state between calls, which come from several threads",
    "save-and-load": "tuples in the state are loaded as lists",
    "batch": "handle a batch of any size, down to one",
    "inputs-unchanged": "inputs are read-only, so work on a copy",
    "direction": "fix that line",
    "missing-inputs": "raise `Failure` for a blank sample, and treat a NaN score as missing",
    "masses": "leave a NaN score out of the combination",
}
"""The checks in order, each with the hint that follows an unexpected exception in it.

Except for "parameters", the check "a-b" is the method `Suite.check_a_b`.
"""


@dataclass
class ComponentUnderTest:
    """Creates one component and its suite on first use, and shares them among its checks."""

    label: str
    load_class: Callable[[], type[Component]]
    settings: Mapping[str, Any]
    example_source: ExampleSource

    def list_checks(self) -> list[Check]:
        return [Check(self.label, name, partial(self._run_check, name)) for name in HINT_BY_CHECK]

    def _run_check(self, name: str) -> str | None:
        try:
            with (
                warnings.catch_warnings(action="ignore", category=RuntimeWarning),
                use_device(self.example_source.device),
            ):
                return self._dispatch_check(name)
        except SkipTest, PluginError:
            raise
        except Exception as error:
            cause = describe_error(error, self.load_class())
            raise PluginError(f"{cause}; {HINT_BY_CHECK[name]}") from error

    def _dispatch_check(self, name: str) -> str | None:
        if name == "parameters":
            check_parameters(self._component)
            return None
        suite = self._suite_or_error
        if isinstance(suite, PluginError):
            raise suite
        check_method = getattr(suite, f"check_{name.replace('-', '_')}")
        check_method()
        return suite.origin

    @cached_property
    def _component(self) -> Component:
        try:
            return create_component(
                self.load_class(), self.settings, lambda _: "the component cannot be created"
            )
        except GraphError as error:
            hint = "set parameters with --set PARAM=VALUE, or with `settings`"
            raise PluginError(f"{error}\n{hint}") from error

    @cached_property
    def _suite_or_error(self) -> Suite[Any] | PluginError:
        """An error in the baseline run belongs to no single check, so it fails all of them."""
        component = self._component
        try:
            suite = get_suite_class(component).create(component, self.example_source)
            _ = suite.baseline
        except Exception as error:
            return PluginError(describe_error(error, type(component)))
        return suite


def get_suite_class(component: Component) -> type[Suite[Any]]:
    for base_class in type(component).__mro__:
        if base_class in SUITE_BY_CONTRACT:
            return SUITE_BY_CONTRACT[base_class]
    contract_names = ", ".join(contract.__name__ for contract in SUITE_BY_CONTRACT)
    raise PluginError(f"{type(component).__name__} must be a subclass of one of {contract_names}")
