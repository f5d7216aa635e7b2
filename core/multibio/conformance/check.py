"""One conformance check, as a callable test case."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """One conformance check, which runs when it is called.

    The call raises `PluginError` if the check fails, and `unittest.SkipTest` if it does not apply.

    Attributes:
        subject: What is checked, such as "matcher lbp".
        name: The check's name, such as "determinism".
        work: The function that performs the check.
    """

    subject: str
    name: str
    work: Callable[[], str | None]

    def __call__(self) -> str | None:
        """Run the check, and return the origin of its example inputs, if it used any."""
        return self.work()

    def __str__(self) -> str:
        return f"{self.subject}: {self.name}"
