"""Installs examples/veins into a temporary directory, and runs its own tests and an evaluation."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "examples/veins"
EVALUATION_SCRIPT = """
import json, sys, multibio
options = {"columns": {"hand": "left"}, "settings": {"guard.guard": "none"}}
print(json.dumps(multibio.evaluate("veins", sys.argv[1], **options).metrics))
"""


def run_python(*arguments):
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module", autouse=True)
def installed_example(tmp_path_factory):
    """Installs the example offline, for subprocesses only."""
    site_directory = tmp_path_factory.mktemp("site")
    offline_options = ["--no-deps", "--no-index", "--no-build-isolation"]
    run_python("-m", "pip", "install", *offline_options, "-t", site_directory, PACKAGE_DIRECTORY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        yield


def test_example_passes_its_own_tests():
    run_python("-m", "pytest", "-p", "no:cacheprovider", PACKAGE_DIRECTORY)


def test_example_meets_eer_limit_on_real_left_hands(data):
    systems = json.loads(run_python("-c", EVALUATION_SCRIPT, data / "veins.csv"))["systems"]
    assert systems["veins"]["eer"] <= 0.02
