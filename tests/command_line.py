"""Runs the `multibio` command in the test's own process."""

import pytest

from multibio_cli.main import run


def run_command(*arguments):
    """Run `multibio` with `arguments`, and return its exit status."""
    with pytest.raises(SystemExit) as exit_info:
        run([str(argument) for argument in arguments])
    return exit_info.value.code
