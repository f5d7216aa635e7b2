"""Follows every step of docs/tutorial.md, with a smaller face demo and a temporary install."""

import importlib
import json
import os
import re
import shlex
import site
import subprocess
import sys
from pathlib import Path

import pytest

from command_line import run_command
from speedups import memoize_components, shrink_demos, skip_figure_encoding

ROOT = Path(__file__).parents[1]
CODE_BLOCK_PATTERN = re.compile(
    r"(?:^`(?P<file>\S+)`:\n\n)?^```(?P<language>\w+)\n(?P<code>.*?)^```$", re.MULTILINE | re.DOTALL
)


@pytest.fixture
def site_directory(tmp_path, monkeypatch):
    """The directory that pip installs into, offline, and that subprocesses import from."""
    directory = tmp_path / "site"
    directory.mkdir()
    # An editable install is a .pth file, which PYTHONPATH alone would not process.
    (directory / "sitecustomize.py").write_text(f"import site; site.addsitedir({str(directory)!r})")
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
    monkeypatch.setenv("PIP_TARGET", str(directory))
    monkeypatch.setenv("PIP_NO_DEPS", "1")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # pip inverts this variable
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield directory
    unload_plugin()


def unload_plugin():
    """Make the next command import the plugin's current files, as a new process would."""
    importlib.invalidate_caches()
    for name in list(sys.modules):
        if name.partition(".")[0] == "multibio_keystroke":
            del sys.modules[name]


def run_shell_line(line, site_directory):
    program, *arguments = shlex.split(line)
    if program == "cd":
        os.chdir(*arguments)
    elif program == "multibio":
        site.addsitedir(site_directory)
        unload_plugin()
        assert run_command(*arguments) == 0, line
    else:
        subprocess.run([sys.executable, "-m", program, *arguments], check=True)


def read_sources(package):
    paths = [*package.glob("*.*"), *package.glob("tests/*.py"), *package.glob("src/*/*.*")]
    return {path.relative_to(package): path.read_text() for path in paths if path.is_file()}


@skip_figure_encoding()
def test_tutorial_runs_and_produces_example_package(site_directory, tmp_path, monkeypatch, capsys):
    working_directory = tmp_path / "empty"
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    code_blocks = CODE_BLOCK_PATTERN.findall((ROOT / "docs/tutorial.md").read_text())
    with memoize_components(), shrink_demos(subject_count=16, samples_per_subject=4):
        for file, language, code in code_blocks:
            if file:
                Path(file).write_text(code)
            elif language == "sh":
                for line in code.splitlines():
                    run_shell_line(line, site_directory)

    package = working_directory / "keystroke"
    assert read_sources(package) == read_sources(ROOT / "examples/keystroke")
    systems = json.loads((package / "multibio-demo/metrics.json").read_text())["systems"]
    assert systems["face-and-keystroke"]["eer"] < systems["keystroke"]["eer"] < 0.2
    output = capsys.readouterr().out
    assert "on demo 'keystroke', through graph 'keystroke'" in output
    assert "14 passed, 0 failed" in output
