import numpy as np
import pytest

from cxrelay_hdl.rtl.loops import loop, loop_wires, ramp
from cxrelay_hdl.rtl.wiring import bit, unsigned
from tests.hdl.bench import simulate


@pytest.mark.parametrize("turns", [1, 2, 5])
def test_a_ramp_follows_its_loop_round_after_round(turns):
    steps = np.random.default_rng(0).integers(0, 2, 60)
    clk, start, limit, value = bit(), bit(), unsigned(4), unsigned(8)
    wires, seen = loop_wires(bit()), []

    def script():
        start.next, limit.next = True, turns - 1
        yield
        start.next = False
        for step in steps:
            wires.step.next = bool(step)
            yield
            seen.append((int(value), bool(wires.last)))

    design = [loop(clk, start, limit, wires), ramp(clk, wires.step, wires.rewind, 7, 3, value)]
    simulate(design, clk, script())
    assert seen == [(7 + 3 * turn, turn == turns - 1) for turn in np.cumsum(steps) % turns]
