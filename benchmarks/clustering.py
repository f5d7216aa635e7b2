"""Clustering: its accuracy on real samples, and its time beside scikit-learn's DBSCAN.

    python benchmarks/clustering.py accuracy DATA [MODEL...] [--split train]
    python benchmarks/clustering.py speed [--count N]

DATA is a directory with the manifests of docs/results.md. `speed` clusters synthetic embeddings,
with the threads that each side uses by default.
"""

import argparse
import resource
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

import multibio
from multibio import Array, Manifest, Model

DATA_SETS = {"face-deep": "lfw", "fingerprint": "fvc", "iris": "iitd"}
JACKKNIFE_GROUP_COUNT = 50
EMBEDDING_LENGTH = 128
NOISE_SIGMA = 0.7
SAMPLES_PER_PERSON = 5
SINGLE_SAMPLE_SHARE = 0.2
TRAINING_SAMPLE_COUNT = 2000
DBSCAN_DISTANCE = 0.5
"""It is 5.7 standard deviations from the impostor pairs' mean, and 4 from the genuine pairs'."""


def to_labels(clusters: Sequence[int | None]) -> Array:
    """A sample without a cluster, or DBSCAN's noise, counts as a cluster of its own."""
    return np.array(
        [-1 - row if label is None or label < 0 else label for row, label in enumerate(clusters)]
    )


def format_rand_index(subjects: Array, labels: Array) -> str:
    """The 95% interval is from a jackknife over groups of subjects."""
    groups = np.unique(subjects, return_inverse=True)[1] % JACKKNIFE_GROUP_COUNT
    estimates = [
        adjusted_rand_score(subjects[groups != group], labels[groups != group])
        for group in np.unique(groups)
    ]
    half_width = 1.96 * np.std(estimates) * np.sqrt(len(estimates) - 1)
    index = adjusted_rand_score(subjects, labels)
    return f"{index:.3f} ({index - half_width:.3f} to {min(index + half_width, 1):.3f})"


def measure_accuracy(data_directory: Path, model_name: str, split: str) -> list[object]:
    """LFW's test people are mixed with all singles, and its training people with theirs only."""
    data_set = DATA_SETS[model_name]
    table = Manifest.read(data_directory / f"{data_set}.csv").table.filter(split=split)
    if data_set == "lfw":
        singles = Manifest.read(data_directory / "lfw-singles.csv").table
        table = pl.concat([table, singles if split == "test" else singles.filter(split=split)])
    clustering = multibio.cluster(Model.load(model_name), Manifest(table, data_directory, data_set))
    subjects = table["subject"].to_numpy()
    rand_index = format_rand_index(subjects, to_labels(clustering.clusters))
    counts = [len(subjects), len(set(subjects)), len(clustering.sizes), len(clustering.failures)]
    return [model_name, data_set, *counts, rand_index]


def generate_embeddings(seed: int, count: int) -> tuple[Array, Array]:
    """Return shuffled embeddings and their subjects."""
    rng = np.random.default_rng(seed)
    single_count = int(SINGLE_SAMPLE_SHARE * count)
    group_subjects = single_count + np.arange(count - single_count) // SAMPLES_PER_PERSON
    subjects = rng.permutation(np.concatenate([np.arange(single_count), group_subjects]))
    centres = rng.standard_normal((subjects.max() + 1, EMBEDDING_LENGTH), np.float32)
    noise = rng.standard_normal((count, EMBEDDING_LENGTH), np.float32)
    return centres[subjects] + NOISE_SIGMA * noise, subjects


def print_time(
    name: str, find_clusters: Callable[[], Sequence[int | None]], subjects: Array
) -> None:
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    clusters = find_clusters()
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    rand_index = adjusted_rand_score(subjects, to_labels(clusters))
    print(
        f"{name}: {wall_seconds:.1f} s, {cpu_seconds:.1f} s of CPU, a peak of "
        f"{peak_megabytes:,.0f} MB so far, adjusted Rand index {rand_index:.4f}",
        flush=True,
    )


def compare_speed(count: int) -> None:
    embeddings, subjects = generate_embeddings(0, TRAINING_SAMPLE_COUNT)
    model = multibio.train("embedding", {"subject": subjects, "embedding": embeddings})
    multibio.cluster(model, embeddings[:100])  # compiles the kernel
    embeddings, subjects = generate_embeddings(1, count)
    dbscan = DBSCAN(eps=DBSCAN_DISTANCE, min_samples=2, metric="cosine")
    print_time("multibio", lambda: multibio.cluster(model, embeddings).clusters, subjects)
    print_time("DBSCAN", lambda: dbscan.fit_predict(embeddings), subjects)


def main() -> None:
    from markdown_table import print_header, print_row  # only on a script's path

    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    accuracy = commands.add_parser("accuracy")
    accuracy.add_argument("data", type=Path)
    accuracy.add_argument("models", nargs="*", default=list(DATA_SETS))
    accuracy.add_argument("--split", choices=["train", "test"], default="test")
    commands.add_parser("speed").add_argument("--count", type=int, default=100_000)
    arguments = parser.parse_args()

    if arguments.command == "speed":
        compare_speed(arguments.count)
        return
    print_header("Model", "Data", "Samples", "People", "Clusters", "Failed", "Adjusted Rand index")
    for model_name in arguments.models:
        print_row(*measure_accuracy(arguments.data, model_name, arguments.split))


if __name__ == "__main__":
    main()
