"""A score table on disk as a source of trials."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Never

import numpy as np

from multibio.contracts.sample import Array, Json
from multibio.datasets.scores.dataset import hash_trials
from multibio.datasets.scores.inputs import ScoreFile, ScoreInputs, ScoreOptions
from multibio.datasets.scores.loading import load_scores
from multibio.datasets.scores.streaming import SpilledScores
from multibio.evaluation.options import RunOptions
from multibio.evaluation.sources.base import Block, MatcherScores, TrialSource
from multibio.evaluation.sources.table import NO_TRAINING_NOTE, UNSCORED_REASON
from multibio.graphs.fitted import FittedNode
from multibio.metrics.trial_set import TrialSet


class SpilledSource(TrialSource[Never, MatcherScores]):
    """Every trial is measured. A sample of them gives the columns' roles, directions and codes."""

    def __init__(
        self, spilled: SpilledScores, score_options: ScoreOptions, options: RunOptions
    ) -> None:
        self.name = str(spilled.file.path)
        self._spilled = spilled
        self._seed = options.seed
        sample_file = ScoreFile(spilled.file.path, spilled.sample_frame)
        self.sample = load_scores(ScoreInputs([sample_file]), score_options)
        trial_set = TrialSet([spilled.pairs], spilled.subjects, seed=options.seed)
        reference_uses, probe_uses = (uses[uses > 0] for uses in trial_set.trials_per_sample)
        if (reference_uses != len(probe_uses)).any() or (probe_uses != len(reference_uses)).any():
            trial_set = TrialSet([spilled.pairs], spilled.subjects, ranked=False, seed=options.seed)
        self.trial_set = trial_set

    def iter_training_data(self) -> Iterator[Never]:
        return iter(())

    def iter_blocks(self) -> Iterator[Block[MatcherScores]]:
        for index, (_, _, genuine) in enumerate(self.trial_set):
            yield Block(_SpilledScoreBlock(self, index), genuine, ~genuine)

    def read_scores(self, source: str, block_index: int) -> Array:
        """Return one block of a source's scores, with NaN for its failure codes."""
        scores = self._spilled.scores[source][block_index]
        return np.where(np.isin(scores, self.sample.failure_codes[source]), np.nan, scores)

    def describe_protocol(self) -> Json:
        return self.sample.describe_protocol(self._seed) | {"files": [self.name]}

    def list_notes(self) -> list[str]:
        sample_notes = self.sample.notes + self.sample.describe_distances()
        prefix = f"In a sample of {len(self.sample.table):,} trials: "
        return [*(prefix + note for note in sample_notes), NO_TRAINING_NOTE]

    def get_data_hash(self) -> str:
        return hash_trials(self._iter_hashed_blocks())

    def _iter_hashed_blocks(self) -> Iterator[Array]:
        for source in self.sample.table.sources:
            for block_index in range(len(self._spilled.pairs)):
                yield self.read_scores(source, block_index)
        yield from (block.genuine for block in self.trial_set)
        yield from (self._spilled.subjects[pairs] for pairs in self._spilled.pairs)

    def compute_extra_metrics(self, systems: Json, unscored_systems: Collection[str]) -> Json:
        report = self._spilled.column_report
        for (file, name), column_use in self.sample.column_report.entries.items():
            if name in self._spilled.scores:
                report.entries[file, name] = column_use
        report.mark_sources_left_out(unscored_systems, UNSCORED_REASON)
        return {"columns": report.to_json()}


@dataclass(frozen=True)
class _SpilledScoreBlock(MatcherScores):
    source: SpilledSource
    block_index: int

    def get_scores(self, matcher: FittedNode, indices: Array) -> Array:
        scores = self.source.read_scores(matcher.method, self.block_index)[indices]
        return self.source.sample.signs[matcher.method] * scores
