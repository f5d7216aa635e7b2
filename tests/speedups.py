"""Context managers that remove repeated work from end-to-end tests."""

import hashlib
import pickle
import pkgutil
from contextlib import contextmanager
from dataclasses import replace

import pytest

import multibio
from multibio_face.thermal.detector import ThermalDetector
from multibio_face.visible.detector import VisibleDetector

MEMOIZED_COMPONENTS = {
    "visible-face": "preprocessor",
    "thermal-face": "preprocessor",
    "nmi": "registrar",
}
"""The slowest per-sample components. Their conformance checks prove them deterministic."""

_outcome_by_key = {}


@contextmanager
def memoize_components(names=MEMOIZED_COMPONENTS):
    """Run each of these components once per process on equal parameters, state and inputs."""
    catalog = multibio.Registry().catalog
    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            component_class = catalog.load_component(MEMOIZED_COMPONENTS[name], name)
            patch.setattr(component_class, "run", _wrap_with_cache(component_class.run))
        yield


def _wrap_with_cache(run):
    def run_cached(component, *samples):
        key = _hash_call(component, samples)
        if key not in _outcome_by_key:
            try:
                _outcome_by_key[key] = run(component, *samples)
            except multibio.Failure as failure:
                _outcome_by_key[key] = failure.reason, failure.detail
        outcome = _outcome_by_key[key]
        if isinstance(outcome, tuple):
            raise multibio.Failure(*outcome)
        return replace(outcome, data=outcome.data.copy(), id=samples[0].id)

    return run_cached


def _hash_call(component, samples):
    state = component.state if component.fitted else None
    inputs = [(sample.data, sample.mask, sample.meta, sample.notes) for sample in samples]
    call = type(component), component.model_dump_json(), state, inputs
    return hashlib.sha256(pickle.dumps(call, protocol=4)).digest()


@contextmanager
def memoize_face_detection():
    """Detect once per image, even if it occurs in several rows, manifests or trained states."""
    with pytest.MonkeyPatch.context() as patch:
        for detector_class, name in [
            (ThermalDetector, "detect"),
            (VisibleDetector, "detect_precropped"),
        ]:
            patch.setattr(detector_class, name, _cache_by_image(getattr(detector_class, name)))
        yield


def _cache_by_image(detect):
    result_by_key = {}

    def detect_cached(detector, pixels):
        key = detector, pixels.shape, pixels.dtype, hashlib.sha256(pixels.tobytes()).digest()
        if key not in result_by_key:
            result_by_key[key] = detect(detector, pixels)
        return result_by_key[key]

    return detect_cached


@contextmanager
def shrink_demos(subject_count, samples_per_subject):
    """Make the built-in demos generate a smaller data set."""
    catalog = multibio.Registry().catalog
    with pytest.MonkeyPatch.context() as patch:
        for name in ("faces", "multimodal"):
            target = catalog.find("demo", name).generate
            generate = pkgutil.resolve_name(target)

            def generate_small(directory, seed, generate=generate):
                return generate(directory, seed, subject_count, samples_per_subject)

            patch.setattr(target.replace(":", "."), generate_small)
        yield


@contextmanager
def skip_guard_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("multibio.decision.training.fit_guards", lambda *_: ())
        yield


@contextmanager
def skip_figure_encoding():
    """Build the figures of reports, but encode each as no bytes, which skips the slow drawing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("multibio.report.figures._encode_figure", lambda *_: b"")
        yield
