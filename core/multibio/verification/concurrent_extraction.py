"""Extracting the templates of one trial's two sides at once. The engine would take them in turn."""

import numpy as np

from multibio.decision.policy import Policy
from multibio.engine.samples import SampleStore
from multibio.toolkit.concurrency import map_concurrently


def extract_concurrently(policy: Policy, references: SampleStore, probes: SampleStore) -> None:
    """Store both sides' templates, if each is one new capture and every matcher is sure to run."""
    sides = references, probes
    has_selector = any(node.kind == "selector" for node in policy.nodes)
    if has_selector or any(len(side.captures) != 1 or side.captures[0].outputs for side in sides):
        return
    matchers = [
        matcher
        for matcher in policy.output.matchers
        if matcher.component.takes != "vector"  # a thread would cost more than it saves
        and all(side.has_inputs(matcher)[0] for side in sides)
    ]
    if not matchers:
        return
    map_concurrently(lambda side: side.get_outputs(matchers, np.zeros(1, int)), sides)
