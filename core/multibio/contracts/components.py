"""The contracts that plugins implement, one class per kind of node.

A component is immutable. Its fields are its parameters, and `fit` returns what it learned instead
of storing it, so the engine can fit one component on several folds and call it from many threads.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from operator import is_
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, GetJsonSchemaHandler, PrivateAttr

from multibio.contracts.batches import derive_sample_method
from multibio.contracts.errors import Failure, PluginError, Reason, TrainingError
from multibio.contracts.field_docstrings import read_field_docstrings
from multibio.contracts.sample import Array, Examples, Json, Sample
from multibio.contracts.trials import Evidence, Trials

type State = Mapping[str, Any]
"""What a component learned: arrays and JSON values, by name."""

MIN_VALID_PIXEL_COVERAGE = 0.25
"""The share of a warped pixel that must come from valid pixels for it to be valid."""

type Arity = tuple[int, int | None]

type Templates = Array | Sequence[Array]
"""Many templates: stacked in one array when all have one shape, otherwise a list."""


class Component(BaseModel):
    """The base class of all components. Its pydantic fields are the component's parameters."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    version: ClassVar[str] = "1"
    """Change it when its outputs, its state or its stored parameters change."""
    migrates_from: ClassVar[tuple[str, ...]] = ()
    """The earlier versions whose models and templates the `migrate_` methods make usable."""
    arity: ClassVar[Arity] = (1, 1)
    """The minimum and maximum number of samples or scores that it takes; None is no limit."""
    supervised: ClassVar[bool] = True
    """Whether `fit` uses identities. If so, the nodes below it are cross-fitted."""

    _state: State | None = PrivateAttr(default=None)

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> Json:
        """Add the parameters' docstrings. `use_attribute_docstrings` would parse at each import."""
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema)["properties"]
        for name, docstring in read_field_docstrings(cls).items():
            if field := cls.model_fields.get(name):
                key = name if name in properties else field.alias
                properties.get(key, {}).setdefault("description", docstring)
        return schema

    @property
    def learns(self) -> bool:
        """Whether the component needs training. Override it if a parameter turns training off."""
        return type(self).fit not in (SampleComponent.fit, TrialComponent.fit)  # type: ignore[attr-defined]

    @property
    def fitted(self) -> bool:
        return self._state is not None

    @property
    def state(self) -> State:
        """The result of `fit`. Reading it before training raises `TrainingError`."""
        if self._state is None:
            raise TrainingError(f"{type(self).__name__} reads its state before it is fitted")
        return self._state

    def with_state(self, state: State) -> Self:
        """Return a copy that has `state`. Arrays are converted to C order, as in a stored model."""
        if not isinstance(state, Mapping):
            raise PluginError("`fit` must return what it learned, as a dict by name")
        fitted = type(self)(**{name: getattr(self, name) for name in self.model_fields_set})
        fitted._state = _normalize_state(state, "state")
        return fitted

    @classmethod
    def migrate_parameters(cls, version: str, parameters: Json) -> Json:
        """Convert the stored parameters of a `version` in `migrates_from` to the current ones."""
        return parameters

    def migrate_state(self, version: str, state: State) -> State:
        """Convert what `fit` returned in a `version` in `migrates_from` to the current layout."""
        return state

    def validate_sources(self, sources: Sequence[Component | None]) -> str | None:
        """Return why it cannot read from `sources`, or None. A source is None for a graph input."""
        return None

    def prepare(self) -> None:
        """Load what the component needs to run, such as weights; raise `InputError` if that fails.

        `multibio serve` calls it at start. Other callers do not, so load on first use too.
        """

    def describe(self) -> Mapping[str, Any]:
        """Return the fitted settings that a report should show, as JSON values."""
        return {}

    @classmethod
    def companions(cls, path: Path) -> Sequence[Path]:
        """Return the other files that a parameter's file refers to. They are hashed with it."""
        return ()


def _normalize_state(value: Any, path: str) -> Any:
    """Return `value` with its arrays in C order, or raise `PluginError` if it cannot be stored."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return np.asarray(value, order="C")
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _normalize_state(item, f"{path}[{key!r}]") for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_normalize_state(item, f"{path}[{index}]") for index, item in enumerate(value)]
        is_unchanged = all(map(is_, items, value, strict=True))
        return value if is_unchanged else items
    if isinstance(value, str | int | float | np.number | np.bool_ | None):
        return value
    value_type = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else type(value)
    raise PluginError(
        f"{path} is {value_type}, which cannot be stored; have `fit` return real arrays, numbers, "
        "text, lists and dicts by name, such as an estimator's `coef_`"
    )


class SampleComponent(Component):
    """Preprocessors, registrars, image fusers, qualities, gates, guards and matchers have these."""

    takes: ClassVar[str | None] = None
    """The data type of its inputs: "image", "vector", "audio" or another name. None is any type."""
    gives: ClassVar[str | None] = None
    """The data type of the samples that it outputs, if that differs from its inputs' type."""
    instance_count: ClassVar[int | None] = None
    """The number of instances that a subject has: 1 for faces, 2 for irises, 10 for fingers."""
    _method_name: ClassVar[str] = ""
    """The per-sample method of a kind that also has a batch method, NAME_batch."""

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        derive_sample_method(cls)

    def fit(self, examples: Examples[Any]) -> State:
        """Learn from the training samples."""
        return {}

    def generate_synthetic_inputs(self, seed: int) -> Sequence[Sample]:
        """Return one synthetic sample per input, which must differ for each `seed`.

        Override it if the component rejects noise. Models store these samples with their outputs,
        to detect a release that computes different outputs.
        """
        return ()

    def illustrate(self, output: Any, *images: Sample) -> Mapping[str, Array]:
        """Return greyscale or RGB images for a trace, by title.

        For a matcher, `output` is the result of `extract`.
        """
        return {"": output.data} if isinstance(output, Sample) and output.data.ndim > 1 else {}

    @abstractmethod
    def run(self, *images: Sample) -> Sample | Array:
        """The engine's entry point. Each kind delegates it to the method that plugins write."""

    def _convert_result(self, result: Any) -> Any:
        """Return the output of `run` for one result of the per-sample or the batch method."""
        return result


