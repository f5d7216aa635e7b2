"""The pairs of enrolled subjects who match each other."""

from typing import NamedTuple

import numpy as np

from multibio.gallery.index import GalleryIndex
from multibio.gallery.pair_search import PairSearch, compute_pair_fmr, validate_fpir
from multibio.verification.batch_runner import BatchRunner

DEFAULT_DUPLICATE_FPIR = 0.01


class Duplicate(NamedTuple):
    """Two enrolled subjects who may be one person.

    Attributes:
        subjects: Their ids, in sorted order.
        score: The log-likelihood ratio of their best accepted pair of samples.
    """

    subjects: tuple[str, str]
    score: float


def find_duplicates(index: GalleryIndex, runner: BatchRunner, fpir: float) -> list[Duplicate]:
    """Return each pair of subjects once, by descending score."""
    validate_fpir(fpir)
    rows = index.list_live_rows()
    if not len(rows):
        return []
    subjects, labels = np.unique(index.enrolled.ids, return_inverse=True)
    fmr = compute_pair_fmr(fpir, len(rows), runner.fmr)
    matches = PairSearch(index.enrolled, rows, runner).find_matches(labels, [fmr])
    scores: dict[tuple[str, str], float] = {}
    for match in np.argsort(-matches.llrs, kind="stable"):
        first, second = sorted(subjects[labels[matches.pairs[match]]])
        scores.setdefault((first, second), float(matches.llrs[match]))
    return [Duplicate(pair, score) for pair, score in scores.items()]
