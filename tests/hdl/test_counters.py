import numpy as np

from cxrelay_hdl.protocol import unpack_counters
from cxrelay_hdl.rtl.counters import counters
from cxrelay_hdl.rtl.wiring import bit, unsigned
from tests.hdl.bench import idle, simulate


def test_counts_cycles_and_busy_lanes_from_each_start():
    pattern = [0, *np.random.default_rng(0).integers(0, 256, 50).tolist(), 255, 0, 0]
    clk, start, done, busy, report, seen = bit(), bit(), bit(), unsigned(8), unsigned(64), []

    def script():
        for _ in range(2):
            for cycle, lanes in enumerate(pattern):
                start.next, busy.next = cycle == 0, lanes
                yield
            done.next = True
            yield
            done.next = False
            yield from idle(7)
            seen.append(unpack_counters(int(report).to_bytes(8, "little")))

    simulate(counters(clk, start, done, busy, report), clk, script())
    assert seen == [(len(pattern), sum(lanes.bit_count() for lanes in pattern))] * 2
