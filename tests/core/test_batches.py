"""Batch methods in the engine and in the conformance checks, and the device that they run on."""

import sys
import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from polars.testing import assert_frame_equal

import multibio
from command_line import run_command
from multibio import Failure, InputError, Matcher, PluginError, Preprocessor, Reason
from multibio.datasets.captures import Capture
from multibio.engine import extraction, samples
from multibio.graphs.fitted import FittedNode
from multibio.toolkit import inference
from multibio.verification import training
from multibio_cli.service.startup import prepare_model
from multibio_guards.artefact_network import NETWORK_PATH

PLUGIN_PATH = Path(__file__).parents[1] / "batch_toys.py"
GRAPH = """
graphs:
  batched:
    inputs: [a]
    nodes:
      doubled: {preprocessor: batch-double, from: a}
      norm:    {quality: batch-norm, from: doubled}
      limit:   {gate: batch-limit, from: a}
      watch:   {guard: batch-permissive, from: doubled}
      near:    {matcher: batch-distance, from: doubled}
      score:   {normalizer: quality-z, from: [near, norm]}
    output: score
"""
COMPONENT_KINDS = {"preprocessor", "quality", "gate", "guard", "matcher"}
requires_cpu_build = pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA is installed"
)


@pytest.fixture
def registry(tmp_path):
    (tmp_path / "graph.yaml").write_text(GRAPH)
    return multibio.Registry([tmp_path / "graph.yaml"], [PLUGIN_PATH])


@pytest.fixture(scope="module")
def scheduler_address():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def mock_cuda(monkeypatch):
    """Maps the device "cuda" to the CPU's provider."""
    monkeypatch.setitem(inference.PROVIDERS, "cuda", inference.PROVIDERS["cpu"])
    yield
    inference._create_session.cache_clear()


def pop_calls(caplog):
    """Return the numbers of calls and of samples by kind, and the set of devices."""
    calls = [record.args for record in caplog.records if record.name == "batch_toys"]
    caplog.clear()
    call_counts, sample_counts = Counter(), Counter()
    for kind, batch_size, _ in calls:
        call_counts[kind] += 1
        sample_counts[kind] += batch_size
    return call_counts, sample_counts, {device for *_, device in calls}


