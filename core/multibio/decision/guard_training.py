"""Fitting a graph's guards, after its calibration and its thresholds."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from multibio.contracts.components import State
from multibio.contracts.guards import GuardExamples, Perturbation
from multibio.contracts.sample import Array, Sample
from multibio.contracts.trials import has_equal_values
from multibio.datasets.captures import Capture
from multibio.decision.conflict import find_fused_sources
from multibio.decision.patterns import Pattern, create_pattern
from multibio.decision.policy import Policy
from multibio.decision.thresholds import DEFAULT_FMRS
from multibio.engine.comparisons import Comparisons
from multibio.engine.component_errors import wrap_component_errors
from multibio.engine.cross_fitting import TrainingSubset
from multibio.engine.extraction import SampleFailure
from multibio.engine.sample_training import SampleTrainer, sample_evenly_by_subject
from multibio.engine.scoring import ScoringPass
from multibio.graphs.default_guards import find_guarded_matchers
from multibio.graphs.fitted import FittedNode
from multibio.graphs.graph import GraphGuard, Node
from multibio.io.files import hash_repr
from multibio.toolkit.subsets import subsample_array

MAX_TRAINING_SAMPLES = 1500
"""Approximate, since a subject's samples are kept together."""
MIN_TRAINING_SUBJECTS = 4
REFERENCE_FMR = 0.001
"""Guards are fitted at this rate's threshold, whichever rate the model later decides at."""


def fit_guards(
    guards: Iterable[GraphGuard],
    policy: Policy,
    trainer: SampleTrainer,
    held_out_llrs: Mapping[Pattern, Array],
) -> tuple[FittedNode, ...]:
    """Return the fitted guards, without those that do not apply or are not needed."""
    fitted_guards: dict[str, FittedNode] = {}
    for node, for_images in guards:
        if isinstance(node, FittedNode):  # it came with a stored model
            inputs = tuple(trainer.fit(source).final for source in node.inputs)
            fitted_guards[node.spec_hash] = FittedNode.from_node(node, inputs)
            continue
        fitter = GuardFitter(node, policy, trainer, held_out_llrs, trainer.subsets[0])
        if for_images is None or for_images == fitter.has_images():
            for guard in fitter.fit_nodes():
                fitted_guards.setdefault(guard.spec_hash, guard)
    return tuple(fitted_guards.values())


class ScoredSamples(NamedTuple):
    """Samples with a guard's features, and the scores of some pairs of them."""

    features: list[Array]
    rows: Array
    pairs: Array
    """Indices into `rows`."""
    llrs: Array
    source_scores: Array


