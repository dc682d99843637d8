"""Measures a layer: how long it took, and how busy the multipliers were."""

from myhdl import always, block, concat, instances, modbv

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.wiring import Logic, Wire, unsigned


@block
def counters(clk: Wire, start: Wire, done: Wire, busy: Wire, report: Wire) -> Logic:
    """
    | port   | dir | meaning                                                 |
    |--------|-----|---------------------------------------------------------|
    | start  | in  | pulse: count from zero                                  |
    | done   | in  | pulse: report the counts so far                         |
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
        if start:
            cycles.next = 1
            busy_lane_cycles.next = 0
        else:
            cycles.next = cycles + 1
            busy_lane_cycles.next = busy_lane_cycles + busy_lanes
        if done:
            report.next = concat(busy_lane_cycles, cycles)

    return instances()
