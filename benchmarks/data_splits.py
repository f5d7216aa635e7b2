"""The training and test rows of the manifests in docs/results.md."""

from pathlib import Path

import polars as pl

from multibio import Manifest

FOLD_COUNT = 4


def read_split(data_directory: Path, name: str, split: str = "train") -> pl.DataFrame:
    """Read one split of the data set `name`. Its name prefixes `subject`, and is the `source`."""
    table = Manifest.read(data_directory / f"{name}.csv").table.filter(split=split)
    return table.with_columns(subject=name + pl.col("subject"), source=pl.lit(name))


def split_rows(
    table: pl.DataFrame, cross_validate: bool
) -> list[tuple[pl.DataFrame, pl.DataFrame]]:
    """Return pairs of training and test rows: the manifest's, or folds of its training subjects."""
    training_rows = table.filter(split="train")
    if not cross_validate:
        return [(training_rows, table.filter(split="test"))]
    subject_fold = pl.col("subject").rank("dense") % FOLD_COUNT
    return [
        (training_rows.filter(subject_fold != fold), training_rows.filter(subject_fold == fold))
        for fold in range(FOLD_COUNT)
    ]
