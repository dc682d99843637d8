"""The array: from a layer's input in feature memory to its output, a word at a time."""

from myhdl import always, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.collector import collector
from cxrelay_hdl.rtl.dealer import dealer, pair_wires
from cxrelay_hdl.rtl.finisher import finisher
from cxrelay_hdl.rtl.lane import lane, status_wires
from cxrelay_hdl.rtl.scanner import scanner
from cxrelay_hdl.rtl.wiring import (
    Bundle,
    Logic,
    Wire,
    bit,
    joined,
    like,
    register,
    signed,
    unsigned,
)
from cxrelay_hdl.rtl.writer import writer


@block
def array(
    clk: Wire,
    reset: Wire,
    start: Wire,
    layer: Bundle,
    weight_ports: list[Bundle],
    scale_ports: list[Bundle],
    fetch: Bundle,
    fetched: Wire,
    output: Bundle,
    done: Wire,
    busy: list[Wire],
    size: Geometry,
) -> Logic:
    """scanner -> (feature memory) -> dealer -> lanes -> collector -> finisher -> writer

    | port         | dir | meaning                                              |
    |--------------|-----|------------------------------------------------------|
    | start        | in  | pulse: run `layer`                                   |
    | layer        | in  | a `protocol.Layer`, steady until `done`              |
    | weight_ports | in  | a write port for each lane                           |
    | scale_ports  | in  | a write port for each requantiser                    |
    | fetch        | out | see `scanner.fetch_wires`                            |
    | fetched      | in  | the feature memory's answer to `fetch.address`       |
    | output       | out | `write`, `row` and `data`: a word for feature memory |
    | done         | out | pulse, with the last such word                       |
    | busy         | out | for each lane: its multipliers have work             |
    """
    pairs, statuses = pair_wires(size), [status_wires(each) for each in busy]
    rooms = joined([status.room for status in statuses])
    ready = joined([status.ready for status in statuses])
    room, all_lanes = bit(), (1 << size.lanes) - 1

    @always(clk.posedge)
    def gather() -> None:
        room.next = rooms == all_lanes

    feed = [
        scanner(clk, reset, start, layer, room, fetch, size),
        dealer(clk, reset, layer, fetch, fetched, pairs),
    ]

    claim, gives = bit(), [bit() for _ in range(size.lanes)]
    sums: list[Wire] = [0] * size.channels
    lanes = []
    for port, pair, give, status in zip(weight_ports, pairs, gives, statuses, strict=True):
        before, sums = sums, [signed(size.sum_bits) for _ in range(size.channels)]
        lanes.append(
            lane(clk, reset, start, layer, port, pair, claim, give, before, sums, status, size)
        )

    sums_valid, scale_row = bit(), unsigned(index_bits(size.scale_rows))
    word_valid, word = bit(), like(output.data)
    drain = [
        collector(clk, reset, start, layer, ready, claim, gives, sums_valid, scale_row, size),
        finisher(
            clk, reset, layer, scale_ports, sums_valid, sums, scale_row, word_valid, word, size
        ),
        writer(clk, reset, start, layer, word_valid, output.row, done, size),
        register(clk, reset, word_valid, output.write),
        register(clk, None, word, output.data),
    ]
    return instances()
