"""The default guard for images."""

from itertools import cycle
from typing import ClassVar

import numpy as np

from multibio import Array, GuardExamples, GuardTrials, Sample, State
from multibio_guards.degradations import SEVERE_DEGRADATIONS, SampleDegrader
from multibio_guards.faint_artefacts import (
    ArtefactRegressions,
    fit_artefact_regressions,
)
from multibio_guards.image_statistics import SECTION_BOUNDARIES, compute_image_statistics
from multibio_guards.novelty import NoveltyGuard, can_fit_novelty
from multibio_guards.outliers import OodScorer, fit_ood_scorer
from multibio_guards.template_novelty import fit_template_scorer

AFFECTED_GENUINE_SHARE = 0.2
"""It is high, because a small mark that two images share can cause a false match."""
VULNERABILITY_SAMPLE_COUNT = 16
VULNERABLE_MATCH_RATE = 0.05
MIN_MATCH_LLR = 1.0
"""A degraded pair must also reach this to count as a match, since a threshold can be negative."""


class Familiarity(NoveltyGuard):
    """Withholds a match between two images that are both unlike the training images.

    It inspects the images' statistics and their matchers' templates, and also detects faint shared
    artefacts, such as a dirty lens. Training drops it if no artefact causes false matches.
    """

    takes: ClassVar[str | None] = "image"
    template_guard: ClassVar[str | None] = "template-novelty"

    def extract(self, image: Sample) -> Array:
        return compute_image_statistics(image.data)

    def fit(self, examples: GuardExamples) -> State | None:  # type: ignore[override]
        if not can_fit_novelty(examples):
            return None
        is_vulnerable = _is_vulnerable(examples)
        if is_vulnerable is False:
            return None

        scorers, ood_scores = _fit_section_scorers(examples)
        template_fits = [fit_template_scorer(items, examples.folds) for items in examples.templates]
        template_scores = [fit.ood_scores for fit in template_fits if fit]
        limits = self.fit_limits([*ood_scores, *template_scores], examples, AFFECTED_GENUINE_SHARE)
        return {
            "parts": scorers,
            **limits,
            **(fit_artefact_regressions(examples) if is_vulnerable else {}),
            "templates": [{**fit.state, **limits} if fit else None for fit in template_fits],
        }

    def adapt(self, examples: GuardExamples) -> State | None:
        if not can_fit_novelty(examples):
            return None
        scorers, ood_scores = _fit_section_scorers(examples)
        domain = {"parts": scorers, **self.fit_limits(ood_scores, examples, AFFECTED_GENUINE_SHARE)}
        if "faults" in self.state:
            domain |= fit_artefact_regressions(examples)
        return self.add_site(domain)

    def project(self, features: Array) -> Array:
        """Return each section's OOD score in each domain, and then its conditions."""
        sections = zip(self.scorers, cycle(np.split(features, SECTION_BOUNDARIES)))
        scores = np.array([scorer.score_descriptor(section) for scorer, section in sections])
        conditions = [domain["axes"] @ features for domain in self.domains if "axes" in domain]
        return np.concatenate([scores, *conditions])

    def measure_domain(self, trials: GuardTrials, index: int) -> tuple[Array, Array]:
        values, limits = super().measure_domain(trials, index)
        if "faults" not in self.domains[index]:
            return values, limits
        match_indices = np.flatnonzero(trials.scores >= trials.thresholds)
        inflation, evidence = self._estimate_faint_inflation(trials[match_indices], index)
        values[match_indices] = np.fmax(values[match_indices], inflation)
        # Another input's margin must not excuse an input whose whole evidence is an artefact.
        is_explained = inflation > evidence
        explained_indices = match_indices[is_explained]
        limits[explained_indices] = np.minimum(limits[explained_indices], evidence[is_explained])
        return values, limits

    def _estimate_faint_inflation(self, trials: GuardTrials, domain: int) -> tuple[Array, Array]:
        """Return the inflation, which is NaN for an input without evidence, and that evidence."""
        regressions = ArtefactRegressions(**self.domains[domain]["faults"])
        scores = np.column_stack([trials.score(index) for index in range(regressions.score_count)])
        axis_counts = [len(item.get("axes", ())) for item in self.domains[: domain + 1]]
        end = len(self.scorers) + sum(axis_counts)
        references = trials.references[:, end - axis_counts[-1] : end]
        probes = trials.probes[:, end - axis_counts[-1] : end]
        inflation = regressions.estimate_inflation(
            scores,
            np.where(np.isnan(references), probes, references),
            np.where(np.isnan(probes), references, probes),
        )
        learned_thresholds = np.maximum(trials.thresholds, regressions.min_threshold)
        is_in_domain = regressions.compute_evidence(scores, learned_thresholds) > 0
        evidence = regressions.compute_evidence(scores, trials.thresholds)
        return np.where(is_in_domain, inflation, np.nan), evidence


def _fit_section_scorers(examples: GuardExamples) -> tuple[list[OodScorer], list[Array]]:
    sections = np.split(np.array(examples.items), SECTION_BOUNDARIES, axis=1)
    fits = [fit_ood_scorer(section, examples.folds) for section in sections]
    return [scorer for scorer, _ in fits], [ood_scores for _, ood_scores in fits]


def _is_vulnerable(examples: GuardExamples) -> bool | None:
    """Return whether a severe degradation causes false matches; None without impostor pairs."""
    match_llr = max(examples.threshold, MIN_MATCH_LLR)
    for degradation in SEVERE_DEGRADATIONS:
        degraded = examples.perturb(SampleDegrader(degradation), VULNERABILITY_SAMPLE_COUNT)
        impostor_llrs = degraded.scores[~degraded.genuine]
        if not len(impostor_llrs):
            return None
        if np.mean(impostor_llrs >= match_llr) >= VULNERABLE_MATCH_RATE:
            return True
    return False
