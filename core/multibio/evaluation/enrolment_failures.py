"""The failure-to-enrol rate of a stored model on the references of the test trials."""

from itertools import batched

import numpy as np

from multibio.contracts.sample import Json
from multibio.contracts.trials import REFERENCE
from multibio.engine.attempts import PADDING
from multibio.engine.comparisons import Comparisons
from multibio.evaluation.sources.manifest import ManifestSource
from multibio.metrics.error_counts import compute_rate
from multibio.verification.model import Model

BLOCK_REFERENCE_COUNT = 1400


def measure_fte(source: ManifestSource, model: Model) -> Json:
    """Each reference is one enrolment, which fails if a gallery would refuse all of its attempt.

    Without roles, both sides of a trial are references. Call it before the trials are scored, which
    then reuse the templates.
    """
    use_counts = source.trial_set.trials_per_sample
    references = np.flatnonzero(
        use_counts[REFERENCE] if source.trial_set.ordered else sum(use_counts)
    )
    failed_count = 0
    for block in batched(references, BLOCK_REFERENCE_COUNT, strict=False):
        attempts = source.attempt_rows[list(block)]
        attempts = np.where(attempts == PADDING, attempts[:, :1], attempts)
        comparisons = Comparisons(source.samples, np.column_stack([attempts.ravel()] * 2))
        is_refused = model.layout.find_refused_rows(
            comparisons, model.facts["required"], enrolment=True
        )
        failed_count += int(is_refused.reshape(attempts.shape).all(axis=1).sum())
    rate = compute_rate(failed_count, len(references))
    return {"rate": rate, "count": failed_count, "samples": len(references)}
