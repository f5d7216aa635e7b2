"""The threshold on bona fide scores that meets a stated BPCER on new subjects.

BPCER is the bona fide presentation classification error rate of ISO/IEC 30107-3. The threshold is a
distribution-free tolerance limit (Wilks 1941), at the effective size of a clustered sample.
"""

import math

import numpy as np
from scipy.stats import binom, rankdata

from multibio import Array, TrainingError

CONFIDENCE = 0.9
"""The probability, over training sets, that the true BPCER is at most the stated one."""


def fit_threshold(attack_scores: Array, subjects: Array, bpcer: float) -> float:
    """Return the score above which to veto, or raise `TrainingError` if there are too few."""
    effective_count = estimate_effective_count(attack_scores, subjects)
    allowed_error_count = binom.ppf(1 - CONFIDENCE, effective_count, bpcer) - 1
    if allowed_error_count < 0:
        required_count = math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - bpcer))
        raise TrainingError(
            f"bpcer={bpcer:g} needs {required_count} independent bona fide samples, and "
            f"{len(subjects)} samples of {len(np.unique(subjects))} subjects count as "
            f"{effective_count}; add subjects, raise bpcer, or set threshold"
        )
    descending_scores = np.sort(attack_scores)[::-1]
    return float(descending_scores[int(allowed_error_count * len(subjects) / effective_count)])


def estimate_effective_count(scores: Array, subjects: Array) -> int:
    """Return the sample count over the design effect of subjects on the scores' ranks."""
    _, subject_indices = np.unique(subjects, return_inverse=True)
    ranks = rankdata(scores) - (len(scores) + 1) / 2
    subject_sums = np.bincount(subject_indices, ranks)
    design_effect = subject_sums @ subject_sums / (ranks @ ranks or 1)
    return int(len(scores) / max(design_effect, 1))
