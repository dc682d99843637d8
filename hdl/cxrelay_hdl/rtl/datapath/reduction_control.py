"""Decides when the lanes put their results on the adder chain, at the requantisers' speed."""

from myhdl import always, always_comb, always_seq, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.primitives.counters import loop_counter, loop_wires, stride_counter
from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, bit, delay, like, unsigned

CLAIM_CYCLES = 4
"""Cycles from the decision to sweep until the lanes' `ready` reflects it."""


@block
def reduction_control(
    clk: Wire,
    reset: Wire,
    start: Wire,
    layer: Interface,
    ready: Wire,
    claim: Wire,
    pops: list[Wire],
    sums_valid: Wire,
    scale_row: Wire,
    size: Geometry,
) -> Logic:
    """A sweep moves along the adder chain, one lane a cycle. If the lanes share a window, one sweep
    adds up all their results. If each lane has its own window, each result gets its own sweep.

    | port       | dir | meaning                                        |
    |------------|-----|------------------------------------------------|
    | start      | in  | pulse: `layer` begins                          |
    | layer      | in  | a `protocol.Layer`                             |
    | ready      | in  | each lane's `status.ready`                     |
    | claim      | out | pulse: one result of every lane will be popped |
    | pops       | out | a pulse for each lane, as a sweep passes it    |
    | sums_valid | out | pulse: a sweep is at the end of the chain      |
    | scale_row  | out | the first row of that group's scales           |
    """
    last_lane, all_lanes = size.lanes - 1, (1 << size.lanes) - 1
    gap_between_lanes, gap_between_windows = size.beats - 1, max(size.beats, CLAIM_CYCLES) - 1
    sweep, cooldown, in_progress = bit(), unsigned(index_bits(gap_between_windows + 1)), bit()
    last_window, window = unsigned(index_bits(size.lanes)), unsigned(index_bits(size.lanes))
    row = like(scale_row)
    windows = loop_wires(sweep)
    groups = loop_wires(windows.wrap)
    counters = [
        loop_counter(clk, start, last_window, windows),
        loop_counter(clk, start, layer.last_group, groups),
        stride_counter(clk, sweep, windows.reload, 0, 1, window),
        stride_counter(clk, groups.step, groups.reload, layer.scale_row, size.beats, row),
    ]

    @always(clk.posedge)
    def configure() -> None:
        last_window.next = last_lane if layer.window_parallel else 0

    @always_seq(clk.posedge, reset)
    def control() -> None:
        sweep.next = False
        if cooldown != 0:
            cooldown.next = cooldown - 1
        elif in_progress or ready == all_lanes:
            sweep.next = True
            cooldown.next = gap_between_lanes if layer.window_parallel else gap_between_windows
        if sweep:
            in_progress.next = not windows.last
        claim.next = sweep and not in_progress

    selects = [
        lane_select(clk, reset, layer.window_parallel, sweep, window, pop, index)
        for index, pop in enumerate(pops)
    ]
    delays = [
        delay(clk, reset, sweep, sums_valid, size.lanes + 2),
        delay(clk, None, row, scale_row, size.lanes + 2),
    ]
    return instances()


@block
def lane_select(
    clk: Wire, reset: Wire, window_parallel: Wire, sweep: Wire, window: Wire, pop: Wire, index: int
) -> Logic:
    """Tells lane `index` to pop its result when a sweep that includes it arrives."""
    chosen = bit()

    @always_comb
    def choose() -> None:
        chosen.next = sweep and (window == index or not window_parallel)

    return choose, delay(clk, reset, chosen, pop, index + 1)
