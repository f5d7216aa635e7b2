"""The gate that asks for a sample again if a quality measure is outside its limits."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from multibio import Component, Failure, Gate, Quality, Reason, Sample


class QualityLimits(Gate):
    """Limits on the named measures of a quality node. A sample outside one is to be retaken."""

    mandatory: ClassVar[bool] = False

    min: dict[str, float] = {}  # noqa: RUF012 (pydantic copies it)
    """The lowest value of each of these measures."""
    max: dict[str, float] = {}  # noqa: RUF012
    """The highest value of each of these measures."""
    applies_to: Literal["all", "enrolment"] = "all"
    """With `enrolment`, samples that are only verified or identified have no limits."""

    @model_validator(mode="after")
    def require_limit(self) -> Self:
        if not self.min and not self.max:
            raise ValueError("give a limit in `min` or `max`")
        return self

    @property
    def enrolment_only(self) -> bool:
        return self.applies_to == "enrolment"

    def validate_sources(self, sources: Sequence[Component | None]) -> str | None:
        (source,) = sources
        if not isinstance(source, Quality) or not source.measures:
            return "'limits' takes a quality node whose component names its `measures`"
        for name in (*self.min, *self.max):
            if name not in source.measures:
                return f"no measure is named '{name}'; choose from {', '.join(source.measures)}"
        return None

    def veto(self, image: Sample) -> None:
        values = dict(zip(image.notes["measures"], image.data.tolist(), strict=True))
        for name, limit in self.min.items():
            if not values[name] >= limit:
                raise _create_failure(name, values[name], "below", limit)
        for name, limit in self.max.items():
            if not values[name] <= limit:
                raise _create_failure(name, values[name], "above", limit)


def _create_failure(measure: str, value: float, direction: str, limit: float) -> Failure:
    detail = f"{measure} is {value:.3g}, {direction} the limit of {limit:g}"
    return Failure(Reason.LOW_QUALITY, detail, measure=measure, value=value, limit=limit)
