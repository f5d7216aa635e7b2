"""A manifest as a source of trials."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from multibio.contracts.sample import Array, Json
from multibio.datasets.duplicates import ContentIds, drop_test_copies
from multibio.datasets.manifest import Manifest
from multibio.datasets.protocol import Split, Splits
from multibio.datasets.subject_overlap import describe_subject_overlap
from multibio.datasets.tables import TRIAL_COLUMNS, to_score_column
from multibio.decision.policy import Policy
from multibio.decision.pooling import Attempts, compare_attempts
from multibio.decision.training import DevTrials
from multibio.engine.comparisons import Comparisons
from multibio.engine.sample_training import SampleTrainer
from multibio.engine.samples import SampleStore
from multibio.evaluation.options import RunOptions
from multibio.evaluation.sources.base import Block, ScoreTables, TrialBuffer, TrialSource
from multibio.io.files import hash_repr
from multibio.io.serialization import hash_serialized
from multibio.metrics.trial_set import Covariate, TrialSet
from multibio.verification.graph_training import create_dev_trials, expand_manifest


@dataclass(frozen=True)
class SampleTrainingData:
    """The data of one repeat. Neither `trainer` nor `dev` has a copy of a test sample."""

    trainer: SampleTrainer | None
    """None if no system is trained."""
    dev: DevTrials | None
    test: Split


class ManifestSource(TrialSource[SampleTrainingData]):
    def __init__(
        self,
        manifest: Manifest,
        splits: Splits,
        samples: SampleStore,
        options: RunOptions,
        needs_training: bool,
    ) -> None:
        self.name = manifest.name
        self.manifest = manifest
        self.splits = splits
        self.samples = samples
        self.seed = options.seed
        self._needs_training = needs_training
        self.attempt_rows = expand_manifest(manifest, samples)
        self._dev = splits.dev
        self._copy_notes: list[str] = []
        trial_list = splits.trial_list
        self.trial_set = TrialSet(
            [test.pairs for test in splits.test],
            manifest.subjects,
            ordered=splits.test[0].ordered,
            ranked=trial_list is None or trial_list.is_full_matrix,
            covariates={
                name: Covariate.from_sample_values(manifest.get_column(name)) for name in options.by
            },
            seed=options.seed,
            folds=None if trial_list is None else trial_list.folds,
        )

    def iter_training_data(self) -> Iterator[SampleTrainingData]:
        used_rows = np.concatenate([split.rows for split in self._list_used_splits()])
        content_ids = self.samples.find_duplicates(np.unique(used_rows))
        dev = None
        if self.splits.dev:
            self._dev = self._drop_copies(content_ids, self.splits.dev, self.splits.test[0])
            dev = create_dev_trials(self.manifest, self.samples, self._dev, self.seed)
        for training, test in self.splits:
            trainer = None
            if self._needs_training:
                distinct_training = self._drop_copies(content_ids, training, test)
                trainer = SampleTrainer(self.manifest, self.samples, distinct_training, self.seed)
            yield SampleTrainingData(trainer, dev, test)

    def _drop_copies(self, content_ids: ContentIds, split: Split, test: Split) -> Split:
        captures = self.samples.captures
        split, notes = drop_test_copies(self.manifest, captures, content_ids, split, test)
        self._copy_notes += notes
        return split

    def compare_attempts(self, policy: Policy, block: Block) -> Comparisons:
        """Return the block's trials, in which each row stands for its whole attempt."""
        assert isinstance(block.comparisons, Comparisons)
        if self.attempt_rows.shape[1] == 1:
            return block.comparisons
        attempts = Attempts(self.samples, self.attempt_rows)
        return compare_attempts(policy, attempts, attempts, block.comparisons.pairs)

    def iter_blocks(self) -> Iterator[Block]:
        """A sample's templates are released after its last trial, which bounds the memory."""
        remaining_uses = self.trial_set.trials_per_sample.sum(axis=0)
        self.samples.evict_rows(np.flatnonzero(remaining_uses == 0))
        trial_count = sum(self.trial_set.counts.values())
        scored_count = 0
        progress = self.samples.workers.progress
        for repeat, pairs, genuine in self.trial_set:
            yield Block(Comparisons(self.samples, pairs), genuine, ~genuine, policy_index=repeat)
            block_uses = np.bincount(pairs.ravel(), minlength=len(remaining_uses))
            remaining_uses -= block_uses
            finished_rows = self.attempt_rows[(block_uses > 0) & (remaining_uses == 0)]
            self.samples.evict_rows(finished_rows.ravel())
            scored_count += len(pairs)
            if progress and len(pairs) < trial_count:
                progress("Scoring the test trials", scored_count, trial_count)

    def describe_protocol(self) -> Json:
        protocol = {"data": self.name, "repeats": len(self.splits.test), "seed": self.seed}
        splits = {
            "training": self.splits.training[0],
            "test": self.splits.test[0],
            "dev": self._dev,
        }
        for name, split in splits.items():
            if split is not None:
                subject_count = len(self._collect_subjects(split))
                protocol[name] = {"samples": len(split.rows), "subjects": subject_count}
        return protocol

    def list_notes(self) -> list[str]:
        overlap_notes = describe_subject_overlap(
            training=self._collect_subjects(self.splits.training[0]),
            dev=self._collect_subjects(self._dev if self.splits.has_held_out_dev else None),
            test=self._collect_subjects(self.splits.test[0]),
        )
        trial_list = self.splits.trial_list
        return overlap_notes + self._copy_notes + (trial_list.notes if trial_list else [])

    def get_data_hash(self) -> str:
        used_splits = self._list_used_splits()
        row_contents = []
        for row in np.concatenate([split.rows for split in used_splits]):
            capture = self.samples.captures[row]
            subject = self.manifest.subjects[row].item()
            row_contents.append((subject, capture.content_hash, capture.meta))
        split_keys: list[int | str] = [len(split.rows) for split in used_splits]
        if self.splits.trial_list is not None:
            split_keys[0] = hash_serialized(self.splits.trial_list.pairs)
        return hash_repr(row_contents, split_keys)

    def create_score_tables(self, scores: Mapping[str, TrialBuffer]) -> ScoreTables:
        return partial(_iter_score_tables, self.manifest, self.trial_set, scores)

    def _list_used_splits(self) -> list[Split]:
        """The test splits come first."""
        splits = list(self.splits.test)
        if self._needs_training:
            splits += self.splits.training
        if self.splits.dev:
            splits.append(self.splits.dev)
        return splits

    def _collect_subjects(self, split: Split | None) -> set[int]:
        return set() if split is None else set(self.manifest.subjects[split.rows])


def _iter_score_tables(
    manifest: Manifest, trial_set: TrialSet, scores: Mapping[str, TrialBuffer]
) -> Iterator[pl.DataFrame]:
    ids = pl.Series(manifest.ids)
    subjects = manifest.table["subject"]
    for index, (repeat, pairs, genuine) in enumerate(trial_set):
        sides = [names.gather(rows) for names in (ids, subjects) for rows in pairs.T]
        trial_values: list[pl.Series | Array] = [*sides, genuine.astype(np.int8)]
        columns = dict(zip(TRIAL_COLUMNS, trial_values, strict=True))
        for name, buffer in scores.items():
            columns[name] = to_score_column(buffer.get_blocks()[index])
        if len(trial_set.tests) > 1:
            columns["repeat"] = np.full(len(pairs), repeat + 1)
        yield pl.DataFrame(columns)
