"""Score normalisation for sites whose samples a model's guards had to learn.

Samples that share conditions which training lacked have inflated scores. A higher threshold would
reject the users of the earlier conditions, so only the trials from such a site lose a deduction.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.contracts.trials import SIDES
from multibio.engine.comparisons import Comparisons
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.scoring import ScoringPass
from multibio.engine.stacking import stack_templates
from multibio.graphs.fitted import FittedNode


class Site(NamedTuple):
    domains: Mapping[str, int]
    """By the `spec_hash` of each guard that learned it, its number in `Guard.find_domains`."""
    curves: Sequence[Array | None]
    """For each pattern, a row of increasing uncalibrated scores and a row of their deductions."""

    def find_trials(
        self, guards: Sequence[FittedNode], output: FittedNode, scoring: ScoringPass, indices: Array
    ) -> Array:
        """Return where most of an input's guards place a trial at the site.

        A guard that cannot tell votes for the site, and without its guards every trial is there.
        """
        own_guards = [guard for guard in guards if guard.spec_hash in self.domains]
        is_at_site = np.full(len(indices), not own_guards)
        for input_names in {guard.modalities for guard in own_guards}:
            matchers = output.find_matchers(input_names)
            has_evidence = np.any([scoring.has_scored(node, indices) for node in matchers], axis=0)
            if not has_evidence.any():
                continue
            assert isinstance(scoring.source, Comparisons)
            votes = []
            for guard in own_guards:
                if guard.modalities == input_names:
                    domains = _find_domains(guard, scoring.source, indices[has_evidence])
                    votes.append(np.isnan(domains) | (domains == self.domains[guard.spec_hash]))
            is_at_site[has_evidence] |= np.mean(votes, axis=0) > 0.5
        return is_at_site


def _find_domains(guard: FittedNode, source: Comparisons, indices: Array) -> Array:
    """Return the earlier of each trial's two domains, or NaN if neither sample has features."""
    domains = np.full(len(indices), np.nan)
    for side in SIDES:
        outputs, output_indices = source.get_outputs(guard, indices, side)
        features, feature_indices = stack_templates(outputs)
        if len(features):
            with wrap_component_errors(guard, "finding domains"):
                sample_domains = np.append(guard.component.find_domains(features), np.nan)
            domains = np.fmin(domains, sample_domains[feature_indices[output_indices]])
    return domains
