"""The component of a `model` node: the calibration of a stored model that is part of a graph."""

import numpy as np

from multibio.contracts.components import TrialComponent
from multibio.contracts.sample import Array
from multibio.contracts.trials import Trials
from multibio.decision.conflict import ConflictThresholds
from multibio.decision.policy import Calibration, Policy
from multibio.decision.sites import Site
from multibio.decision.thresholds import Thresholds
from multibio.engine.scoring import NodeTrials
from multibio.graphs.fitted import FittedNode


class ModelScore(TrialComponent):
    """Gives the log-likelihood ratio of a stored model, whose output is its only source.

    Its state refers to the model's nodes by their order in the `walk` of that output.
    """

    @classmethod
    def from_policy(cls, policy: Policy, fmr: float) -> ModelScore:
        indices = {node.spec_hash: index for index, node in enumerate(policy.output.walk())}
        calibrations = [
            [sorted(indices[matcher_hash] for matcher_hash in pattern), *calibration]
            for pattern, calibration in policy.calibrations.items()
        ]
        conflicts = [
            [indices[source.spec_hash], impostor, genuine]
            for source, impostor, genuine in policy.conflict_thresholds
        ]
        state = {"calibrations": calibrations, "conflicts": conflicts, "fmr": fmr}
        return cls().with_state(state | {"sites": [site.curves for site in policy.sites]})

    def build_policy(self, output: FittedNode) -> Policy:
        """Return the model's policy, without its gates and guards, on its node `output`."""
        nodes = list(output.walk())
        calibrations = {}
        for missing_indices, slope, offset, thresholds in self.state["calibrations"]:
            pattern = frozenset(nodes[index].spec_hash for index in missing_indices)
            thresholds = Thresholds(*thresholds) if thresholds else None
            calibrations[pattern] = Calibration(slope, offset, thresholds)
        conflicts = tuple(
            ConflictThresholds(nodes[index], impostor, genuine)
            for index, impostor, genuine in self.state["conflicts"]
        )
        # Without the guards, every trial gets the sites' deductions.
        sites = tuple(Site({}, curves) for curves in self.state.get("sites", ()))
        return Policy(output, calibrations, conflict_thresholds=conflicts, sites=sites)

    def run(self, trials: Trials) -> Array:
        """Where the model by itself has no threshold, it gives no score."""
        assert isinstance(trials, NodeTrials)
        policy = self.build_policy(trials.node.inputs[0])
        scores = policy.score_in_pass(trials.scoring, trials.indices)
        thresholds = policy.get_thresholds(self.state["fmr"])[scores.pattern_indices]
        return np.where(np.isnan(thresholds), np.nan, scores.llr)[trials.indices]
