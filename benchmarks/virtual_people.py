"""Compose a chimeric manifest: each virtual person is one subject from each of several manifests.

    python benchmarks/virtual_people.py orl.csv fvc.csv iitd.csv --out people.csv [--missing 0.1]

Subjects stay in their splits, no image is used twice, and a person has as many captures as their
subject with the fewest. Groups, such as sensors, are ignored.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from multibio import Manifest

JOIN_KEYS = ["split", "person", "sample"]


def read_numbered_files(manifest_path: Path) -> pl.DataFrame:
    """Return the absolute paths in a manifest, with the columns `JOIN_KEYS`."""
    manifest = Manifest.read(manifest_path)
    root = f"{manifest.root.resolve()}/"
    return manifest.table.select(
        "split",
        *(pl.lit(root).add(pl.col(name)).alias(name) for name in manifest.file_columns),
        person=pl.col("subject").rank("dense").over("split"),
        sample=pl.int_range(pl.len()).over("subject"),
    )


def compose_chimeric_table(manifest_paths: list[Path], missing_fraction: float) -> pl.DataFrame:
    table = pl.concat(map(read_numbered_files, manifest_paths), how="align_inner").sort(JOIN_KEYS)
    modalities = [name for name in table.columns if name not in JOIN_KEYS]
    is_missing = np.random.default_rng(0).random((len(modalities), len(table))) < missing_fraction
    is_missing &= ~is_missing.all(axis=0)  # every capture keeps at least one file
    file_columns = [
        table[name].set(pl.Series(missing_mask), "")
        for name, missing_mask in zip(modalities, is_missing, strict=True)
    ]
    subject = pl.format("chimeric-{}-{}", "split", "person").alias("subject")
    return table.select(subject, "split", *file_columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--missing", type=float, default=0, help="the fraction of files to omit")
    arguments = parser.parse_args()
    table = compose_chimeric_table(arguments.manifests, arguments.missing)
    Manifest(table, Path(), "").write(arguments.out)


if __name__ == "__main__":
    main()
