"""Fusion rules as systems, which fuse the columns of a score table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Json
from multibio.datasets.scores.roles import Roles
from multibio.decision.policy import Policy
from multibio.decision.training import TrainedPolicy, describe_fitted_nodes
from multibio.engine.table_training import QUALITY_SIDE_SEPARATOR, create_column_node
from multibio.evaluation.rule_training import RuleOptions, RuleTrainer
from multibio.evaluation.sources.base import Block
from multibio.evaluation.systems.base import BlockResult, System, TrainingResult, decide_block
from multibio.graphs.catalog import Catalog
from multibio.graphs.configuration import Setting, create_component
from multibio.graphs.graph import Node
from multibio.metrics.training_summary import HeldOutMetrics

SAVED_WITH_COHORT_NOTE = (
    "These figures are with a cohort. The saved rules use it only when applied with --cohort."
)


class RuleSystem(System[RuleTrainer]):
    def __init__(self, node: Node, options: RuleOptions, will_be_saved: bool = False) -> None:
        self.name = node.name
        self.end_nodes = [node]
        self.forms: list[TrainedPolicy] = []
        """The rule fitted on all training trials; then, to be saved, the same without a cohort."""
        if will_be_saved and options.use_cohort:
            self.notes = [SAVED_WITH_COHORT_NOTE]
        self._node = node
        self._options = options
        self._will_be_saved = will_be_saved
        self._policies: list[Policy] = []

    def train(self, data: RuleTrainer, fmrs: Sequence[float]) -> TrainingResult | None:
        trained = data.train(self._node, self._options)
        self.forms = [trained]
        if self._will_be_saved and self._options.use_cohort:
            self.forms.append(data.train(self._node, replace(self._options, use_cohort=False)))
        self._policies = data.create_test_policies(self._node, self._options, trained.policy)
        if not self._options.fit_thresholds:
            return None
        return TrainingResult.from_policy(
            trained.policy, HeldOutMetrics.from_roc(trained.roc), fmrs
        )

    def create_ablated(self, output: Node) -> System[RuleTrainer]:
        return RuleSystem(output, replace(self._options, fit_thresholds=False))

    def score(self, block: Block, fmrs: Sequence[float]) -> BlockResult:
        policy = self._policies[block.policy_index]
        return decide_block(policy, policy.score(block.comparisons), fmrs)

    def describe(self) -> Json:
        return {"fitted": describe_fitted_nodes([self._node], self.forms[0].policy)}


def build_rule_nodes(
    catalog: Catalog, names: list[str], roles: Roles, settings: Mapping[str, Any]
) -> list[Node]:
    """Build each named belief fuser or selector over the matchers' columns and their qualities."""
    if not names:
        raise InputError("name at least one rule")
    parsed_settings = [Setting(key, value, f"setting {key}") for key, value in settings.items()]
    sources = {name: create_column_node(name) for name in roles.matchers}
    qualities = []
    for matcher, *columns in roles.qualities:
        name = "/".join(dict.fromkeys(columns))
        method = QUALITY_SIDE_SEPARATOR.join(columns)
        qualities.append(Node(name, "quality", method, None, (sources[matcher],)))

    def build_rule(name: str, quality_inputs: list[Node]) -> Node:
        is_fuser = name in catalog.entries["belief_fuser"]
        kind = (
            "selector" if name in catalog.entries["selector"] and not is_fuser else "belief_fuser"
        )
        values = {s.parameter: s.value for s in parsed_settings if s.match_node(name)}
        component: Any = create_component(
            catalog.load_component(kind, name), values, lambda _: f"rule '{name}'"
        )
        inputs = list(sources.values())
        if kind == "selector":
            inputs += [build_rule(branch_name, []) for branch_name in component.rules]
        min_inputs, max_inputs = component.arity
        if not min_inputs <= len(inputs) <= (max_inputs or len(inputs)):
            raise InputError(f"rule '{name}' cannot fuse {len(sources)} source(s)")
        return Node(name, kind, name, component, (*inputs, *quality_inputs))

    nodes = [build_rule(name, qualities) for name in names]
    for setting in parsed_settings:
        setting.require_used()
    return nodes
