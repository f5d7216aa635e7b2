"""Differences in EER between systems, with intervals from the same bootstrap resamples."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array, Json
from multibio.metrics.rate_intervals import compute_difference_interval
from multibio.metrics.system_metrics import SystemMetrics
from multibio.metrics.system_scores import SystemScores
from multibio.metrics.trial_set import TrialSet


def compare_systems(systems: Mapping[str, SystemMetrics]) -> list[Json]:
    """The difference in EER for every pair of `systems`, as the worse one's minus the better's."""
    eers = {name: system.figures["eer"] for name, system in systems.items()}
    comparisons = []
    for better, worse in combinations(sorted(eers, key=eers.__getitem__), 2):
        differences = systems[worse].resampled_eer - systems[better].resampled_eer
        interval = compute_difference_interval(differences, systems[worse].eer_zero_error_bound)
        comparisons.append(
            {
                "better": better,
                "worse": worse,
                "eer_difference": eers[worse] - eers[better],
                "interval": interval,
                "significant": interval is not None and interval[0] > 0,
            }
        )
    return comparisons


def compute_ablation(
    trial_set: TrialSet,
    full_scores: Sequence[Array],
    ablated_scores: Mapping[str, Sequence[Array]],
) -> Json:
    """For each source of a fusion, how much the EER increases without it.

    Args:
        trial_set: The test trials.
        full_scores: The fused scores with every source, one array for each block.
        ablated_scores: The same without one source, by that source's name.
    """
    full_eer, full_resampled_eer, zero_error_bound = _measure_eer(trial_set, full_scores)
    metrics_by_source = {}
    for source, scores in ablated_scores.items():
        try:
            eer, resampled_eer, _ = _measure_eer(trial_set, scores)
        except InputError:  # the remaining sources scored no impostor trial
            continue
        differences = resampled_eer - full_resampled_eer
        metrics_by_source[source] = {
            "eer": eer,
            "gain": eer - full_eer,
            "interval": compute_difference_interval(differences, zero_error_bound),
        }
    return metrics_by_source


def _measure_eer(trial_set: TrialSet, scores: Sequence[Array]) -> tuple[float, Array, float]:
    """The ROC holds a sorted copy of all scores, so it is released before the next is built."""
    system = SystemScores(trial_set, scores)
    return system.roc.eer, system.resampled_eer, system.eer_zero_error_bound
