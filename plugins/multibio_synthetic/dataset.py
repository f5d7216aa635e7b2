"""Synthetic data sets on disk, with their manifests. Two subjects in five are for training."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from multibio import Array, Manifest, write_image
from multibio_synthetic.faces import generate_face, render_face
from multibio_synthetic.fingers import generate_finger, render_fingerprint
from multibio_synthetic.irises import generate_eye, render_eye

LIGHT_ANGLE_RANGES_DEGREES = {"frontal": (0, 15), "side": (25, 50)}
"""The light's angle from the camera's axis in each condition. A subject's captures alternate."""
GLASSES_PROBABILITY = 0.15
MISSING_MODALITY_PROBABILITY = 0.1
"""These two probabilities apply to every capture of a subject but the first."""

type Capture = dict[str, Array | str]
"""Images and metadata, by manifest column."""
type CaptureGenerator = Callable[[np.random.Generator, int], Iterator[Capture]]
"""Yields the given number of captures of a new random subject."""


def generate(output_directory: Path, seed: int = 0, subjects: int = 35, samples: int = 5) -> Path:
    """Write visible and thermal frames of synthetic faces, and return the manifest's path."""
    return _write_dataset(
        output_directory, "synthetic", _generate_face_captures, seed, subjects, samples
    )


def generate_people(
    output_directory: Path, seed: int = 0, subjects: int = 30, samples: int = 4
) -> Path:
    """Write faces, fingerprints and irises, a few missing, and return the manifest's path."""
    return _write_dataset(
        output_directory, "synthetic-people", _generate_multimodal_captures, seed, subjects, samples
    )


def _generate_face_captures(rng: np.random.Generator, capture_count: int) -> Iterator[Capture]:
    face = generate_face(rng)
    for index in range(capture_count):
        condition = "frontal" if index % 2 == 0 else "side"
        has_glasses = index > 0 and rng.random() < GLASSES_PROBABILITY
        light_angle = rng.choice([-1, 1]) * rng.uniform(*LIGHT_ANGLE_RANGES_DEGREES[condition])
        visible, thermal = render_face(face, rng, light_angle, has_glasses)
        yield {
            "visible": visible,
            "thermal": thermal,
            "light": condition,
            "glasses": "yes" if has_glasses else "no",
        }


def _generate_multimodal_captures(
    rng: np.random.Generator, capture_count: int
) -> Iterator[Capture]:
    finger = generate_finger(rng)
    eye = generate_eye(rng)
    for index, capture in enumerate(_generate_face_captures(rng, capture_count)):
        capture["fingerprint"] = render_fingerprint(finger, rng)
        capture["iris"] = render_eye(eye, rng)
        missing_modalities = [
            modality
            for modality in ("visible", "fingerprint", "iris")
            if rng.random() < MISSING_MODALITY_PROBABILITY
        ]
        if index > 0:
            for modality in missing_modalities[:2]:  # at least one of the three remains
                capture[modality] = ""
        yield capture


def _write_dataset(
    output_directory: Path,
    dataset_name: str,
    generate_captures: CaptureGenerator,
    seed: int,
    subject_count: int,
    captures_per_subject: int,
) -> Path:
    """Write each subject's images and the manifest, and return the manifest's path."""

    def write_subject(subject_index: int) -> list[dict[str, str]]:
        subject = f"{dataset_name}-{subject_index + 1:02}"
        split = "train" if subject_index % 5 < 2 else "test"
        rng = np.random.default_rng([seed, subject_index])
        rows = []
        for number, capture in enumerate(generate_captures(rng, captures_per_subject), start=1):
            cells = _write_capture(capture, output_directory, f"{subject}-{number}.png")
            rows.append({"subject": subject, "split": split, **cells})
        return rows

    manifest_rows = []
    with ThreadPoolExecutor() as executor:
        for subject_rows in executor.map(write_subject, range(subject_count)):
            manifest_rows.extend(subject_rows)
    manifest_path = output_directory / f"{dataset_name}-{seed}.csv"
    manifest = Manifest(pl.DataFrame(manifest_rows), output_directory, manifest_path.name)
    manifest.write(manifest_path)
    return manifest_path


def _write_capture(capture: Capture, output_directory: Path, file_name: str) -> dict[str, str]:
    """Write each image into its column's directory, and return the capture's manifest cells."""
    cells = {}
    for column, value in capture.items():
        if isinstance(value, str):
            cells[column] = value
        else:
            cells[column] = f"{column}/{file_name}"
            write_image(output_directory / cells[column], value)
    return cells
