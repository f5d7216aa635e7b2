"""Each check fails on a component with the fault that it detects, and the others still pass."""

import re
from itertools import count
from typing import ClassVar
from unittest import SkipTest

import cv2
import numpy as np
import pytest
from pydantic import ConfigDict

import multibio
from multibio import Evidence, Failure, PluginError, Reason, Registry, conformance_checks
from multibio.conformance.component import SUITE_BY_CONTRACT
from multibio.toolkit.images import grey, require_texture

# Without demos, a component that rejects the generic examples does not generate every demo's data.
REGISTRY_WITHOUT_DEMOS = Registry()
REGISTRY_WITHOUT_DEMOS.catalog.entries["demo"].clear()


def collect_failures(target, settings=None, samples=None, registry=REGISTRY_WITHOUT_DEMOS):
    """Run the checks of `target`, and return the message of each failed check, by its name."""
    message_by_check = {}
    for check in conformance_checks(target, settings, samples, registry):
        try:
            check()
        except PluginError as error:
            message_by_check[check.name] = str(error)
        except SkipTest:
            continue
    return message_by_check


class ManhattanMatcher(multibio.Matcher):
    """A conforming matcher."""

    direction = "distance"

    def extract(self, image):
        return require_texture(image.data)[::8, ::8].ravel()

    def fit(self, examples):
        return {"std": np.std(examples.items, axis=0), "feature_range": (0, 100)}

    def project(self, template):
        return template / self.state["std"]

    def compare(self, reference, probe):
        return np.abs(reference - probe).sum()


class MeanFuser(multibio.BeliefFuser):
    """A conforming fuser."""

    def fit(self, trials, genuine, weight):
        return {"means": np.nanmean(trials.scores, axis=0)}

    def compute_mean(self, trials):
        return np.nanmean(trials.scores - self.state["means"], axis=1)

    def fuse(self, trials):
        belief = (1 + self.compute_mean(trials)) / 2
        return Evidence(belief, {"genuine": belief, "impostor": 1 - belief})


class GreyPreprocessor(multibio.Preprocessor):
    """A conforming preprocessor."""

    def process(self, image):
        return image.derive(grey(image.data))


class TranslationRegistrar(multibio.Registrar):
    """A conforming registrar."""

    def register(self, moving, fixed):
        fixed_pixels = require_texture(fixed.data).copy()
        moving_pixels = require_texture(moving.data).copy()
        translation, _ = cv2.phaseCorrelate(fixed_pixels, moving_pixels)
        return np.column_stack([np.eye(2), translation])


class FirstSourceSelector(multibio.Selector):
    """A conforming selector."""

    def select(self, trials):
        return Evidence(trials.score(0), {"branch": np.zeros(len(trials), int)})


class ContrastQuality(multibio.Quality):
    """A conforming quality measure."""

    def measure(self, image):
        return grey(image.data).std()


@pytest.mark.parametrize(
    "component",
    [
        ManhattanMatcher,
        MeanFuser,
        GreyPreprocessor,
        TranslationRegistrar,
        FirstSourceSelector,
        ContrastQuality,
    ],
)
def test_conforming_component_passes(component):
    assert collect_failures(component) == {}


FAULTY_CASES = []


def register_fault(expected_check, message_pattern):
    """Add a class to `FAULTY_CASES`, with the only check that it must fail."""

    def register(component_class):
        component_class.__doc__ = "A faulty component."
        FAULTY_CASES.append((component_class, expected_check, message_pattern))
        return component_class

    return register


@register_fault("parameters", "leave `frozen` and `extra` out")
class AcceptsUnknownParameters(GreyPreprocessor):
    model_config = ConfigDict(extra="ignore")


@register_fault("parameters", "parameter 'size' has no docstring")
class UndocumentedParameter(GreyPreprocessor):
    size: int = 3


@register_fault("parameters", r"'size' is \[3, 3\], and \(3, 3\) after storing")
class MistypedDefault(GreyPreprocessor):
    size: tuple[int, int] = [3, 3]
    """A list, by mistake."""


@register_fault("outputs", r"return `image.derive\(data\)`")
class DropsSampleId(GreyPreprocessor):
    def process(self, image):
        return multibio.Sample(require_texture(image.data))


@register_fault("outputs", "same length for every sample")
class VariableLengthQuality(ContrastQuality):
    def measure(self, image):
        return np.ones(1 + int(image.id) % 2)


@register_fault("outputs", "grey or RGB")
class OneDimensionalIllustration(GreyPreprocessor):
    def illustrate(self, output, *images):
        return {"row": output.data[0]}


@register_fault("outputs", "return each trial's source index")
class OmitsBranch(FirstSourceSelector):
    def select(self, trials):
        return Evidence(trials.score(0))


