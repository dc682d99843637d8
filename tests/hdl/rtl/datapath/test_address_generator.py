import numpy as np

from cxrelay_hdl.compiler.program import compile_stem
from cxrelay_hdl.protocol import Layer
from cxrelay_hdl.rtl.datapath.address_generator import address_generator, fetch_wires
from cxrelay_hdl.rtl.primitives.wiring import bit, record_wires
from tests.hdl.stems import Spec, build_stem
from tests.hdl.testbench import SMALL, clock_and_reset, get, simulate, start_layer


def test_fetches_every_padded_window_in_order_despite_stalls():
    rng, shape = np.random.default_rng(0), (5, 6, 3)
    record = compile_stem(build_stem(rng, shape, [Spec(4, (3, 3), (2, 1))]), SMALL).layers[0]
    clk, reset = clock_and_reset()
    start, room, layer, fetch, seen = bit(), bit(), record_wires(Layer), fetch_wires(SMALL), [[]]

    def script():
        yield from start_layer(start, layer, **record._asdict())
        for _ in range(400):
            room.next = rng.random() < 0.7
            yield
            if fetch.valid:
                address, first, end, window_end = get(
                    fetch, "address", "map_start", "map_end", "window_end"
                )
                seen[-1] += [
                    (address + at) % SMALL.feature_bytes if first <= at < end else -1
                    for at in range(window_end)
                ]
                if fetch.last:
                    seen.append([])

    simulate(address_generator(clk, reset, start, layer, room, fetch, SMALL), clk, script())
    addresses = np.pad(np.arange(90).reshape(shape), [(1, 1), (1, 1), (0, 0)], constant_values=-1)
    windows = [addresses[y : y + 3, x : x + 3].ravel() for y in (0, 2, 4) for x in range(6)]
    assert seen == [window.tolist() for window in windows] + [[]]
