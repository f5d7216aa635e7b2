"""Conversion of the published weights to ONNX graphs, whose input is named `input`."""

import bz2
from copy import deepcopy
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from multibio import Array
from multibio_deep.crops import ARCFACE_SIDE_PIXELS, DLIB_CHIP_SIDE_PIXELS
from multibio_deep.dlib_file import Convolution, read_layers

OPSET_VERSION = 17
IR_VERSION = 8
TENSOR_ALIGNMENT_BYTES = 64


class ConvertedNetwork(NamedTuple):
    """A model, and by name the float32 initializers that it lacks."""

    model: onnx.ModelProto
    weights: dict[str, Array]

    def save(self, graph_path: Path, weights_path: Path) -> None:
        """Write the weights as external data, which ONNX Runtime maps instead of copying."""
        model = deepcopy(self.model)
        with weights_path.open("wb") as file:
            for name, values in self.weights.items():
                file.write(bytes(-file.tell() % TENSOR_ALIGNMENT_BYTES))
                tensor = model.graph.initializer.add(name=name, dims=values.shape)
                tensor.data_type = TensorProto.FLOAT
                tensor.data_location = TensorProto.EXTERNAL
                tensor.external_data.add(key="location", value=weights_path.name)
                tensor.external_data.add(key="offset", value=str(file.tell()))
                tensor.external_data.add(key="length", value=str(values.nbytes))
                file.write(values.data)
        graph_path.write_bytes(model.SerializeToString())

    def serialize(self) -> bytes:
        model = deepcopy(self.model)
        for name, values in self.weights.items():
            model.graph.initializer.append(numpy_helper.from_array(values, name))
        return model.SerializeToString()


def convert_yunet(content: bytes) -> ConvertedNetwork:
    """Make YuNet's input size dynamic. The published graph declares 640x640, needlessly."""
    model = onnx.load_from_string(content)
    del model.graph.value_info[:]
    height, width = model.graph.input[0].type.tensor_type.shape.dim[2:]
    height.dim_param = "height"
    width.dim_param = "width"
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[1].dim_param = f"{output.name}_cells"
    return ConvertedNetwork(model, {})


def convert_resnet(content: bytes) -> ConvertedNetwork:
    """Build dlib's 29-layer residual network, from mean-centred 150x150 chips to 128 values."""
    (stem, *layers), projection = read_layers(bz2.decompress(content))
    graph = _GraphBuilder()
    tensor = graph.add_node("Relu", graph.add_convolution("input", stem))
    side = _compute_strided_side(DLIB_CHIP_SIDE_PIXELS, kernel_side=7)
    tensor = graph.add_node("MaxPool", tensor, kernel_shape=[3, 3], strides=[2, 2])
    side = _compute_strided_side(side, kernel_side=3)
    for first_layer, second_layer in batched(layers, 2, strict=True):
        hidden = graph.add_node("Relu", graph.add_convolution(tensor, first_layer))
        residual = graph.add_convolution(hidden, second_layer)
        if first_layer.stride == 2:
            output_channels, input_channels = first_layer.filters.shape[:2]
            pooled_side = _compute_strided_side(side, kernel_side=2)
            residual_side = _compute_strided_side(side, kernel_side=3)
            tensor = graph.add_node("AveragePool", tensor, kernel_shape=[2, 2], strides=[2, 2])
            tensor = graph.add_padding(tensor, channels=output_channels - input_channels)
            residual = graph.add_padding(residual, pixels=pooled_side - residual_side)
            side = pooled_side
        tensor = graph.add_node("Relu", graph.add_node("Add", residual, tensor))
    tensor = graph.add_node("Flatten", graph.add_node("GlobalAveragePool", tensor))
    tensor = graph.add_node("MatMul", tensor, graph.add_constant(projection))
    return graph.build_network("resnet", DLIB_CHIP_SIDE_PIXELS, tensor, projection.shape[1])


