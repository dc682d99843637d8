"""One lane of the array: a row of multipliers that share an activation."""

from types import SimpleNamespace

from myhdl import always_seq, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.datapath.pe import RESULT_SLOTS, control_wires, pe, pe_control
from cxrelay_hdl.rtl.datapath.sequencer import operation_wires, sequencer
from cxrelay_hdl.rtl.datapath.zero_skipper import job_wires, zero_skipper
from cxrelay_hdl.rtl.primitives.ram import RAM_LATENCY, ram
from cxrelay_hdl.rtl.primitives.wiring import (
    Interface,
    Logic,
    Wire,
    bit,
    delay,
    like,
    register,
    signed,
    split,
    unsigned,
)


def status_wires(busy: Wire) -> Interface:
    """What a lane reports.

    | wire  | meaning                                       |
    |-------|-----------------------------------------------|
    | room  | the lane can take more fetches                |
    | busy  | the multipliers have work in this cycle       |
    | ready | a result is waiting that has not been claimed |
    """
    return SimpleNamespace(room=bit(), busy=busy, ready=bit())


@block
def lane(
    clk: Wire,
    reset: Wire,
    start: Wire,
    layer: Interface,
    load: Interface,
    pair: Interface,
    claim: Wire,
    pop: Wire,
    chain_in: list[Wire],
    chain_out: list[Wire],
    status: Interface,
    size: Geometry,
) -> Logic:
    """A lane runs at its own speed, between a queue of jobs and a queue of results.

    | port      | dir | meaning                                                     |
    |-----------|-----|-------------------------------------------------------------|
    | start     | in  | pulse: `layer` begins                                       |
    | layer     | in  | a `protocol.Layer`                                          |
    | load      | in  | `write`, `row` and `data`: the write port of the weights    |
    | pair      | in  | see `dispatcher.pair_wires`                                 |
    | claim     | in  | pulse: a result will be popped; `status.ready` follows +2   |
    | pop       | in  | pulse: add the oldest result to the chain, and drop it      |
    | chain_in  | in  | each channel's total from the earlier lanes, +1 after `pop` |
    | chain_out | out | the same +1                                                 |
    | status    | out | see `status_wires`                                          |
    """
    job_valid, job, job_done = bit(), job_wires(pair.weight_row), bit()
    result_room, operation = bit(), operation_wires(pair.weight_row)
    front = [
        zero_skipper(clk, reset, layer.groups, pair, status.room, job_valid, job, job_done),
        sequencer(
            clk, reset, start, layer.last_group, job_valid, job, job_done, result_room, operation
        ),
    ]

    fetched, word = like(load.data), like(load.data)
    activation, weights = like(operation.activation), [signed(8) for _ in chain_out]
    control = control_wires(pop)
    to_operands = RAM_LATENCY + 1  # the extra cycle crosses the chip, from block RAM to DSP
    pipeline = [
        ram(clk, load.write, load.row, load.data, operation.weight_row, fetched),
        register(clk, None, fetched, word),
        split(word, 0, weights),
        delay(clk, None, operation.activation, activation, to_operands),
        pe_control(clk, reset, operation, control, to_operands),
    ]
    elements = [
        pe(clk, activation, weight, control, before, after, size.lane_sum_bits)
        for weight, before, after in zip(weights, chain_in, chain_out, strict=True)
    ]

    reserved, unclaimed = (unsigned(index_bits(RESULT_SLOTS + 1)) for _ in range(2))
    high_water = RESULT_SLOTS - 2  # two more may be issued before `result_room` falls

    @always_seq(clk.posedge, reset)
    def count_results() -> None:
        reserved.next = reserved + operation.finish - pop
        unclaimed.next = unclaimed + control.finish - claim
        result_room.next = reserved < high_water
        status.ready.next = unclaimed != 0
        status.busy.next = operation.valid

    return instances()
