"""Generates the address of each output word in feature memory."""

from myhdl import always, always_seq, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.primitives.counters import loop_counter, loop_wires, stride_counter
from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, like, unsigned


@block
def write_back(
    clk: Wire,
    reset: Wire,
    start: Wire,
    layer: Interface,
    next_word: Wire,
    address: Wire,
    done: Wire,
    size: Geometry,
) -> Logic:
    """Words arrive by lane (if windows are parallel), then by group, column and row.

    Parallel windows may run past the end of a row. Their words go where the next row will overwrite
    them, or just after the map, where the compiler leaves room.

    | port      | dir | meaning                                   |
    |-----------|-----|-------------------------------------------|
    | start     | in  | pulse: `layer` begins                     |
    | layer     | in  | a `protocol.Layer`                        |
    | next_word | in  | pulse: there is a word to place           |
    | address   | out | its word address, +1                      |
    | done      | out | pulse, +1: that was the layer's last word |
    """
    last_lane, lane_bits = size.lanes - 1, index_bits(size.lanes)
    last_window, column_words = unsigned(lane_bits), unsigned(len(layer.groups) + lane_bits)
    window_offset, group_offset = like(column_words), like(layer.groups)
    column_offset, row_address = like(layer.target_pitch), like(address)

    @always(clk.posedge)
    def configure() -> None:
        if layer.window_parallel:
            last_window.next = last_lane
            column_words.next = layer.groups << lane_bits
        else:
            last_window.next = 0
            column_words.next = layer.groups

    windows = loop_wires(next_word)
    groups = loop_wires(windows.wrap)
    columns = loop_wires(groups.wrap)
    rows = loop_wires(columns.wrap)
    counters = [
        loop_counter(clk, start, last_window, windows),
        loop_counter(clk, start, layer.last_group, groups),
        loop_counter(clk, start, layer.last_column, columns),
        loop_counter(clk, start, layer.last_row, rows),
        stride_counter(clk, windows.step, windows.reload, 0, layer.groups, window_offset),
        stride_counter(clk, groups.step, groups.reload, 0, 1, group_offset),
        stride_counter(clk, columns.step, columns.reload, 0, column_words, column_offset),
        stride_counter(clk, rows.step, start, layer.target, layer.target_pitch, row_address),
    ]

    @always(clk.posedge)
    def place() -> None:
        address.next = (row_address + column_offset) + (window_offset + group_offset)

    @always_seq(clk.posedge, reset)
    def finish() -> None:
        done.next = rows.wrap

    return instances()
