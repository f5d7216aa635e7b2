"""Missing-matcher patterns. A fused score has another distribution for each set of missing
matchers, so each pattern has its own calibration and thresholds."""

from collections.abc import Iterable, Iterator
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np

from multibio.contracts.sample import Array
from multibio.engine.scoring import ScoringPass
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Node

type Pattern = frozenset[str]
"""The `spec_hash` of each matcher that gave no score."""

NO_MISSING_MATCHERS: Pattern = frozenset()


class PatternScores(NamedTuple):
    """The trials that have one pattern, and their uncalibrated scores."""

    pattern: Pattern
    indices: Array
    scores: Array


def create_pattern(missing_matchers: Iterable[Node]) -> Pattern:
    return frozenset(matcher.spec_hash for matcher in missing_matchers)


def iter_missing_input_patterns(output: Node) -> Iterator[Pattern]:
    """Yield the pattern for each set of missing inputs that leaves at least one."""
    input_names = sorted(output.modalities)
    for missing_count in range(len(input_names)):
        for missing_inputs in combinations(input_names, missing_count):
            yield create_pattern(output.find_matchers(missing_inputs))


def score_by_pattern(
    output: FittedNode, scoring: ScoringPass, indices: Array
) -> Iterator[PatternScores]:
    """Score the trials at `indices`, and group those that get a score by their pattern."""
    scores = scoring.get_scores(output, indices)
    is_missing = np.array([scoring.is_missing(matcher, indices) for matcher in output.matchers])
    is_ungrouped = ~np.isnan(scores)
    while is_ungrouped.any():
        missing_mask = is_missing[:, is_ungrouped.argmax()]
        has_pattern = is_ungrouped & (is_missing == missing_mask[:, None]).all(axis=0)
        pattern = create_pattern(compress(output.matchers, missing_mask))
        yield PatternScores(pattern, indices[has_pattern], scores[has_pattern])
        is_ungrouped &= ~has_pattern
