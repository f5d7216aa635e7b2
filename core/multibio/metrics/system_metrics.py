"""One system's entry in metrics.json: rates as fractions, with their counts and intervals."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.metrics.accuracy import compute_fold_accuracy
from multibio.metrics.groups import compute_group_metrics
from multibio.metrics.identification import compute_cmc, compute_open_set_metrics
from multibio.metrics.rate_intervals import compute_rate_interval
from multibio.metrics.rates import PlotData
from multibio.metrics.system_scores import SystemScores, TrialFilter
from multibio.metrics.training_summary import HeldOutMetrics, OperatingPoint, TrainingSummary
from multibio.metrics.trial_set import TrialBlock, TrialSet


class SystemMetrics(NamedTuple):
    """What plots and comparisons need of a system, so that its scores can be released."""

    figures: Json
    """The system's entry in metrics.json."""
    resampled_eer: Array
    plot_data: PlotData
    eer_zero_error_bound: float


def compute_metrics(
    trial_set: TrialSet,
    scores: Sequence[Array],
    training: TrainingSummary | None,
    fmrs: Sequence[float],
) -> SystemMetrics:
    """Compute every metric of one system.

    Args:
        trial_set: The test trials.
        scores: One array for each block of `trial_set`.
        training: The source of the thresholds. If it is None, they are set on `scores`.
        fmrs: The target FMRs. Groups are compared at the first.
    """
    system = SystemScores(trial_set, scores)
    if training is None:
        training = TrainingSummary([HeldOutMetrics.from_roc(system.roc)], {})
    return SystemMetrics(
        _MetricsBuilder(system, training, fmrs).build(),
        system.resampled_eer,
        system.roc.plot_data(),
        system.eer_zero_error_bound,
    )


