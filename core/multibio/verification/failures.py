"""Reporting the failures of the captures in one verification."""

from collections.abc import Mapping, Sequence
from typing import Any

from multibio.contracts.errors import InputError, Reason
from multibio.decision.policy import Policy
from multibio.engine.comparisons import Comparisons
from multibio.engine.extraction import SampleFailure

type FailureJson = dict[str, Any]

SIDE_NAMES = ("reference", "probe")


def raise_if_unreadable(failures: Sequence[SampleFailure]) -> None:
    """An unreadable file is bad input, and not missing evidence."""
    for failure in failures:
        if failure.reason == Reason.UNREADABLE:
            raise InputError(failure.detail)


def list_failures(source: Comparisons, policy: Policy, trial: int, side: int) -> list[FailureJson]:
    """Return the absent inputs, failed steps and vetoes of one side of a trial."""
    failures = []
    for channel in policy.channels:
        row = int(source.get_pairs(channel.nodes[0])[trial, side])
        failures += source.sides[side].list_failures(channel.deciding_nodes, row)
    raise_if_unreadable(failures)
    return [failure.to_json() for failure in dict.fromkeys(failures)]


def format_failure(failure: Mapping[str, str]) -> str:
    return "The {side}, at {step}: {reason}: {detail}".format_map({"side": "capture", **failure})
