import numpy as np

from cxrelay_hdl.compiler import compile_stem
from cxrelay_hdl.protocol import Layer
from cxrelay_hdl.rtl.scanner import fetch_wires, scanner
from cxrelay_hdl.rtl.wiring import bit, fields_of
from tests.hdl.bench import SMALL, clock_and_reset, get, simulate, start_layer
from tests.hdl.stems import Spec, build_stem


def test_fetches_every_padded_window_in_order_despite_stalls():
    rng, shape = np.random.default_rng(0), (5, 6, 3)
    record = compile_stem(build_stem(rng, shape, [Spec(4, (3, 3), (2, 1))]), SMALL).layers[0]
    clk, reset = clock_and_reset()
    start, room, layer, fetch, seen = bit(), bit(), fields_of(Layer), fetch_wires(SMALL), [[]]

    def script():
        yield from start_layer(start, layer, **record._asdict())
        for _ in range(400):
            room.next = rng.random() < 0.7
            yield
            if fetch.valid:
                address, first, end, wanted = get(fetch, "address", "map_from", "map_to", "wanted")
                seen[-1] += [
                    (address + at) % SMALL.feature_bytes if first <= at < end else -1
                    for at in range(wanted)
                ]
                if fetch.last:
                    seen.append([])

    simulate(scanner(clk, reset, start, layer, room, fetch, SMALL), clk, script())
    addresses = np.pad(np.arange(90).reshape(shape), [(1, 1), (1, 1), (0, 0)], constant_values=-1)
    windows = [addresses[y : y + 3, x : x + 3].ravel() for y in (0, 2, 4) for x in range(6)]
    assert seen == [window.tolist() for window in windows] + [[]]
