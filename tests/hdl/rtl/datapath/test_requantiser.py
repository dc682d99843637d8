import itertools

import numpy as np
import pytest

from cxrelay_hdl.protocol import Layer, Scale
from cxrelay_hdl.rtl.datapath.requantiser import REQUANTISE_LATENCY, requantiser
from cxrelay_hdl.rtl.primitives.wiring import bit, record_wires, signed
from tests.hdl.rtl.golden_model import requantise, scale_for
from tests.hdl.testbench import idle, put, simulate


@pytest.mark.parametrize(
    "output", [(0, -128, 127), (-128, -128, 127), (127, -128, 127), (9, 9, 80)]
)
def test_rounds_and_saturates_as_litert_does(output):
    rng = np.random.default_rng(0)
    cases = [
        (int(rng.integers(-(2**bits), 2**bits)), scale_for(rng, bits))
        for bits in list(range(1, 29)) * 15
    ]
    cases += [(total, Scale(0, 2**30, 0, shift)) for total in range(-9, 10) for shift in range(3)]
    cases += [
        (total, Scale(*scale))
        for total, *scale in itertools.product(
            [-(2**28), 0, 2**28 - 1], [-(2**31), 0, 2**31 - 1], [0, 2**31 - 1], [0, 15], [0, 24, 31]
        )
    ]
    clk, total, byte = bit(), signed(29), signed(8)
    layer, scale, seen = record_wires(Layer), record_wires(Scale), []

    def script():
        put(layer, target_zero_point=output[0], lowest=output[1], highest=output[2])
        for value, record in cases:
            total.next = value
            put(scale, **record._asdict())
            seen.append(int(byte))
            yield
        for _ in idle(REQUANTISE_LATENCY):
            seen.append(int(byte))
            yield

    simulate(requantiser(clk, layer, total, scale, byte), clk, script())
    assert seen[REQUANTISE_LATENCY:] == [requantise(*case, *output) for case in cases]
