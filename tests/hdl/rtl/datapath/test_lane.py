"""A lane with its sequencer and processing elements, against a matrix product."""

import numpy as np
import pytest

from cxrelay_hdl.protocol import Layer
from cxrelay_hdl.rtl.datapath.dispatcher import pair_wires
from cxrelay_hdl.rtl.datapath.lane import lane, status_wires
from cxrelay_hdl.rtl.primitives.ram import write_port_wires
from cxrelay_hdl.rtl.primitives.wiring import bit, record_wires, signed, unsigned
from tests.hdl.testbench import SMALL, as_number, clock_and_reset, put, simulate, start_layer


@pytest.mark.parametrize(("groups", "collect_every"), [(1, 4), (2, 4), (3, 25), (16, 4)])
def test_sums_are_exact_and_take_one_cycle_for_each_non_zero_and_group(groups, collect_every):
    rng, count, taps = np.random.default_rng(groups), 120 // groups, 6
    windows = rng.choice([0, 0, 0, -255, 255, 17], (count, taps))
    weights = rng.choice([-128, 127, 3, -50], (taps, groups * SMALL.channels))
    clk, reset = clock_and_reset()
    start, claim, pop, layer = bit(), bit(), bit(), record_wires(Layer)
    load = write_port_wires(SMALL.weight_rows, unsigned(8 * SMALL.channels))
    pair, status = pair_wires(SMALL)[0], status_wires(bit())
    sums, seen, busy = [signed(SMALL.sum_bits) for _ in range(SMALL.channels)], [], []

    def script():
        for row, word in enumerate(weights.reshape(-1, SMALL.channels)):
            put(load, write=1, row=row, data=as_number(word))
            yield
        yield from start_layer(start, layer, groups=groups, last_group=groups - 1)
        waiting = [(*window[at : at + 2], at) for window in windows for at in range(0, taps, 2)]
        for cycle in range(120 * collect_every + 600):
            pair.valid.next = False
            if waiting and status.room:
                a, b, at = waiting.pop(0)
                put(pair, valid=1, last=at == taps - 2, weight_row=at * groups)
                put(pair, a=a, b=b, keep_a=a != 0, keep_b=b != 0)
            popped = bool(pop)
            claim.next = pop.next = bool(status.ready) and cycle % collect_every == 0
            yield
            busy.append(int(status.busy))
            if popped:
                seen.extend(int(total) for total in sums)

    before = [1000] * SMALL.channels
    design = lane(clk, reset, start, layer, load, pair, claim, pop, before, sums, status, SMALL)
    simulate(design, clk, script())
    np.testing.assert_array_equal(seen, 1000 + (windows @ weights).ravel())
    assert sum(busy) == groups * np.count_nonzero(windows, axis=1).clip(min=1).sum()
