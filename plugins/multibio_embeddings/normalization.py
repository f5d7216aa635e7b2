"""Finding the normalisation that an ONNX model applies to its own input."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

MIN_BYTE_RANGE_STATISTIC = 32
"""A mean or a standard deviation from this up belongs to pixels from 0 to 255."""
UNIT_RANGE_MEANS = (0.35, 0.65)
"""A mean between these belongs to pixels from 0 to 1."""


class Normalization(NamedTuple):
    """The map (input - mean) / deviation, with its values averaged over the channels."""

    mean: float
    deviation: float

    @property
    def max_pixel(self) -> int | None:
        """The input's value for white, if this map shows that black is 0."""
        if max(self.mean, self.deviation) >= MIN_BYTE_RANGE_STATISTIC:
            return 255
        low, high = UNIT_RANGE_MEANS
        return 1 if low < self.mean < high else None


def find_normalization(path: Path, input_name: str) -> Normalization:
    """Compose the arithmetic with constants between the model's input and its first layer."""
    import onnx

    graph = onnx.load_model_from_string(path.read_bytes()).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    constants = {
        name: float(onnx.numpy_helper.to_array(tensor, str(path.parent)).astype(float).mean())
        for name, tensor in tensors.items()
        if math.prod(tensor.dims) in (1, 3) and tensor.data_type != onnx.TensorProto.STRING
    }

    gain, offset = 1.0, 0.0
    tensor_name = input_name
    for node in graph.node:  # they are in topological order
        if tensor_name not in node.input or node.op_type == "Shape":
            continue
        step = _read_affine_map(node, constants)
        if step is None:
            break
        step_gain, step_offset = step
        gain, offset = gain * step_gain, offset * step_gain + step_offset
        tensor_name = node.output[0]
    return Normalization(-offset / gain, abs(1 / gain))


def _read_affine_map(node: Any, constants: Mapping[str, float]) -> tuple[float, float] | None:
    """Return the gain and the offset that `node` applies to its variable input, if it has them."""
    match node.op_type, [constants.get(name) for name in node.input]:
        case "Cast" | "Identity" | "Transpose" | "Reshape" | "Resize" | "Gather", _:
            return 1, 0
        case "Add", [None, float(value)] | [float(value), None]:
            return 1, value
        case "Mul", [None, float(value)] | [float(value), None] if value:
            return value, 0
        case "Div", [None, float(value)] if value:
            return 1 / value, 0
        case ("Sub", [None, float(value)]) | ("BatchNormalization", [None, _, _, float(value), _]):
            return 1, -value  # a running mean is that of the training inputs
    return None
