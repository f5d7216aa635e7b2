"""The check of a component's declarations, which needs no example inputs."""

import json
from typing import Any

from multibio.conformance.assertions import require
from multibio.contracts.components import Component
from multibio.contracts.errors import PluginError
from multibio.contracts.field_docstrings import read_field_docstrings


def check_parameters(component: Component) -> None:
    component_class = type(component)
    config = component_class.model_config
    require(
        config.get("frozen") and config.get("extra") == "forbid",
        "parameters must be frozen, and unknown ones forbidden; "
        "leave `frozen` and `extra` out of `model_config`",
    )
    require(
        isinstance(component_class.version, str),
        f'`version` must be a string, such as "2", not {component_class.version!r}',
    )
    require(component_class.__doc__, "the class has no docstring for `multibio show`; add one")
    try:
        component_class.model_json_schema()
        reloaded = copy_through_json(component)
    except Exception as error:  # pydantic raises several types, for schemas and for values
        raise PluginError(
            "the parameters cannot be stored as JSON and reloaded; use numbers, strings, "
            f"`Literal`, `Path` and tuples of them, with defaults that match their types: {error}"
        ) from error
    docstrings = read_field_docstrings(component_class)
    for name, field in component_class.model_fields.items():
        description = field.description or docstrings.get(name)
        require(description, f"parameter '{name}' has no docstring; write one below it")
        value = getattr(component, name)
        reloaded_value = getattr(reloaded, name)
        require(
            value == reloaded_value,
            f"parameter '{name}' is {value!r}, and {reloaded_value!r} after storing and reloading; "
            "give it a default of its declared type, and make its validators idempotent",
        )


def copy_through_json(component: Component) -> Any:
    """Create an unfitted copy from the parameters, serialised as in a model file."""
    parameters = json.loads(component.model_dump_json(warnings=False))
    return type(component)(**parameters)