def convert_sface(content: bytes) -> ConvertedNetwork:
    """Rebuild SFace to run in half the time. It takes 112x112 RGB crops with levels up to 255.

    ONNX Runtime leaves its blocked memory layout for every PRelu, so each is rewritten as
    PRelu(x) = (1 - a) * (Relu(x) + a / (1 - a) * x). The product with x is a depthwise convolution.
    The outer factor is folded into the next layer's weights, as every batch normalisation is.
    """
    source = onnx.load_from_string(content).graph
    initializers = {tensor.name: tensor for tensor in source.initializer}
    subtraction, scaling, *layers, feature_norm, _dropout, _flatten, dense, output_norm = (
        source.node
    )

    def get_parameters(node: onnx.NodeProto) -> list[Array]:
        return [numpy_helper.to_array(initializers[name]) for name in node.input[1:]]

    def compute_affine_map(batch_norm: onnx.NodeProto) -> tuple[Array, Array]:
        gamma, beta, mean, variance = np.array(get_parameters(batch_norm), float)
        scale = gamma / np.sqrt(variance + helper.get_node_attr_value(batch_norm, "epsilon"))
        return scale, beta - mean * scale

    graph = _GraphBuilder()
    (input_mean,) = get_parameters(subtraction)
    tensor = graph.add_node("Sub", "input", graph.add_constant(input_mean))
    (pending_scale,) = get_parameters(scaling)  # to be folded into the next layer
    for convolution, batch_norm, activation in batched(layers, 3, strict=True):
        (filters,) = get_parameters(convolution)
        scale, offset = compute_affine_map(batch_norm)
        attributes = {item.name: helper.get_attribute_value(item) for item in convolution.attribute}
        is_depthwise = attributes.get("group", 1) > 1
        input_scale = pending_scale.reshape((-1, 1, 1, 1) if is_depthwise else (1, -1, 1, 1))
        filters = _scale_weights(filters, input_scale * scale.reshape(-1, 1, 1, 1))
        constants = [graph.add_constant(filters), graph.add_constant(offset)]
        tensor = graph.add_node("Conv", tensor, *constants, **attributes)

        slopes = get_parameters(activation)[0].ravel().astype(float)
        pending_scale = 1 - slopes
        linear_filters = graph.add_constant((slopes / pending_scale).reshape(-1, 1, 1, 1))
        linear_part = graph.add_node("Conv", tensor, linear_filters, group=len(slopes))
        tensor = graph.add_node("Add", linear_part, graph.add_node("Relu", tensor))

    matrix, bias = get_parameters(dense)
    output_size = len(bias)
    matrix = matrix.reshape(output_size, len(pending_scale), -1)
    feature_scale, feature_offset = compute_affine_map(feature_norm)
    output_scale, output_offset = compute_affine_map(output_norm)
    bias = (bias + matrix.sum(axis=2, dtype=float) @ feature_offset) * output_scale + output_offset
    matrix = _scale_weights(
        matrix, np.outer(output_scale, feature_scale * pending_scale)[..., None]
    )
    # At each start, ONNX Runtime would repack these 26 MB if they were the right operand.
    operands = [
        graph.add_constant(matrix.reshape(output_size, -1)),
        graph.add_node("Flatten", tensor),
    ]
    tensor = graph.add_node("Gemm", *operands, graph.add_constant(bias[:, None]), transB=1)
    tensor = graph.add_node("Transpose", tensor)
    return graph.build_network("sface", ARCFACE_SIDE_PIXELS, tensor, output_size)


CONVERTERS = {"yunet": convert_yunet, "resnet": convert_resnet, "sface": convert_sface}


def _scale_weights(weights: Array, factors: Array) -> Array:
    """Multiply in double precision, without a double-precision copy."""
    return np.multiply(weights, factors, out=np.empty(weights.shape, np.float32))


def _compute_strided_side(side: int, kernel_side: int) -> int:
    """Return the side of the output of a kernel with stride 2 and no padding."""
    return (side - kernel_side) // 2 + 1


class _GraphBuilder:
    """An ONNX graph under construction. Each `add_` method returns its output tensor's name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.weights: dict[str, Array] = {}

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_constant(self, values: Array) -> str:
        name = f"constant{len(self.constants) + len(self.weights)}"
        if values.dtype.kind == "f":
            self.weights[name] = np.asarray(values, np.float32, order="C")
        else:  # shape inference needs their values in the graph
            self.constants.append(numpy_helper.from_array(values, name))
        return name

    def add_convolution(self, tensor: str, layer: Convolution) -> str:
        filters = self.add_constant(layer.filters)
        biases = self.add_constant(layer.biases)
        return self.add_node(
            "Conv", tensor, filters, biases, strides=[layer.stride] * 2, pads=[layer.padding] * 4
        )

    def add_padding(self, tensor: str, channels: int = 0, pixels: int = 0) -> str:
        """Append zeros to the axes, as dlib does when it adds tensors of different shapes."""
        if not channels and not pixels:
            return tensor
        amounts = np.array([0, 0, 0, 0, 0, channels, pixels, pixels], np.int64)
        return self.add_node("Pad", tensor, self.add_constant(amounts))

    def build_network(
        self, name: str, input_side: int, output: str, output_size: int
    ) -> ConvertedNetwork:
        """Return a model that takes a batch of any size."""
        input_shape: list[str | int] = ["batch", 3, input_side, input_side]
        inputs = [helper.make_tensor_value_info("input", TensorProto.FLOAT, input_shape)]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", output_size])]
        graph = helper.make_graph(self.nodes, name, inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", OPSET_VERSION)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return ConvertedNetwork(model, self.weights)