@pytest.mark.usefixtures("mock_cuda")
def test_every_path_runs_batches_on_the_device(
    write_vector_manifest, registry, caplog, scheduler_address, tmp_path, monkeypatch
):
    path = write_vector_manifest(subjects=40)
    options = {"registry": registry, "device": "cuda"}
    multibio.evaluate("batched", path, **options)
    call_counts, sample_counts, devices = local_calls = pop_calls(caplog)
    assert devices == {"cuda"}
    assert call_counts.keys() == COMPONENT_KINDS
    assert sample_counts["matcher"] == 160 + 32  # each sample, and the guard's perturbed ones
    assert all(sample_counts[kind] >= 8 * count for kind, count in call_counts.items())

    multibio.evaluate("batched", path, scheduler=scheduler_address, **options)
    assert pop_calls(caplog) == local_calls

    # Snapshots run their few synthetic samples singly.
    monkeypatch.setattr(training, "add_graph_snapshots", lambda policy, _: policy)
    model = multibio.train("batched", path, **options)
    call_counts, sample_counts, devices = pop_calls(caplog)
    assert (sample_counts["matcher"], devices) == (80 + 32, {"cuda"})
    assert all(sample_counts[kind] >= 8 * count for kind, count in call_counts.items())

    multibio.Gallery(tmp_path / "a.gallery", model).enroll_all(path, force=True)
    call_counts, _, devices = pop_calls(caplog)
    assert (call_counts, devices) == (dict.fromkeys(COMPONENT_KINDS, 160 // 16), {"cuda"})

    for device in ("cuda", "cpu"):
        gallery = multibio.Gallery(tmp_path / "a.gallery", registry=registry, device=device)
        gallery.identify(np.arange(8.0))
        assert pop_calls(caplog)[2] == {device}
    with pytest.raises(InputError, match="device is 'cpu', but the model was loaded on 'cuda'"):
        multibio.Gallery(tmp_path / "a.gallery", model, device="cpu")
    assert inference.get_device() == "cpu"


def test_bad_samples_fail_alone_and_scores_equal_unbatched_ones(
    write_vector_manifest, registry, monkeypatch, caplog
):
    path = write_vector_manifest()
    np.save(path.parent / "s1_0a.npy", np.ones(8))
    np.save(path.parent / "s1_1a.npy", np.arange(7.0))
    np.save(path.parent / "s1_2a.npy", 50 * np.arange(8.0))
    (path.parent / "s1_3a.npy").write_text("damaged")
    result = multibio.evaluate("batched", path, registry=registry, workers=3)
    failures = result.metrics["systems"]["batched"]["failures"]
    assert {(failure["sample"], failure["reason"]) for failure in failures} == {
        ("s1_0a.npy", "no-signal"),
        ("s1_1a.npy", "unreadable"),
        ("s1_2a.npy", "vetoed"),
        ("s1_3a.npy", "unreadable"),
    }
    assert "matcher 'batch-distance': its batch method raised ValueError" in caplog.text
    monkeypatch.setattr(samples, "CAPTURES_PER_TASK", 1)
    unbatched = multibio.evaluate("batched", path, registry=registry, workers=1)
    assert_frame_equal(result.scores, unbatched.scores, check_exact=True)


class First(Matcher):
    """Compares the first four values."""

    direction = "distance"

    def extract(self, image):
        if not image.data.any():
            raise Failure(Reason.NO_SIGNAL, "blank")
        return image.data.ravel()[:4].astype(float)

    def extract_batch(self, images):
        return [First.extract(self, image) + 1e-9 for image in images]

    def compare(self, reference, probe):
        return np.linalg.norm(reference - probe)


def create_chain(*components):
    node = FittedNode("a", "input", "a")
    for component in components:
        kind = "matcher" if isinstance(component, Matcher) else "preprocessor"
        node = FittedNode(kind, kind, type(component).__name__, component, (node,))
    return node


def extract_templates(node, arrays):
    runs = [extraction.CaptureRun(Capture({"a": array}), {}, {}) for array in arrays]
    return [outputs[node.fitted_hash] for outputs in extraction.process_batch([node], True, runs)]


def test_subclass_that_overrides_extract_does_not_inherit_the_batch_method():
    class Negated(First):
        def extract(self, image):
            return -super().extract(image)

    templates = extract_templates(create_chain(Negated()), [np.ones(4)] * 2)
    np.testing.assert_array_equal(templates, -np.ones((2, 4)))


def test_batch_of_wrong_length_is_a_plugin_error():
    class Short(Matcher):
        direction = "distance"
        compare = First.compare

        def extract_batch(self, images):
            return [image.data for image in images[1:]]

    with pytest.raises(PluginError, match=r"matcher 'Short'.*`extract_batch` must return a list"):
        extract_templates(create_chain(Short()), [np.ones(4)] * 3)


@pytest.mark.parametrize(("has_crop", "batch_sizes", "max_count"), [(1, [9], 1), (0, [3] * 3, 3)])
def test_few_large_files_are_in_memory_at_once(monkeypatch, has_crop, batch_sizes, max_count):
    megabyte = np.ones(1 << 20, np.uint8)
    monkeypatch.setattr(extraction, "MAX_WAITING_INPUT_BYTES", 2 * megabyte.nbytes)
    live_samples, live_counts, actual_sizes = weakref.WeakSet(), [], []

    def read_sample(*_):
        sample = multibio.Sample(megabyte)
        live_samples.add(sample)
        live_counts.append(len(live_samples))
        return sample

    class Crop(Preprocessor):
        def process(self, image):
            return image.derive(image.data[:4].copy())

    class Counting(First):
        def extract_batch(self, images):
            actual_sizes.append(len(images))
            return super().extract_batch(images)

    monkeypatch.setattr(Capture, "read", read_sample)
    extract_templates(create_chain(*[Crop()] * has_crop, Counting()), [megabyte] * 9)
    assert (actual_sizes, max(live_counts), len(live_samples)) == (batch_sizes, max_count, 0)


def run_batch_check(component_class):
    (check,) = [
        item for item in multibio.conformance_checks(component_class) if item.name == "batch"
    ]
    check()


@pytest.mark.parametrize(
    ("extract_batch", "message"),
    [
        (lambda rows: rows[::-1], "values differ"),
        (lambda rows: rows - rows.mean() + rows[0].mean(), "values differ"),
        (lambda rows: rows.astype(np.float32), "float32 of shape"),
        (lambda rows: rows[1:], "must return a list of 18 results"),
        (lambda rows: rows, "ndarray, not the failure 'no-signal'"),
    ],
)
def test_conformance_check_finds_faulty_batch_method(extract_batch, message):
    class Faulty(First):
        def extract_batch(self, images):
            return extract_batch(np.array([image.data.ravel()[:4] for image in images], float))

    with pytest.raises(PluginError, match=message):
        run_batch_check(Faulty)


def test_conformance_check_accepts_rounding_and_every_kind(registry):
    run_batch_check(First)
    for name in ("Double", "Norm", "Limit", "Permissive"):
        run_batch_check(getattr(sys.modules["multibio_file_batch_toys"], name))


@pytest.mark.usefixtures("mock_cuda")
def test_service_prepares_components_on_the_device(write_vector_manifest, registry, monkeypatch):
    model = multibio.train("batched", write_vector_manifest(), registry=registry, device="cuda")
    devices = []
    monkeypatch.setattr(
        multibio.Component, "prepare", lambda _: devices.append(inference.get_device())
    )
    prepare_model(model)
    assert set(devices) == {"cuda"}


@pytest.mark.usefixtures("mock_cuda")
def test_session_is_cached_per_device():
    session = inference.create_onnx_session(NETWORK_PATH)
    assert inference.create_onnx_session(NETWORK_PATH) is session
    with inference.use_device("cuda"):
        assert inference.create_onnx_session(NETWORK_PATH) is not session


@requires_cpu_build
@pytest.mark.parametrize(
    "command",
    [
        "evaluate embedding {manifest} --map embedding=a --out {out}",
        "train embedding {manifest} --map embedding=a --out {out}",
        "verify iris --reference a.png --probe b.png",
        "enroll iris --gallery {out} --subject ann --sample a.png",
        "identify --gallery {out} --probe a.png",
        "serve iris --port 0",
        "register a.png b.png --registrar nmi --out {out}",
        "plugin check lbp",
    ],
)
def test_missing_provider_is_an_error(write_vector_manifest, tmp_path, capsys, command):
    arguments = command.format(manifest=write_vector_manifest(), out=tmp_path / "out").split()
    assert run_command(*arguments, "--device", "cuda") == 2
    assert "needs ONNX Runtime's CUDAExecutionProvider" in capsys.readouterr().err


@requires_cpu_build
def test_missing_provider_on_a_worker_is_an_error(
    write_vector_manifest, registry, scheduler_address
):
    options = {"registry": registry, "scheduler": scheduler_address, "device": "cuda"}
    with pytest.raises(InputError, match=r"a worker on .*CUDAExecutionProvider"):
        multibio.evaluate("batched", write_vector_manifest(), **options)


@requires_cpu_build
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_provider_that_does_not_start_is_an_error(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with inference.use_device("cuda"), pytest.raises(InputError, match="cannot start its CUDA"):
        inference.create_onnx_session(NETWORK_PATH)
