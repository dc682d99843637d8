"""Reads a stem's `.tflite` file into a list of convolutions.

A dense layer becomes a convolution whose kernel is as large as its input.
"""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from cxrelay.errors import CxrelayError
from cxrelay_hdl.compiler.scales import fixed_point, matching_double
from cxrelay_hdl.protocol import Scale

type Shape = tuple[int, int, int]
"""Height, width and channels."""

ACTIVATION_LIMITS = {
    schema.ActivationFunctionType.NONE: (-math.inf, math.inf),
    schema.ActivationFunctionType.RELU: (0.0, math.inf),
    schema.ActivationFunctionType.RELU6: (0.0, 6.0),
    schema.ActivationFunctionType.RELU_N1_TO_1: (-1.0, 1.0),
}


class UnsupportedStemError(CxrelayError):
    """The accelerator cannot run one of the stem's layers."""

    def __init__(self, number: int, reason: str) -> None:
        super().__init__(f"The accelerator cannot run layer {number} of this stem: {reason}.")


@dataclass(frozen=True)
class Convolution:
    number: int  # from 1
    input_shape: Shape
    output_shape: Shape
    weights: NDArray[np.int8]  # by output channel, row, column and input channel
    scales: list[Scale]
    stride: tuple[int, int]
    padding: tuple[int, int]  # above and to the left
    input_zero_point: int
    output_zero_point: int
    limits: tuple[int, int]  # the activation function, as the lowest and highest byte
    round_once: bool = False

    @property
    def macs(self) -> int:
        return self.output_shape[0] * self.output_shape[1] * self.weights.size


def read_stem(tflite: bytes) -> list[Convolution]:
    """Raises `CxrelayError` unless the model is one chain of int8 convolutions and dense layers."""
    if tflite[4:8] != b"TFL3":
        raise CxrelayError("The stem is not a .tflite model.")
    try:
        return _read_chain(schema.ModelT.InitFromPackedBuf(tflite, 0))
    except (
        struct.error,
        AttributeError,
        IndexError,
        TypeError,
        ValueError,
        ArithmeticError,
    ) as error:
        raise CxrelayError(f"The stem's .tflite is damaged: {error}") from error


def _read_chain(model: Any) -> list[Convolution]:
    graph = model.subgraphs[0]
    if not graph.operators or len(graph.inputs) != 1 or len(graph.outputs) != 1:
        raise CxrelayError("A stem needs one input, one output and at least one layer.")
    layers: list[Convolution] = []
    previous = graph.inputs[0]
    shape = tuple(int(size) for size in (1, 1, *graph.tensors[previous].shape[1:])[-3:])
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        number = len(layers) + 1
        kind = _name_of(schema.BuiltinOperator, max(code.builtinCode, code.deprecatedBuiltinCode))
        if kind not in ("CONV_2D", "FULLY_CONNECTED", "RESHAPE"):
            reason = f"it is {kind}, and only CONV_2D and FULLY_CONNECTED are supported"
            raise UnsupportedStemError(number, reason)
        if operator.inputs[0] != previous:
            raise UnsupportedStemError(number, "its input is not the output of the layer before")
        if kind != "RESHAPE":  # flattening moves no byte
            layers.append(_read_layer(model, operator, number, shape, dense=kind != "CONV_2D"))
            shape = layers[-1].output_shape
        previous = operator.outputs[0]
    if previous != graph.outputs[0] or kind == "RESHAPE":
        raise UnsupportedStemError(len(layers), "it is the last, but its output is not the model's")
    return layers