class Preprocessor(SampleComponent):
    """Transforms a sample, as in detection, cropping or illumination normalisation."""

    _method_name: ClassVar[str] = "process"

    @abstractmethod
    def process(self, image: Sample) -> Sample:
        """Return the processed sample, from `image.derive`. Raise `Failure` if it is unusable."""

    def process_batch(self, images: list[Sample]) -> Sequence[Sample | Failure]:
        """Return `process` for each sample, or its `Failure`. Override it for speed."""
        return [self.process(image) for image in images]

    def run(self, *images: Sample) -> Sample:
        return self.process(*images)


class Registrar(SampleComponent):
    """Aligns a moving image to a fixed one."""

    arity: ClassVar[Arity] = (2, 2)
    takes: ClassVar[str | None] = "image"

    @abstractmethod
    def register(self, moving: Sample, fixed: Sample) -> Array:
        """Return the 2x3 map from the fixed image's (x, y) coordinates to the moving image's."""

    def run(self, *images: Sample) -> Sample:
        from multibio.contracts.resampling import warp  # it loads OpenCV

        moving, fixed = images
        matrix = self.register(moving, fixed)
        shape = fixed.data.shape[:2]
        moving_mask = np.ones(moving.data.shape[:2], bool) if moving.mask is None else moving.mask
        coverage = warp(moving_mask.astype(np.float32), matrix, shape, fill=0)
        mask = coverage > MIN_VALID_PIXEL_COVERAGE
        return moving.derive(warp(moving.data, matrix, shape), mask, matrix=matrix)


class ImageFuser(SampleComponent):
    """Fuses aligned images into one image."""

    arity: ClassVar[Arity] = (2, None)
    takes: ClassVar[str | None] = "image"

    @abstractmethod
    def fuse(self, images: Sequence[Sample]) -> Sample:
        """Return the fused image. `images` are in the order of the node's `from`."""

    def run(self, *images: Sample) -> Sample:
        return self.fuse(images)


class Quality(SampleComponent):
    """Computes a vector of quality measures from a sample."""

    measures: ClassVar[tuple[str, ...]] = ()
    """The names of the vector's elements, by which a graph can set limits."""
    _method_name: ClassVar[str] = "measure"

    @abstractmethod
    def measure(self, image: Sample) -> Array:
        """Return the sample's quality measures, as a vector of a fixed length."""

    def measure_batch(self, images: list[Sample]) -> Array | Sequence[Array | Failure]:
        """Return `measure` for each sample, or its `Failure`. Override it for speed."""
        return [self.measure(image) for image in images]

    def run(self, *images: Sample) -> Array:
        return self._convert_result(self.measure(*images))

    def _convert_result(self, result: Any) -> Array:
        return np.atleast_1d(result)


class Gate(SampleComponent):
    """Inspects a capture, and can veto it. No other evidence overrides a veto.

    If its input is a quality node, the sample's `data` is the quality vector, and its note
    `measures` has the names of the elements.
    """

    supervised: ClassVar[bool] = False
    mandatory: ClassVar[bool] = True
    """Whether every probe must pass it. If not, only a `LOW_QUALITY` failure stops a decision."""
    _method_name: ClassVar[str] = "veto"

    @property
    def enrolment_only(self) -> bool:
        """Whether it applies only to captures that are being enrolled."""
        return False

    @abstractmethod
    def veto(self, image: Sample) -> str | None:
        """Return the reason to reject the capture, or None.

        With a larger `arity`, take one argument per sample. Raise `Failure` if the capture cannot
        be assessed; its trials then get no decision.
        """

    def veto_batch(self, images: list[Sample]) -> Sequence[str | Failure | None]:
        """Return `veto` for each sample, or its `Failure`. Override it for speed."""
        return [self.veto(image) for image in images]

    def run(self, *images: Sample) -> Array:
        return self._convert_result(self.veto(*images))

    def _convert_result(self, reason: Any) -> Array:
        if reason is None:
            return np.empty(0)
        if not (isinstance(reason, str) and reason):
            raise PluginError(f"`veto` must give a reason as text, or None to pass; not {reason!r}")
        raise Failure(Reason.VETOED, reason)


