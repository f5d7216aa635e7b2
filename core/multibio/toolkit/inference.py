"""The only module that imports ONNX Runtime: its sessions, their cache, and their device."""

import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Any, Literal, NamedTuple

import numpy as np

from multibio.contracts.errors import InputError
from multibio.contracts.sample import Array

type Device = Literal["cpu", "cuda"]
type ModelSource = Path | bytes | Callable[[], Path | bytes]
type FileVersion = tuple[int, int, int] | None
"""Values that change when a file does. None if it is absent."""


class _Provider(NamedTuple):
    name: str
    options: dict[str, str]
    max_batch_size: int


PROVIDERS: dict[Device, _Provider] = {
    # Larger batches overflow the CPU's cache, so they are slower, and each thread's memory grows.
    "cpu": _Provider("CPUExecutionProvider", {}, 4),
    # TF32 would round scores more coarsely than the CPU on which thresholds may have been set. The
    # exhaustive search of convolution algorithms would be repeated for every input shape.
    "cuda": _Provider(
        "CUDAExecutionProvider", {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}, 32
    ),
}
CACHED_SESSION_COUNT = 16
FATAL_ERRORS_ONLY = 4
"""ONNX Runtime's log severity. Every other error reaches the caller as an exception."""

_device: ContextVar[Device] = ContextVar("device", default="cpu")
_session_lock = Lock()


def create_onnx_session(model: ModelSource) -> Any:
    """Return an `onnxruntime.InferenceSession` on the current device, or raise `InputError`.

    It is created once per process and device, and again if its files change, so call this wherever
    it is needed. It uses one CPU thread, since the engine spreads samples over the cores.

    Args:
        model: A model's file, a serialised model, or a function that returns either. The
            function is called once, and its file is not watched for changes.
    """
    with _session_lock:
        versions = []
        if isinstance(model, Path):
            if not model.is_file():
                raise InputError(f"{model}: no such file of an ONNX model")
            model = model.absolute()
            files = _list_model_files(model, _read_file_version(model))
            versions = [_read_file_version(file) for file in files]
        return _create_session(model, get_device(), tuple(versions))


def run_in_batches(session: Any, inputs: Array, output_name: str | None = None) -> Array:
    """Return one output, by default the first, of a network with one input, for each of `inputs`.

    The batches suit the device. A fixed batch size is filled with copies of the last input.
    """
    (network_input,) = session.get_inputs()
    output_name = output_name or session.get_outputs()[0].name
    stated_size = network_input.shape[0]
    is_fixed = isinstance(stated_size, int) and stated_size > 0
    batch_size = stated_size if is_fixed else PROVIDERS[get_device()].max_batch_size
    outputs = []
    for start in range(0, len(inputs), batch_size):
        batch = inputs[start : start + batch_size]
        if is_fixed:
            batch = batch.take(range(batch_size), axis=0, mode="clip")
        (output,) = session.run([output_name], {network_input.name: np.ascontiguousarray(batch)})
        outputs.append(np.reshape(output, (len(batch), -1)))
    return np.concatenate(outputs)[: len(inputs)]


def save_optimized_model(source_path: Path, graph_path: Path, weights_path: Path) -> None:
    """Write a copy of a model from which a session is created in a few milliseconds.

    It is valid only while `compute_runtime_hash` is the same. `weights_path` must be in the
    directory of `graph_path`.
    """
    options = _create_session_options()
    options.optimized_model_filepath = str(graph_path)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", weights_path.name
    )
    weights_path.touch()  # a model with only small tensors has no external data
    _start_session(source_path, options, get_device())


def compute_runtime_hash() -> str:
    """Hash what an optimised model depends on: the device, its instruction set, and the runtime."""
    instruction_sets = np.show_config("dicts")["SIMD Extensions"]
    identity = get_device(), platform.machine(), instruction_sets, _import_runtime().__version__
    return sha256(repr(identity).encode()).hexdigest()[:16]


def get_device() -> Device:
    """Return the device that the user selected for the running call."""
    return _device.get()


@contextmanager
def use_device(device: Device) -> Iterator[None]:
    """Select the device for the calling thread. The engine does so around every component."""
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def require_device(device: Device) -> None:
    """Raise `InputError` unless ONNX Runtime has the execution provider of `device`."""
    if device == "cpu":
        return
    installed_providers = _import_runtime().get_available_providers()
    if PROVIDERS[device].name not in installed_providers:
        raise InputError(
            f"device '{device}' needs ONNX Runtime's {PROVIDERS[device].name}, and the installed "
            f"build has only {', '.join(installed_providers)}; replace the package onnxruntime "
            "with onnxruntime-gpu"
        )


def list_external_weights(path: Path) -> list[Path]:
    """Return the other files in which a model stores weights, for `Component.companions`."""
    content = path.read_bytes()
    if b"location" not in content:  # avoids importing onnx and parsing the model
        return []
    import onnx

    with _wrap_load_errors(path):
        names = sorted(set(_iter_external_locations(onnx.load_model_from_string(content))))
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{path}: its weights in '{name}' are outside its directory")
        if not (path.parent / name).is_file():
            raise InputError(f"{path}: its weights are in '{name}', which is not in its directory")
    return [path.parent / name for name in names]


@lru_cache(maxsize=CACHED_SESSION_COUNT)
def _create_session(model: ModelSource, device: Device, versions: tuple[FileVersion, ...]) -> Any:
    require_device(device)
    if isinstance(model, Path) and None in versions:
        list_external_weights(model)  # raises an error that names the absent file
    content = model() if callable(model) else model
    return _start_session(content, _create_session_options(), device)


def _create_session_options() -> Any:
    options = _import_runtime().SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = FATAL_ERRORS_ONLY
    return options


def _start_session(model: Path | bytes, options: Any, device: Device) -> Any:
    label = model if isinstance(model, Path) else "a plugin's network"
    provider = PROVIDERS[device]
    with _wrap_load_errors(label, f" on device '{device}'"):
        session = _import_runtime().InferenceSession(
            model, options, [(provider.name, provider.options)], enable_fallback=False
        )
    # If a provider's libraries do not load, ONNX Runtime only logs that, and uses the CPU.
    if provider.name not in session.get_providers():
        raise InputError(
            f"device '{device}': ONNX Runtime cannot start its {provider.name}; check the GPU's "
            "driver, and the CUDA and cuDNN versions that onnxruntime-gpu requires"
        )
    return session


def _import_runtime() -> Any:
    # The official wheels upload events and store a device id unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the host program imported it first
    return onnxruntime


@lru_cache(maxsize=CACHED_SESSION_COUNT)
def _list_model_files(path: Path, version: FileVersion) -> list[Path]:
    """`version` is only part of the cache's key."""
    return [path, *list_external_weights(path)]


def _read_file_version(path: Path) -> FileVersion:
    if not path.exists():
        return None
    status = path.stat()
    # On Windows, `st_ctime` is only the creation time.
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def _iter_external_locations(message: Any) -> Iterator[str]:
    """Yield the file name of every external tensor in a protobuf message, recursively."""
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield from (entry.value for entry in value if entry.key == "location")
        elif field.message_type:
            is_single_message = hasattr(value, "ListFields")
            children = [value] if is_single_message else value
            for child in children:
                yield from _iter_external_locations(child)


@contextmanager
def _wrap_load_errors(label: object, context: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the errors of onnx and onnxruntime have no other common base
        raise InputError(f"{label}: cannot be loaded as an ONNX model{context}: {error}") from error