def _read_layer(
    model: Any, operator: Any, number: int, shape: tuple[int, ...], *, dense: bool
) -> Convolution:
    tensors, options = model.subgraphs[0].tensors, operator.builtinOptions
    source, kernel, target = (tensors[i] for i in (*operator.inputs[:2], operator.outputs[0]))
    check = _check_dense if dense else _check_convolution
    if reason := _check_tensors(source, kernel, target, options) or check(
        source, kernel, options, shape
    ):
        raise UnsupportedStemError(number, reason)

    def constant(tensor: Any, dtype: str) -> NDArray[Any]:
        data = model.buffers[tensor.buffer].data
        if data is None:
            raise UnsupportedStemError(number, "its weights and biases must be stored in the model")
        return np.frombuffer(bytes(data), dtype).reshape(tensor.shape)

    height, width, channels = shape
    weights = constant(kernel, "i1")
    has_bias = len(operator.inputs) > 2 and operator.inputs[2] >= 0
    biases = constant(tensors[operator.inputs[2]], "<i4") if has_bias else np.zeros(len(weights))
    if dense:
        taps = (1, 1, channels) if weights.shape[1] == channels else shape
        weights = weights.reshape(-1, *taps)
        stride = (1, 1)
        same = False
    else:
        stride = (options.strideH, options.strideW)
        same = options.padding == schema.Padding.SAME
    rows, above = _windows_and_padding(height, weights.shape[1], stride[0], same)
    columns, left = _windows_and_padding(width, weights.shape[2], stride[1], same)
    if rows < 1 or columns < 1:
        raise UnsupportedStemError(number, "its kernel is larger than its input")

    # LiteRT widens each float32 scale to a double before it combines them.
    source_scale, target_scale = (float(t.quantization.scale[0]) for t in (source, target))
    by_channel = np.broadcast_to(kernel.quantization.scale, len(weights))
    reals = [source_scale * float(own) / target_scale for own in by_channel]
    zero = int(target.quantization.zeroPoint[0])
    low, high = (
        _quantise(limit, target_scale, zero)
        for limit in ACTIVATION_LIMITS[options.fusedActivationFunction]
    )
    scales = []
    for bias, real in zip(biases, reals, strict=True):
        parts = matching_double(real, max(high - zero, zero - low)) if dense else fixed_point(real)
        if parts is None:
            raise UnsupportedStemError(
                number, f"no 31-bit multiplier rounds as its scale {real} does"
            )
        scales.append(Scale(int(bias), *parts))

    return Convolution(
        number=number,
        input_shape=(height, width, channels),
        output_shape=(rows, columns, len(weights)),
        weights=weights,
        scales=scales,
        stride=stride,
        padding=(above, left),
        input_zero_point=int(source.quantization.zeroPoint[0]),
        output_zero_point=zero,
        limits=(low, high),
        round_once=dense,
    )


def _check_tensors(source: Any, kernel: Any, target: Any, options: Any) -> str | None:
    """Each check returns the reason that the layer is not supported, or None."""
    for role, tensor in [("input", source), ("kernel", kernel), ("output", target)]:
        if tensor.type != schema.TensorType.INT8:
            return f"its {role} is {_name_of(schema.TensorType, tensor.type)}, and must be INT8"
    if source.shape[0] != 1:
        return f"its batch is {source.shape[0]} and the limit is 1"
    if np.any(kernel.quantization.zeroPoint):
        return "its weights must have a zero point of 0"
    if options.fusedActivationFunction not in ACTIVATION_LIMITS:
        name = _name_of(schema.ActivationFunctionType, options.fusedActivationFunction)
        return f"the activation {name} is not supported"
    return None


def _check_convolution(
    source: Any, kernel: Any, options: Any, shape: tuple[int, ...]
) -> str | None:
    if tuple(source.shape[1:]) != shape:
        return "its input is reshaped, and only a dense layer's may be"
    if kernel.shape[3] != source.shape[3]:
        return "grouped convolutions are not supported"
    if (options.dilationHFactor, options.dilationWFactor) != (1, 1):
        return "dilated convolutions are not supported"
    if min(options.strideH, options.strideW) < 1:
        return "its strides must be at least 1"
    return None


def _check_dense(source: Any, kernel: Any, options: Any, shape: tuple[int, ...]) -> str | None:
    if kernel.shape[1] not in (shape[2], math.prod(shape)):
        return "a dense layer must read a whole map, or each pixel's channels"
    if options.weightsFormat != schema.FullyConnectedOptionsWeightsFormat.DEFAULT:
        return "shuffled weights are not supported"
    return None


def _windows_and_padding(size: int, kernel: int, stride: int, same: bool) -> tuple[int, int]:
    """The windows along one axis, and the padding before the first. Odd padding goes after."""
    windows = -(-(size if same else size - kernel + 1) // stride)
    return windows, max(0, (windows - 1) * stride + kernel - size) // 2


def _quantise(value: float, scale: float, zero: int) -> int:
    """In float32 with ties away from zero, as LiteRT finds an activation's limits."""
    steps = min(abs(float(np.float32(value) / np.float32(scale))), 256)
    return min(max(zero + int(math.copysign(math.floor(steps + 0.5), value)), -128), 127)


def _name_of(enumeration: type, value: int) -> str:
    return next((name for name, code in vars(enumeration).items() if code == value), str(value))
