import numpy as np
import pytest

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.protocol import Layer
from cxrelay_hdl.rtl.collector import collector
from cxrelay_hdl.rtl.wiring import bit, fields_of, unsigned
from tests.hdl.bench import clock_and_reset, simulate, start_layer


@pytest.mark.parametrize("side_by_side", [False, True])
def test_sweeps_take_each_result_once_and_wait_for_the_slowest_lane(side_by_side):
    size, results = Geometry(), 6
    finished_at = np.cumsum(np.random.default_rng(0).integers(1, 30, (results, size.lanes)), axis=0)
    clk, reset = clock_and_reset()
    start, claim, valid, ready, row = bit(), bit(), bit(), unsigned(size.lanes), unsigned(9)
    layer, gives, sweeps = fields_of(Layer), [bit() for _ in range(size.lanes)], []

    def script():
        yield from start_layer(start, layer, side_by_side=side_by_side, last_group=1, scale_row=40)
        claims, history = [0], []
        for now in range(400):
            finished = (finished_at <= now).sum(axis=0)
            claimed = sum(claims[:-2])  # as late as a lane takes account of a claim
            ready.next = sum(1 << n for n in range(size.lanes) if finished[n] > claimed)
            yield
            claims.append(int(claim))
            history.append([int(give) for give in gives])
            assert (np.sum(history, axis=0) <= finished).all()
            if valid:
                sweeps.append((np.diagonal(history[-size.lanes - 2 : -2]).tolist(), int(row)))

    design = collector(clk, reset, start, layer, ready, claim, gives, valid, row, size)
    simulate(design, clk, script())
    turns = np.eye(size.lanes).tolist() if side_by_side else [[1] * size.lanes]
    assert sweeps == [(turn, 40 + n % 2 * size.beats) for n in range(results) for turn in turns]
