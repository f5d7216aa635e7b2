"""Creating components from their parameters and from the settings that override them."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from multibio.contracts.components import Component
from multibio.contracts.errors import GraphError, suggest_name


class Setting:
    """An override of a parameter, addressed as NODE.PARAM. NODE is a suffix of a node's path.

    If PARAM is the node's kind, the value replaces its component.
    """

    def __init__(self, target: str, value: Any, location: str) -> None:
        self.node, _, self.parameter = target.rpartition(".")
        if not self.node:
            raise GraphError(f"{location}: '{target}' must have the form NODE.PARAM")
        self.value = value
        self.location = location
        self._is_used = False
        self._candidate_names: set[str] = set()

    def match_node(self, path: str) -> bool:
        """Return whether it applies to the node at `path`, and record that for `require_used`."""
        self._candidate_names.add(path.rpartition(".")[2])
        is_match = f".{path}".endswith(f".{self.node}")
        self._is_used |= is_match
        return is_match

    def require_used(self) -> None:
        if not self._is_used:
            hint = suggest_name(self.node, self._candidate_names)
            raise GraphError(f"{self.location}: no component node is named '{self.node}'; {hint}")


class ComponentSpec:
    """The registered name and the parameters of one node's component, with their locations."""

    def __init__(self, kind: str, method: str, location: str) -> None:
        self.kind = kind
        self.method = method
        self.parameters: dict[str, Any] = {}
        self.locations = {kind: location}
        """By parameter. The location of `method` is under the kind."""

    def set_parameter(self, name: str, value: Any, location: str) -> None:
        self.parameters[name] = value
        self.locations[name] = location

    def apply_settings(self, settings: Iterable[Setting], path: str) -> None:
        """Apply those of `settings` that address the node at `path`."""
        matching_settings = [setting for setting in settings if setting.match_node(path)]
        for setting in matching_settings:
            if setting.parameter == self.kind:
                self.method = str(setting.value)
                self.locations[self.kind] = setting.location
                self.parameters.clear()  # another component has other parameters
        for setting in matching_settings:
            if setting.parameter != self.kind:
                self.set_parameter(setting.parameter, setting.value, setting.location)


def create_component(
    component_class: type[Component],
    parameters: Mapping[str, Any],
    locate_parameter: Callable[[str], str],
) -> Component:
    """Instantiate `component_class`, or raise a `GraphError` that locates the invalid parameter."""
    try:
        return component_class(**parameters)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden":
            hint = suggest_name(name, component_class.model_fields)
            cause = f"unknown parameter '{name}'; {hint}"
        elif name in parameters:
            cause = f"parameter '{name}' is {reprlib.repr(parameters[name])}: {problem['msg']}"
        elif name:
            cause = f"parameter '{name}': {problem['msg']}"
        else:
            cause = problem["msg"]
        raise GraphError(f"{locate_parameter(name)}: {cause}") from None
