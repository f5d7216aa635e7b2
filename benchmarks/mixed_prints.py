"""`fingerprint-iso` with our extraction on one side, and another vendor's records on the other.

    python benchmarks/mixed_prints.py IMAGES RECORDS

The two manifests list the same prints in the same order. Of each finger, every other print is a
reference, as an image, and the rest are probes, as records.
"""

import argparse
from pathlib import Path

import polars as pl

import multibio


def read_rows(manifest_path: Path, is_selected: pl.Expr, role: str) -> pl.DataFrame:
    manifest = multibio.Manifest.read(manifest_path)
    paths = f"{manifest.root}/" + pl.col("fingerprint")
    return manifest.table.filter(is_selected).with_columns(fingerprint=paths, role=pl.lit(role))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("records", type=Path)
    arguments = parser.parse_args()

    is_reference = pl.int_range(pl.len()).over("subject") % 2 == 1
    references = read_rows(arguments.images, is_reference, "reference")
    probes = read_rows(arguments.records, ~is_reference, "probe")
    table = pl.concat([references, probes], how="diagonal")
    print(multibio.evaluate("fingerprint-iso", table, by="group"))


if __name__ == "__main__":
    main()
