"""Validation of the arguments of public functions against their type annotations."""

import inspect
import reprlib
from annotationlib import Format
from collections import abc
from functools import wraps
from itertools import islice
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

from multibio.contracts.errors import InputError

type FilePath = str | PathLike[str]
type Names = str | abc.Iterable[str]
"""A list of names, or one comma-separated string."""

MAX_VALIDATED_ITEMS = 100
"""Only the first items of a collection are validated."""
NUMERIC_BASE_CLASSES: dict[type, type] = {int: Integral, float: Real}
"""These also match NumPy's scalar types."""
TYPE_DESCRIPTIONS = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    bytes: "bytes",
    NoneType: "None",
    Path: "a path",
    PathLike: "a path",
    abc.Callable: "a function",
    "ndarray": "an array",
    "Frame": "a polars or pandas frame",
    "Image": "a PIL image",
    "IOBase": "an open binary file",
}
"""By type or, for a type that is slow to import, by its name."""


def validate_arguments[**P, R](function: abc.Callable[P, R]) -> abc.Callable[P, R]:
    """Decorate `function` to raise `InputError` for an argument of the wrong type."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    function_name = function.__qualname__.removesuffix(".__init__")

    @wraps(function)
    def call_validated(*args: P.args, **kwargs: P.kwargs) -> R:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            parameter = signature.parameters[name]
            annotation = parameter.annotation
            if annotation is parameter.empty:
                continue
            items = value if parameter.kind == parameter.VAR_POSITIONAL else [value]
            if not all(_has_type(item, annotation) for item in items):
                raise InputError(
                    f"{function_name}: `{name}` must be {_describe_type(annotation)}; it is "
                    f"{type(value).__name__} {reprlib.repr(value)}"
                )
        return function(*args, **kwargs)

    return call_validated


def parse_names(names: Names) -> list[str]:
    """Return the distinct names of a list or a comma-separated string, in order."""
    if isinstance(names, str):
        names = names.split(",")
    return list(dict.fromkeys(name.strip() for name in names if name.strip()))


def _unpack_annotation(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return its origin and its type arguments, with aliases resolved."""
    origin = get_origin(annotation) or annotation
    if isinstance(origin, TypeAliasType):
        return _unpack_annotation(origin.__value__)
    return origin, get_args(annotation)


def _has_type(value: Any, annotation: Any) -> bool:
    origin, arguments = _unpack_annotation(annotation)
    if origin is Union:
        return any(_has_type(value, member) for member in arguments)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin is Any or not isinstance(origin, type):
        return True
    if origin is abc.Mapping and isinstance(value, origin):
        key_type, value_type = arguments
        return _has_item_type(value, key_type) and _has_item_type(value.values(), value_type)
    if origin in (abc.Iterable, abc.Sequence):
        return _has_item_type(value, arguments[0])
    return isinstance(value, NUMERIC_BASE_CLASSES.get(origin, origin))


def _has_item_type(value: Any, item_type: Any) -> bool:
    if not isinstance(value, abc.Iterable) or isinstance(value, str | bytes):
        return False
    if not isinstance(value, abc.Collection):  # validating an iterator would consume it
        return True
    return all(_has_type(item, item_type) for item in islice(value, MAX_VALIDATED_ITEMS))


def _list_alternatives(annotation: Any) -> list[str]:
    origin, arguments = _unpack_annotation(annotation)
    if origin is Union:
        return [text for member in arguments for text in _list_alternatives(member)]
    if origin is Literal:
        return [repr(value) for value in arguments]
    return [_describe_type(annotation)]


def _describe_type(annotation: Any) -> str:
    origin, arguments = _unpack_annotation(annotation)
    if origin in (Union, Literal):
        *others, last = dict.fromkeys(_list_alternatives(annotation))
        return f"{', '.join(others)} or {last}" if others else last
    if origin in (abc.Mapping, abc.Iterable, abc.Sequence):
        container = "a dict by name" if origin is abc.Mapping else "a list"
        item_type = arguments[-1]
        return container if item_type is Any else f"{container} (each {_describe_type(item_type)})"
    name = getattr(origin, "__name__", "")
    return TYPE_DESCRIPTIONS.get(origin) or TYPE_DESCRIPTIONS.get(name) or f"a multibio.{name}"
