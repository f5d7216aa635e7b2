"""The `Trainer` for the samples of a manifest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from multibio.contracts.components import State, Templates
from multibio.contracts.errors import TrainingError
from multibio.contracts.sample import Array, Examples, Sample
from multibio.contracts.trials import PROBE, REFERENCE, has_equal_values
from multibio.datasets.manifest import Manifest
from multibio.datasets.pairs import MAX_TRAINING_TRIALS
from multibio.datasets.protocol import Split
from multibio.engine.cache import Cache
from multibio.engine.comparisons import Comparisons
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.cross_fitting import LabelledPairs, Trainer, TrainingSubset
from multibio.engine.extraction import SampleFailure
from multibio.engine.samples import SampleStore
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import Node
from multibio.io.files import hash_repr
from multibio.io.serialization import hash_serialized
from multibio.toolkit.folds import Folds, assign_folds, choose_fold_count

MAX_COHORT_SIZE = 128


class SampleTrainer(Trainer):
    def __init__(
        self, manifest: Manifest, samples: SampleStore, split: Split, seed: int = 0
    ) -> None:
        self.samples = samples
        self.groups = manifest.codes("group")
        self._has_roles = split.ordered
        rng = np.random.default_rng(seed)
        subjects = manifest.subjects[split.rows]
        count = choose_fold_count(len(np.unique(subjects)), manifest.name)
        sample_folds = np.full(len(manifest), -1, np.int8)
        sample_folds[split.rows] = assign_folds(subjects, self.groups[split.rows], count, rng)

        pairs, class_weights = split.pairs.sample(manifest.subjects, MAX_TRAINING_TRIALS)
        if not self._has_roles:  # nothing may learn from the order of the manifest's rows
            pairs = rng.permuted(pairs, axis=1)
        folds = Folds(sample_folds[pairs], count)
        pairs = pairs[folds.order]
        parts = [Comparisons(samples, part_pairs) for part_pairs in folds.split(pairs)]
        genuine = has_equal_values(manifest.subjects, pairs)
        trials = LabelledPairs(pairs, genuine, class_weights[genuine.astype(int)])
        super().__init__(manifest.name, manifest.subjects, sample_folds, folds, parts, trials, seed)

    def select_cohorts(self, matcher: FittedNode, subset: TrainingSubset) -> tuple[Templates, ...]:
        """With roles, references are compared with training probes, and probes with references."""
        cohorts = []
        for opposite_side in (PROBE, REFERENCE):
            rows = subset.rows
            if self._has_roles:
                rows = np.intersect1d(rows, self.pairs[:, opposite_side])
            rows = sample_evenly_by_subject(rows, self.subjects, MAX_COHORT_SIZE)
            templates, _ = self.samples.get_templates(matcher, rows)
            cohorts.append(templates)
        return tuple(cohorts)

    def require_samples(self, node: FittedNode) -> None:
        rows = self.subsets[0].rows
        for ancestor in node.walk():
            if ancestor.per_trial:
                continue
            (outputs,) = self.samples.get_outputs([ancestor], rows)
            failures = [output for output in outputs if isinstance(output, SampleFailure)]
            if 2 * len(failures) > len(rows):
                reason, _ = Counter(failure.reason for failure in failures).most_common(1)[0]
                example = next(failure for failure in failures if failure.reason == reason)
                raise TrainingError(
                    f"{self.name}: {len(failures)} of {len(rows)} training "
                    f"samples failed, mostly as {reason}, such as {example.detail}"
                )

    def fit_on_samples(self, copies: list[FittedNode], subsets: list[TrainingSubset]) -> list[Any]:
        copies = copies[: len(subsets)]
        if cache := self.samples.cache:
            keys = [
                self._compute_cache_key(cache, copy, subset)
                for copy, subset in zip(copies, subsets, strict=True)
            ]
            states = [cache.get(key) for key in keys]
            if any(state is None for state in states):
                states = self._fit_states(copies, subsets)
                cache.put(dict(zip(keys, states, strict=True)))
        else:
            states = self._fit_states(copies, subsets)
        return [copies[0].component.with_state(state) for state in states]

    def renumber_pairs(self, rows: Array) -> tuple[Array, Array]:
        """Return the training pairs among `rows` as indices into `rows`, and their mask."""
        indices_by_row = np.full(len(self.subjects), -1, np.int32)
        indices_by_row[rows] = np.arange(len(rows))
        pairs = indices_by_row[self.pairs]
        trial_mask = (pairs >= 0).all(axis=1)
        return pairs[trial_mask], trial_mask

    def _fit_copies(self, node: Node) -> list[FittedNode]:
        copies = super()._fit_copies(node)
        if node.kind != "quality" or isinstance(node, FittedNode):
            return copies
        (outputs,) = self.samples.get_outputs(copies[:1], self.subsets[0].rows)
        vectors = (output for output in outputs if not isinstance(output, SampleFailure))
        vector_length = next(map(len, vectors), 1)
        return [replace(copy, vector_length=vector_length) for copy in copies]

    def _fit_states(self, copies: list[FittedNode], subsets: list[TrainingSubset]) -> list[State]:
        node = copies[0]

        def fit_state(examples: Examples[Any]) -> State:
            with wrap_component_errors(node, "fitting"):
                return node.component.with_state(node.component.fit(examples)).state

        subset_examples = list(map(self._build_examples, copies, subsets, strict=True))
        return self.samples.workers.map(f"Fitting {node.method}", fit_state, subset_examples)

    def _compute_cache_key(self, cache: Cache, node: FittedNode, subset: TrainingSubset) -> str:
        captures = [self.samples.captures[row] for row in subset.rows]
        capture_keys = [cache.compute_capture_key(node, capture) for capture in captures]
        _, subjects = np.unique(self.subjects[subset.rows], return_inverse=True)
        pairs = np.searchsorted(subset.rows, self.pairs[subset.trial_mask])
        labels_hash = hash_serialized([subjects, pairs])
        return hash_repr(cache.compute_extraction_key(node), capture_keys, labels_hash)

    def _build_examples(self, node: FittedNode, subset: TrainingSubset) -> Examples[Any]:
        """A matcher learns from its unprojected templates, and any other node from its inputs."""
        if node.kind == "matcher":
            columns = self.samples.get_outputs([node], subset.rows, projected=False)
        else:
            columns = self.samples.get_outputs(node.inputs, subset.rows)
        is_failure = np.array(
            [[isinstance(output, SampleFailure) for output in column] for column in columns]
        )
        is_usable = ~is_failure.any(axis=0)
        if not is_usable.any():
            column_index, row_index = np.argwhere(is_failure)[0]
            cause = columns[column_index][row_index].detail
            raise TrainingError(f"node '{node.name}' has no training samples: {cause}")
        rows = subset.rows[is_usable]
        pairs, _ = self.renumber_pairs(rows)
        if node.kind == "matcher":
            return Examples(list(compress(columns[0], is_usable)), self.subjects[rows], pairs)
        return Examples(_LazyInputs(self.samples, node, rows), self.subjects[rows], pairs)


class _LazyInputs(Sequence[tuple[Sample, ...]]):
    """A node's inputs for some rows. Each is computed on access, so few are in memory at once."""

    def __init__(self, samples: SampleStore, node: FittedNode, rows: Array) -> None:
        self._samples = samples
        self._node = node
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _LazyInputs(self._samples, self._node, self._rows[index])
        return self._samples.compute_row(self._node.inputs, int(self._rows[index]))


def sample_evenly_by_subject(rows: Array, subjects: Array, count: int) -> Array:
    """Return up to `count` of `rows`, taken from the subjects in round-robin order."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(subjects[rows], kind="stable")]
    ranks_within_subject = np.arange(len(rows)) - np.searchsorted(subjects[rows], subjects[rows])
    return rows[np.argsort(ranks_within_subject, kind="stable")[:count]]
