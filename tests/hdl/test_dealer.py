import numpy as np
import pytest

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.protocol import Layer
from cxrelay_hdl.rtl.dealer import dealer, pair_wires
from cxrelay_hdl.rtl.feature_memory import READ_LATENCY
from cxrelay_hdl.rtl.scanner import fetch_wires
from cxrelay_hdl.rtl.wiring import fields_of, unsigned
from tests.hdl.bench import as_number, clock_and_reset, get, put, simulate


@pytest.mark.parametrize("skip", [False, True])
def test_each_lane_gets_its_turn_of_the_fetch_with_zeros_marked(skip):
    rng, size, zero, count = np.random.default_rng(0), Geometry(), -100, 60
    data = rng.choice([zero, zero, -128, 0, 127], (count, 16))
    address, turn = rng.integers(0, 999, count), rng.integers(0, 8, count)
    first, end, wanted = rng.integers(0, 6, count), *rng.integers(8, 17, (2, count))
    clk, reset = clock_and_reset()
    layer, fetch, word, pairs = fields_of(Layer), fetch_wires(size), unsigned(128), pair_wires(size)
    values, keeps = [], []

    def script():
        put(layer, source_zero=zero, skip_zeros=skip)
        for now in range(count + 12):
            n, due = now % count, (now - READ_LATENCY) % count
            put(fetch, valid=now < count, address=address[n], turn=turn[n])
            put(fetch, map_from=first[n], map_to=end[n], wanted=wanted[n])
            word.next = as_number(np.roll(data[due], address[due]))
            yield
            if pairs[0].valid:
                values.append([value for pair in pairs for value in get(pair, "a", "b")])
                keeps.append([keep for pair in pairs for keep in get(pair, "keep_a", "keep_b")])

    simulate(dealer(clk, reset, layer, fetch, word, pairs), clk, script())
    position = (np.arange(16) + 2 * turn[:, None]) % 16
    in_window = position < wanted[:, None]
    on_map = in_window & (first[:, None] <= position) & (position < end[:, None])
    expected = (np.take_along_axis(data, position, 1) - zero) * on_map
    np.testing.assert_array_equal(values, expected)
    np.testing.assert_array_equal(keeps, expected != 0 if skip else in_window)
