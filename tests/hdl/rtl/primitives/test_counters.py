import numpy as np
import pytest

from cxrelay_hdl.rtl.primitives.counters import loop_counter, loop_wires, stride_counter
from cxrelay_hdl.rtl.primitives.wiring import bit, unsigned
from tests.hdl.testbench import simulate


@pytest.mark.parametrize("iterations", [1, 2, 5])
def test_a_stride_counter_follows_its_loop_round_after_round(iterations):
    steps = np.random.default_rng(0).integers(0, 2, 60)
    clk, start, limit, value = bit(), bit(), unsigned(4), unsigned(8)
    wires, seen = loop_wires(bit()), []

    def script():
        start.next, limit.next = True, iterations - 1
        yield
        start.next = False
        for step in steps:
            wires.step.next = bool(step)
            yield
            seen.append((int(value), bool(wires.last)))

    design = [
        loop_counter(clk, start, limit, wires),
        stride_counter(clk, wires.step, wires.reload, 7, 3, value),
    ]
    simulate(design, clk, script())
    assert seen == [
        (7 + 3 * index, index == iterations - 1) for index in np.cumsum(steps) % iterations
    ]
