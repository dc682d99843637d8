"""From a bundle's int8 network back to Keras weights, from which training can carry on."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from ai_edge_litert.tools import flatbuffer_utils
from keras import layers
from numpy.typing import NDArray

from cxrelay.errors import CxrelayError
from cxrelay_training.models.convert import in_float32

type Floats = NDArray[np.float32]
type Shape = tuple[int, ...]

CONVOLUTIONS = (layers.Conv2D, layers.DepthwiseConv2D)


class Int8Weights:
    """The weights in a `.tflite` file. Its layers have no names, so they go by shape and order."""

    def __init__(self, tflite: bytes) -> None:
        self._by_shape: dict[Shape, deque[tuple[Floats, Floats]]] = defaultdict(deque)
        *inner, self.last = _affine_layers(tflite)
        for factors, bias in inner:
            self._by_shape[factors.shape].append((factors, bias))

    def load(self, part: keras.Model, samples: Floats) -> Floats:
        """Into the next part of the network. Gives what that part makes of the samples."""
        model = in_float32(part)  # in a copy, each layer has one input and one output
        norms = [each for each in model.layers if isinstance(each, layers.BatchNormalization)]
        norm_of = {id(norm.input): norm for norm in norms}
        affine = {}
        for conv in (each for each in model.layers if isinstance(each, CONVOLUTIONS)):
            kernel, bias = self._next(conv.kernel.shape)
            readers = sum(each is conv.output for each in _inputs(model))
            if readers == 1 and (norm := norm_of.get(id(conv.output))):
                # The converter folded the norm in. The optimisers expect kernels of about length 1.
                by_channel = kernel.reshape(-1, len(bias))
                length = np.linalg.norm(by_channel, axis=0) + 1e-9
                kernel, affine[norm] = (by_channel / length).reshape(kernel.shape), (length, bias)
            conv.set_weights([kernel, bias][: len(conv.weights)])
        for norm in norms:
            affine[norm] = affine.get(norm) or self._next(norm.gamma.shape)
            _set_norm(norm, *affine[norm], mean=0, variance=1)
        # A norm that trains uses each batch's own statistics, so it must start from the real ones.
        probe = keras.Model(model.input, [model.output, *(norm.input for norm in norms)])
        output, *seen = (
            np.asarray(each, np.float32) for each in keras.tree.flatten(probe(samples))
        )
        for norm, inputs in zip(norms, seen, strict=True):
            _set_norm(norm, *affine[norm], inputs.mean((0, 1, 2)), inputs.var((0, 1, 2)))
        part.set_weights(model.get_weights())
        return np.asarray(output)

    def _next(self, shape: Shape) -> tuple[Floats, Floats]:
        if not self._by_shape[tuple(shape)]:
            raise CxrelayError("That bundle's networks are not of a kind that can be fine-tuned.")
        return self._by_shape[tuple(shape)].popleft()


def _inputs(model: keras.Model) -> list[keras.KerasTensor]:
    return list(keras.tree.flatten([each.input for each in model.operations[1:]]))


def _set_norm(norm: keras.Layer, scale: Floats, shift: Floats, mean: Any, variance: Any) -> None:
    """So that it gives `scale * x + shift`."""
    weights = scale * np.sqrt(variance + norm.epsilon), scale * mean + shift, mean, variance
    norm.set_weights(np.broadcast_arrays(*weights))


def _affine_layers(tflite: bytes) -> Iterator[tuple[Floats, Floats]]:
    """Each convolution's kernel and bias, and each lone batch norm's scale and shift."""
    model: Any = flatbuffer_utils.convert_bytearray_to_object(bytearray(tflite))
    (graph,) = model.subgraphs

    def stored(index: int) -> Any:
        return model.buffers[graph.tensors[index].buffer].data

    def constant(index: int) -> Floats:
        """With its channels last."""
        tensor, steps = graph.tensors[index], graph.tensors[index].quantization
        whole = np.frombuffer(stored(index), flatbuffer_utils.type_to_name(tensor.type).lower())
        by_channel = np.moveaxis(whole.reshape(tensor.shape), steps.quantizedDimension, -1)
        return np.asarray((by_channel - steps.zeroPoint) * steps.scale, np.float32)

    for operator in graph.operators:
        match flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex), list(operator.inputs):
            case "CONV_2D", (_, kernel, bias):
                yield constant(kernel), constant(bias)
            case "DEPTHWISE_CONV_2D", (_, kernel, bias):
                yield constant(kernel)[0, ..., None], constant(bias)
            case "MUL", (_, factor):
                scale = factor
            case "ADD", (_, shift) if stored(shift) is not None:
                yield constant(scale).ravel(), constant(shift).ravel()
