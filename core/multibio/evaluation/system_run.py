"""One system's passage through the runner: what it has produced so far, and its metrics."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from multibio.contracts.errors import InputError, MultibioError
from multibio.contracts.sample import Json
from multibio.decision.trial_scores import Outcome
from multibio.evaluation.distances import negate_thresholds
from multibio.evaluation.options import RunOptions
from multibio.evaluation.sources.base import Block, TrialBuffer, TrialSource
from multibio.evaluation.systems.base import System, TrainingResult
from multibio.evaluation.variants import list_ablated_outputs
from multibio.metrics.paired_differences import compute_ablation
from multibio.metrics.system_metrics import SystemMetrics, compute_metrics
from multibio.metrics.training_summary import OperatingPoint, TrainingSummary


class SystemRun[TrainingData, Comparisons]:
    """Runs share no state of their own, so each step can be mapped over them."""

    def __init__(
        self,
        system: System[TrainingData, Comparisons],
        source: TrialSource[TrainingData, Comparisons],
        options: RunOptions,
    ) -> None:
        self.system = system
        self.training_results: list[TrainingResult] = []
        """One for each repeat. Empty if the system has no trained thresholds."""
        self.scores = source.create_buffer()
        self.error: InputError | None = None
        """Why an optional system is left out."""
        self._source = source
        self._fmrs = options.fmrs
        self._decided_fmrs = list(dict.fromkeys(filter(None, [*options.fmrs, system.deployed_fmr])))
        self._accepted: dict[float, TrialBuffer] = defaultdict(source.create_buffer)
        self._undecided_counts: dict[float, Counter[str]] = defaultdict(Counter)
        self._doubts = Counter[str]()
        self._ablated_systems: dict[str, System[TrainingData, Comparisons]] = {}
        """For each source of the system's last fusion, the system without it."""
        if options.ablation and system.end_nodes:
            for name, output in list_ablated_outputs(system.end_nodes[0]).items():
                if ablated_system := system.create_ablated(output):
                    self._ablated_systems[name] = ablated_system
        self._ablated_scores: dict[str, TrialBuffer] = defaultdict(source.create_buffer)
        self._calibrated_llrs = source.create_buffer()

    def train(self, data: TrainingData) -> None:
        try:
            result = self.system.train(data, self._decided_fmrs)
        except InputError as error:
            if not self.system.is_optional:
                raise
            self.error = error
            return
        if result is not None:
            self.training_results.append(result)
        for source_name, ablated_system in list(self._ablated_systems.items()):
            try:
                ablated_system.train(data, ())
            except MultibioError:  # a parameter may be valid only for all the sources together
                del self._ablated_systems[source_name]

    def score(self, block: Block[Comparisons]) -> None:
        result = self.system.score(block, self._decided_fmrs if self.training_results else ())
        self.scores.write_block(block.positions, result.scores)
        self._doubts.update(result.flag_counts)
        for fmr, outcomes in result.outcomes.items():
            self._accepted[fmr].write_block(block.positions, outcomes == Outcome.ACCEPT)
            is_undecided = outcomes == Outcome.NONE
            self._undecided_counts[fmr].update(
                genuine=int(np.count_nonzero(is_undecided & block.genuine)),
                impostor=int(np.count_nonzero(is_undecided & block.impostor)),
            )
        if self._ablated_systems:
            self._calibrated_llrs.write_block(block.positions, result.calibrated_llrs)
        for source_name, ablated_system in self._ablated_systems.items():
            ablated_scores = ablated_system.score(block, ()).calibrated_llrs
            self._ablated_scores[source_name].write_block(block.positions, ablated_scores)

    def measure(self) -> SystemMetrics | None:
        """Compute the system's metrics. Return None if it is left out, and then `error` is set."""
        if self.error is not None:
            return None
        details = self.system.describe()
        trial_set = self._source.trial_set
        try:
            measurement = compute_metrics(
                trial_set, self.scores.get_blocks(), self._collect_training(), self._fmrs
            )
        except InputError as error:
            if not self.system.is_optional:
                raise self._create_unscored_error(details.get("failures", ())) from error
            self.error = error
            return None
        metrics = measurement.figures
        self._add_no_decision_rates(metrics)
        metrics |= details
        self._source.add_attack_metrics(self.system.name, metrics, self.scores, self._accepted)
        if self._doubts:
            metrics["doubts"] = dict(self._doubts)
        if self._ablated_scores:
            ablated = {name: buffer.get_blocks() for name, buffer in self._ablated_scores.items()}
            complete = self._calibrated_llrs.get_blocks()
            metrics["ablation"] = compute_ablation(trial_set, complete, ablated)
        if metrics.get("direction") == "distance":
            return measurement._replace(figures=negate_thresholds(metrics))
        return measurement

    def _collect_training(self) -> TrainingSummary | None:
        if not self.training_results:
            return None
        first_result, *later_results = self.training_results
        points = {}
        for fmr, accepted in self._accepted.items():
            threshold = None if later_results else first_result.thresholds[fmr]
            points[fmr] = OperatingPoint(threshold, accepted.get_blocks())
        held_out = [result.held_out for result in self.training_results]
        return TrainingSummary(held_out, points, self.system.deployed_fmr)

    def _add_no_decision_rates(self, metrics: Json) -> None:
        """Without trained thresholds, exactly the trials that have no score are undecided."""
        totals = self._source.trial_set.counts
        unscored_counts = {name: metrics["counts"][f"{name}_failed"] for name in totals}
        points = [(fmr, metrics["at_fmr"][f"{fmr:g}"]["trained"]) for fmr in self._fmrs]
        if self.system.deployed_fmr:
            points.append((self.system.deployed_fmr, metrics["deployed"]))
        for fmr, point in points:
            counts = self._undecided_counts.get(fmr, unscored_counts)
            point["no_decision"] = {name: counts[name] / total for name, total in totals.items()}

    def _create_unscored_error(self, failures: Sequence[Json]) -> InputError:
        message = f"{self._source.name}: '{self.system.name}' scored no impostor test trial"
        if failures:
            message += f"; the first failure: {failures[0]['detail']}"
        return InputError(message)