class _MetricsBuilder:
    def __init__(
        self, system: SystemScores, training: TrainingSummary, fmrs: Sequence[float]
    ) -> None:
        self._system = system
        self._trial_set = system.trial_set
        self._training = training
        self._fmrs = fmrs
        self._repeat_count = len(training.repeats)
        self._eer_thresholds = [repeat.eer_threshold for repeat in training.repeats]
        self._eer_point = OperatingPoint(
            self._eer_thresholds[0] if self._repeat_count == 1 else None,
            system.apply_thresholds(self._eer_thresholds),
        )
        # Repeats reuse the same subjects, so more of them support no lower FMR.
        self._lowest_fmr = min(1.0, system.roc.lowest_fmr * self._repeat_count)

    def build(self) -> Json:
        metrics = {
            **self._compute_curve_metrics(),
            **self._compute_training_metrics(),
            **self._compute_point_metrics(self._eer_point),
            "lowest_supported_fmr": self._lowest_fmr,
            "at_fmr": {f"{fmr:g}": self._compute_metrics_at_fmr(fmr) for fmr in self._fmrs},
        }
        if fmr := self._training.deployed_fmr:
            point_metrics = self._compute_point_metrics(self._training.operating_points[fmr])
            metrics["deployed"] = {"target_fmr": fmr, **point_metrics}
        if self._trial_set.ranked:
            metrics |= self._compute_identification_metrics()
        if self._trial_set.folds is not None:
            scores = np.concatenate(list(self._system.scores))
            genuine = np.concatenate([block.genuine for block in self._trial_set])
            metrics["accuracy"] = compute_fold_accuracy(scores, genuine, self._trial_set.folds)
        if columns := self._trial_set.covariates:
            metrics["by"] = {column: self._compute_metrics_by_value(column) for column in columns}
            metrics["groups"] = {column: self._compare_groups(column) for column in columns}
        if self._repeat_count > 1:
            metrics["repeats"] = self._compute_repeat_metrics()
        return metrics

    def _compute_curve_metrics(self) -> Json:
        system = self._system
        roc = system.roc
        interval = compute_rate_interval(roc.eer, system.resampled_eer, system.eer_zero_error_bound)
        return {
            "eer": roc.eer,
            "eer_interval": interval,
            "eer_threshold": roc.eer_threshold,
            "cllr": roc.cllr,
            "min_cllr": roc.min_cllr,
        }

    def _compute_training_metrics(self) -> Json:
        eers = [repeat.eer for repeat in self._training.repeats]
        cllrs = [repeat.cllr for repeat in self._training.repeats]
        return {
            "training_eer": None if None in eers else float(np.mean(np.array(eers))),
            "training_cllr": None if None in cllrs else float(np.mean(np.array(cllrs))),
        }

    def _compute_point_metrics(self, point: OperatingPoint) -> Json:
        rates = self._system.compute_rates_with_intervals(point.accepted, self._repeat_count)
        return {"threshold": point.threshold, **rates}

    def _compute_metrics_at_fmr(self, fmr: float) -> Json:
        """The rates at `fmr` on the test curve and, under "trained", at training's threshold."""
        test_point = self._find_test_point(fmr)
        trained_point = self._training.operating_points.get(fmr, test_point)
        lowest_training_fmr = max(repeat.lowest_fmr for repeat in self._training.repeats)
        return {
            "supported": fmr >= self._lowest_fmr,
            "threshold": test_point.threshold,
            **self._system.compute_rates(test_point.accepted),
            "trained": {
                "supported": fmr >= lowest_training_fmr,
                "lowest_supported_fmr": lowest_training_fmr,
                **self._compute_point_metrics(trained_point),
            },
        }

    def _find_test_point(self, fmr: float) -> OperatingPoint:
        """The operating point for `fmr` on the test scores' own ROC."""
        threshold = self._system.roc.threshold(fmr)
        accepted = self._system.apply_thresholds([threshold] * self._repeat_count)
        return OperatingPoint(threshold, accepted)

    def _compute_identification_metrics(self) -> Json:
        probe_count = len(self._trial_set.subjects) * self._repeat_count
        identified_counts, mated_count = compute_cmc(self._system.iter_search_blocks, probe_count)
        return {
            "cmc": {
                "probes": mated_count,
                "found": identified_counts,
                "rates": [count / mated_count for count in identified_counts],
            },
            "open_set": compute_open_set_metrics(self._system.iter_search_blocks(), probe_count),
        }

    def _compute_metrics_by_value(self, column: str) -> Json:
        metrics_by_value = {}
        for code, value in self._trial_set.list_covariate_values(column):
            select = partial(self._trial_set.mask_covariate_value, column, code)
            metrics_by_value[value] = self._compute_subset_metrics(select)
        return metrics_by_value

    def _compare_groups(self, column: str) -> Json:
        fmr = self._fmrs[0]
        point = self._training.operating_points.get(fmr) or self._find_test_point(fmr)
        metrics = compute_group_metrics(
            self._trial_set, column, self._system.scores, point.accepted
        )
        return {"fmr": fmr, "threshold": point.threshold, **metrics}

    def _compute_repeat_metrics(self) -> Json:
        runs = []
        for repeat, threshold in enumerate(self._eer_thresholds):
            metrics = self._compute_subset_metrics(partial(_select_repeat, repeat))
            runs.append({"threshold": threshold, **metrics})
        eers = [run["eer"] for run in runs if run["eer"] is not None]
        return {
            "eer_mean": float(np.mean(eers)),
            "eer_sd": float(np.std(eers, ddof=1)) if len(eers) > 1 else None,
            "runs": runs,
        }

    def _compute_subset_metrics(self, select: TrialFilter) -> Json:
        """The selected trials' own EER and GARs, and their rates at training's EER threshold."""
        rates = self._system.compute_rates(self._eer_point.accepted, select)
        if rates["hter"] is None:  # one class has no trials, so there is no ROC
            return {"eer": None, "gar_at_fmr": None, **rates}
        roc = self._system.compute_roc(select)
        gar_at_fmr = {f"{fmr:g}": roc.gar(fmr) for fmr in self._fmrs}
        return {"eer": roc.eer, "gar_at_fmr": gar_at_fmr, **rates}


def _select_repeat(repeat: int, block: TrialBlock) -> slice:
    return slice(None) if block.repeat == repeat else slice(0)
