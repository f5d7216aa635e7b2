"""The contract of a guard, and the data that it is fitted and run on.

A guard inspects the two samples of a trial for a condition under which their score cannot be
trusted, such as an artefact that both share. It may then withhold that input's evidence from the
decision. It never changes a score.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from multibio.contracts.components import SampleComponent, State
from multibio.contracts.errors import Failure
from multibio.contracts.sample import Array, Examples, Sample
from multibio.contracts.trials import PROBE, REFERENCE

type Perturbation = Callable[[Sample], Sample]


@dataclass(frozen=True, eq=False)
class GuardTrials:
    """A block of trials, as a guard receives it. Features are loaded on first access."""

    scores: Array
    """Each trial's fused log-likelihood ratio, from all inputs that are not yet withheld."""
    thresholds: Array
    """The threshold that each trial is decided at."""
    _indices: Array
    _load_features: Callable[[Array, int], Array]
    _load_scores: Callable[[Array, int], Array]

    @staticmethod
    def of(
        references: ArrayLike, probes: ArrayLike, scores: ArrayLike, thresholds: ArrayLike = 0.0
    ) -> GuardTrials:
        """Create trials from arrays, for use outside a graph, as in a test.

        Args:
            references: The references' projected features, shaped (trials, features).
            probes: The probes' projected features.
            scores: The log-likelihood ratios. They also serve as every source's scores.
            thresholds: One threshold, or one for each trial.
        """
        features = np.array([references, probes], float)
        trial_count = features.shape[1]
        score_array = np.broadcast_to(np.asarray(scores, float), trial_count)
        return GuardTrials(
            score_array,
            np.broadcast_to(np.asarray(thresholds, float), trial_count),
            np.arange(trial_count),
            lambda indices, side: features[side, indices],
            lambda indices, source: score_array[indices],
        )

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, selection: Array) -> GuardTrials:
        """The trials that a mask or an array of indices selects."""
        return replace(
            self,
            scores=self.scores[selection],
            thresholds=self.thresholds[selection],
            _indices=self._indices[selection],
        )

    @cached_property
    def references(self) -> Array:
        """The references' projected features, shaped (trials, features).

        A row is NaN if the sample is a template that was made without this guard. Judge the other
        side alone then.
        """
        return self._load_features(self._indices, REFERENCE)

    @cached_property
    def probes(self) -> Array:
        """The probes' projected features, in the same form."""
        return self._load_features(self._indices, PROBE)

    def score(self, source: int) -> Array:
        """Return the scores of one of the guard's score sources.

        They are the nodes after the first in its `from`. By default, they are the sources of the
        input's last fusion, and then that fusion.
        """
        return self._load_scores(self._indices, source)


@dataclass(frozen=True, eq=False)
class GuardExamples(Examples[Array]):
    """What a guard is fitted on. An item is what `extract` gave for a training sample."""

    folds: Array
    """Each item's cross-validation fold. The items of one subject share a fold."""
    scores: Array
    """Each pair's log-likelihood ratio by the guarded input, from a graph that saw neither
    subject."""
    threshold: float
    """The threshold for those scores at an FMR of 0.1%, or at the lowest supported one."""
    loosest_threshold: float
    """The same at 1%, the loosest default rate."""
    source_scores: Array
    """The held-out scores of the guard's score sources, shaped (pairs, sources)."""
    templates: Sequence[Sequence[Array | None]]
    """For a guard with a `template_guard`, each matcher's unprojected template of each item."""
    _perturb: Callable[[Perturbation, int], GuardExamples]

    def perturb(self, perturbation: Perturbation, sample_count: int) -> GuardExamples:
        """Return examples that show what a perturbation of both samples does to the scores.

        Args:
            perturbation: A function that alters the guard's input, before any node reads it.
            sample_count: The maximum number of held-out samples to use. All their pairs are scored.
        """
        return self._perturb(perturbation, sample_count)


class Guard(SampleComponent):
    """Computes a value and a limit for a trial. A value above the limit withholds the evidence.

    `extract` does not depend on training, so a gallery can store its result for any later model.
    A guard that is wired to a matcher gets that matcher's template as the sample's `data`.
    """

    quantity: ClassVar[str] = "the guard's measure"
    """What the values of `measure` are, as the subject of a sentence in a decision's reason."""
    template_guard: ClassVar[str | None] = None
    """The name of a guard that this one also trains, for each matcher of its input.

    `fit` returns those guards' states under "templates": one, or None, per `examples.templates`.
    """
    _method_name: ClassVar[str] = "extract"

    @abstractmethod
    def extract(self, image: Sample) -> Array:
        """Return a sample's features. After `project`, they must be a vector of a fixed length."""

    def extract_batch(self, images: list[Sample]) -> Array | Sequence[Array | Failure]:
        """Return `extract` for each sample, or its `Failure`. Override it for speed."""
        return [self.extract(image) for image in images]

    def fit(self, examples: GuardExamples) -> State | None:  # type: ignore[override]
        """Learn from the training samples. Return None if the input needs no such guard."""
        return {}

    def adapt(self, examples: GuardExamples) -> State | None:
        """Return a state that passes a site's samples as well as the training samples, or None.

        `calibrate` calls it on a fitted guard whose input is withheld too often at that site.
        Override `find_domains` too.
        """
        return None

    def find_domains(self, features: Array) -> Array:
        """Return for each row of projected features the site that it is from, or 0 for training.

        Sites count from 1, in the order of `adapt`. A trial has the lower of its two domains. NaN
        stands for every site.
        """
        return np.full(len(features), np.nan)

    @property
    def learns(self) -> bool:
        return type(self).fit is not Guard.fit

    def project(self, features: Array) -> Array:
        """Return a sample's features in the form that `measure` gets. It may read the state."""
        return features

    @abstractmethod
    def measure(self, trials: GuardTrials) -> tuple[Array, Array | float]:
        """Return each trial's value, and one limit or one per trial. A NaN value also withholds."""

    def run(self, *images: Sample) -> Array:
        return self._convert_result(self.extract(*images))

    def _convert_result(self, result: Any) -> Array:
        return np.atleast_1d(result)
