import numpy as np

from cxrelay_hdl.protocol import Layer, Scale, pack, size_of
from cxrelay_hdl.rtl.datapath.requantiser_bank import requantiser_bank
from cxrelay_hdl.rtl.primitives.ram import write_port_wires
from cxrelay_hdl.rtl.primitives.wiring import bit, record_wires, signed, unsigned
from tests.hdl.rtl.golden_model import requantise, scale_for
from tests.hdl.testbench import SMALL, as_number, clock_and_reset, idle, put, simulate


def test_every_channel_meets_its_own_scale_at_full_rate():
    rng = np.random.default_rng(0)
    units, beats = SMALL.requantisers, SMALL.beats
    scales = [[scale_for(rng, 12) for _ in range(units * beats)] for _ in range(3)]
    groups, totals = rng.integers(0, 3, 20), rng.integers(-4096, 4096, (20, SMALL.channels))
    clk, reset = clock_and_reset()
    layer, valid, row = record_wires(Layer), bit(), unsigned(6)
    loads = [write_port_wires(SMALL.scale_rows, unsigned(8 * size_of(Scale))) for _ in range(units)]
    sums = [signed(SMALL.sum_bits) for _ in range(SMALL.channels)]
    word_valid, word, seen = bit(), unsigned(8 * SMALL.channels), []

    def watch(cycles):
        for _ in idle(cycles):
            yield
            valid.next = False
            if word_valid:
                seen.append(int(word))

    def script():
        put(layer, target_zero_point=-3, lowest=-128, highest=127)
        for address, records in enumerate(np.reshape(scales, (-1, units, 4)).tolist()):
            for load, record in zip(loads, records, strict=True):
                put(load, write=1, row=address, data=as_number(pack(Scale(*record))))
            yield
        for group, values in zip(groups, totals.tolist(), strict=True):
            valid.next, row.next = True, int(group) * beats
            for wire, value in zip(sums, values, strict=True):
                wire.next = value
            yield from watch(beats)
        yield from watch(30)

    design = requantiser_bank(clk, reset, layer, loads, valid, sums, row, word_valid, word, SMALL)
    simulate(design, clk, script())
    assert seen == [
        as_number(requantise(v, scales[group][c], -3, -128, 127) for c, v in enumerate(values))
        for group, values in zip(groups, totals.tolist(), strict=True)
    ]
