"""Seeded random stems, written as real .tflite files, and LiteRT's answer for them."""

from dataclasses import dataclass, replace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

ACTIVATIONS = schema.ActivationFunctionType
OPERATORS = ["CONV_2D", "FULLY_CONNECTED", "RESHAPE"]


@dataclass(frozen=True)
class Spec:
    """One layer. At `gain` 1 its outputs about fill the int8 range."""

    channels: int
    kernel: tuple = (3, 3)
    stride: tuple = (1, 1)
    padding: int = schema.Padding.SAME
    activation: int = ACTIVATIONS.RELU
    zero_point: int = -128
    per_channel: bool = True
    gain: float = 1.0
    bias: float = 0.0  # the biases' mean, in standard deviations of the sum
    weight_limit: int = 127
    exact_scales: bool = False  # powers of two, so that rounding meets ties
    dilation: int = 1
    dense: bool = False  # over the whole map, in place of a kernel


FILM = (224, 224, 1)
FILM_STEM = [
    Spec(16, (5, 5), (2, 2), bias=-0.7),
    Spec(32, (3, 3), (2, 2), bias=-0.4, gain=2),
    Spec(48, (3, 3), (2, 2), bias=-0.4, gain=2),
    Spec(48, (3, 3), (1, 1), bias=-0.4, gain=2),
    Spec(48, (3, 3), (2, 2), activation=ACTIVATIONS.NONE, zero_point=0),
]


def random_spec(rng):
    return Spec(
        channels=int(rng.choice([1, 5, 16, 17, 32, 48])),
        kernel=tuple(int(k) for k in rng.integers(1, 6, 2)),
        stride=tuple(int(s) for s in rng.integers(1, 4, 2)),
        activation=int(rng.choice([ACTIVATIONS.NONE, ACTIVATIONS.RELU, ACTIVATIONS.RELU6])),
        zero_point=int(rng.choice([-128, 0, rng.integers(-128, 100)])),
        per_channel=bool(rng.integers(2)),
        gain=float(rng.choice([0.3, 1, 4])),
        exact_scales=bool(rng.integers(2)),
    )


def random_dense_stem(rng):
    """Its input's shape, and a stem of a convolution and two dense layers."""
    shape = (*rng.integers(2, 6, 2).tolist(), int(rng.choice([1, 3])))
    specs = [replace(random_spec(rng), dense=dense) for dense in (False, True, True)]
    return shape, build_stem(rng, shape, [replace(specs[0], channels=5), *specs[1:]])


def random_image(rng, shape, zero_point=-128, zeros=0.0):
    image = rng.integers(-128, 128, shape).astype(np.int8)
    image[rng.random(shape) < zeros] = zero_point
    return image


def build_model(rng, shape, specs, zero_point=-128):
    model = schema.ModelT()
    model.version = 3
    model.buffers = [schema.BufferT()]
    model.operatorCodes = [schema.OperatorCodeT() for _ in OPERATORS]
    for code, builtin in zip(model.operatorCodes, OPERATORS, strict=True):
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, builtin)
    graph = schema.SubGraphT()
    graph.tensors, graph.operators = [], []
    model.subgraphs = [graph]

    def add_tensor(shape, scales, zero_point=0, data=None):
        tensor = schema.TensorT()
        tensor.name = f"tensor{len(graph.tensors)}"
        tensor.shape = list(shape)
        wide = data is not None and data.dtype == np.int32
        tensor.type = schema.TensorType.INT32 if wide else schema.TensorType.INT8
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = [float(scale) for scale in scales]
        tensor.quantization.zeroPoint = [zero_point] * len(scales)
        if data is not None:
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT())
            model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    scale = 1 / 64
    source = add_tensor((1, *shape), [scale], zero_point)
    graph.inputs = [source]
    for spec in specs:
        if spec.dense and len(shape) > 1:
            shape, flatten = (int(np.prod(shape)),), schema.OperatorT()
            flatten.opcodeIndex = OPERATORS.index("RESHAPE")
            flatten.inputs = [source, add_tensor([2], [], data=np.int32([1, *shape]))]
            flatten.outputs = [source := add_tensor((1, *shape), [scale], zero_point)]
            graph.operators.append(flatten)
        limit, taps = spec.weight_limit, shape if spec.dense else (*spec.kernel, shape[2])
        weights = rng.integers(-limit, limit + 1, (spec.channels, *taps)).astype(np.int8)
        deviation = 40 * limit * np.sqrt(weights[0].size)
        bias = (rng.normal(spec.bias, 0.2, spec.channels) * deviation).astype(np.int32)
        out_scale = 1 / 32 if spec.exact_scales else rng.uniform(0.02, 0.05)
        scales = rng.uniform(0.5, 1.5, spec.channels if spec.per_channel else 1)
        scales *= 50 * spec.gain / deviation * out_scale / scale
        if spec.exact_scales:
            scales = 2 ** np.round(np.log2(scales))

        operator = schema.OperatorT()
        if spec.dense:
            shape, options = (spec.channels,), schema.FullyConnectedOptionsT()
            operator.opcodeIndex = OPERATORS.index("FULLY_CONNECTED")
            operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
        else:
            lost = [k - 1 if spec.padding == schema.Padding.VALID else 0 for k in spec.kernel]
            shape = (*(-((lost[i] - shape[i]) // spec.stride[i]) for i in range(2)), spec.channels)
            options = schema.Conv2DOptionsT()
            options.padding, (options.strideH, options.strideW) = spec.padding, spec.stride
            options.dilationHFactor = options.dilationWFactor = spec.dilation
            operator.builtinOptionsType = schema.BuiltinOptions.Conv2DOptions
        options.fusedActivationFunction, operator.builtinOptions = spec.activation, options
        operator.inputs = [
            source,
            add_tensor(weights.shape, scales, data=weights),
            add_tensor(bias.shape, scales * scale, data=bias),
        ]
        scale, zero_point = out_scale, spec.zero_point
        operator.outputs = [source := add_tensor((1, *shape), [scale], zero_point)]
        graph.operators.append(operator)
    graph.outputs = [source]
    return model


def serialise(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def build_stem(rng, shape, specs, zero_point=-128):
    return serialise(build_model(rng, shape, specs, zero_point))


def reference(stem, image):
    interpreter = Interpreter(
        model_content=stem, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]
