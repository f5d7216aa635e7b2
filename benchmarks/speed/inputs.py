"""The inputs of the jobs: real data, peers' environments, and cached synthetic files."""

import os
import shutil
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import multibio
from multibio import Array, Failure, Gallery, Model, Sample, write_image
from multibio.toolkit.images import warp
from multibio_face.visible import VisibleFace
from multibio_synthetic.dataset import generate
from multibio_synthetic.faces import generate_face, render_face

from .jobs import MissingRequirementError

PEER_SCRIPT_DIRECTORY = Path(__file__).parent / "peers"
CACHE_DIRECTORY = Path(__file__).parents[2] / ".bench"
OUTPUT_DIRECTORY = CACHE_DIRECTORY / "out"
MULTIBIO = Path(sys.executable).with_name("multibio")
BSSR1_SUBJECT_COUNT = 517
"""All pairs of so many subjects are 267,289 trials."""
CROPS_PER_SUBJECT = 10


def find_data(name: str) -> Path:
    data_directory = os.environ.get("MULTIBIO_DATA")
    if not data_directory or not Path(data_directory, name).exists():
        raise MissingRequirementError(f"needs {name} in MULTIBIO_DATA")
    return Path(data_directory, name)


def find_peer_program(environment: str, program: str) -> Path:
    environment_directory = Path(sys.prefix, "peers", environment)
    if not (environment_directory / "installed").exists():
        raise MissingRequirementError(f"{environment} is not installed")
    return environment_directory / "bin" / program


def require_weights() -> None:
    if not os.environ.get("MULTIBIO_WEIGHTS"):
        raise MissingRequirementError("needs MULTIBIO_WEIGHTS")


def ensure_cached_directory(name: str, write_files: Callable[[Path], object]) -> Path:
    """Return a directory that `write_files` fills, unless an earlier run has completed it."""
    directory = CACHE_DIRECTORY / name
    if not directory.exists():
        staging_directory = CACHE_DIRECTORY / f"{name}.unfinished"
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(parents=True)
        write_files(staging_directory)
        staging_directory.rename(directory)
    return directory


def prepare_output_path(name: str) -> Path:
    """Return a path in `OUTPUT_DIRECTORY`, and delete any file that is there."""
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    path = OUTPUT_DIRECTORY / name
    path.unlink(missing_ok=True)
    return path


def list_all_pairs(count: int) -> Array:
    return np.indices((count, count)).reshape(2, -1).T.copy()


def list_paths(manifest_path: Path, column: str) -> list[Path]:
    return [manifest_path.parent / cell for cell in pl.read_csv(manifest_path)[column]]


def ensure_score_files(subject_count: int) -> Path:
    """Return a directory with two synthetic matchers' scores of all pairs, in bob's four columns.

    The matchers `a` and `b` have a file each in `all`, which is split into `train` and `test`.
    """

    def write_scores(directory: Path) -> None:
        rng = np.random.default_rng(0)
        claimed, real = list_all_pairs(subject_count).T
        is_training = np.maximum(claimed, real) < subject_count // 2
        for matcher in "ab":
            scores = (rng.normal(size=len(real)) + 3 * (claimed == real)).round(6)
            table = pl.DataFrame({"claimed": claimed, "real": real, "probe": real, "score": scores})
            splits = {
                "all": table,
                "train": table.filter(is_training),
                "test": table.filter(~is_training),
            }
            for split, trials in splits.items():
                (directory / split).mkdir(exist_ok=True)
                trials.write_csv(directory / split / matcher, separator=" ", include_header=False)

    return ensure_cached_directory(f"scores-{subject_count}", write_scores)


def ensure_face_manifest() -> Path:
    """Return a manifest of 175 synthetic pairs of visible and thermal frames."""
    return next(ensure_cached_directory("faces", generate).glob("*.csv"))


def ensure_crop_manifest(crop_count: int) -> Path:
    """Return a manifest of cropped synthetic faces. A subject's crops differ by small shifts."""

    def write_crops(directory: Path) -> None:
        rng = np.random.default_rng(1)
        rows: list[dict[str, Any]] = []
        while len(rows) < crop_count:
            frame, _ = render_face(generate_face(rng), rng, light=0, glasses=False)
            try:
                face = 255 * VisibleFace().process(Sample(frame)).data
            except Failure:
                continue
            subject = len(rows) // CROPS_PER_SUBJECT
            for shift in rng.uniform(-2, 2, (CROPS_PER_SUBJECT, 2)):
                file_name = f"{len(rows)}.png"
                shifted_face = warp(face, np.column_stack([np.eye(2), shift]), face.shape)
                write_image(directory / file_name, shifted_face.astype(np.uint8))
                rows.append({"subject": subject, "visible": file_name})
        pl.DataFrame(rows).write_csv(directory / "crops.csv")

    return ensure_cached_directory(f"crops-{crop_count}", write_crops) / "crops.csv"


@cache
def train_model(graph: str) -> Path:
    """Train on synthetic faces once per run, so that the model is never older than the code."""
    path = CACHE_DIRECTORY / f"{graph}.model"
    multibio.train(graph, ensure_face_manifest()).save(path)
    return path


def ensure_gallery(crop_count: int) -> Gallery:
    """Return a gallery of crops under the `lbp` model. It is cached until that model changes."""
    model_path = train_model("lbp")

    def enroll_crops(directory: Path) -> None:
        gallery = Gallery(directory / "gallery", Model.load(model_path))
        gallery.enroll_all(ensure_crop_manifest(crop_count), force=True)

    model = Model.load(model_path, workers=1)
    cache_name = f"gallery-{crop_count}-{model.extraction[:12]}"
    return Gallery(ensure_cached_directory(cache_name, enroll_crops) / "gallery", model)
