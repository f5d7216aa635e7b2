"""An ONNX model that takes one batch of images."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from multibio import Array, InputError
from multibio.toolkit.inference import CACHED_SESSION_COUNT, create_onnx_session, run_in_batches
from multibio_embeddings.normalization import find_normalization

INPUT_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
"""The supported input types, by ONNX Runtime's names."""
BATCH_RELATIVE_TOLERANCE = 1e-3


class Network:
    """A loaded ONNX model.

    Attributes:
        input_shape: The input's four dimensions, with 0 for each dynamic one.
        input_dtype: The input's NumPy type.
        normalization: What the model itself subtracts from its input, and divides it by.
        output_names: The names of the outputs, in the model's order.
    """

    def __init__(self, path: Path, session: Any) -> None:
        self._path = path
        self._session = session
        inputs = session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in INPUT_DTYPES:
            signature = ", ".join(f"{tensor.type} {tensor.shape}" for tensor in inputs)
            raise InputError(f"{path}: must take one batch of images, but takes {signature}")
        self.input_shape = [
            size if isinstance(size, int) and size > 0 else 0 for size in inputs[0].shape
        ]
        self.input_dtype = INPUT_DTYPES[inputs[0].type]
        self.normalization = find_normalization(path, inputs[0].name)
        self.output_names = [output.name for output in session.get_outputs()]
        self._batch_support: dict[tuple[tuple[int, ...], str], bool] = {}

    def compute_outputs(self, tensors: list[Array], output_name: str) -> list[Array]:
        """Return the flattened output for each of `tensors`, which have one shape."""
        if len(tensors) > 1 and self._supports_batches(tensors[0].shape, output_name):
            return list(self._run(np.array(tensors), output_name))
        return [self._run(tensor[None], output_name)[0] for tensor in tensors]

    def _supports_batches(self, shape: tuple[int, ...], output_name: str) -> bool:
        """Return whether two random inputs get the same outputs together as alone.

        A dynamic batch size does not promise that. An export may reshape to a batch of 1, and
        dynamic quantisation takes its scale from the whole batch.
        """
        key = shape, output_name
        if self.input_shape[0] != 1 and key not in self._batch_support:
            max_value = 255 if self.input_dtype is np.uint8 else self.normalization.max_pixel or 1
            batch = np.random.default_rng(0).uniform(0, max_value, (2, *shape))
            batch[0] /= 4
            try:
                batch_output = self._run(batch, output_name)[0]
                (single_output,) = self._run(batch[:1], output_name)
                tolerance = BATCH_RELATIVE_TOLERANCE * np.abs(single_output).max()
                is_equal = batch_output.shape == single_output.shape and np.allclose(
                    batch_output, single_output, atol=tolerance
                )
            except InputError:
                is_equal = False
            self._batch_support[key] = is_equal
        return self._batch_support.get(key, False)

    def _run(self, batch: Array, output_name: str) -> Array:
        if self.input_dtype is np.uint8:
            batch = batch.round().clip(0, 255)
        try:
            return run_in_batches(self._session, batch.astype(self.input_dtype), output_name)
        except Exception as error:  # ONNX Runtime's errors have no other common base
            raise InputError(
                f"{self._path}: fails on an input of shape {batch.shape}: {error}"
            ) from error


def load_network(path: Path) -> Network:
    """Return the network in a file, on the current device."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; name an ONNX model with --set NODE.model=FILE")
    return _inspect_network(path, create_onnx_session(path))


_inspect_network = lru_cache(CACHED_SESSION_COUNT)(Network)
