"""The registry of jobs, and the measurement of one."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .sides import Call, Command, Script

type Sides = tuple[Call | Command] | tuple[Call | Command, Call | Command | Script]
"""Our side of a comparison, and the peer's if there is one."""
type Result = dict[str, Any]
"""One job's object in the output of `--json`."""

SIDE_KEYS = ("ours", "theirs")


class MissingRequirementError(Exception):
    """This machine lacks the data, the peer or the hardware that a job needs."""


@dataclass
class Job:
    name: str
    title: str
    prepare: Callable[[], Sides]
    peer: str | None = None
    target: float | None = None
    """The minimum ratio of the peer's time to ours."""
    memory_target: float | None = None
    """The maximum ratio of our peak memory to the peer's."""
    is_slow: bool = False

    def run(self, is_quick: bool) -> Result:
        result: Result = {
            "name": self.name,
            "job": self.title,
            "peer": self.peer,
            "target": self.target,
            "memory_target": self.memory_target,
        }
        try:
            return result | self._measure_sides(self.prepare(), is_quick)
        except MissingRequirementError as error:
            return result | {"skipped": str(error)}
        except ModuleNotFoundError as error:
            return result | {"skipped": f"{error.name} is not installed"}
        except Exception as error:  # the other jobs must still run
            traceback.print_exc()
            return result | {"failed": type(error).__name__}

    def _measure_sides(self, sides: Sides, is_quick: bool) -> Result:
        """Return the best time and the peak memory of each side, after a warm-up run."""
        for side in sides:
            side.measure_seconds()
        run_count = 1 if is_quick else sides[0].run_count
        # The sides alternate, so that a change in the machine's load affects both.
        durations = [[side.measure_seconds() for side in sides] for _ in range(run_count)]
        result: Result = {"clock": sides[0].clock}
        for index, side in enumerate(sides):
            result[SIDE_KEYS[index]] = {
                "seconds": min(run[index] for run in durations),
                "megabytes": side.measure_megabytes(),
            }
        if self.peer:
            result["ratio"] = result["theirs"]["seconds"] / result["ours"]["seconds"]
        if self.target:
            result["met"] = result["ratio"] >= self.target and self._is_memory_target_met(result)
        return result

    def _is_memory_target_met(self, result: Result) -> bool:
        if self.memory_target is None:
            return True
        return result["ours"]["megabytes"] <= self.memory_target * result["theirs"]["megabytes"]


JOBS: list[Job] = []


def register_job(name: str, title: str, *arguments: object, **fields: Any) -> Callable[[Any], Any]:
    """Register a function that prepares a job's sides from `arguments`. `fields` are `Job`'s."""
    index = len(JOBS)  # stacked decorators are applied last to first, but keep their written order

    def register(prepare: Callable[..., Sides]) -> Callable[..., Sides]:
        JOBS.insert(index, Job(name, title, partial(prepare, *arguments), **fields))
        return prepare

    return register
