import numpy as np
import pytest

from cxrelay_hdl.protocol import Layer
from cxrelay_hdl.rtl.datapath.write_back import write_back
from cxrelay_hdl.rtl.primitives.wiring import bit, record_wires, unsigned
from tests.hdl.testbench import SMALL, clock_and_reset, put, simulate, start_layer


@pytest.mark.parametrize("at_once", [1, SMALL.lanes])
def test_words_land_by_row_column_and_group_and_wrap_around(at_once):
    rows, width, groups, target = 3, 4, 3, SMALL.feature_words - 5
    places = (target + np.arange(rows * width * groups)) % SMALL.feature_words
    expected = places.reshape(-1, at_once, groups).transpose(0, 2, 1).ravel().tolist()
    clk, reset = clock_and_reset()
    start, next_word, done, address = bit(), bit(), bit(), unsigned(10)
    layer, seen = record_wires(Layer), []

    def script():
        put(layer, groups=groups, last_group=groups - 1, window_parallel=at_once > 1)
        put(layer, last_column=width // at_once - 1, last_row=rows - 1)
        yield from start_layer(start, layer, target=target, target_pitch=width * groups)
        for _ in expected:
            next_word.next = True
            yield
            seen.append((int(address), bool(done)))

    simulate(write_back(clk, reset, start, layer, next_word, address, done, SMALL), clk, script())
    assert seen == [(place, place == expected[-1]) for place in expected]
