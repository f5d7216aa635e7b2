"""The cache between runs: templates, fitted states and comparison scores.

A key covers everything that a result depends on: the content of its inputs, their readers' code,
and the code, parameters, files and state of the node and its ancestors. Of the installed
libraries, it covers only the versions of `HASHED_LIBRARIES`.
"""

from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from multibio.contracts.arguments import FilePath
from multibio.contracts.errors import Reason
from multibio.datasets.captures import Capture, Reader
from multibio.datasets.readers import get_reader_module
from multibio.engine.code_hash import hash_module_code
from multibio.engine.extraction import Outputs, SampleFailure
from multibio.graphs.fitted import FittedNode, hash_parameter_files
from multibio.io.database import Database
from multibio.io.files import hash_repr
from multibio.io.serialization import decode, encode, hash_serialized
from multibio.toolkit.inference import Device

HASHED_LIBRARIES = ("numba", "numpy", "PIL", "cv2")


class _CachedOutput(NamedTuple):
    output_key: str
    """Its key in `Outputs`."""
    cache_key: str
    file_names: str
    """A cached failure's message names the files, so it is valid only for the same names."""


class Cache(Database):
    kind = "cache"
    application = 0x6D624361
    tables: ClassVar = {1: ("entries (key TEXT PRIMARY KEY, content BLOB NOT NULL)",)}

    def __init__(
        self, directory: FilePath, readers: Mapping[str, Reader], device: Device = "cpu"
    ) -> None:
        super().__init__(Path(directory) / "multibio-cache.sqlite", create=True)
        self._node_keys: dict[str, str] = {}
        library_versions = [import_module(name).__version__ for name in HASHED_LIBRARIES]
        reader_hashes = {
            key: hash_module_code(get_reader_module(reader)) for key, reader in readers.items()
        }
        self._environment_key = hash_repr(
            hash_module_code("multibio"), library_versions, reader_hashes, device
        )

    def compute_extraction_key(self, node: FittedNode) -> str:
        """Return the key of `node` without its own fitted state."""
        if node.extraction_hash not in self._node_keys:
            implementation = None
            if component := node.component:
                code_hash = hash_module_code(type(component).__module__)
                implementation = code_hash, component.version, hash_parameter_files(component)
            input_keys = [self.compute_fitted_key(source) for source in node.sample_inputs]
            self._node_keys[node.extraction_hash] = hash_repr(
                self._environment_key, node.spec_hash, implementation, input_keys
            )
        return self._node_keys[node.extraction_hash]

    def compute_fitted_key(self, node: FittedNode) -> str:
        if node.fitted_hash not in self._node_keys:
            has_state = node.component is not None and node.component.fitted
            state_hash = hash_serialized(node.component.state) if has_state else None
            self._node_keys[node.fitted_hash] = hash_repr(
                self.compute_extraction_key(node), state_hash
            )
        return self._node_keys[node.fitted_hash]

    def compute_result_key(self, node: FittedNode, *arguments: Any) -> str:
        """Return the key of the result of a fitted node on some arrays."""
        return hash_repr(self.compute_fitted_key(node), hash_serialized(arguments))

    def compute_capture_key(self, node: FittedNode, capture: Capture) -> str:
        """Return the key of the parts of `capture` that `node` depends on."""
        return hash_repr(
            [capture.hashes.get(name) for name in sorted(node.modalities)], capture.meta
        )

    def read_outputs(self, nodes: Sequence[FittedNode], capture: Capture) -> Outputs:
        """Return the cached templates, features, qualities and failures of a capture."""
        outputs: Outputs = {}
        for entry in self._iter_cached_outputs(nodes, capture):
            match self.get(entry.cache_key):
                case np.ndarray() as array:
                    outputs[entry.output_key] = array
                case [step, reason, detail, entry.file_names]:
                    outputs[entry.output_key] = SampleFailure(step, Reason(reason), detail)
        return outputs

    def write_outputs(
        self, nodes: Sequence[FittedNode], captures: list[Capture], capture_outputs: list[Outputs]
    ) -> None:
        values = {}
        for capture, outputs in zip(captures, capture_outputs, strict=True):
            for entry in self._iter_cached_outputs(nodes, capture):
                output = outputs.get(entry.output_key)
                if isinstance(output, SampleFailure):
                    values[entry.cache_key] = [*output[:3], entry.file_names]
                elif output is not None:
                    values[entry.cache_key] = output
        self.put(values)

    def get(self, key: str) -> Any:
        """Return the value of `key`, or None if it is absent or damaged."""
        with self.transaction() as sql:
            row = sql.execute("SELECT content FROM entries WHERE key = ?", [key]).fetchone()
        try:
            return None if row is None else decode(row[0])
        except ValueError:
            return None

    def put(self, values: Mapping[str, Any]) -> None:
        rows = [(key, encode(value)) for key, value in values.items()]
        with self.transaction(write=True) as sql:
            sql.executemany("REPLACE INTO entries VALUES (?, ?)", rows)

    def _iter_cached_outputs(
        self, nodes: Sequence[FittedNode], capture: Capture
    ) -> Iterator[_CachedOutput]:
        """Arrays are cached, and the much larger samples are not."""
        for node in nodes:
            if node.output_kind == "sample":
                continue
            if node.has_projection:
                output_key, node_key = node.extraction_hash, self.compute_extraction_key(node)
            else:
                output_key, node_key = node.fitted_hash, self.compute_fitted_key(node)
            cache_key = hash_repr(node_key, self.compute_capture_key(node, capture))
            yield _CachedOutput(output_key, cache_key, capture.describe_inputs(node.modalities))
