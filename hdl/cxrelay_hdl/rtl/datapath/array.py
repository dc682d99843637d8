"""The array: reads a layer's input from feature memory, and writes its output there."""

from myhdl import always, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.datapath.address_generator import address_generator
from cxrelay_hdl.rtl.datapath.dispatcher import dispatcher, pair_wires
from cxrelay_hdl.rtl.datapath.lane import lane, status_wires
from cxrelay_hdl.rtl.datapath.reduction_control import reduction_control
from cxrelay_hdl.rtl.datapath.requantiser_bank import requantiser_bank
from cxrelay_hdl.rtl.datapath.write_back import write_back
from cxrelay_hdl.rtl.primitives.wiring import (
    Interface,
    Logic,
    Wire,
    bit,
    concatenated,
    like,
    register,
    signed,
    unsigned,
)


@block
def array(
    clk: Wire,
    reset: Wire,
    start: Wire,
    layer: Interface,
    weight_ports: list[Interface],
    scale_ports: list[Interface],
    fetch: Interface,
    fetched: Wire,
    output: Interface,
    done: Wire,
    busy: list[Wire],
    size: Geometry,
) -> Logic:
    """Data flows through `address_generator`, the feature memory, `dispatcher`, the lanes, the
    adder chain that `reduction_control` steers, `requantiser_bank` and `write_back`.

    | port         | dir | meaning                                              |
    |--------------|-----|------------------------------------------------------|
    | start        | in  | pulse: run `layer`                                   |
    | layer        | in  | a `protocol.Layer`, steady until `done`              |
    | weight_ports | in  | a write port for each lane                           |
    | scale_ports  | in  | a write port for each requantiser                    |
    | fetch        | out | see `address_generator.fetch_wires`                  |
    | fetched      | in  | the feature memory's answer to `fetch.address`       |
    | output       | out | `write`, `row` and `data`: a word for feature memory |
    | done         | out | pulse, with the last such word                       |
    | busy         | out | for each lane: its multipliers have work             |
    """
    pairs, statuses = pair_wires(size), [status_wires(each) for each in busy]
    rooms = concatenated([status.room for status in statuses])
    ready = concatenated([status.ready for status in statuses])
    room, all_lanes = bit(), (1 << size.lanes) - 1

    @always(clk.posedge)
    def gather() -> None:
        room.next = rooms == all_lanes

    front_end = [
        address_generator(clk, reset, start, layer, room, fetch, size),
        dispatcher(clk, reset, layer, fetch, fetched, pairs),
    ]

    claim, pops = bit(), [bit() for _ in range(size.lanes)]
    sums: list[Wire] = [0] * size.channels
    lanes = []
    for port, pair, pop, status in zip(weight_ports, pairs, pops, statuses, strict=True):
        before, sums = sums, [signed(size.sum_bits) for _ in range(size.channels)]
        lanes.append(
            lane(clk, reset, start, layer, port, pair, claim, pop, before, sums, status, size)
        )

    sums_valid, scale_row = bit(), unsigned(index_bits(size.scale_rows))
    word_valid, word = bit(), like(output.data)
    back_end = [
        reduction_control(
            clk, reset, start, layer, ready, claim, pops, sums_valid, scale_row, size
        ),
        requantiser_bank(
            clk, reset, layer, scale_ports, sums_valid, sums, scale_row, word_valid, word, size
        ),
        write_back(clk, reset, start, layer, word_valid, output.row, done, size),
        register(clk, reset, word_valid, output.write),
        register(clk, None, word, output.data),
    ]
    return instances()
