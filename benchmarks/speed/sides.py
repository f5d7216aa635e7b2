"""The ways to measure one side of a comparison. Each call of `measure_seconds` runs it once."""

import ctypes
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

LAUNCHER_SOURCE = """
import os, resource, subprocess, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
start = time.perf_counter()
status = subprocess.call(sys.argv[2:], stdout=subprocess.DEVNULL)
print([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024])
sys.exit(status)
"""
"""A small parent for a command, whose peak memory would otherwise start from this process's."""
REJECT_EXIT_STATUS = 1
"""A comparison that ends in a reject has run completely, so its time is valid."""


@dataclass
class Call:
    """A function's CPU time for each of its items, and the memory that it adds at its peak."""

    function: Callable[[], object]
    item_count: int = 1
    clock: ClassVar = "CPU"
    run_count: ClassVar = 5

    def measure_seconds(self) -> float:
        start = time.process_time()
        self.function()
        return (time.process_time() - start) / self.item_count

    def measure_megabytes(self) -> float:
        ctypes.CDLL(None).malloc_trim(0)  # or reused free memory would not raise the peak
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        baseline = _read_peak_megabytes()
        self.function()
        return max(_read_peak_megabytes() - baseline, 0)


class WallTimeCall(Call):
    """For a function that waits for another process."""

    clock: ClassVar = "wall"

    def measure_seconds(self) -> float:
        start = time.perf_counter()
        self.function()
        return (time.perf_counter() - start) / self.item_count


def create_map_call(function: Callable[..., object], *sequences: Collection[object]) -> Call:
    """Return a call that maps `function` over `sequences`, and is timed per element."""
    return Call(lambda: list(map(function, *sequences, strict=True)), len(sequences[0]))


@dataclass
class Command:
    """The wall time and the peak memory of a process. `setup` runs before it, and is not timed."""

    arguments: Sequence[object]
    core_count: int = 2
    setup: Callable[[], object] = lambda: None
    peak_megabytes: list[float] = field(default_factory=list)
    clock: ClassVar = "wall"
    run_count: ClassVar = 3

    def measure_seconds(self) -> float:
        self.setup()
        launcher = [sys.executable, "-Sc", LAUNCHER_SOURCE, self.core_count]
        seconds, megabytes = json.loads(_run_process([*launcher, *self.arguments]))
        self.peak_megabytes.append(megabytes)
        return seconds

    def measure_megabytes(self) -> float:
        return max(self.peak_megabytes[1:])  # the warm-up run may have compiled kernels


@dataclass
class Script:
    """A peer that needs its own interpreter, where it times itself and prints the seconds."""

    arguments: Sequence[object]

    def measure_seconds(self) -> float:
        return float(_run_process(self.arguments))

    def measure_megabytes(self) -> None:
        return None


def _read_peak_megabytes() -> float:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


def _run_process(arguments: Sequence[object]) -> str:
    """Return its standard output."""
    # The warm-up run must be able to cache its bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    process = subprocess.run(
        list(map(str, arguments)), env=environment, capture_output=True, text=True
    )
    if process.returncode not in (0, REJECT_EXIT_STATUS) or "Traceback" in process.stderr:
        raise RuntimeError(f"exit status {process.returncode}: {process.stderr.strip()}")
    return process.stdout
