"""Graphs and stored models as systems, which score the samples of a manifest."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.contracts.trials import Evidence
from multibio.decision.patterns import iter_missing_input_patterns
from multibio.decision.policy import Calibration, Policy
from multibio.decision.training import describe_fitted_nodes, refit_thresholds, train_policy
from multibio.engine.extraction import SampleFailure
from multibio.engine.sample_training import SampleTrainer
from multibio.evaluation.enrolment_failures import measure_fte
from multibio.evaluation.sources.base import Block
from multibio.evaluation.sources.manifest import ManifestSource, SampleTrainingData
from multibio.evaluation.systems.base import BlockResult, System, TrainingResult, decide_block
from multibio.graphs.graph import Graph, Node, list_nodes
from multibio.metrics.error_counts import compute_rate
from multibio.metrics.training_summary import HeldOutMetrics
from multibio.verification.graph_training import train_graph
from multibio.verification.model import Model


class GraphSystem(System[SampleTrainingData]):
    """A graph that is trained on the training split of each repeat."""

    def __init__(self, graph: Graph, source: ManifestSource) -> None:
        self.name = graph.name
        self.end_nodes = [graph.output, *graph.gates]
        self.policies: list[Policy] = []
        """One for each repeat."""
        self._graph = graph
        self._source = source
        self._required_inputs: Sequence[str] = graph.required
        self._selectors = [node for node in graph.nodes if node.kind == "selector"]
        self._branch_counts = {
            node.name: np.zeros((len(node.filter_inputs("score")), 2), int)
            for node in self._selectors
        }
        """For each selector, the genuine and the impostor trials that each branch decided."""

    def train(self, data: SampleTrainingData, fmrs: Sequence[float]) -> TrainingResult | None:
        assert data.trainer is not None
        dev = data.dev if self._source.splits.has_held_out_dev else None
        policy, roc, _ = train_graph(self._graph, data.trainer, dev)
        self._add_policy(policy)
        return TrainingResult.from_policy(policy, HeldOutMetrics.from_roc(roc), fmrs)

    def create_ablated(self, output: Node) -> System[SampleTrainingData] | None:
        return _AblatedGraphSystem(
            replace(self._graph, output=output, gates=(), guards=()), self._source
        )

    def score(self, block: Block, fmrs: Sequence[float]) -> BlockResult:
        branches: dict[str, Array] = defaultdict(lambda: np.full(len(block.genuine), -1))

        def record_branch(node: Node, index: Array, evidence: Evidence) -> None:
            if node.kind == "selector":
                branches[node.spec_hash][index] = evidence.details["branch"]

        policy = self.policies[block.policy_index]
        source = self._source.compare_attempts(policy, block)
        scored = policy.score(source, record_branch, self._required_inputs, stepwise=True)
        for node in self._selectors:
            for branch, counts in enumerate(self._branch_counts[node.name]):
                took_branch = branches[node.spec_hash] == branch
                counts += [
                    (took_branch & block.genuine).sum(),
                    (took_branch & block.impostor).sum(),
                ]
        return decide_block(policy, scored, fmrs)

    def describe(self) -> Json:
        return {
            **self._describe_failures(),
            "fitted": describe_fitted_nodes(list_nodes(self.end_nodes), self.policies[0]),
            "branches": {node.name: self._describe_branches(node) for node in self._selectors},
        }

    def _add_policy(self, policy: Policy) -> None:
        self.policies.append(policy)
        self.end_nodes = [self._graph.output, *self._graph.gates, *self.policies[0].guards]

    def _describe_branches(self, selector: Node) -> Json:
        totals = self._source.trial_set.counts
        shares = self._branch_counts[selector.name] / [totals["genuine"], totals["impostor"]]
        return {
            branch.name: {"genuine": genuine, "impostor": impostor}
            for branch, (genuine, impostor) in zip(
                selector.filter_inputs("score"), shares.tolist(), strict=True
            )
        }

    def _describe_failures(self) -> Json:
        """The FTA counts test samples with no template at all. The list includes training."""
        samples = self._source.samples
        failures: dict[tuple[int, str], SampleFailure] = {}
        failed_count = sample_count = 0
        for policy, test in zip(self.policies, self._source.splits.test, strict=True):
            matcher_failures = samples.get_failures_by_row(policy.output.matchers)
            failed_count += len(set(test.rows.tolist()).intersection(*matcher_failures))
            sample_count += len(test.rows)
            for node_failures in [*matcher_failures, *samples.get_failures_by_row(policy.gates)]:
                failures |= {(row, failure.step): failure for row, failure in node_failures.items()}
        return {
            "failure_to_acquire": {
                "rate": compute_rate(failed_count, sample_count),
                "count": failed_count,
                "samples": sample_count,
            },
            "failures": [
                {"sample": samples.ids[row], **failure.to_json()}
                for (row, _), failure in sorted(failures.items())
            ],
        }


class _AblatedGraphSystem(GraphSystem):
    """Only its scores are compared, so it needs no thresholds."""

    def train(self, data: SampleTrainingData, fmrs: Sequence[float]) -> None:
        assert data.trainer is not None
        output = self._graph.output
        patterns = iter_missing_input_patterns(output)
        self.policies.append(train_policy(output, data.trainer, patterns, thresholds=False).policy)


class UntrainedGraphSystem(GraphSystem):
    """Its scores are raw. What needs no labels is fitted on the test samples."""

    def __init__(self, graph: Graph, source: ManifestSource) -> None:
        super().__init__(graph, source)
        self.notes = [
            f"'{graph.name}' ran with no training, so its scores are raw, and its thresholds come "
            "from them."
        ]

    def train(self, data: SampleTrainingData, fmrs: Sequence[float]) -> None:
        source = self._source
        trainer = SampleTrainer(source.manifest, source.samples, data.test, source.seed)
        output, *gates = (trainer.fit(node)[0] for node in self.end_nodes)
        calibrations = dict.fromkeys(iter_missing_input_patterns(output), Calibration(1, 0, None))
        self.policies.append(Policy(output, calibrations, tuple(gates)))

    def create_ablated(self, output: Node) -> None:
        return None


class ModelSystem(GraphSystem):
    """A stored model, with its own thresholds unless the manifest has a dev split."""

    def __init__(self, graph: Graph, source: ManifestSource, model: Model) -> None:
        super().__init__(graph, source)
        self._policy = model.policy
        facts = model.facts
        self._required_inputs = facts["required"]
        self.deployed_fmr = model.fmr
        self._failure_to_enrol = measure_fte(source, model)
        self._held_out = HeldOutMetrics(
            facts["training_eer"],
            facts.get("eer_threshold", 0.0),
            facts.get("training_cllr"),
            model.policy.full_evidence_thresholds.lowest_fmr,
        )

    def train(self, data: SampleTrainingData, fmrs: Sequence[float]) -> TrainingResult:
        policy, held_out = self._policy, self._held_out
        if data.dev is not None:
            policy, roc, _ = refit_thresholds(policy, data.dev)
            held_out = HeldOutMetrics.from_roc(roc)
        self._add_policy(policy)
        return TrainingResult.from_policy(policy, held_out, fmrs)

    def describe(self) -> Json:
        return super().describe() | {"failure_to_enrol": self._failure_to_enrol}

    def create_ablated(self, output: Node) -> None:
        return None
