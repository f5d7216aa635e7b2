"""Identification metrics: the cumulative match characteristic (CMC), and FNIR against FPIR."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.metrics.rates import Roc

MAX_RANK = 20
REPORTED_FPIRS = (0.1, 0.01, 0.001)
CURVE_POINT_COUNT = 60


class SearchBlock(NamedTuple):
    """A block of trials, as parts of searches: one search compares a probe with every reference."""

    scores: Array
    probes: Array
    """The index of each trial's probe."""
    reference_subjects: Array
    """The subject of each trial's reference, as an integer."""
    genuine: Array


def compute_cmc(
    iter_blocks: Callable[[], Iterable[SearchBlock]], probe_count: int
) -> tuple[list[int], int]:
    """The number of probes identified within each rank, and the number of mated probes.

    A subject is ranked by its highest score, and a tie goes against the probe's own subject. A
    probe without a genuine score is never identified. `iter_blocks` is called twice.
    """
    is_mated = np.zeros(probe_count, bool)
    mated_scores = np.full(probe_count, np.nan)
    gallery_subjects: set[int] = set()  # all of them, or at least MAX_RANK
    for block in iter_blocks():
        _update_mated_scores(block, is_mated, mated_scores)
        block_subjects = np.flatnonzero(np.bincount(block.reference_subjects))
        gallery_subjects.update(block_subjects[:MAX_RANK].tolist())

    # Each key is a distinct (subject, probe) in which the subject outranks the probe's own.
    outranking_keys = np.empty(0, np.int64)
    for block in iter_blocks():
        outranks = ~block.genuine & (block.scores >= mated_scores[block.probes])
        subjects = block.reference_subjects[outranks].astype(np.int64)
        outranking_keys = np.union1d(
            outranking_keys, subjects * probe_count + block.probes[outranks]
        )
        # Dropping the probes that are past MAX_RANK bounds the number of keys.
        key_probes = outranking_keys % probe_count
        mated_scores[np.bincount(key_probes, minlength=probe_count) >= MAX_RANK] = np.nan
        outranking_keys = outranking_keys[~np.isnan(mated_scores[key_probes])]

    outranking_counts = np.bincount(outranking_keys % probe_count, minlength=probe_count)
    zero_based_ranks = outranking_counts[~np.isnan(mated_scores)]
    rank_count = min(MAX_RANK, len(gallery_subjects))
    probes_at_rank = np.bincount(zero_based_ranks, minlength=rank_count)[:rank_count]
    return probes_at_rank.cumsum().tolist(), int(is_mated.sum())


def compute_open_set_metrics(blocks: Iterable[SearchBlock], probe_count: int) -> Json:
    """The false negative identification rate (FNIR) against the false positive one (FPIR).

    Each probe also gives a non-mated search, in the gallery without its own subject. A mated
    search fails unless its subject is at rank 1, with a score at or above the threshold.
    """
    is_mated = np.zeros(probe_count, bool)
    mated_scores = np.full(probe_count, np.nan)
    non_mated_scores = np.full(probe_count, np.nan)
    for block in blocks:
        _update_mated_scores(block, is_mated, mated_scores)
        np.fmax.at(non_mated_scores, block.probes, np.where(block.genuine, np.nan, block.scores))
    rank_one_scores = np.where(mated_scores <= non_mated_scores, np.nan, mated_scores)[is_mated]
    search_scores = np.append(rank_one_scores, non_mated_scores)
    # With searches as trials, the FMR is the FPIR and the FRR is the FNIR.
    roc = Roc(search_scores, np.arange(len(search_scores)) < len(rank_one_scores))
    curve_fpirs = np.geomspace(1 / len(roc.impostor), 1, CURVE_POINT_COUNT).tolist()
    return {
        "mated_searches": len(rank_one_scores),
        "non_mated_searches": len(roc.impostor),
        "at_fpir": {
            f"{fpir:g}": {"fnir": 1 - roc.gar(fpir), "threshold": roc.threshold(fpir)}
            for fpir in REPORTED_FPIRS
            if fpir >= roc.lowest_fmr
        },
        "curve": {"fpir": curve_fpirs, "fnir": [1 - roc.gar(fpir) for fpir in curve_fpirs]},
    }


def _update_mated_scores(block: SearchBlock, is_mated: Array, mated_scores: Array) -> None:
    """Mark the probes with a genuine trial in `block`, and keep each one's highest such score."""
    mated_probes = block.probes[block.genuine]
    is_mated[mated_probes] = True
    np.fmax.at(mated_scores, mated_probes, block.scores[block.genuine])
