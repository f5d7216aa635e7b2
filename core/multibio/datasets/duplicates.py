"""Rows of a manifest that hold copies of one file, which would bias error rates downwards."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array
from multibio.contracts.trials import has_equal_values
from multibio.datasets.captures import Capture
from multibio.datasets.manifest import Manifest
from multibio.datasets.protocol import Split, create_split

type ContentIds = Mapping[str, Array]
"""For each input and row, the first row with the same content, or -1 if the input is missing."""


def drop_duplicate_rows(manifest: Manifest, content_ids: ContentIds, split: Split) -> Split:
    """Drop rows that repeat the subject and files of another. Their trials support no rate."""
    row_contents = np.column_stack(list(content_ids.values()))[split.rows]
    subjects = manifest.subjects[split.rows]
    distinct_count = len(np.unique(row_contents, axis=0))
    if 2 * distinct_count < len(set(subjects)):
        raise InputError(
            f"{manifest.name}: {len(split.rows):,} rows, such as {manifest.ids[split.rows[0]]}, "
            f"name only {distinct_count:,} different file(s) between them"
        )
    _, first_indices = np.unique(
        np.column_stack([subjects, row_contents]), axis=0, return_index=True
    )
    keep_mask = np.isin(np.arange(len(manifest)), split.rows[first_indices])
    distinct_split = create_split(manifest, keep_mask, split.ordered)
    _, genuine_count = split.pairs.count(manifest.subjects)
    _, distinct_genuine_count = distinct_split.pairs.count(manifest.subjects)
    if genuine_count and not distinct_genuine_count:
        raise InputError(f"{manifest.name}: each subject's rows are all copies of one file")
    return distinct_split


def drop_test_copies(
    manifest: Manifest,
    captures: Sequence[Capture],
    content_ids: ContentIds,
    training: Split,
    test: Split,
) -> tuple[Split, list[str]]:
    """Return `training` without duplicate rows and copies of `test` files, and notes on them.

    The notes also count test trials with one file on both sides, which the engine does not score.
    """
    distinct_rows = drop_duplicate_rows(manifest, content_ids, training).rows
    keep_mask = np.isin(np.arange(len(manifest)), distinct_rows)
    notes = []
    if duplicate_count := len(training.rows) - len(distinct_rows):
        notes.append(
            f"{duplicate_count} training rows repeat the files of others, and were left out."
        )
    for name, ids in content_ids.items():
        is_present = ids >= 0
        if not (is_present & (ids != np.arange(len(ids)))).any():
            continue
        leaked_rows = np.flatnonzero(keep_mask & is_present & np.isin(ids, ids[test.rows]))
        if len(leaked_rows):
            test_row = test.rows[ids[test.rows] == ids[leaked_rows[0]]][0]
            message = (
                f"{len(leaked_rows)} training samples have the same {name} image as a test sample "
                f"({_format_example(captures, name, [leaked_rows[0], test_row])})"
            )
            if 2 * len(leaked_rows) > len(training.rows):
                raise InputError(f"{manifest.name}: {message}; keep copies in one split")
            keep_mask[leaked_rows] = False
            notes.append(f"{message}, so they were left out of training.")
        self_comparisons = np.concatenate(
            [pairs[has_equal_values(ids, pairs) & is_present[pairs[:, 0]]] for pairs in test.pairs]
        )
        if len(self_comparisons):
            notes.append(
                f"{len(self_comparisons)} test trials have the same {name} image on both sides "
                f"({_format_example(captures, name, self_comparisons[0])}), so it gave them no "
                "score."
            )
    return create_split(manifest, keep_mask, training.ordered), notes


def _format_example(captures: Sequence[Capture], input_name: str, rows: Iterable[int]) -> str:
    """Name the files of `rows`, or their ids if they are in memory."""
    names = []
    for row in rows:
        source = captures[row].inputs[input_name]
        names.append(str(source) if isinstance(source, Path) else captures[row].id)
    return f"such as {' and '.join(names)}"
