"""`cluster`: from unlabelled captures to groups of one person each."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from multibio.clustering.inputs import CaptureSource, read_attempts
from multibio.clustering.linkage import merge_clusters
from multibio.clustering.result import Clustering, raise_unless_replaceable
from multibio.contracts.arguments import FilePath, validate_arguments
from multibio.contracts.errors import Failure
from multibio.contracts.sample import Array
from multibio.datasets.manifest import Bindings
from multibio.engine.executors.threads import Progress
from multibio.gallery.enrolled import EnrolledSamples
from multibio.gallery.pair_search import (
    NEIGHBOR_COUNT,
    PairSearch,
    compute_pair_fmr,
    validate_exhaustive_size,
    validate_fpir,
)
from multibio.storage.gallery.blocks import SampleRow
from multibio.verification.batch_runner import Attempt, BatchRunner
from multibio.verification.capture_input import Meta
from multibio.verification.model import Model

DEFAULT_CLUSTER_FPIR = 0.2
MEAN_FMR_FACTOR = 5
"""A mean of several scores varies less than one score, so its threshold is for a higher rate."""


@validate_arguments
def cluster(
    model: Model,
    captures: CaptureSource,
    meta: Meta = None,
    *,
    input_name: str | None = None,
    columns: Bindings | None = None,
    fpir: float = DEFAULT_CLUSTER_FPIR,
    save: FilePath | None = None,
    progress: Progress | None = None,
    scheduler: str | None = None,
) -> Clustering:
    """Group unlabelled captures by person.

    Args:
        model: The model whose scores and guards decide.
        captures: A directory, with its subdirectories; a matrix or its .npy file, with a row for
            each capture; a list of captures or templates; or a manifest, which needs no subjects.
        meta: Metadata of all captures, unless they are in a manifest.
        input_name: The input that the samples belong to, if the model has several.
        columns: For a manifest, the column or the matrix to read, by input name.
        fpir: The fraction of captures that may falsely match another person. A lower rate gives
            smaller clusters.
        save: A CSV file for the result. If it cannot be replaced, the error is raised before
            clustering.
        progress: A callback that receives a label, the completed count and the total count.
        scheduler: The address of a Dask scheduler.

    Example:
        clustering = multibio.cluster(model, "multibio-demo/data/visible")
        print(dict(zip(clustering.ids, clustering.clusters)))
    """
    validate_fpir(fpir)
    output_path = None if save is None else Path(save)
    if output_path:
        raise_unless_replaceable(output_path)
    attempts = read_attempts(model, captures, input_name, columns, meta, output_path)
    validate_exhaustive_size(_count_unsearchable_attempts(model, attempts.values()))

    failures: list[dict[str, str]] = []
    with model.open_batch_runner(progress, scheduler) as runner:
        rows = _iter_sample_rows(runner, attempts, failures)
        samples = EnrolledSamples.from_samples(model.layout, rows, len(attempts))
        # The samples of one attempt, such as a video's selected frames, begin in one cluster.
        rows_by_id: dict[str, int] = {}
        labels = np.array([rows_by_id.setdefault(id_, row) for row, id_ in enumerate(samples.ids)])
        if len(rows_by_id) > 1:
            labels = _find_labels(samples, labels, runner, fpir)

    numbers = _assign_cluster_numbers(labels[list(rows_by_id.values())])
    numbers_by_id = dict(zip(rows_by_id, numbers.tolist(), strict=True))
    clustering = Clustering(list(attempts), list(map(numbers_by_id.get, attempts)), failures)
    if output_path:
        clustering.save(output_path)
    return clustering


def _count_unsearchable_attempts(model: Model, attempts: Iterable[Attempt]) -> int:
    output = model.policy.output
    searchable_matchers = [matcher for matcher in output.matchers if matcher.component.searchable]
    unsearchable_inputs = output.modalities.difference(
        *(matcher.modalities for matcher in searchable_matchers)
    )
    return sum(not unsearchable_inputs.isdisjoint(attempt[0].inputs) for attempt in attempts)


def _iter_sample_rows(
    runner: BatchRunner, attempts: Mapping[str, Attempt], failures: list[dict[str, str]]
) -> Iterator[SampleRow]:
    """Yield the samples of the attempts that give templates, and add the others to `failures`."""
    results = runner.iter_extractions(list(attempts.values()))
    for result, attempt_id in zip(results, attempts, strict=True):
        if isinstance(result, Failure):
            failures.append(
                {"id": attempt_id, "reason": str(result.reason), "detail": result.detail}
            )
        else:
            yield from (SampleRow(attempt_id, "", record) for _, record in result)


def _find_labels(
    samples: EnrolledSamples, labels: Array, runner: BatchRunner, fpir: float
) -> Array:
    rows = np.arange(len(samples))
    pair_fmr = compute_pair_fmr(fpir, len(samples), runner.fmr)
    search = PairSearch(samples, rows, runner)
    mean_fmr = MEAN_FMR_FACTOR * pair_fmr
    fmrs = [pair_fmr, mean_fmr]
    compute_margins = partial(search.compute_margins, fmr=mean_fmr)
    links = search.find_matches(labels, fmrs)
    while len(links.pairs):
        is_seed = links.margins[:, 0] >= 0
        previous_labels = labels
        labels = merge_clusters(labels, links.pairs, is_seed, compute_margins, runner.progress)
        # Near-copies, such as a video's frames, fill each other's neighbour lists. So each large
        # cluster that has grown is searched for again, among the samples outside it.
        sizes = np.bincount(labels)
        grown_clusters = np.unique(labels[labels != previous_labels])
        probes = grown_clusters[sizes[grown_clusters] > NEIGHBOR_COUNT]
        links = search.find_neighbor_matches(labels, probes, fmrs)
    return labels


def _assign_cluster_numbers(labels: Array) -> Array:
    """Number the clusters by descending size, and then by their first row."""
    _, first_rows, indices, sizes = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    return np.argsort(np.lexsort([first_rows, -sizes]))[indices]
