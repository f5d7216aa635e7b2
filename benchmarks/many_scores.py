"""The time and the peak memory of `metrics` and `fuse` on millions of synthetic trials.

    python -m benchmarks.many_scores DIRECTORY

Each file has the columns that `evaluate` writes, for 1,000 references. They take 2 GB of DIRECTORY.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from multibio.datasets.tables import write_tables

from .markdown_table import print_header, print_row
from .speed.inputs import MULTIBIO
from .speed.sides import Command

SUBJECT_COUNT = 1000
"""So a block of all pairs has one million trials."""
JOBS = [("metrics", 13, "a"), ("metrics", 130, "a"), ("fuse", 3, "ab"), ("fuse", 30, "ab")]
"""A command, its number of blocks, and a letter for each source."""


def generate_blocks(block_count: int, sources: str) -> Iterator[pl.DataFrame]:
    rng = np.random.default_rng(0)
    subjects = pl.Series([f"s{index:04}" for index in range(SUBJECT_COUNT)])
    references, probes = np.indices((SUBJECT_COUNT, SUBJECT_COUNT)).reshape(2, -1)
    is_genuine = references == probes
    for block_index in range(block_count):
        yield pl.DataFrame(
            {
                "reference": ("faces/" + subjects + "/reference.png")[references],
                "probe": ("faces/" + subjects + f"/{block_index}.png")[probes],
                "reference_subject": subjects[references],
                "probe_subject": subjects[probes],
                "genuine": is_genuine.astype(np.int8),
                **{name: rng.normal(size=len(probes)) + 3 * is_genuine for name in sources},
            }
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory

    print_header("Command", "Trials", "Time", "Peak memory")
    for name, block_count, sources in JOBS:
        path = directory / f"{block_count}-{sources}.parquet"
        if not path.exists():
            write_tables(path, partial(generate_blocks, block_count, sources))
        command = Command([MULTIBIO, name, path, "--out", directory / name])
        seconds = command.measure_seconds()
        gigabytes = command.peak_megabytes[0] / 1024
        print_row(f"`{name}`", f"{block_count} million", f"{seconds:.0f} s", f"{gigabytes:.1f} GB")


if __name__ == "__main__":
    main()