@register_fault("use-before-fit", "with no fallback")
class FallsBackWhenUnfitted(ManhattanMatcher):
    def project(self, template):
        return super().project(template) if self.fitted else template


@register_fault("determinism", "a second `fit` gave different results; seed")
class UnseededFit(ManhattanMatcher):
    def fit(self, examples):
        return {"std": 1 + np.random.default_rng().random(len(examples.items[0]))}


@register_fault("determinism", "the same inputs gave different results")
class UnseededExtract(ManhattanMatcher):
    def extract(self, image):
        template = super().extract(image)
        if image.id == "0":  # an example that the batch check does not use
            return template + np.random.default_rng().normal(0, 1e-3, template.shape).astype("f4")
        return template


@register_fault("determinism", "have `fit` return what it learns")
class StoresStateInClass(MeanFuser):
    shared_state: ClassVar[dict] = {}

    def fit(self, trials, genuine, weight):
        self.shared_state.update(super().fit(trials, genuine, weight))
        return {}

    def compute_mean(self, trials):
        return np.nanmean(trials.scores - (self.state | self.shared_state)["means"], axis=1)


@register_fault("save-and-load", "are loaded as lists")
class RequiresTupleInState(ManhattanMatcher):
    def project(self, template):
        return template[: 100 if self.state["feature_range"] == (0, 100) else 50]


@register_fault("save-and-load", "`describe` must return JSON")
class DescribesWithArrays(MeanFuser):
    def describe(self):
        return self.state


@register_fault("batch", "in a batch and .* alone")
class AddsBatchMean(ManhattanMatcher):
    def compare_pairs(self, references, probes, pairs):
        scores = super().compare_pairs(references, probes, pairs)
        return scores + scores.mean()


@register_fault("batch", "have one of them call the other")
class InconsistentComparePairs(ManhattanMatcher):
    def compare_pairs(self, references, probes, pairs):
        return np.square(references[pairs[:, 0]] - probes[pairs[:, 1]]).sum(axis=1)


@register_fault("batch", "learn statistics in `fit`")
class SubtractsBlockMean(MeanFuser):
    def fuse(self, trials):
        return self.compute_mean(trials) - np.nanmean(self.compute_mean(trials))


@register_fault("inputs-unchanged", "work on a copy")
class WritesToSample(GreyPreprocessor):
    def process(self, image):
        image.data[0] = 0
        return super().process(image)


@register_fault("inputs-unchanged", "writes to its inputs")
class WritesToTrainingScores(MeanFuser):
    def fit(self, trials, genuine, weight):
        np.minimum(trials.scores, 0.5, out=trials.scores)
        return super().fit(trials, genuine, weight)


@register_fault("inputs-unchanged", "read-only.*work on a copy")
class RequiresWritableSample(GreyPreprocessor):
    def process(self, image):
        image.data[0] += 0
        return super().process(image)


@register_fault("inputs-unchanged", "writes to a template")
class WritesToTemplate(ManhattanMatcher):
    def project(self, template):
        template /= self.state["std"]
        return template


@register_fault("inputs-unchanged", "work on a copy")
class WritesToScores(MeanFuser):
    def fuse(self, trials):
        np.minimum(trials.scores, 0.5, out=trials.scores)
        return super().fuse(trials)


@register_fault("direction", 'declare `direction = "distance"`')
class WrongDirection(ManhattanMatcher):
    direction = "similarity"


@register_fault("direction", "higher must mean more similar")
class NegatedScores(MeanFuser):
    def compute_mean(self, trials):
        return -super().compute_mean(trials)


@register_fault("direction", "return the inverse")
class InverseTransform(TranslationRegistrar):
    def register(self, moving, fixed):
        return super().register(fixed, moving)


@register_fault("missing-inputs", "two blank samples match")
class MatchesBlankSamples(ManhattanMatcher):
    def extract(self, image):
        return grey(image.data)[::8, ::8].ravel()


@register_fault("missing-inputs", r"raise `Failure\(Reason.NO_SIGNAL")
class DividesByZeroOnBlank(GreyPreprocessor):
    def process(self, image):
        return image.derive(image.data / image.data.std())


@register_fault("missing-inputs", "return NaN where every score is NaN")
class ReplacesNanWithZero(MeanFuser):
    def compute_mean(self, trials):
        return np.nan_to_num(super().compute_mean(trials))


@register_fault("missing-inputs", "leave NaN out")
class PropagatesNan(MeanFuser):
    def compute_mean(self, trials):
        return np.mean(trials.scores - self.state["means"], axis=1)


@register_fault("missing-inputs", "in `fit` too")
class PropagatesNanInFit(MeanFuser):
    def fit(self, trials, genuine, weight):
        return {"means": trials.scores.mean(axis=0)}


