"""The suite of matchers. An output is a template as `extract` returns it, before `project`."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np

from multibio.conformance.assertions import (
    CHANCE_AUC,
    compute_auc,
    is_identical,
    is_real_array,
    require,
)
from multibio.conformance.batches import check_batch_method
from multibio.conformance.example_samples import SampleExamples, create_examples
from multibio.conformance.suites.samples import ExtractorSuite
from multibio.contracts.components import State
from multibio.contracts.sample import Array, Sample
from multibio.engine.source import validate_scores
from multibio.io.serialization import decode, encode

MIN_FINITE_SCORE_FRACTION = 0.5
SINGLE_COMPARISON_COUNT = 40
COMPARE_RELATIVE_TOLERANCE = 1e-4
COMPARE_ABSOLUTE_TOLERANCE = 1e-6
MAX_BLANK_SCORE_QUANTILE = 0.9
"""Two blank samples count as a match if they outscore more than this fraction of impostor pairs."""


class MatcherSuite(ExtractorSuite):
    """The results of a run are the projected `templates`, and the `scores` of `pairs`.

    `extract` is slow and does not depend on the state, so fits, and the checks of fitted copies,
    reuse its first outputs. Only `run` extracts again.
    """

    @cached_property
    def pairs(self) -> Array:
        """Every ordered pair of example indices, including each example with itself."""
        count = len(self.examples.items)
        return np.array(list(np.ndindex(count, count)))

    @property
    def genuine(self) -> Array:
        reference_subjects, probe_subjects = self.examples.subjects[self.pairs.T]
        return reference_subjects == probe_subjects

    def collect_results(self, component: Any, outputs: list[Any]) -> Any:
        templates = [component.project(template) for template in outputs]
        return {
            "templates": deepcopy(templates),
            "scores": _compare_pairs(component, templates, self.pairs),
        }

    def compute_state(self, inputs: SampleExamples) -> State:
        templates = self.copy_outputs()[: len(inputs.items)]
        return self.component.fit(create_examples(templates, inputs.subjects))

    def run(self, component: Any, inputs: SampleExamples) -> Any:
        templates = [self.compute_output(samples) for samples in inputs.items]
        return self.collect_results(component, templates)

    def is_equal_to_baseline(self, component: Any) -> bool:
        return is_identical(self.collect_results(component, self.copy_outputs()), self.baseline)

    def _orient_scores(self, scores: Array) -> Array:
        """Negate distances, so that higher is more similar."""
        return -scores if self.component.direction == "distance" else scores

    def validate_output(self, output: Any, samples: Sequence[Sample]) -> None:
        require(
            is_real_array(output) and is_real_array(self.fitted.project(output)),
            "`extract` and `project` must each return one array of real numbers; "
            "pack several parts, or complex values, into one array",
        )

    def check_outputs(self) -> None:
        super().check_outputs()
        finite_fraction = np.isfinite(self.baseline["scores"]).mean()
        require(
            finite_fraction > MIN_FINITE_SCORE_FRACTION,
            f"only {finite_fraction:.0%} of the scores are finite, and more than "
            f"{MIN_FINITE_SCORE_FRACTION:.0%} must be; raise `Failure` in `extract` for a sample "
            "that cannot be compared",
        )

    def check_save_and_load(self) -> None:
        super().check_save_and_load()
        reloaded_templates = decode(encode(self.baseline["templates"]))
        scores = _compare_pairs(self.fitted, reloaded_templates, self.pairs)
        require(
            is_identical(scores, self.baseline["scores"]),
            "the scores differ after the templates are saved and loaded; keep all that `compare` "
            "needs in the template's values",
        )

    def check_batch(self) -> None:
        check_batch_method(self.component, self.copy_examples().items)
        pair_indices = np.random.default_rng(0).permutation(len(self.pairs))
        for pair_index in pair_indices[:SINGLE_COMPARISON_COUNT]:
            batch_score = self.baseline["scores"][pair_index]
            templates = [self.baseline["templates"][row].copy() for row in self.pairs[pair_index]]
            (single_score,) = _compare_pairs(self.fitted, templates, np.array([[0, 1]]))
            require(
                is_identical(single_score, batch_score),
                f"`compare_pairs` scores a pair {batch_score} in a batch and {single_score} alone; "
                "use no statistic of the batch, and no matrix product, whose rounding varies",
            )
            (compare_score,) = validate_scores(np.array([self.fitted.compare(*templates)]), 1)
            require(
                np.isclose(
                    compare_score,
                    single_score,
                    rtol=COMPARE_RELATIVE_TOLERANCE,
                    atol=COMPARE_ABSOLUTE_TOLERANCE,
                    equal_nan=True,
                ),
                f"`compare` returns {compare_score} where `compare_pairs` returns {single_score}; "
                "have one of them call the other",
            )

    def check_inputs_unchanged(self) -> None:
        super().check_inputs_unchanged()
        extracted_templates = self.copy_outputs()
        projected_templates = deepcopy(self.baseline["templates"])
        originals = deepcopy([extracted_templates, projected_templates])
        if self.component.learns:
            self.component.fit(create_examples(extracted_templates, self.examples.subjects))
        self.fitted.project(extracted_templates[0])
        self.fitted.compare(*projected_templates[:2])
        require(
            is_identical([extracted_templates, projected_templates], originals),
            "`fit`, `project` or `compare` writes to a template, which the engine reuses; "
            "work on a copy",
        )

    def check_direction(self) -> None:
        auc = compute_auc(self._orient_scores(self.baseline["scores"]), self.genuine)
        direction = self.component.direction
        opposite_direction = "similarity" if direction == "distance" else "distance"
        require(
            auc > CHANCE_AUC,
            f"as a {direction}, the score has a ROC AUC of {auc:.2f}, which is not above "
            f'{CHANCE_AUC}; declare `direction = "{opposite_direction}"`, or fix `compare`',
        )

    def validate_blank_output(self, output: Any, blank_samples: Sequence[Sample]) -> None:
        blank_template = self.fitted.project(output)
        blank_scores = _compare_pairs(self.fitted, [blank_template], np.array([[0, 0]]))
        impostor_scores = self.baseline["scores"][~self.genuine]
        quantile = np.mean(self._orient_scores(impostor_scores) < self._orient_scores(blank_scores))
        require(
            quantile <= MAX_BLANK_SCORE_QUANTILE,
            f"two blank samples match: they outscore {quantile:.0%} of the impostor pairs, and the "
            f"limit is {MAX_BLANK_SCORE_QUANTILE:.0%}; in `extract`, raise "
            "`Failure(Reason.NO_SIGNAL, detail)` for a sample with no signal, as "
            "`toolkit.images.require_texture` does",
        )


def _compare_pairs(matcher: Any, templates: list[Array], pairs: Array) -> Array:
    """Call `compare_pairs` on copies. As in the engine, templates of one shape are stacked."""
    has_one_shape = len({np.shape(template) for template in templates}) == 1
    template_copies = np.stack(templates) if has_one_shape else deepcopy(templates)
    scores = matcher.compare_pairs(template_copies, template_copies, pairs.copy())
    require(
        np.shape(scores) == (len(pairs),),
        f"the matcher must return one score per pair: shape {(len(pairs),)}, "
        f"not {np.shape(scores)}",
    )
    return validate_scores(scores, len(pairs))
