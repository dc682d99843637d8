from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from cxrelay.errors import CxrelayError
from cxrelay_hdl.compiler.stem import read_stem
from cxrelay_hdl.cosim import AcceleratorHangError, SimulatedCore, open_cosim
from cxrelay_hdl.geometry import Geometry
from tests.hdl.stems import (
    ACTIVATIONS,
    FILM,
    FILM_STEM,
    Spec,
    build_model,
    build_stem,
    random_dense_stem,
    random_image,
    random_spec,
    reference,
    serialise,
)
from tests.hdl.testbench import SMALL

FULL = Geometry()
LINEAR = {"activation": ACTIVATIONS.NONE, "zero_point": 0}
both_sizes = pytest.mark.parametrize("size", [FULL, SMALL], ids=["8x16", "2x8"])


def check(stem, images, size=FULL):
    """Returns the outputs, once they are known to be LiteRT's with and without skipping."""
    with open_cosim(stem, size) as run:
        outputs = [reference(stem, image).reshape(run.program.output.shape) for image in images]
        for image, expected in zip(images, outputs, strict=True):
            np.testing.assert_array_equal(run(image), expected, strict=True)
            np.testing.assert_array_equal(run.measure(image, skip_zeros=False).features, expected)
    return np.array(outputs)


@both_sizes
@pytest.mark.parametrize("seed", range(40))
def test_random_layers_equal_litert(seed, size):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(5, 13, 2).tolist(), int(rng.choice([1, 1, 2, 3, 8, 11])))
    zero = int(rng.choice([-128, 0, 127, rng.integers(-128, 128)]))
    spec = replace(random_spec(rng), padding=int(rng.integers(2)))
    images = [random_image(rng, shape, zero, zeros) for zeros in (0, 0.8, 1)]
    check(build_stem(rng, shape, [spec], zero), images, size)


@both_sizes
@pytest.mark.parametrize("seed", range(15))
def test_random_stems_equal_litert(seed, size):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(5, 13, 2).tolist(), int(rng.choice([1, 1, 3])))
    specs = [random_spec(rng) for _ in range(rng.integers(2, 4))]
    check(build_stem(rng, shape, specs), [random_image(rng, shape) for _ in range(2)], size)


@both_sizes
@pytest.mark.parametrize("seed", range(15))
def test_random_stems_with_dense_layers_equal_litert(seed, size):
    shape, stem = random_dense_stem(rng := np.random.default_rng(seed))
    check(stem, [random_image(rng, shape) for _ in range(4)], size)


@pytest.mark.parametrize("exact_scales", [False, True])
@pytest.mark.parametrize("gain", [1, 10])
def test_a_dense_layer_rounds_once_and_its_ties_away_from_zero(gain, exact_scales):
    rng, shape = np.random.default_rng(0), (1, 1, 2)
    spec = Spec(64, dense=True, weight_limit=3, gain=gain, exact_scales=exact_scales, **LINEAR)
    check(build_stem(rng, shape, [spec]), [random_image(rng, shape) for _ in range(20)])


@pytest.mark.parametrize(
    ("shape", "spec"),
    [
        pytest.param((1, 1, 1), Spec(1, (1, 1), **LINEAR), id="one pixel"),
        pytest.param((2, 3, 4), Spec(3, (7, 9), **LINEAR), id="kernel wider than the map"),
        pytest.param((9, 37, 1), Spec(40, (7, 7), (2, 2)), id="ragged parallel windows"),
        pytest.param((9, 9, 16), Spec(16, (1, 1), (4, 5)), id="stride beyond the kernel"),
        pytest.param((4, 4, 20), Spec(256, (3, 3)), id="most channels"),
        pytest.param((7, 7, 64), Spec(10, (7, 7), padding=schema.Padding.VALID), id="one window"),
        pytest.param((9, 9, 1), Spec(8, (1, 1), weight_limit=1, gain=4), id="scale above one"),
        pytest.param((9, 9, 4), Spec(8, gain=1e-9, **LINEAR), id="scale that underflows"),
        pytest.param((9, 9, 4), Spec(8, gain=1e-5, bias=3e4, **LINEAR), id="huge bias"),
        pytest.param(
            (9, 9, 4), Spec(8, activation=ACTIVATIONS.RELU_N1_TO_1, zero_point=5), id="±1"
        ),
    ],
)
def test_unusual_layers_equal_litert(shape, spec):
    rng = np.random.default_rng(0)
    check(build_stem(rng, shape, [spec]), [random_image(rng, shape) for _ in range(2)])


