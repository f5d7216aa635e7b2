import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux and glibc")


def run_speed_benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks.speed", "--quick", *arguments]
    return subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)


def test_reports_time_ratio_to_peer():
    (result,) = json.loads(run_speed_benchmark("lbp-extract", "--json"))["jobs"]
    assert result["ratio"] == result["theirs"]["seconds"] / result["ours"]["seconds"] > 0
    assert result["met"] == (result["ratio"] >= result["target"])


def test_skips_job_without_data_and_names_the_file(monkeypatch):
    monkeypatch.delenv("MULTIBIO_DATA", raising=False)
    _header, _separator, row = run_speed_benchmark("evaluate", "--markdown").splitlines()
    assert "| skipped: needs yaleb.csv in MULTIBIO_DATA |" in row
