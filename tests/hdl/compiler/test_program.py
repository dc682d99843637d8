import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from cxrelay.errors import CxrelayError
from cxrelay_hdl.compiler.program import compile_stem
from cxrelay_hdl.compiler.scales import fixed_point
from cxrelay_hdl.geometry import Geometry
from tests.hdl.stems import ACTIVATIONS, Spec, build_model, build_stem, serialise


@pytest.mark.parametrize(
    ("shape", "specs", "message"),
    [
        ((224, 224, 1), [Spec(16)], r"layer 1 .* bytes of feature memory and the limit is 262,144"),
        ((8, 8, 1), [Spec(16), Spec(257)], r"layer 2 .* 257 output channels and the limit is 256"),
        ((8, 8, 1), [Spec(96)] * 3, r"layer 3 .* weight memory.* the limit is 131,072"),
        ((2, 2, 1), [Spec(16, (1, 1))] * 171, r"layer 171 .* channel scales.* the limit is 3,072"),
        ((5000, 1, 1), [Spec(1)], r"layer 1 .* last_row is 4,999 and the limit is 4,095"),
        ((4, 4, 1), [Spec(1, gain=1e9)], r"layer 1 .* left_shift is \d+ and the limit is 15"),
        ((32, 32, 1), [Spec(16), Spec(9, dense=True)], r"layer 2 .* weight memory"),
        ((8, 8, 1), [Spec(4), Spec(4, dilation=2)], r"layer 2 .* dilated"),
        ((8, 8, 1), [Spec(4, activation=ACTIVATIONS.TANH)], r"layer 1 .* TANH"),
        ((2, 2, 1), [Spec(4, padding=schema.Padding.VALID)], r"layer 1 .* larger than its input"),
    ],
)
def test_a_stem_that_does_not_fit_is_refused_with_the_layer_and_the_limit(shape, specs, message):
    with pytest.raises(CxrelayError, match=message):
        compile_stem(build_stem(np.random.default_rng(0), shape, specs), Geometry())


def tensor(model, index):
    return model.subgraphs[0].tensors[index]


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        (lambda m: m.operatorCodes[0], "builtinCode", 17, "layer 1 .* MAX_POOL_2D"),
        (lambda m: tensor(m, 0), "type", schema.TensorType.FLOAT32, "layer 1 .* input is FLOAT32"),
        (lambda m: tensor(m, 6), "type", schema.TensorType.INT16, "layer 2 .* output is INT16"),
        (lambda m: tensor(m, 0), "shape", [2, 8, 8, 1], "layer 1 .* batch is 2"),
        (lambda m: tensor(m, 4), "shape", [4, 3, 3, 2], "layer 2 .* grouped"),
        (lambda m: tensor(m, 4), "buffer", 0, "layer 2 .* stored in the model"),
        (lambda m: tensor(m, 4).quantization, "zeroPoint", [1] * 4, "layer 2 .* zero point of 0"),
        (lambda m: tensor(m, 3).quantization, "scale", [0.0], "damaged"),
        (lambda m: m.subgraphs[0].operators[1], "inputs", [0, 4, 5], "layer 2 .* layer before"),
        (lambda m: m.subgraphs[0], "outputs", [3], "layer 2 .* not the model's"),
        (lambda m: m.subgraphs[0], "outputs", [3, 6], "one output"),
    ],
)
def test_anything_but_a_chain_of_int8_convolutions_is_refused(part, field, value, message):
    model = build_model(np.random.default_rng(0), (8, 8, 1), [Spec(4), Spec(4)])
    setattr(part(model), field, value)
    with pytest.raises(CxrelayError, match=message):
        compile_stem(serialise(model), Geometry())


@pytest.mark.parametrize("length", [0, 7, 8, 40, 300])
def test_a_truncated_file_is_refused(length):
    stem = build_stem(np.random.default_rng(0), (8, 8, 1), [Spec(4)])
    with pytest.raises(CxrelayError, match=r"\.tflite"):
        compile_stem(stem[:length], Geometry())


def test_a_multiplier_that_rounds_up_to_one_moves_into_the_shift():
    assert fixed_point(0.25 - 2**-40) == fixed_point(0.25) == (2**30, 0, 1)


@pytest.mark.parametrize("size", [{"lanes": 3}, {"lanes": 16}, {"requantisers": 16}])
def test_an_impossible_geometry_is_refused(size):
    with pytest.raises(ValueError, match="must be"):
        Geometry(**size)
