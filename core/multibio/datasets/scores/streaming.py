"""Reading a score file that is too large for memory into blocks in temporary files."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

from multibio.contracts.sample import Array
from multibio.datasets.scores.column_report import ColumnReport
from multibio.datasets.scores.inputs import ScoreFile, ScoreInputs, ScoreOptions
from multibio.datasets.scores.reading import ScoreReader
from multibio.datasets.scores.samples import encode_categories
from multibio.datasets.scores.schema import (
    ID_COLUMNS,
    SUBJECT_COLUMNS,
    UNNAMED_SOURCE,
    list_sources,
)
from multibio.io.spill_file import SpillFile

MIN_STREAMED_BYTES = 32 << 20
SAMPLED_ROWS_PER_CLASS = 20_000
"""Of each block."""


class SpilledScores(NamedTuple):
    file: ScoreFile
    pairs: SpillFile
    """Blocks of (reference, probe) sample numbers."""
    subjects: Array
    """Each sample's subject number."""
    scores: dict[str, SpillFile]
    sample_frame: pl.DataFrame
    """Some rows of each block, with its extreme scores, from which the columns are screened."""
    column_report: ColumnReport
    """Of all columns but the sources."""


def spill_scores(inputs: ScoreInputs, options: ScoreOptions) -> SpilledScores | None:
    """Return None if the scores must be loaded into memory instead.

    They can stay on disk if they are one large file that gives each id one subject, and there are
    no attacks, no training trials and no covariates.
    """
    if not _is_streamable(inputs, options):
        return None
    (file,) = inputs.files
    reader = ScoreReader(file, options)
    pairs = SpillFile()
    scores = defaultdict[str, SpillFile](SpillFile)
    sampled_rows, sample_subjects = [], []
    for block in reader.iter_frames():
        block = block.rename({UNNAMED_SOURCE: file.path.stem}, strict=False)
        columns = set(block.columns)
        if not columns >= {*ID_COLUMNS, *SUBJECT_COLUMNS} or columns & {"attack", "split"}:
            return None
        genuine = (block["reference_subject"] == block["probe_subject"]).to_numpy()
        if "genuine" in block and not np.array_equal(genuine, block["genuine"].to_numpy()):
            return None
        samples = [_number_samples(block, side) for side in range(2)]
        pairs.append(np.column_stack(samples))
        for side_samples, column in zip(samples, SUBJECT_COLUMNS, strict=True):
            sample_subjects.append(block.select(sample=side_samples, subject=column).unique())
        for name in list_sources(block):
            scores[name].append(block[name].to_numpy())
        sampled_rows.append(_sample_rows(block, genuine))

    subject_table = pl.concat(sample_subjects).unique()
    if not subject_table["sample"].is_unique().all():
        return None
    sample_numbers = subject_table["sample"].to_numpy()
    _, (subject_numbers,) = encode_categories(subject_table["subject"])
    subjects = np.zeros(sample_numbers.max() + 1, np.int32)
    subjects[sample_numbers] = subject_numbers
    sample_frame = pl.concat(sampled_rows)
    return SpilledScores(file, pairs, subjects, dict(scores), sample_frame, reader.report)


def _is_streamable(inputs: ScoreInputs, options: ScoreOptions) -> bool:
    has_training = bool(inputs.training_files) or inputs.training_subjects is not None
    if has_training or options.countermeasures or options.by or len(inputs.files) > 1:
        return False
    (file,) = inputs.files
    is_on_disk = file.columns is None and file.path.is_file()
    return is_on_disk and file.path.stat().st_size >= MIN_STREAMED_BYTES


def _number_samples(block: pl.DataFrame, side: int) -> Array:
    """polars gives a category the same code in every block, while any block is alive."""
    return 2 * block[ID_COLUMNS[side]].to_physical().to_numpy().astype(np.int32) + side


def _sample_rows(block: pl.DataFrame, genuine: Array) -> pl.DataFrame:
    """Return evenly spaced rows of each class, and the rows of each source's extreme scores."""
    rows = []
    for class_rows in (np.flatnonzero(genuine), np.flatnonzero(~genuine)):
        rows.append(class_rows[:: len(class_rows) // SAMPLED_ROWS_PER_CLASS + 1])
    for name in list_sources(block):
        extremes = (block[name].arg_min(), block[name].arg_max())
        rows.append(np.array([row for row in extremes if row is not None], int))
    return block[np.unique(np.concatenate(rows))]
