"""The records of attempts, for a template or for enrolment."""

from collections.abc import Sequence

import numpy as np

from multibio.contracts.trials import REFERENCE
from multibio.decision.frame_selection import FATAL_REASONS, FrameSelector
from multibio.engine.attempts import PADDING, expand_attempts, stack_attempts
from multibio.engine.samples import SampleStore
from multibio.verification.records import Extraction, RecordLayout

type AttemptExtractions = dict[int, Extraction]
"""By row, the captures of one attempt that are to be stored or, if none, those that show why."""


def extract_attempts(
    layout: RecordLayout,
    samples: SampleStore,
    attempts: Sequence[Sequence[int]],
    required_inputs: Sequence[str],
    enrolment: bool,
) -> list[AttemptExtractions]:
    """Select the best captures of each attempt, which is a list of rows, and process them.

    With `enrolment`, the gates that are only for enrolment apply too.
    """
    attempt_rows = stack_attempts(expand_attempts(samples, attempts))
    if attempt_rows.shape[1] > 1:
        pooler = samples.catalog.load_pooler(layout.policy.pooler)
        selectors = [
            FrameSelector(samples, channel, pooler, REFERENCE, enrolment)
            for channel in layout.policy.channels
        ]
        attempt_rows = np.hstack([selector.select_rows(attempt_rows) for selector in selectors])
    rows = np.unique(attempt_rows[attempt_rows != PADDING])
    extractions = layout.extract_records(samples, required_inputs, rows, enrolment)
    extractions_by_row = dict(zip(rows.tolist(), extractions, strict=True))
    return [
        _drop_failures({row: extractions_by_row[row] for row in sorted(set(own) - {PADDING})})
        for own in attempt_rows.tolist()
    ]


def _drop_failures(extractions: AttemptExtractions) -> AttemptExtractions:
    """One vetoed or unreadable capture fails its attempt. Other failures only drop a capture."""
    for row, extraction in extractions.items():
        if len(extractions) > 1 and any(
            item.reason in FATAL_REASONS for item in extraction.failures
        ):
            return {row: extraction._replace(record=None)}
    return {row: item for row, item in extractions.items() if item.record} or extractions
