"""The guard for data other than images, which inspects a matcher's templates."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from typing import Literal, NamedTuple, Self

import numpy as np

from multibio import Array, Examples, GuardExamples, Sample, State
from multibio.toolkit.images import resize
from multibio_guards.novelty import INFLATION_LLR_PER_DEVIATION, NoveltyGuard, can_fit_novelty
from multibio_guards.outliers import fit_ood_scorer

WORDS_PER_RUN = 16
"""The words of a bit code over which `describe_bit_changes` averages."""
AFFECTED_GENUINE_SHARE = 0.02
COHORT_AFFECTED_SHARE = 0.1
COHORT_FOLD_COUNT = 5


def flatten_template(template: Array) -> Array:
    return template.astype(np.float32).ravel()


def describe_bit_changes(code: Array) -> Array:
    """Return how much neighbouring words of a bit code differ. Single bits are always uniform."""
    words = np.ascontiguousarray(code).ravel()
    changed_bits = (words ^ np.roll(words, 1)).view(np.uint8)
    counts = np.bitwise_count(changed_bits).reshape(len(words), -1).astype(np.float32)
    return resize(counts, (ceil(len(words) / WORDS_PER_RUN), counts.shape[1])).ravel()


def compute_mean_row(template: Array) -> Array:
    """Return the mean of a template's rows, such as regional histograms. It shows the sensor."""
    if template.dtype == np.uint64:
        template = describe_bit_changes(template).reshape(-1, template.itemsize)
    return template.reshape(-1, template.shape[-1]).mean(axis=0, dtype=np.float32)


def compute_row_moments(template: Array) -> Array:
    """Return the mean and the standard deviation of the rows of a template of variable length."""
    row_length = template.shape[-1] if template.ndim > 1 else 1
    rows = template.astype(np.float32).reshape(-1, row_length)
    if not len(rows):
        return np.zeros(2 * row_length, np.float32)
    return np.concatenate([rows.mean(axis=0), rows.std(axis=0)])


DESCRIPTORS = {
    "values": flatten_template,
    "runs": describe_bit_changes,
    "profile": compute_mean_row,
    "moments": compute_row_moments,
}


class TemplateNovelty(NoveltyGuard):
    """Withholds a match between two templates that are both unlike the training templates.

    Wire it to a matcher. It is the default guard for data other than images.
    """

    descriptor: Literal["auto", "values", "runs", "profile", "moments"] = "auto"
    """The template itself, the changes along a bit code, the mean row, or the rows' moments."""

    def extract(self, image: Sample) -> Array:
        return image.data

    def fit(self, examples: GuardExamples) -> State | None:  # type: ignore[override]
        return self._fit_domain(examples, self.descriptor)

    def adapt(self, examples: GuardExamples) -> State | None:
        domain = self._fit_domain(examples, self.state["descriptor"])
        return domain and self.add_site(domain)

    def _fit_domain(self, examples: GuardExamples, descriptor: str) -> State | None:
        if not can_fit_novelty(examples):
            return None
        fit = fit_template_scorer(examples.items, examples.folds, descriptor)
        if fit is None:
            return None
        return {**fit.state, **self.fit_limits([fit.ood_scores], examples, AFFECTED_GENUINE_SHARE)}

    def project(self, features: Array) -> Array:
        descriptor = DESCRIPTORS[self.state["descriptor"]](features)
        return np.array([scorer.score_descriptor(descriptor) for scorer in self.scorers])

    @classmethod
    def fit_to_cohorts[Key](
        cls, cohorts: Mapping[Key, Examples[Array]]
    ) -> Iterator[tuple[Key, Self]]:
        """Yield the guards of a format 1 model's matchers, from each one's cohort.

        They share one onset, which `COHORT_AFFECTED_SHARE` of the cohorts' pairs exceed in any.
        """
        fits = []
        pair_novelties = []
        for key, examples in cohorts.items():
            folds = examples.subjects * COHORT_FOLD_COUNT // (examples.subjects.max() + 1)
            for name in _select_cohort_descriptors(examples.items):
                if fit := fit_template_scorer(examples.items, folds, name):
                    fits.append((key, fit.state))
                    pair_novelties.append(fit.ood_scores[examples.pairs].min(axis=1))
        pair_count = min(map(len, pair_novelties))
        shared_novelty = np.max([novelty[:pair_count] for novelty in pair_novelties], axis=0)
        onset = float(np.quantile(shared_novelty, 1 - COHORT_AFFECTED_SHARE))
        for key, state in fits:
            guard = cls.model_validate({"descriptor": state["descriptor"]})
            yield (
                key,
                guard.with_state({**state, "onset": onset, "slope": INFLATION_LLR_PER_DEVIATION}),
            )


class TemplateScorerFit(NamedTuple):
    state: State
    """That of a `TemplateNovelty`, without its onset and its slope."""
    ood_scores: Array
    """Each template's held-out score, or NaN."""


def fit_template_scorer(
    templates: Sequence[Array | None], folds: Array, descriptor: str = "auto"
) -> TemplateScorerFit | None:
    """None in `templates` is a failure. Return None if the descriptors differ in length."""
    has_template = np.array([template is not None for template in templates])
    valid_templates = [template for template in templates if template is not None]
    if len(np.unique(folds[has_template])) < 2:
        return None
    name = _select_descriptor(valid_templates) if descriptor == "auto" else descriptor
    descriptors = [DESCRIPTORS[name](template) for template in valid_templates]
    if len(set(map(len, descriptors))) != 1:
        return None
    ood_scores = np.full(len(templates), np.nan)
    scorer, ood_scores[has_template] = fit_ood_scorer(np.array(descriptors), folds[has_template])
    return TemplateScorerFit({"descriptor": name, "parts": [scorer]}, ood_scores)


def _select_cohort_descriptors(templates: Sequence[Array]) -> list[str]:
    """Without images, the mean row is the only descriptor that shows the sensor."""
    name = _select_descriptor(templates)
    has_rows = name == "runs" or (name == "values" and templates[0].ndim > 1)
    return [name, "profile"] if has_rows else [name]


def _select_descriptor(templates: Sequence[Array]) -> str:
    if len({template.shape for template in templates}) != 1:
        return "moments"
    return "runs" if templates[0].dtype == np.uint64 else "values"
