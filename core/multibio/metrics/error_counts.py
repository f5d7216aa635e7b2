"""The counts of decision errors, and the rates of ISO/IEC 19795-1 that follow from them."""

from collections.abc import Mapping

import numpy as np

from multibio.contracts.sample import Array, Json


def count_errors(scores: Array, accepted: Array, genuine: Array) -> dict[str, int]:
    """Count the trials and the errors of each class. A trial with a NaN score has failed."""
    has_failed = np.isnan(scores)
    impostor = ~genuine
    masks = {
        "genuine": genuine,
        "impostor": impostor,
        "genuine_failed": genuine & has_failed,
        "impostor_failed": impostor & has_failed,
        "false_matches": impostor & accepted,
        "false_non_matches": genuine & ~has_failed & ~accepted,
        "false_rejections": genuine & ~accepted,
    }
    return {name: int(np.count_nonzero(mask)) for name, mask in masks.items()}


def compute_error_rates(counts: Mapping[str, int]) -> Json:
    """The rates for a result of `count_errors`.

    FMR and FNMR are over the scored trials. FAR, FRR and GAR are over all trials.
    """
    scored_impostor_count = counts["impostor"] - counts["impostor_failed"]
    scored_genuine_count = counts["genuine"] - counts["genuine_failed"]
    fmr = compute_rate(counts["false_matches"], scored_impostor_count)
    frr = compute_rate(counts["false_rejections"], counts["genuine"])
    return {
        "fmr": fmr,
        "fnmr": compute_rate(counts["false_non_matches"], scored_genuine_count),
        "far": compute_rate(counts["false_matches"], counts["impostor"]),
        "frr": frr,
        "gar": None if frr is None else 1 - frr,
        "hter": None if fmr is None or frr is None else (fmr + frr) / 2,
        "counts": dict(counts),
    }


def compute_rate(count: int, total: int) -> float | None:
    """`count / total`, or None if `total` is zero."""
    return count / total if total else None
