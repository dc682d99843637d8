import numpy as np
import pytest

from cxrelay_hdl.cpu import CpuStem
from tests.hdl.stems import (
    ACTIVATIONS,
    Spec,
    build_stem,
    random_dense_stem,
    random_image,
    random_spec,
    reference,
    schema,
)


@pytest.mark.parametrize("seed", range(100))
def test_random_stems_equal_the_reference_kernels(seed):
    rng = np.random.default_rng(seed)
    shape, zero = (
        (*rng.integers(1, 30, 2).tolist(), int(rng.choice([1, 3, 16]))),
        int(rng.integers(-128, 128)),
    )
    stem = build_stem(rng, shape, [random_spec(rng) for _ in range(rng.integers(1, 4))], zero)
    image = random_image(rng, shape, zero, zeros=rng.random())
    assert np.array_equal(CpuStem(stem)(image), reference(stem, image))


@pytest.mark.parametrize(
    ("depth", "spec"),
    [
        (4, Spec(16, (4, 3), (3, 2), padding=schema.Padding.VALID)),
        (256, Spec(16, (5, 5), activation=ACTIVATIONS.NONE, zero_point=0)),  # too large for float32
        (1, Spec(16, (1, 1), activation=ACTIVATIONS.NONE, zero_point=3, weight_limit=1, gain=2)),
    ],
)
def test_unusual_layers_equal_the_reference_kernels(depth, spec):
    rng = np.random.default_rng(0)
    stem, image = build_stem(rng, (12, 13, depth), [spec]), random_image(rng, (12, 13, depth))
    assert np.array_equal(CpuStem(stem)(image), reference(stem, image))


@pytest.mark.parametrize("seed", range(30))
def test_dense_layers_equal_the_reference_kernels(seed):
    shape, stem = random_dense_stem(rng := np.random.default_rng(seed))
    run = CpuStem(stem)
    for image in (random_image(rng, shape) for _ in range(10)):
        assert np.array_equal(run(image).ravel(), reference(stem, image))