def test_the_largest_possible_sums_are_exact():
    shape = (8, 8, 128)  # with 16 channels out, this fills every row of weights
    spec = Spec(16, (8, 8), padding=schema.Padding.VALID, gain=0.0015, **LINEAR)
    model = build_model(np.random.default_rng(0), shape, [spec])
    model.buffers[1].data = np.repeat(np.int8([-128, 127] * 8), 8192).view(np.uint8)
    outputs = check(serialise(model), [np.full(shape, 127, np.int8)])
    assert 10 < abs(outputs.astype(int)).min() <= abs(outputs.astype(int)).max() < 127


def test_outputs_saturate_at_both_ends():
    rng, shape = np.random.default_rng(0), (9, 9, 8)
    stem = build_stem(rng, shape, [Spec(16, gain=30, **LINEAR)], zero_point=0)
    outputs = check(stem, [random_image(rng, shape)])
    assert min(np.mean(outputs == -128), np.mean(outputs == 127)) > 0.3


def test_an_output_may_overwrite_its_input_in_a_nearly_full_memory():
    rng, shape = np.random.default_rng(0), (29, 31, 8)
    assert 0.85 < np.prod(shape) / SMALL.feature_bytes < 1
    check(build_stem(rng, shape, [Spec(8)] * 4), [random_image(rng, shape)], SMALL)


def test_a_film_sized_stem_keeps_the_array_busy_and_skips_its_zeros():
    rng = np.random.default_rng(0)
    stem, image = build_stem(rng, FILM, FILM_STEM), random_image(rng, FILM)
    with open_cosim(stem) as run:
        skipping, dense = run.measure(image), run.measure(image, skip_zeros=False)
    np.testing.assert_array_equal(skipping.features, reference(stem, image))
    np.testing.assert_array_equal(dense.features, skipping.features)
    ideal = np.array([layer.macs for layer in read_stem(stem)]) / FULL.multipliers
    cycles, busy = np.transpose(dense.counters)
    np.testing.assert_array_equal(busy, ideal * FULL.lanes)
    assert (ideal / cycles).min() > 0.99
    assert sum(layer.cycles for layer in skipping.counters) < ideal.sum() / 2


def test_threads_may_share_one_accelerator():
    rng, shape = np.random.default_rng(0), (20, 20, 3)
    stem, images = build_stem(rng, shape, [Spec(16)]), [random_image(rng, shape) for _ in range(8)]
    with open_cosim(stem) as run, ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(run, images))
    np.testing.assert_array_equal(outputs, [reference(stem, image) for image in images])


def test_a_wrong_image_or_a_closed_accelerator_is_an_error():
    image = np.zeros((4, 5, 1), np.int8)
    with open_cosim(build_stem(np.random.default_rng(0), image.shape, [Spec(4)]), SMALL) as run:
        for wrong in (image[None], image.astype(np.uint8), image.reshape(5, 4, 1)):
            with pytest.raises(ValueError, match=r"takes int8 \(4, 5, 1\)"):
                run(wrong)
    with pytest.raises(CxrelayError, match="closed"):
        run(image)


def test_an_answer_that_never_comes_is_a_named_error():
    with closing(SimulatedCore(SMALL, timeout_cycles=500)) as core:
        with pytest.raises(AcceleratorHangError, match="500 cycles"):
            core.exchange(b"", 1)
        with pytest.raises(CxrelayError, match="closed"):
            core.exchange(b"\0", 0)
