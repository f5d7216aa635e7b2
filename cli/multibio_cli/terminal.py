"""Terminal output: results on standard output, progress on standard error, and the exit status."""

import errno
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Final

from multibio import InputError, format_table, printable

type ProgressCallback = Callable[[str, int, int], None]
"""Called with a stage's label, its completed part count and its total part count."""

CLOSED_PIPE_ERRNOS = (errno.EPIPE, errno.EINVAL)
"""Windows reports a closed pipe as EINVAL."""


class ExitStatus:
    """The exit statuses of every command."""

    SUCCESS: Final = 0
    REJECT: Final = 1
    CHECK_FAILED: Final = 1
    BAD_INPUT: Final = 2
    NO_DECISION: Final = 3


EXIT_STATUS_BY_DECISION = {
    "accept": ExitStatus.SUCCESS,
    "reject": ExitStatus.REJECT,
    "none": ExitStatus.NO_DECISION,
}


def print_text(text: str) -> None:
    """Print `text` with its control characters escaped."""
    _write_stdout(printable(text))


def print_json(value: Any) -> None:
    _write_stdout(json.dumps(value, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    _write_stdout(format_table(rows, indent))


def _write_stdout(text: str) -> None:
    """A closed pipe is ignored: it must not change the exit status, which may be a decision."""
    try:
        print(text, flush=True)
    except OSError as error:
        # Otherwise the interpreter's final flush fails again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno not in CLOSED_PIPE_ERRNOS:
            raise InputError(
                f"standard output cannot be written: {error.strerror}. Changes that the command "
                "has stored, such as an enrolment, are not rolled back"
            ) from error


def show_progress() -> AbstractContextManager[ProgressCallback]:
    """Show a progress bar if standard error is a terminal, and otherwise one line per stage."""
    return _show_progress_bar() if sys.stderr.isatty() else _show_progress_lines()


@contextmanager
def _show_progress_lines() -> Iterator[ProgressCallback]:
    printed_labels = set()

    def print_label(label: str, completed_count: int, total_count: int) -> None:
        if label not in printed_labels:
            printed_labels.add(label)
            print(printable(label), file=sys.stderr)

    yield print_label


@contextmanager
def _show_progress_bar() -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = SpinnerColumn(), TextColumn("{task.description:42}", markup=False), BarColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)

        def update_bar(label: str, completed_count: int, total_count: int) -> None:
            # The extra part keeps the task unfinished, so that its spinner runs between stages.
            bar.update(
                task, description=printable(label), completed=completed_count, total=total_count + 1
            )

        yield update_bar
