import numpy as np

from cxrelay_hdl.protocol import Counters, unpack
from cxrelay_hdl.rtl.performance_counters import performance_counters
from cxrelay_hdl.rtl.primitives.wiring import bit, unsigned
from tests.hdl.testbench import idle, simulate


def test_counts_cycles_and_busy_lanes_from_the_image_and_then_from_each_layer():
    pattern = [0, *np.random.default_rng(0).integers(0, 256, 50).tolist(), 255, 0, 0]
    clk, loaded, done, busy, report, seen = bit(), bit(), bit(), unsigned(8), unsigned(64), []

    def script():
        yield from idle(20)
        for layer in range(2):
            for cycle, lanes in enumerate(pattern):
                loaded.next, busy.next = cycle == layer == 0, lanes
                yield
            done.next = True
            yield
            done.next = False
            yield from idle(7)
            seen.append(unpack(Counters, int(report).to_bytes(8, "little")))

    simulate(performance_counters(clk, loaded, done, busy, report), clk, script())
    work = sum(lanes.bit_count() for lanes in pattern)
    assert seen == [(len(pattern), work), (len(pattern) + 8, work)]
