from collections import deque

import numpy as np

from cxrelay_hdl.rtl.primitives.fifo import fifo
from cxrelay_hdl.rtl.primitives.wiring import bit, unsigned
from tests.hdl.testbench import clock_and_reset, simulate


def test_loses_nothing_when_the_writer_stops_as_late_as_allowed():
    rng, margin = np.random.default_rng(0), 3
    clk, reset = clock_and_reset()
    push, room, head_valid, pop = bit(), bit(), bit(), bit()
    entry, head, seen = unsigned(12), unsigned(12), []

    def script():
        warnings, pushed = deque([False] * margin), 0
        for cycle in range(1200):
            warnings.append(bool(room))
            pushing = warnings.popleft() and cycle % 300 < 250
            push.next, entry.next = pushing, pushed
            pushed += pushing
            popping = bool(head_valid) and rng.random() < [0.02, 0.5, 1][cycle // 100 % 3]
            pop.next = popping
            if popping:
                seen.append(int(head))
            yield
        assert len(seen) == pushed > 300

    simulate(fifo(clk, reset, push, entry, room, head_valid, head, pop, 8, margin), clk, script())
    assert seen == list(range(len(seen)))
