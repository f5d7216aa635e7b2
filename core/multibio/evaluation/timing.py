"""The latency of one verification: a new probe against an enrolled reference, from its file."""

from collections.abc import Mapping
from time import perf_counter

import numpy as np

from multibio.contracts.sample import Array
from multibio.decision.policy import Policy
from multibio.engine.comparisons import Comparisons
from multibio.engine.samples import SampleStore
from multibio.metrics.trial_set import TrialSet

MAX_TIMED_TRIALS = 200
MIN_TIMED_TRIALS = 10
TIME_LIMIT_SECONDS = 4
"""For each class. Past it, timing stops once `MIN_TIMED_TRIALS` are done."""
RUNS_PER_TRIAL = 2
"""The fastest run counts, which excludes the first run's extraction of the reference."""


def measure_latencies(
    policies: Mapping[str, Policy], samples: SampleStore, trial_set: TrialSet
) -> dict[str, dict[str, float]]:
    """Return each system's mean milliseconds for a genuine and for an impostor trial."""
    samples.cache = None  # a new probe is never in a cache
    latencies: dict[str, dict[str, float]] = {name: {} for name in policies}
    for class_name, is_genuine in [("genuine", True), ("impostor", False)]:
        class_blocks = (block.pairs[block.genuine == is_genuine] for block in trial_set)
        pairs = next(pairs for pairs in class_blocks if len(pairs))
        deadline = perf_counter() + TIME_LIMIT_SECONDS
        trial_times = []
        for pair in np.random.default_rng(0).permutation(pairs)[:MAX_TIMED_TRIALS]:
            run_times = [
                [_measure_milliseconds(policy, samples, pair) for policy in policies.values()]
                for _ in range(RUNS_PER_TRIAL)
            ]
            trial_times.append(np.min(run_times, axis=0))
            if len(trial_times) >= MIN_TIMED_TRIALS and perf_counter() > deadline:
                break
        for name, mean_time in zip(policies, np.mean(trial_times, axis=0).tolist(), strict=True):
            latencies[name][class_name] = mean_time
    return latencies


def _measure_milliseconds(policy: Policy, samples: SampleStore, pair: Array) -> float:
    samples.evict_rows(pair[1:])
    start = perf_counter()
    policy.score(Comparisons(samples, pair[None]))
    return 1000 * (perf_counter() - start)
