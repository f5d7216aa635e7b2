"""The scores of presentation attack detectors, with no matcher beside them."""

import numpy as np
import polars as pl

from multibio.contracts.errors import InputError
from multibio.datasets.scores.samples import SampleIndex, encode_categories
from multibio.datasets.scores.schema import list_sources
from multibio.datasets.scores.table import ScoreTable, extract_labels


class PresentationTable(ScoreTable):
    """One row for each presentation. Bona fide is the genuine class, and attack the impostor class.

    `is_attack` marks trials of a third class, so here it is false throughout.
    """

    class_descriptions = ("bona fide presentation", "attack")

    def __init__(self, frame: pl.DataFrame, name: str) -> None:
        if "attack" not in frame:
            raise InputError(
                f"{name}: no row is an attack, so there is no countermeasure to measure. Label the "
                "rows bonafide or spoof, or name each attack's type in a column 'attack_type'"
            )
        super().__init__(_to_presentations(frame), name)
        self.is_attack = np.zeros(len(self), bool)
        if "probe_subject" in self.frame:
            subject_names, (subjects,) = encode_categories(self.frame["probe_subject"])
            self.samples = SampleIndex(self.samples.pairs, np.tile(subjects, 2), subject_names, [])


def has_only_presentations(frame: pl.DataFrame) -> bool:
    """Whether a trial frame has attacks and no impostor trial, so that no matcher can be tested."""
    if "attack" not in frame:
        return False
    genuine = extract_labels(frame)
    if genuine is None:
        return "reference" not in frame
    return bool((genuine | (frame["attack"] != "").to_numpy()).all())


def _to_presentations(frame: pl.DataFrame) -> pl.DataFrame:
    """A probe counts once, however many references it met. An attack has the claimed subject."""
    is_bona_fide = pl.col("attack") == ""
    if "reference_subject" in frame:
        own_subject = "probe_subject" if "probe_subject" in frame else "reference_subject"
        subject = pl.when(is_bona_fide).then(own_subject).otherwise("reference_subject")
        frame = frame.with_columns(probe_subject=subject)
    if "reference" in frame and "probe" in frame:
        keys = [name for name in ("probe", "probe_subject", "attack", "split") if name in frame]
        frame = frame.unique([*keys, *list_sources(frame)], keep="first", maintain_order=True)
    frame = frame.drop("reference", "reference_subject", strict=False)
    return frame.with_columns(genuine=is_bona_fide)
