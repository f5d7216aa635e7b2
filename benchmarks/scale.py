"""Paper B's largest experiment on synthetic faces: 116,000 images of 1,194 subjects.

    python benchmarks/scale.py DIRECTORY [--shares 0.1 1]

Five images of each subject train, one is the reference, and the rest are probes: 1.3e8 trials. A
share keeps all subjects, and that fraction of the probes. DIRECTORY needs about 4 GB. Memory is the
peak of the command, read from Linux's /proc.
"""

import argparse
import json
import mmap
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import polars as pl
from markdown_table import print_header, print_row

from multibio import Array, Failure, Sample
from multibio_face.visible import VisibleFace
from multibio_synthetic.faces import generate_face, render_face

SUBJECT_COUNT = 1194
IMAGE_COUNT = 116_000
TRAINING_IMAGES_PER_SUBJECT = 5
RENDERINGS_PER_SUBJECT = 3
POLL_INTERVAL_SECONDS = 0.1


def render_crops(rng: np.random.Generator) -> list[Array]:
    """Draw faces until the detector acquires every rendering of one, and return its crops."""
    while True:
        face = generate_face(rng)
        crops = []
        for _ in range(RENDERINGS_PER_SUBJECT):
            frame, _ = render_face(face, rng, light=rng.uniform(-25, 25), glasses=False)
            with suppress(Failure):
                crops.append(VisibleFace().process(Sample(frame)).data)
        if len(crops) == RENDERINGS_PER_SUBJECT:
            return crops


def apply_augmentation(crop: Array, rng: np.random.Generator) -> Array:
    """Rendering is slow, so each crop is reused with new motion, illumination and noise."""
    height, width = crop.shape
    motion = cv2.getRotationMatrix2D((width / 2, height / 2), rng.normal(0, 2), rng.normal(1, 0.02))
    motion[:, 2] += rng.normal(0, 1.5, 2)
    warped = cv2.warpAffine(crop, motion, (width, height), borderMode=cv2.BORDER_REFLECT)
    illumination = cv2.resize(rng.uniform(0.6, 1.1, (2, 2)), (width, height))
    noise = rng.normal(0, 2, crop.shape)
    return np.clip(255 * warped * illumination + noise, 0, 255).astype(np.uint8)


def write_subject(directory: Path, subject_index: int) -> list[tuple[str, str, int]]:
    """Write one subject's images, and return the subject, the path and the index of each."""
    rng = np.random.default_rng(subject_index)
    crops = render_crops(rng)
    (directory / str(subject_index)).mkdir(parents=True, exist_ok=True)
    image_count = len(range(subject_index, IMAGE_COUNT, SUBJECT_COUNT))
    rows = []
    for image_index in range(image_count):
        path = f"{subject_index}/{image_index}.png"
        cv2.imwrite(str(directory / path), apply_augmentation(crops[image_index % len(crops)], rng))
        rows.append((f"synthetic-{subject_index}", path, image_index))
    return rows


def generate_images(directory: Path) -> pl.DataFrame:
    """Return the table of all images. Those of an earlier run are reused."""
    table_path = directory / "all.csv"
    if not table_path.exists():
        with ProcessPoolExecutor() as pool:
            rows_by_subject = pool.map(partial(write_subject, directory), range(SUBJECT_COUNT))
            rows = [row for subject_rows in rows_by_subject for row in subject_rows]
        pl.DataFrame(rows, ["subject", "visible", "image"], orient="row").write_csv(table_path)
    return pl.read_csv(table_path)


def read_resident_bytes(process_id: int) -> int:
    """Return the resident memory of a process and its descendants, or 0 if it has exited."""
    process_directory = Path(f"/proc/{process_id}")
    child_ids: list[int] = []
    try:
        page_count = int((process_directory / "statm").read_text().split()[1])
        for path in process_directory.glob("task/*/children"):
            child_ids += map(int, path.read_text().split())
    except OSError:
        return 0
    return mmap.PAGESIZE * page_count + sum(map(read_resident_bytes, child_ids))


def measure_command(command: list[Any]) -> tuple[float, int]:
    """Run `command`, and return its wall time in seconds and its peak memory in bytes."""
    start = time.perf_counter()
    peak_bytes = 0
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, read_resident_bytes(process.pid))
            time.sleep(POLL_INTERVAL_SECONDS)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - start, peak_bytes


def evaluate_share(directory: Path, images: pl.DataFrame, share: float) -> None:
    test_images_per_subject = IMAGE_COUNT / SUBJECT_COUNT - TRAINING_IMAGES_PER_SUBJECT
    max_image_index = TRAINING_IMAGES_PER_SUBJECT + share * test_images_per_subject
    rows = images.filter(pl.col("image") <= max_image_index)
    role = pl.when(pl.col("image") == 0).then(pl.lit("reference")).otherwise(pl.lit("probe"))
    manifest_path = directory / f"share-{share}.csv"
    rows.select("subject", "visible", role=role).write_csv(manifest_path)

    output_directory = directory / f"out-{share}"
    command = [Path(sys.executable).with_name("multibio"), "evaluate", "sequential", manifest_path]
    command += ["--train-per-subject", str(TRAINING_IMAGES_PER_SUBJECT)]
    command += ["--format", "parquet", "--out", output_directory]
    seconds, peak_bytes = measure_command(command)

    scores = pl.scan_parquet(output_directory / "scores.parquet")
    metrics = json.loads((output_directory / "metrics.json").read_text())
    print_row(
        f"{len(rows):,}",
        f"{scores.select(pl.len()).collect().item():,}",
        f"{seconds:.0f} s",
        f"{peak_bytes / 1e9:.2f} GB",
        f"{metrics['systems']['sequential']['eer']:.2%}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shares", type=float, nargs="*", default=[0.1, 1])
    arguments = parser.parse_args()

    images = generate_images(arguments.directory)
    print_header("Images", "Test trials", "Time", "Peak memory", "EER")
    for share in arguments.shares:
        evaluate_share(arguments.directory, images, share)


if __name__ == "__main__":
    main()
