"""The training manifest of the ready-made face models.

Trials are formed within a `group`, and the thresholds hold within each `source`. The sources are
data sets, groups of look-alikes, and copies of LFW and Yale B images that share a camera fault.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import polars as pl
from data_splits import read_split
from degradations import FAULTS, Fault, draw_bad_exposure, draw_defocus, draw_fixed_pattern
from sklearn.cluster import KMeans

import multibio
from multibio import Array

FACE_DATA_SETS = ("lfw", "cfp", "orl", "yaleb", "london")
GROUP_COUNTS = {"lfw": 8, "cfp": 8, "orl": 1, "yaleb": 1}
MAX_SAMPLES_PER_SUBJECT = 16
"""With `GROUP_COUNTS`, it gives the data sets similar numbers of impostor trials."""
NEIGHBOURHOOD_COUNT = 12
DLIB_EMBEDDING_LENGTH = 128
GROUPS_PER_FAULT = 6
SUBJECTS_PER_DEGRADED_GROUP = 18
SAMPLES_PER_DEGRADED_SUBJECT = 2
CROP_FAULTS = (draw_fixed_pattern, draw_fixed_pattern, draw_defocus, draw_bad_exposure)
COLUMNS = ("subject", "source", "group", "visible")


def subsample_per_subject(table: pl.DataFrame, max_count: int, seed: int = 0) -> pl.DataFrame:
    return table.filter(pl.int_range(pl.len()).shuffle(seed).over("subject") < max_count)


def list_data_set(data_directory: Path, name: str) -> pl.DataFrame:
    """London's groups are those of self-reported sex and ethnicity, and the others' arbitrary."""
    table = subsample_per_subject(read_split(data_directory, name), MAX_SAMPLES_PER_SUBJECT)
    if name == "london":
        group = pl.col("gender") + " " + pl.col("ethnicity")
    else:
        group = (pl.col("subject").rank("dense") % GROUP_COUNTS[name]).cast(pl.String)
    return table.with_columns(group=name + group).select(COLUMNS)


def embed_with_dlib(paths: list[Path]) -> Array:
    """Return a row for each path, which is NaN if no face is found."""
    _input_node, *nodes = multibio.Registry().graph("face-dlib").output.walk()
    embeddings = np.full((len(paths), DLIB_EMBEDDING_LENGTH), np.nan)
    for index, path in enumerate(paths):
        with suppress(multibio.Failure):
            output = multibio.Sample(multibio.read_image(path))
            for node in nodes:
                output = node.component.run(output)
            embeddings[index] = output
    return embeddings


def list_neighbourhoods(data_directory: Path, split: str = "train") -> pl.DataFrame:
    """Group look-alikes without labels, as k-means clusters of dlib's embeddings.

    The clusters follow sex, age and ethnicity. SFace has no part in them, so its scores within one
    have no selection bias.
    """
    table = read_split(data_directory, "lfw-singles", split)
    embeddings = embed_with_dlib([data_directory / path for path in table["visible"]])
    has_face = ~np.isnan(embeddings[:, 0])
    k_means = KMeans(NEIGHBOURHOOD_COUNT, n_init=10, random_state=0)
    labels = k_means.fit_predict(embeddings[has_face])
    names = pl.Series([f"neighbourhood {label}" for label in labels])
    return table.filter(has_face).with_columns(source=names, group=names).select(COLUMNS)


def write_degraded_group(
    table: pl.DataFrame,
    draw_fault: Callable[[np.random.Generator], Fault],
    seed: int,
    data_directory: Path,
    output_directory: Path,
) -> pl.DataFrame:
    """Copy a few subjects' images, all with one fault. An odd `seed` gives grey copies."""
    rng = np.random.default_rng(seed)
    apply_fault = draw_fault(rng)
    subjects = rng.permutation(table["subject"].unique().sort())[:SUBJECTS_PER_DEGRADED_GROUP]
    table = table.filter(pl.col("subject").is_in(subjects.tolist()))
    table = subsample_per_subject(table, SAMPLES_PER_DEGRADED_SUBJECT, seed)
    conversion = cv2.COLOR_RGB2GRAY if seed % 2 else cv2.COLOR_RGB2BGR
    output_paths = [str(output_directory / f"{seed}-{index}.png") for index in range(len(table))]
    for input_path, output_path in zip(table["visible"], output_paths, strict=True):
        pixels = apply_fault(cv2.imread(str(data_directory / input_path), cv2.IMREAD_COLOR_RGB))
        cv2.imwrite(output_path, cv2.cvtColor(pixels, conversion))
    return table.with_columns(
        source=pl.lit(draw_fault.__name__.removeprefix("draw_")),
        group=pl.lit(f"degraded {seed}"),
        visible=pl.Series(output_paths),
    ).select(COLUMNS)


def write_degraded_groups(data_directory: Path, output_directory: Path) -> pl.DataFrame:
    photographs = read_split(data_directory, "lfw")
    crops = read_split(data_directory, "yaleb")
    groups = [(photographs, draw_fault) for draw_fault in FAULTS for _ in range(GROUPS_PER_FAULT)]
    groups += [(crops, draw_fault) for draw_fault in CROP_FAULTS]
    return pl.concat(
        write_degraded_group(table, draw_fault, seed, data_directory, output_directory)
        for seed, (table, draw_fault) in enumerate(groups)
    )


def list_faces(data_directory: Path, work_directory: Path) -> pl.DataFrame:
    """Return the whole manifest. `work_directory` caches it, with the degraded copies."""
    manifest_path = work_directory / "faces.parquet"
    if not manifest_path.exists():
        tables = [list_data_set(data_directory, name) for name in FACE_DATA_SETS]
        tables.append(list_neighbourhoods(data_directory))
        tables.append(write_degraded_groups(data_directory, work_directory))
        pl.concat(tables).write_parquet(manifest_path)
    return pl.read_parquet(manifest_path)