class GuardFitter:
    """Builds the `GuardExamples` of one guard, with the scores of its input alone."""

    def __init__(
        self,
        node: Node,
        policy: Policy,
        trainer: SampleTrainer,
        held_out_llrs: Mapping[Pattern, Array],
        subset: TrainingSubset,
    ) -> None:
        self._trainer = trainer
        self._output = policy.output
        inspected = node.inputs[0]
        score_sources = node.inputs[1:] or _list_default_score_sources(policy.output, node)
        inputs = [trainer.fit(source) for source in (inspected, *score_sources)]
        self._guard = FittedNode.from_node(node, tuple(source.final for source in inputs))
        self._fold_guard = FittedNode.from_node(
            node, tuple(source.fold_copies[0] for source in inputs)
        )
        self._rows = _select_training_rows(trainer, subset.rows)

        guarded_matchers = create_pattern(policy.output.find_matchers(node.modalities))
        self._pattern = create_pattern(policy.output.matchers) - guarded_matchers
        if self._pattern not in held_out_llrs:
            self._pattern = min(held_out_llrs, key=len)
        self._llrs = held_out_llrs[self._pattern]
        self._calibration = policy.calibrations[self._pattern]
        thresholds = self._calibration.thresholds or policy.full_evidence_thresholds
        self._threshold = thresholds.get_threshold(max(REFERENCE_FMR, thresholds.lowest_fmr))
        self._loosest_threshold = thresholds.get_threshold(max(DEFAULT_FMRS))

    def has_images(self) -> bool:
        """Return whether the guard's input has images, as the first capture with one shows."""
        samples = self._trainer.samples
        for row in self._rows[samples.has_inputs(self._guard)[self._rows]][:1].tolist():
            capture = samples.captures[row]
            return all(capture.is_image(name, samples.readers) for name in self._guard.modalities)
        return False

    def fit_nodes(self) -> list[FittedNode]:
        """Return the fitted guard and its template guards, or nothing if it is not needed."""
        guard = self._guard
        if not guard.component.learns:
            return [guard]
        matchers = []
        if guard.component.template_guard:
            matchers = find_guarded_matchers(self._output, guard.modalities)
        examples = self._create_training_examples(matchers)
        with wrap_component_errors(guard, "fitting"):
            state = guard.component.fit(examples)
            if state is None:
                return []
            state = dict(state)
            template_states = state.pop("templates") if matchers else []
            nodes = [replace(guard, component=guard.component.with_state(state))]
            for matcher, template_state in zip(matchers, template_states, strict=True):
                if template_state is not None:
                    nodes.append(self._create_template_guard(matcher, template_state))
        training_hash = hash_repr(
            guard.spec_hash, self._output.fitted_hash, self._trainer.subsets[0].key
        )
        return [replace(node, training_hash=training_hash) for node in nodes]

    def _create_template_guard(self, matcher: FittedNode, state: State) -> FittedNode:
        method = self._guard.component.template_guard
        component = self._trainer.samples.catalog.load_component("guard", method)().with_state(
            state
        )
        return FittedNode(
            f"{self._guard.name}.{matcher.name}", "guard", method, component, (matcher,)
        )

    def _create_training_examples(self, matchers: list[FittedNode]) -> GuardExamples:
        trainer = self._trainer
        (outputs,) = trainer.samples.get_outputs([self._guard], self._rows, projected=False)
        has_features = [not isinstance(output, SampleFailure) for output in outputs]
        rows = self._rows[has_features]
        if not len(rows):
            trainer.require_samples(self._guard)
        pairs, trial_mask = trainer.renumber_pairs(rows)
        source_scores = [
            trainer.compute_held_out_scores(source)[trial_mask] for source in self._guard.inputs[1:]
        ]
        templates = [
            [None if isinstance(output, SampleFailure) else output for output in column]
            for column in trainer.samples.get_outputs(matchers, rows, projected=False)
        ]
        features = list(compress(outputs, has_features))
        llrs = self._llrs[trial_mask]
        scored = ScoredSamples(features, rows, pairs, llrs, np.column_stack(source_scores))
        return replace(self._create_examples(scored), templates=templates)

    def _create_examples(self, scored: ScoredSamples) -> GuardExamples:
        return GuardExamples(
            items=scored.features,
            subjects=self._trainer.subjects[scored.rows],
            pairs=scored.pairs,
            folds=self._trainer.sample_folds[scored.rows],
            scores=scored.llrs,
            threshold=self._threshold,
            loosest_threshold=self._loosest_threshold,
            source_scores=scored.source_scores,
            templates=[],
            _perturb=self._create_perturbed_examples,
        )

    def _create_perturbed_examples(
        self, perturbation: Perturbation, sample_count: int
    ) -> GuardExamples:
        trainer = self._trainer
        is_held_out = np.isin(trainer.sample_folds, trainer.folds.held_out[0])
        return self._create_examples(self._score_perturbed(perturbation, is_held_out, sample_count))

    def _score_perturbed(
        self, perturbation: Perturbation, is_held_out: Array, sample_count: int
    ) -> ScoredSamples:
        """Use the first fold copy of the graph, on samples of the subjects that it has not seen."""
        trainer = self._trainer
        fold_output = trainer.fit(self._output).fold_copies[0]
        rows = np.flatnonzero(is_held_out & trainer.samples.has_inputs(self._guard))
        rows = sample_evenly_by_subject(rows, trainer.subjects, sample_count)
        source = self._fold_guard.inputs[0]
        trainer.samples.get_outputs([source], rows, source.kind != "matcher")  # in batches
        unaffected_nodes = _list_unaffected_nodes(fold_output, source)
        captures = [
            self._perturb_capture(row, perturbation, unaffected_nodes) for row in rows.tolist()
        ]
        samples = trainer.samples.create_sibling(captures)

        (outputs,) = samples.get_outputs([self._fold_guard], np.arange(len(rows)), projected=False)
        has_features = [not isinstance(output, SampleFailure) for output in outputs]
        usable_indices = np.flatnonzero(has_features)
        rows = rows[usable_indices]
        pairs = np.transpose(np.triu_indices(len(rows), 1))
        pairs = pairs[has_equal_values(trainer.groups[rows], pairs)]
        scoring = ScoringPass(Comparisons(samples, usable_indices[pairs]), self._pattern)
        output_scores, *source_scores = (
            scoring.get_scores(node, np.arange(len(pairs)))
            for node in (fold_output, *self._fold_guard.inputs[1:])
        )
        features = list(compress(outputs, has_features))
        llrs = self._calibration.compute_llr(output_scores)
        return ScoredSamples(features, rows, pairs, llrs, np.column_stack(source_scores))

    def _perturb_capture(
        self, row: int, perturbation: Perturbation, unaffected_nodes: list[FittedNode]
    ) -> Capture:
        """Return the capture at `row` with a preset, perturbed output of the guard's source."""
        samples = self._trainer.samples
        source = self._fold_guard.inputs[0]
        run = samples.create_run([source, *unaffected_nodes], row)
        sample = run.compute_sample(source)
        outputs = {key: run.outputs[key] for key in run.outputs if key != source.fitted_hash}
        perturbed = perturbation(sample) if isinstance(sample, Sample) else sample
        if source.kind == "matcher" and isinstance(perturbed, Sample):
            outputs[source.extraction_hash] = perturbed.data
        else:
            outputs[source.fitted_hash] = perturbed
        return replace(samples.captures[row], outputs=outputs)


def _list_default_score_sources(output: Node, guard: Node) -> list[Node]:
    """Return the last node that has only the guarded input's evidence, after its fused sources."""
    guarded_matchers = create_pattern(output.find_matchers(guard.modalities))
    last_node = output
    for node in output.walk():
        if node.matchers and create_pattern(node.matchers) <= guarded_matchers:
            last_node = node
    return [*find_fused_sources(last_node), last_node]


def _select_training_rows(trainer: SampleTrainer, rows: Array) -> Array:
    subjects = np.unique(trainer.subjects[rows])
    subject_count = len(subjects) * MAX_TRAINING_SAMPLES // len(rows) + MIN_TRAINING_SUBJECTS
    return rows[np.isin(trainer.subjects[rows], subsample_array(subject_count, subjects))]


def _list_unaffected_nodes(output: FittedNode, source: FittedNode) -> list[FittedNode]:
    """Return the per-sample nodes of a graph that do not depend on `source`."""
    affected_hashes = {source.spec_hash}
    unaffected_nodes = []
    for node in output.walk():
        if affected_hashes & {node.spec_hash, *(upstream.spec_hash for upstream in node.inputs)}:
            affected_hashes.add(node.spec_hash)
        elif not node.per_trial:
            unaffected_nodes.append(node)
    return unaffected_nodes
