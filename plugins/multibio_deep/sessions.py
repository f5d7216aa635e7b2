"""The networks on ONNX Runtime. Each is converted once per user, and loaded once per process."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from multibio import Array, InputError
from multibio.toolkit.directories import get_cache_directory
from multibio.toolkit.inference import (
    compute_runtime_hash,
    create_onnx_session,
    save_optimized_model,
)
from multibio_deep import weights

if TYPE_CHECKING:
    from multibio_deep.conversion import ConvertedNetwork

CONVERSION_VERSION = 2
"""Increment it when `conversion` produces different graphs, so that cached ones are not used."""
GRAPH_FILE, WEIGHTS_FILE, CHECKSUM_FILE = CACHE_FILES = (
    "graph.onnx",
    "weights.bin",
    "checksum.txt",
)
WORD_BYTES = 8


def run_network(network: str, batch: Array) -> list[Array]:
    """Return the outputs of `network`, a key of `weights.WEIGHT_FILES`. It is thread-safe."""
    return get_session(network).run(None, {"input": batch})


def get_session(network: str) -> Any:
    """Return the process's session for `network`. Raise `InputError` if it has no weights."""
    return create_onnx_session(_GRAPH_LOADERS[network])


def load_graph(network: str) -> Path | bytes:
    """Return the path of the converted model, or the model itself if it cannot be cached."""
    weight_file = weights.WEIGHT_FILES[network]
    key = f"{weight_file.sha256[:16]}-{CONVERSION_VERSION}-{compute_runtime_hash()}"
    directory = get_cache_directory() / f"{network}-{key}"
    with suppress(OSError):
        if (directory / CHECKSUM_FILE).read_bytes() == _compute_checksum(directory):
            return directory / GRAPH_FILE
    from multibio_deep.conversion import CONVERTERS  # it imports onnx, which is slow

    converted = CONVERTERS[network](weights.read_weights(weight_file))
    try:
        _write_cache(directory, converted)
    except OSError, InputError:  # ONNX Runtime reports a full disk as the latter
        return converted.serialize()
    return directory / GRAPH_FILE


_GRAPH_LOADERS = {network: partial(load_graph, network) for network in weights.WEIGHT_FILES}
"""The sessions are cached under these functions."""


def _write_cache(directory: Path, converted: ConvertedNetwork) -> None:
    """Other processes may have mapped the files, so they are replaced and never rewritten."""
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=directory) as temporary_name:
        staging_directory = Path(temporary_name)
        source_path = staging_directory / "source.onnx"
        converted.save(source_path, staging_directory / "source.bin")
        save_optimized_model(
            source_path, staging_directory / GRAPH_FILE, staging_directory / WEIGHTS_FILE
        )
        (staging_directory / CHECKSUM_FILE).write_bytes(_compute_checksum(staging_directory))
        for name in CACHE_FILES:
            (staging_directory / name).replace(directory / name)


def _compute_checksum(directory: Path) -> bytes:
    """Return the size and the sum of the 64-bit words of each file of a cached model.

    They show accidental corruption, in a sixth of the time of a CRC.
    """
    values = []
    for name in (GRAPH_FILE, WEIGHTS_FILE):
        path = directory / name
        if size := path.stat().st_size:
            content = np.memmap(path, mode="r")
            words, last_bytes = np.split(content, [size - size % WORD_BYTES])
            values += [size, int(words.view(np.uint64).sum()), *last_bytes.tolist()]
    return repr(values).encode()
