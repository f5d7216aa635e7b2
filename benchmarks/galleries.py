"""A large gallery of synthetic embeddings: its search time beside faiss's, and its update time.

    python benchmarks/galleries.py DIRECTORY [--count N]

The first run creates the gallery in DIRECTORY, and later runs measure it. Memory is the peak of a
process that opens and searches it. Searches are in CPU time on one thread, updates in wall time.
"""

import argparse
import resource
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import multibio
from multibio import Array, Gallery

EMBEDDING_LENGTH = 128
BATCH_SIZE = 50_000
PROBE_COUNT = 50
PROBE_NOISE_SIGMA = 0.06
CANDIDATE_COUNT = 5
TRAINING_SUBJECT_COUNT = 300
SAMPLES_PER_TRAINING_SUBJECT = 4
UPDATE_COUNT = 10


def generate_embeddings(seed: int, count: int) -> Array:
    """Return unit vectors. The seed of a batch in the gallery is the index of its first subject."""
    vectors = np.random.default_rng(seed).standard_normal((count, EMBEDDING_LENGTH), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def generate_batch(start: int, subject_count: int) -> Array:
    return generate_embeddings(start, min(BATCH_SIZE, subject_count - start))


def add_noise(embeddings: Array) -> Array:
    noise = np.random.default_rng(1).normal(0, PROBE_NOISE_SIGMA, embeddings.shape)
    return embeddings + noise.astype(np.float32)


def generate_probes(subject_count: int, probe_count: int) -> Array:
    """Return a mated probe for each of the gallery's first subjects."""
    return add_noise(generate_batch(0, subject_count)[:probe_count])


def create_gallery(path: Path, subject_count: int) -> None:
    subjects = np.arange(TRAINING_SUBJECT_COUNT).repeat(SAMPLES_PER_TRAINING_SUBJECT)
    embeddings = add_noise(generate_embeddings(1, TRAINING_SUBJECT_COUNT)[subjects])
    model = multibio.train("embedding", {"subject": subjects, "embedding": embeddings})
    gallery = Gallery(path, model)
    start_time = time.perf_counter()
    for start in range(0, subject_count, BATCH_SIZE):
        batch = generate_batch(start, subject_count)
        columns = {"subject": start + np.arange(len(batch)), "embedding": batch}
        gallery.enroll_all(columns, force=True)
    seconds = time.perf_counter() - start_time
    print(f"Enrolled {subject_count:,} in {seconds:.0f} s; run again to measure.")


def create_faiss_index(subject_count: int) -> Any:
    import faiss  # imported late, so that it adds nothing to the peak memory

    faiss.omp_set_num_threads(1)
    index = faiss.IndexFlatIP(EMBEDDING_LENGTH)
    for start in range(0, subject_count, BATCH_SIZE):
        index.add(generate_batch(start, subject_count))
    return index


def measure_milliseconds(
    function: Callable[[Any], object],
    arguments: Iterable[Any],
    clock: Callable[[], float] = time.process_time,
) -> float:
    """Call `function` on each of `arguments`, and return the median time."""
    durations = []
    for argument in arguments:
        start = clock()
        function(argument)
        durations.append(clock() - start)
    return 1000 * np.median(durations)


def print_gallery_times(gallery: Gallery, probes: Array) -> None:
    first_search_ms = measure_milliseconds(gallery.identify, probes[:1])
    print(f"Opening and the first search: {first_search_ms / 1000:.1f} s")
    search_ms = measure_milliseconds(gallery.identify, probes)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")

    enroll_new_subject = partial(gallery.enroll, "new")
    durations = []
    for index, embedding in enumerate(generate_embeddings(2, UPDATE_COUNT)):
        enrolment_ms = measure_milliseconds(enroll_new_subject, [embedding], time.perf_counter)
        next_search_ms = measure_milliseconds(gallery.identify, [probes[index]])
        removal_ms = measure_milliseconds(gallery.remove, ["new"], time.perf_counter)
        durations.append((enrolment_ms, next_search_ms, removal_ms))
        gallery.identify(embedding)  # so that the next timed call does not process the removal
    enrolment_ms, next_search_ms, removal_ms = np.median(durations, axis=0)
    print(f"A search: {search_ms:.2f} ms; straight after an enrolment: {next_search_ms:.2f} ms")
    print(f"An enrolment: {enrolment_ms:.0f} ms; a removal: {removal_ms:.0f} ms")


def compare_with_faiss(gallery: Gallery, probes: Array, subject_count: int) -> None:
    index = create_faiss_index(subject_count)

    def search_with_faiss(probe: Array) -> int:
        _, subjects = index.search(probe[None], CANDIDATE_COUNT)
        return subjects[0, 0]

    faiss_ms = measure_milliseconds(search_with_faiss, probes)
    our_ms = measure_milliseconds(gallery.identify, probes)
    agreement_count = sum(
        gallery.identify(probe).candidates[0]["subject"] == str(search_with_faiss(probe))
        for probe in probes
    )
    print(
        f"faiss: {faiss_ms:.2f} ms, {faiss_ms / our_ms:.1f}x ours; "
        f"the same best in {agreement_count} of {len(probes)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--count", type=int, default=1_000_000)
    arguments = parser.parse_args()

    path = arguments.directory / f"{arguments.count}.gallery"
    if not path.exists():
        create_gallery(path, arguments.count)
        return
    gallery = Gallery(path)
    probes = generate_probes(arguments.count, PROBE_COUNT)
    print_gallery_times(gallery, probes)
    compare_with_faiss(gallery, probes, arguments.count)


if __name__ == "__main__":
    main()