@register_fault("masses", "sums range from 1.1 to 1.1")
class ExcessMass(MeanFuser):
    def fuse(self, trials):
        evidence = super().fuse(trials)
        return Evidence(
            evidence.score, {**evidence.details, "ignorance": np.full(len(trials), 0.1)}
        )


@pytest.mark.parametrize(("component", "expected_check", "message_pattern"), FAULTY_CASES)
def test_fault_fails_only_its_check_with_a_hint(component, expected_check, message_pattern):
    message_by_check = collect_failures(component)
    assert list(message_by_check) == [expected_check]
    assert re.search(message_pattern, message_by_check[expected_check])


def test_every_check_has_a_faulty_component():
    names = {
        check.name
        for check in conformance_checks(ManhattanMatcher, registry=REGISTRY_WITHOUT_DEMOS)
    }
    assert names == {expected_check for _, expected_check, _ in FAULTY_CASES}


def test_every_kind_has_a_suite():
    contract_names = {contract.__name__ for contract in SUITE_BY_CONTRACT}
    assert contract_names == {kind.contract for kind in multibio.KINDS.values()}


def test_state_between_calls_fails_determinism_and_batch():
    call_counter = count()

    class CountsCalls(GreyPreprocessor):
        def process(self, image):
            return image.derive(grey(image.data) + next(call_counter))

    assert {"determinism", "batch"} <= collect_failures(CountsCalls).keys()


def test_extract_must_not_read_state():
    class ReadsStateInExtract(ManhattanMatcher):
        def extract(self, image):
            return super().extract(image) / self.state["std"]

    assert "move that step to `project`" in collect_failures(ReadsStateInExtract)["outputs"]


def test_fit_must_return_its_state():
    class SetsAttributeInFit(MeanFuser):
        def fit(self, trials, genuine, weight):
            self.means = 0

    class ReturnsNoState(MeanFuser):
        def fit(self, trials, genuine, weight):
            pass

    for component in (SetsAttributeInFit, ReturnsNoState):
        assert "`fit` must return what it learn" in collect_failures(component)["outputs"]


def test_exception_is_reported_at_the_components_line():
    class RaisesValueError(MeanFuser):
        def fuse(self, trials):
            return np.stack([trials.scores, trials.score(0)])

    line = RaisesValueError.fuse.__code__.co_firstlineno + 1
    message = collect_failures(RaisesValueError)["outputs"]
    assert re.match(rf"ValueError: .*test_conformance.py:{line}$", message)


class FixedLengthMatcher(multibio.Matcher):
    """Accepts only vectors of one length."""

    direction = "distance"
    length: int
    """Has no default."""

    def extract(self, image):
        if image.data.shape != (self.length,) or not image.data.any():
            raise Failure(Reason.NOT_FOUND, "unsupported shape")
        return image.data

    def compare(self, reference, probe):
        return np.linalg.norm(reference - probe)


def test_checks_fail_without_usable_examples_and_pass_with_a_manifest(write_vector_manifest):
    assert "--set PARAM=VALUE" in collect_failures(FixedLengthMatcher)["parameters"]
    messages = collect_failures(FixedLengthMatcher, {"length": 8}).values()
    assert len(messages) == 9
    assert all("--samples" in message and "unsupported shape" in message for message in messages)
    assert collect_failures(FixedLengthMatcher, {"length": 8}, write_vector_manifest()) == {}


def test_examples_come_through_fitted_upstream_nodes(synthetic_manifest, tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import multibio\n"
        "class FloatOnlyQuality(multibio.Quality):\n"
        "    'Rejects an unprocessed image.'\n"
        "    def measure(self, image):\n"
        "        if image.data.dtype.kind != 'f':\n"
        "            raise multibio.Failure(multibio.Reason.NOT_FOUND, 'raw')\n"
        "        return image.data.mean()\n"
        "@multibio.hookimpl\n"
        "def multibio_qualities(): return {'float-only': FloatOnlyQuality}\n"
    )
    (tmp_path / "plugin.yaml").write_text(
        "graphs: {plugin: {inputs: [thermal], output: quality, nodes: {\n"
        "  face: {preprocessor: thermal-face, from: thermal},\n"
        "  fused: {image_fuser: gsvm, from: [face, face]},\n"
        "  quality: {quality: float-only, from: fused}}}}"
    )
    plugins = [tmp_path / "plugin.py"]
    assert collect_failures(
        "float-only", samples=synthetic_manifest, registry=Registry(plugins=plugins)
    )
    registry_with_graph = Registry([tmp_path / "plugin.yaml"], plugins)
    assert (
        collect_failures("float-only", samples=synthetic_manifest, registry=registry_with_graph)
        == {}
    )
