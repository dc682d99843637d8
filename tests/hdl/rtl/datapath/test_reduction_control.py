import numpy as np
import pytest

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.protocol import Layer
from cxrelay_hdl.rtl.datapath.reduction_control import reduction_control
from cxrelay_hdl.rtl.primitives.wiring import bit, record_wires, unsigned
from tests.hdl.testbench import clock_and_reset, simulate, start_layer


@pytest.mark.parametrize("window_parallel", [False, True])
def test_sweeps_take_each_result_once_and_wait_for_the_slowest_lane(window_parallel):
    size, results = Geometry(), 6
    finished_at = np.cumsum(np.random.default_rng(0).integers(1, 30, (results, size.lanes)), axis=0)
    clk, reset = clock_and_reset()
    start, claim, valid, ready, row = bit(), bit(), bit(), unsigned(size.lanes), unsigned(9)
    layer, pops, sweeps = record_wires(Layer), [bit() for _ in range(size.lanes)], []

    def script():
        yield from start_layer(
            start, layer, window_parallel=window_parallel, last_group=1, scale_row=40
        )
        claims, history = [0], []
        for now in range(400):
            finished = (finished_at <= now).sum(axis=0)
            claimed = sum(claims[:-2])  # as late as a lane takes account of a claim
            ready.next = sum(1 << n for n in range(size.lanes) if finished[n] > claimed)
            yield
            claims.append(int(claim))
            history.append([int(pop) for pop in pops])
            assert (np.sum(history, axis=0) <= finished).all()
            if valid:
                sweeps.append((np.diagonal(history[-size.lanes - 2 : -2]).tolist(), int(row)))

    design = reduction_control(clk, reset, start, layer, ready, claim, pops, valid, row, size)
    simulate(design, clk, script())
    windows = np.eye(size.lanes).tolist() if window_parallel else [[1] * size.lanes]
    assert sweeps == [
        (popped, 40 + n % 2 * size.beats) for n in range(results) for popped in windows
    ]
