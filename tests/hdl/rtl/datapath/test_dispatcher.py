import numpy as np
import pytest

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.protocol import Layer
from cxrelay_hdl.rtl.datapath.address_generator import fetch_wires
from cxrelay_hdl.rtl.datapath.dispatcher import dispatcher, pair_wires
from cxrelay_hdl.rtl.feature_memory import READ_LATENCY
from cxrelay_hdl.rtl.primitives.wiring import record_wires, unsigned
from tests.hdl.testbench import as_number, clock_and_reset, get, put, simulate


@pytest.mark.parametrize("skip", [False, True])
def test_each_lane_gets_its_pair_of_the_fetch_with_zeros_marked(skip):
    rng, size, zero, count = np.random.default_rng(0), Geometry(), -100, 60
    data = rng.choice([zero, zero, -128, 0, 127], (count, 16))
    address, rotation = rng.integers(0, 999, count), rng.integers(0, 8, count)
    first, end, window_end = rng.integers(0, 6, count), *rng.integers(8, 17, (2, count))
    clk, reset = clock_and_reset()
    layer, fetch, word, pairs = (
        record_wires(Layer),
        fetch_wires(size),
        unsigned(128),
        pair_wires(size),
    )
    values, keeps = [], []

    def script():
        put(layer, source_zero_point=zero, skip_zeros=skip)
        for now in range(count + 12):
            n, due = now % count, (now - READ_LATENCY) % count
            put(fetch, valid=now < count, address=address[n], rotation=rotation[n])
            put(fetch, map_start=first[n], map_end=end[n], window_end=window_end[n])
            word.next = as_number(np.roll(data[due], address[due]))
            yield
            if pairs[0].valid:
                values.append([value for pair in pairs for value in get(pair, "a", "b")])
                keeps.append([keep for pair in pairs for keep in get(pair, "keep_a", "keep_b")])

    simulate(dispatcher(clk, reset, layer, fetch, word, pairs), clk, script())
    position = (np.arange(16) + 2 * rotation[:, None]) % 16
    in_window = position < window_end[:, None]
    on_map = in_window & (first[:, None] <= position) & (position < end[:, None])
    expected = (np.take_along_axis(data, position, 1) - zero) * on_map
    np.testing.assert_array_equal(values, expected)
    np.testing.assert_array_equal(keeps, expected != 0 if skip else in_window)
