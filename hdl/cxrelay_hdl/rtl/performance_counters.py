"""Measures a layer: how long it took, and how busy the multipliers were."""

from myhdl import always, block, concat, instances, modbv

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.primitives.wiring import Logic, Wire, unsigned


@block
def performance_counters(clk: Wire, loaded: Wire, done: Wire, busy: Wire, report: Wire) -> Logic:
    """Each layer's count starts where the previous one ends, so every cycle is counted.

    | port   | dir | meaning                                                 |
    |--------|-----|---------------------------------------------------------|
    | loaded | in  | pulse: the host wrote features; count from zero         |
    | done   | in  | pulse: report the counts so far, and count from zero    |
    | busy   | in  | each lane's `status.busy`                               |
    | report | out | a `protocol.Counters`, +1; steady until the next `done` |
    """
    lanes, tally_bits = len(busy), index_bits(len(busy) + 1)
    busy_lanes, cycles, busy_lane_cycles = unsigned(tally_bits), unsigned(32), unsigned(32)

    @always(clk.posedge)
    def count() -> None:
        tally = modbv(0)[tally_bits:]
        for index in range(lanes):
            tally[:] = tally + busy[index]
        busy_lanes.next = tally
        if loaded or done:
            cycles.next = 1
            busy_lane_cycles.next = 0
        else:
            cycles.next = cycles + 1
            busy_lane_cycles.next = busy_lane_cycles + busy_lanes
        if done:
            report.next = concat(busy_lane_cycles, cycles)

    return instances()
