"""Calls in the lanes' results, at the pace of the requantisers."""

from myhdl import always, always_comb, always_seq, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.loops import loop, loop_wires, ramp
from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, delay, like, unsigned

CLAIM_CYCLES = 4
"""From a decision to collect until the lanes' `ready` takes account of it."""


@block
def collector(
    clk: Wire,
    reset: Wire,
    start: Wire,
    layer: Bundle,
    ready: Wire,
    claim: Wire,
    gives: list[Wire],
    sums_valid: Wire,
    scale_row: Wire,
    size: Geometry,
) -> Logic:
    """A sweep runs down the chain, a lane a cycle. Where lanes share a window, one sweep adds up
    all their results. Where they work side by side, each lane's result gets a sweep of its own.

    | port       | dir | meaning                                       |
    |------------|-----|-----------------------------------------------|
    | start      | in  | pulse: `layer` begins                         |
    | layer      | in  | a `protocol.Layer`                            |
    | ready      | in  | each lane's `status.ready`                    |
    | claim      | out | pulse: one result of every lane is spoken for |
    | gives      | out | a pulse for each lane, as a sweep passes it   |
    | sums_valid | out | pulse: a sweep is at the end of the chain     |
    | scale_row  | out | the first row of that group's scales          |
    """
    last_lane, all_lanes = size.lanes - 1, (1 << size.lanes) - 1
    rest_between_lanes, rest_between_windows = size.beats - 1, max(size.beats, CLAIM_CYCLES) - 1
    sweep, rest, midway = bit(), unsigned(index_bits(rest_between_windows + 1)), bit()
    last_turn, turn = unsigned(index_bits(size.lanes)), unsigned(index_bits(size.lanes))
    row = like(scale_row)
    turns = loop_wires(sweep)
    groups = loop_wires(turns.wrap)
    counters = [
        loop(clk, start, last_turn, turns),
        loop(clk, start, layer.last_group, groups),
        ramp(clk, sweep, turns.rewind, 0, 1, turn),
        ramp(clk, groups.step, groups.rewind, layer.scale_row, size.beats, row),
    ]

    @always(clk.posedge)
    def settle() -> None:
        last_turn.next = last_lane if layer.side_by_side else 0

    @always_seq(clk.posedge, reset)
    def pace() -> None:
        sweep.next = False
        if rest != 0:
            rest.next = rest - 1
        elif midway or ready == all_lanes:
            sweep.next = True
            rest.next = rest_between_lanes if layer.side_by_side else rest_between_windows
        if sweep:
            midway.next = not turns.last
        claim.next = sweep and not midway

    calls = [
        call(clk, reset, layer.side_by_side, sweep, turn, give, index)
        for index, give in enumerate(gives)
    ]
    alongside = [
        delay(clk, reset, sweep, sums_valid, size.lanes + 2),
        delay(clk, None, row, scale_row, size.lanes + 2),
    ]
    return instances()


@block
def call(
    clk: Wire, reset: Wire, side_by_side: Wire, sweep: Wire, turn: Wire, give: Wire, index: int
) -> Logic:
    """Tells lane `index` to give its result when a sweep that is meant for it gets there."""
    chosen = bit()

    @always_comb
    def choose() -> None:
        chosen.next = sweep and (turn == index or not side_by_side)

    return choose, delay(clk, reset, chosen, give, index + 1)
