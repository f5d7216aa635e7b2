"""A trial frame as the arrays that training and evaluation work on."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.datasets.delimited import normalize_column_name
from multibio.datasets.pairs import MAX_TRAINING_TRIALS, hash_to_uniform
from multibio.datasets.scores.samples import SampleIndex
from multibio.datasets.scores.schema import COVARIATE_PREFIX, SUBJECT_COLUMNS, list_sources
from multibio.datasets.tables import TRIAL_COLUMNS, to_score_column

BLOCK_TRIALS = 1 << 19
"""The number of trials that are scored, measured or written at once."""


class ScoreTable:
    """Scores in memory. An argument named `trials` is an array of row indices."""

    class_descriptions = ("genuine trial", "impostor trial")

    def __init__(self, frame: pl.DataFrame, name: str = "the scores") -> None:
        self.name = name
        self.sources = list_sources(frame)
        self.scores = frame.select(self.sources).to_numpy(order="fortran", writable=True)
        self.frame = frame.with_columns(pl.lit(False).alias(source) for source in self.sources)
        """The trial frame, with placeholders for the scores so that they are not held twice."""
        self.is_attack = _extract_attack_mask(frame)
        self.optional_labels = extract_labels(frame)
        if self.optional_labels is not None and "genuine" in frame:
            self._validate_labels()
        self.samples = SampleIndex.from_frame(frame, self.optional_labels)

    def _validate_labels(self) -> None:
        is_contradicted = self.labels != (self.frame["genuine"].to_numpy() & ~self.is_attack)
        if is_contradicted.any():
            first, second = self.frame.select(SUBJECT_COLUMNS).row(int(is_contradicted.argmax()))
            raise InputError(
                f"{self.name}: the label of a trial of '{first}' and '{second}' contradicts its "
                "subjects"
            )

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def labels(self) -> Array:
        """Whether each trial is genuine. No attack is."""
        if self.optional_labels is None:
            raise InputError(
                f"{self.name}: no trial is labelled. Add a 'genuine' column or the columns "
                "'reference_subject' and 'probe_subject', or give the trial list too"
            )
        return self.optional_labels

    @property
    def subject_names(self) -> pl.Series:
        return self.samples.subject_names

    def get_scores(self, source: str) -> Array:
        """Return a writable view of one source's scores."""
        return self.scores[:, self.sources.index(source)]

    def drop_attacks(self, trials: Array) -> Array:
        return trials[~self.is_attack[trials]] if self.is_attack.any() else trials

    def require_both_classes(self, trials: Array, purpose: str) -> None:
        genuine = self.labels[self.drop_attacks(trials)]
        if not genuine.any() and len(genuine) and set(SUBJECT_COLUMNS) <= set(self.frame.columns):
            purpose += ": no reference has the subject of its probe, with the same spelling"
        for is_member, description in zip(
            (genuine, ~genuine), self.class_descriptions, strict=True
        ):
            if not is_member.any():
                raise InputError(f"{self.name}: there is no {description} {purpose}")

    def find_covariate_columns(self, name: str) -> list[str]:
        """Return the columns of both sides for `--by`, or else one column for the whole trial."""
        key = normalize_column_name(name)
        candidates = [COVARIATE_PREFIX + side + key for side in ("reference_", "probe_", "")]
        columns = [column for column in candidates if column in self.frame]
        if not columns:
            raise InputError(
                f"{self.name}: no column is named '{name}', 'reference_{name}' or 'probe_{name}'"
            )
        return columns[:2] if columns[:2] == candidates[:2] else columns[-1:]

    def sort_trials(self, trials: Array) -> Array:
        """Sort by reference and probe, so that the order of the file's rows has no effect."""
        trials = np.sort(trials)
        return trials[np.argsort(self.samples.compute_keys(trials), kind="stable")]

    def subsample_impostors(self, trials: Array, max_count: int | None = None) -> Array:
        """Keep the genuine trials, and about `max_count` others, chosen by a hash of their ids."""
        max_count = max_count or MAX_TRAINING_TRIALS
        if len(trials) <= max_count:
            return trials
        drawn_blocks = []
        for block in np.array_split(trials, len(trials) // MAX_TRAINING_TRIALS + 1):
            draws = hash_to_uniform(self.samples.compute_keys(block).view(np.uint64))
            drawn_blocks.append(block[self.labels[block] | (draws < max_count / len(trials))])
        return np.concatenate(drawn_blocks)

    def describe_trials(self, trials: Array) -> pl.DataFrame:
        """Return the `TRIAL_COLUMNS`, null where the files do not give them, and other fields."""
        frame = self.frame[trials]
        absent_columns = [name for name in TRIAL_COLUMNS if name not in frame]
        frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent_columns)
        genuine = None if self.optional_labels is None else self.labels[trials].astype(np.int8)
        frame = frame.with_columns(genuine=pl.lit(genuine))
        other_fields = [name for name in ("attack", "trial", "repeat") if name in frame]
        return frame.select(*TRIAL_COLUMNS, *other_fields).cast({pl.Categorical: pl.String})

    def iter_result_tables(
        self, trials: Array, results: Mapping[str, Array]
    ) -> Iterator[pl.DataFrame]:
        """Yield blocks of scores.csv. Each of `results` has a score or a word for each trial."""
        for start in range(0, len(trials), BLOCK_TRIALS):
            block = slice(start, start + BLOCK_TRIALS)
            columns = []
            for name, values in results.items():
                to_column = to_score_column if values.dtype == float else pl.Series
                columns.append(to_column(values[block]).alias(name))
            description = self.describe_trials(trials[block])
            yield description.select(*TRIAL_COLUMNS, *columns, pl.exclude(TRIAL_COLUMNS))


def extract_labels(frame: pl.DataFrame) -> Array | None:
    """Return whether each trial is genuine: by its subjects, or else by its label."""
    if set(SUBJECT_COLUMNS) <= set(frame.columns):
        is_mated = frame["reference_subject"] == frame["probe_subject"]
    elif "genuine" in frame:
        is_mated = frame["genuine"]
    else:
        return None
    return is_mated.to_numpy() & ~_extract_attack_mask(frame)


def _extract_attack_mask(frame: pl.DataFrame) -> Array:
    return (frame["attack"] != "").to_numpy() if "attack" in frame else np.zeros(len(frame), bool)
