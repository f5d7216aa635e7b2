"""The error rates of a presentation attack detector, after ISO/IEC 30107-3.

Each array has one value for each presentation. A higher score is more likely bona fide, and the
attack type of a bona fide presentation is "". A presentation without a score is a non-response,
which callers exclude.
"""

from collections.abc import Mapping

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.metrics.error_counts import compute_rate
from multibio.metrics.rates import Roc

REPORTED_APCERS = (0.1, 0.05, 0.01)
"""The APCERs at which the BPCER is reported, and the default targets of a detector's thresholds."""


def compute_detector_metrics(
    scores: Array, attack_types: Array, threshold: float, groups: Mapping[str, Array]
) -> Json:
    """The rates overall, by attack type, and by the values of each column in `groups`."""
    is_bona_fide = attack_types == ""
    metrics = {"threshold": threshold, **_compute_subset_metrics(scores, attack_types, threshold)}
    type_rocs = {}
    for attack_type in metrics["apcer_by_kind"]:
        is_included = is_bona_fide | (attack_types == attack_type)
        type_rocs[attack_type] = Roc(scores[is_included], is_bona_fide[is_included])
    metrics["eer_by_kind"] = {name: roc.eer for name, roc in type_rocs.items()}
    metrics["attacks_by_kind"] = {name: len(roc.impostor) for name, roc in type_rocs.items()}
    metrics["bpcer_at_apcer"] = {
        f"{apcer:g}": 1 - min(roc.gar(apcer) for roc in type_rocs.values())
        for apcer in REPORTED_APCERS
    }
    for column, values in groups.items():
        metrics_by_value = metrics.setdefault("by", {})[column] = {}
        for value in np.unique(values).tolist():
            is_member = values == value
            metrics_by_value[value] = _compute_subset_metrics(
                scores[is_member], attack_types[is_member], threshold
            )
    return metrics


def compute_detection_rates(attack_types: Array, accepted: Array) -> Json:
    """The APCER is that of the worst attack type, and the pooled APCER that of all attacks."""
    is_attack = attack_types != ""
    apcer_by_type = compute_accept_rates(attack_types[is_attack], accepted[is_attack])
    return {
        "apcer": max(apcer_by_type.values(), default=None),
        "apcer_by_kind": apcer_by_type,
        "pooled_apcer": _compute_share(accepted[is_attack]),
        "bpcer": _compute_share(~accepted[~is_attack]),
    }


def compute_accept_rates(attack_types: Array, accepted: Array) -> dict[str, float]:
    type_names = np.unique(attack_types).tolist()
    return {name: float(accepted[attack_types == name].mean()) for name in type_names}


def count_presentations(attack_types: Array) -> dict[str, int]:
    attack_count = int(np.count_nonzero(attack_types != ""))
    return {"bona_fide": len(attack_types) - attack_count, "attacks": attack_count}


def _compute_subset_metrics(scores: Array, attack_types: Array, threshold: float) -> Json:
    counts = count_presentations(attack_types)
    return {
        "eer": Roc(scores, attack_types == "").eer if all(counts.values()) else None,
        **compute_detection_rates(attack_types, scores >= threshold),
        "counts": counts,
    }


def _compute_share(mask: Array) -> float | None:
    return compute_rate(int(mask.sum()), len(mask))
