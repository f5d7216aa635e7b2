"""Distances are negated for evaluation, and their thresholds are reported as distances again."""

from multibio.contracts.sample import Json


def negate_thresholds(metrics: Json) -> Json:
    """Return `metrics` with every threshold negated, at any depth."""
    converted = dict(metrics)
    for key, value in metrics.items():
        if isinstance(value, dict):
            converted[key] = negate_thresholds(value)
        elif key in ("threshold", "eer_threshold"):
            converted[key] = -value
    return converted
