import pytest

from command_line import run_command
from speedups import memoize_components


@pytest.fixture(scope="module", autouse=True)
def memoized_components():
    with memoize_components():
        yield


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Runs a command in `tmp_path`, asserts its exit status, and returns its `out` and `err`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        actual_status = run_command(*arguments)
        output = capsys.readouterr()
        assert actual_status == status, output.out + output.err
        return output

    return run
