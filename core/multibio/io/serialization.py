"""Serialization of arrays and JSON values in the safetensors format, which executes no code.

A serialized value is a JSON document, stored as a uint8 tensor, and one tensor for each array that
the document refers to. Every tensor is named by its hash, so decoding detects corruption.
"""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from multibio.contracts.errors import PluginError
from multibio.contracts.sample import Array, Json

DOCUMENT_PREFIX = "document-"
"""Begins the name of the tensor that holds the JSON document."""
ARRAY_REFERENCE_KEY = "$array"
"""In the document, `{"$array": NAME}` refers to the tensor NAME."""


def encode(value: Any) -> bytes:
    """Serialize nested mappings, sequences, arrays and scalars. Equal arrays are stored once."""
    tensors: dict[str, Array] = {}
    json_text = json.dumps(_replace_arrays(value, tensors))
    document = np.frombuffer(json_text.encode(), np.uint8)
    tensors[DOCUMENT_PREFIX + hash_array(document)] = document
    return safetensors.numpy.save(tensors)


def decode(content: bytes) -> Any:
    """The inverse of `encode`, with lists for tuples. Invalid `content` raises `ValueError`."""
    try:
        tensors = safetensors.numpy.load(content)
        for name, tensor in tensors.items():
            if name.removeprefix(DOCUMENT_PREFIX) != hash_array(tensor):
                raise ValueError("its content does not match its checksums")
        (document_name,) = (name for name in tensors if name.startswith(DOCUMENT_PREFIX))

        def resolve_reference(json_object: Json) -> Array | Json:
            if ARRAY_REFERENCE_KEY in json_object:
                return tensors[json_object[ARRAY_REFERENCE_KEY]]
            return json_object

        return json.loads(tensors[document_name].tobytes(), object_hook=resolve_reference)
    except (SafetensorError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def hash_serialized(value: Any) -> str:
    """The SHA-256 hex digest of `encode(value)`. Models and galleries store such hashes."""
    return sha256(encode(value)).hexdigest()


def hash_array(array: Array) -> str:
    """A 32-digit hash of the dtype, shape and bytes of `array`."""
    hasher = sha256(f"{array.dtype.str}{array.shape}".encode())
    hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()[:32]


def _replace_arrays(value: Any, tensors: dict[str, Array]) -> Any:
    """Convert `value` to JSON types. Each array is added to `tensors` and becomes a reference."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        tensor = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        name = hash_array(tensor)
        tensors[name] = tensor
        return {ARRAY_REFERENCE_KEY: name}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _replace_arrays(item, tensors) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_arrays(item, tensors) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise PluginError(
        f"{describe_type(value)} cannot be stored; use real arrays, numbers, strings, lists and "
        "dicts with string keys"
    )


def describe_type(value: object) -> str:
    """The type of `value` for an error message, with the dtype if it is an array."""
    return f"an array of {value.dtype}" if isinstance(value, np.ndarray) else str(type(value))
