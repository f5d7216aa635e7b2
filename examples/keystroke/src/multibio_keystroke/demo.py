"""Synthetic keystroke data, for the demos and the conformance checks."""

from pathlib import Path

import numpy as np
import polars as pl

from multibio import Array, Manifest, demo_data

SUBJECT_COUNT = 35
SAMPLES_PER_SUBJECT = 5
KEY_COUNT = 10
MEDIAN_DURATIONS_SECONDS = np.array([0.1, 0.25])
"""The population's hold time (press to release) and latency (press to next press)."""
BETWEEN_SUBJECT_LOG_STD = 0.2
WITHIN_SUBJECT_LOG_STD = 0.18


def generate_keystrokes(directory: Path, seed: int) -> Path:
    """Write keystroke samples, and return the path of their manifest."""
    subjects = np.arange(SUBJECT_COUNT).repeat(SAMPLES_PER_SUBJECT)
    file_names = _write_samples(directory, seed, subjects)
    manifest_path = directory / f"typing-{seed}.csv"
    pl.DataFrame({"subject": subjects, "typing": file_names}).write_csv(manifest_path)
    return manifest_path


def generate_faces_and_keystrokes(directory: Path, seed: int) -> Path:
    """Add a keystroke sample to each capture of the built-in demo `faces`."""
    face_manifest_path, _ = demo_data("faces", directory, seed)
    face_manifest = Manifest.read(face_manifest_path)
    file_names = _write_samples(directory, seed, face_manifest.subjects)
    manifest_path = directory / f"faces-and-typing-{seed}.csv"
    face_manifest.table.with_columns(typing=pl.Series(file_names)).write_csv(manifest_path)
    return manifest_path


def _write_samples(directory: Path, seed: int, subjects: Array) -> list[str]:
    """Write one .keys file per subject index in `subjects`, and return the file names."""
    rng = np.random.default_rng(seed)
    subject_count = subjects.max() + 1
    subject_factors = rng.lognormal(0, BETWEEN_SUBJECT_LOG_STD, (subject_count, KEY_COUNT, 2))
    subject_durations = MEDIAN_DURATIONS_SECONDS * subject_factors

    directory.mkdir(parents=True, exist_ok=True)
    file_names = []
    for row, subject in enumerate(subjects):
        sample_factors = rng.lognormal(0, WITHIN_SUBJECT_LOG_STD, (KEY_COUNT, 2))
        hold_times, latencies = (subject_durations[subject] * sample_factors).T
        press_times = latencies.cumsum()
        release_times = press_times + hold_times
        file_name = f"typing-{seed}-{row}.keys"
        np.savetxt(directory / file_name, np.column_stack([press_times, release_times]), "%.3f")
        file_names.append(file_name)
    return file_names
