"""Errors, which stop a run, and per-sample failures, which are recorded as data."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import StrEnum
from math import isfinite
from numbers import Integral, Real


class MultibioError(Exception):
    """An error that the user can correct. The message names its location and its cause."""


class InputError(MultibioError):
    """A file or an argument that cannot be used."""


class NotEnrolled(InputError):  # noqa: N818 (a public name)
    """A subject who is not enrolled, or a search of an empty gallery."""


class GraphError(MultibioError):
    """An invalid registry entry."""


class PluginError(MultibioError):
    """A plugin that does not load, or a component that breaks its contract."""


class TrainingError(MultibioError):
    """Insufficient training data, or a component used before it is fitted."""


class Reason(StrEnum):
    """Why a sample gave no template, or was not enrolled."""

    MISSING = "missing"
    UNREADABLE = "unreadable"
    NO_SIGNAL = "no-signal"
    NOT_FOUND = "not-found"
    NOT_ALIGNED = "not-aligned"
    LOW_QUALITY = "low-quality"
    VETOED = "vetoed"
    CLASH = "clash"


class Failure(MultibioError):  # noqa: N818 (a public name)
    """Raised by a component for one sample. The run continues without that sample's scores.

    Keyword arguments, such as a `measure` with its `value` and `limit`, are reported with it.
    """

    def __init__(self, reason: Reason, detail: str, **values: str | float | None) -> None:
        super().__init__(reason, detail)
        self.values = {name: _convert_to_json(value) for name, value in values.items()}
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


def _convert_to_json(value: str | float | None) -> str | float | None:
    """JSON has no NaN or infinity, and its encoder takes no NumPy scalar."""
    if isinstance(value, Integral):
        return value if isinstance(value, int) else int(value)
    if isinstance(value, Real):
        return float(value) if isfinite(value) else None
    return value


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return the hint for an unknown `name`: the closest valid name, or else a list of all."""
    names = sorted(set(valid_names))
    for spelling in (name, name.lower()):
        if matches := get_close_matches(spelling, names, n=1):
            return f"did you mean '{matches[0]}'?"
    return f"choose from {', '.join(names)}" if names else "there are none"