class Matcher(SampleComponent):
    """Extracts a template from a sample, and compares two templates.

    `extract` does not depend on training, so it runs once per sample however many folds there
    are. `fit` learns from its templates; `project` and the comparisons may use what was learned.
    """

    direction: ClassVar[Literal["similarity", "distance"]]
    """Whether `compare` returns a "similarity" or a "distance". Every matcher must set it."""
    shows_appearance: ClassVar[bool] = True
    """Whether its inputs get a default guard. Set it to False if a shared artefact cannot raise
    its scores, as with minutiae."""
    _method_name: ClassVar[str] = "extract"

    @abstractmethod
    def extract(self, image: Sample) -> Array:
        """Return a template. With a larger `arity`, take one argument per sample."""

    def extract_batch(self, images: list[Sample]) -> Array | Sequence[Array | Failure]:
        """Return `extract` for each sample, or its `Failure`. Override it for speed."""
        return [self.extract(image) for image in images]

    def project(self, template: Array) -> Array:
        """Return a template in the form in which it is stored and compared."""
        return template

    def migrate_template(self, version: str, template: Array) -> Array:
        """Convert what `project` returned in a `version` in `migrates_from` to the current form."""
        return template

    @property
    def searchable(self) -> bool:
        """Whether it has `search_vectors`."""
        return type(self).search_vectors is not Matcher.search_vectors

    def search_vectors(self, templates: Array) -> Array:
        """Return a vector per stored template, whose dot products rank pairs as `compare` does.

        The ranking may be approximate. A large gallery uses it to select a shortlist.
        """
        raise NotImplementedError

    @property
    def poolable(self) -> bool:
        """Whether it has `pool`."""
        return type(self).pool is not Matcher.pool

    def pool(self, templates: Templates, weights: Array) -> Array:
        """Return one projected template for several frames of one subject. `weights` sum to 1.

        It must not raise impostor scores above those of one frame, since the threshold is the same.
        """
        raise NotImplementedError

    def unproject(self, template: Array) -> Array | None:
        """Invert `project`, up to a scale, or return None if that is impossible.

        With it, a guard of templates can inspect references that were enrolled without that guard.
        """
        return template if type(self).project is Matcher.project else None

    @abstractmethod
    def compare(self, reference: Array, probe: Array) -> float:
        """Return the similarity or the distance of two projected templates."""

    def compare_pairs(self, references: Templates, probes: Templates, pairs: Array) -> Array:
        """Return `compare` for each (reference, probe) row of indices. Override it for speed."""
        scores = [self.compare(references[reference], probes[probe]) for reference, probe in pairs]
        return np.array(scores, dtype=float)

    def run(self, *images: Sample) -> Array:
        return self._convert_result(self.extract(*images))

    def _convert_result(self, result: Any) -> Array:
        return np.asarray(result)


class TrialComponent(Component):
    """Normalizers, belief fusers and selectors have these. They run on blocks of trials."""

    cohort: ClassVar[Literal["unused", "optional", "required"]] = "unused"
    """Whether it calls `Trials.cohort`. Only a matcher, as a direct source, has one."""

    def fit(self, trials: Trials, genuine: Array, weight: Array) -> State:
        """Learn from labelled trials, each of which represents `weight` similar trials."""
        return {}

    @abstractmethod
    def run(self, trials: Trials) -> Array | Evidence:
        """The engine's entry point. Each kind delegates it to the method that plugins write."""


class Normalizer(TrialComponent):
    """Normalises the scores of one source."""

    @abstractmethod
    def normalize(self, trials: Trials) -> Array:
        """Return one normalised score per trial."""

    def run(self, trials: Trials) -> Array:
        return self.normalize(trials)


class BeliefFuser(TrialComponent):
    """Fuses the scores of several sources. A missing score is evidence for neither class."""

    arity: ClassVar[Arity] = (1, None)

    @abstractmethod
    def fuse(self, trials: Trials) -> Array | Evidence:
        """Return one fused score per trial, or NaN for a trial in which no source has a score."""

    def get_quorum(self, source_count: int) -> int | None:
        """For a decision-level rule, return how many of `source_count` sources must accept.

        Such a rule returns NaN if fewer sources have a score. A conflict between its sources does
        not prevent an accept.
        """
        return None

    def run(self, trials: Trials) -> Array | Evidence:
        return self.fuse(trials)


class Selector(TrialComponent):
    """Selects a branch per trial, and computes only that: `trials[chosen].score(branch)`."""

    arity: ClassVar[Arity] = (1, None)
    rules: ClassVar[tuple[str, ...]] = ()
    """On score files, the belief fusers whose results follow the sources as further branches."""

    @abstractmethod
    def select(self, trials: Trials) -> Evidence:
        """Return the scores, with each trial's source index as the detail `branch`."""

    def run(self, trials: Trials) -> Evidence:
        return self.select(trials)
