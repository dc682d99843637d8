"""Finds each finished word's place in the output map."""

from myhdl import always, always_seq, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.loops import loop, loop_wires, ramp
from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, like, unsigned


@block
def writer(
    clk: Wire,
    reset: Wire,
    start: Wire,
    layer: Bundle,
    next_word: Wire,
    address: Wire,
    done: Wire,
    size: Geometry,
) -> Logic:
    """Words come in the collector's order: by lane if side by side, then group, column and row.

    Side-by-side windows may run past the end of a row. Their words land where the next row will
    overwrite them, or just beyond the map, where the compiler leaves room.

    | port      | dir | meaning                                   |
    |-----------|-----|-------------------------------------------|
    | start     | in  | pulse: `layer` begins                     |
    | layer     | in  | a `protocol.Layer`                        |
    | next_word | in  | pulse: there is a word to place           |
    | address   | out | its word address, +1                      |
    | done      | out | pulse, +1: that was the layer's last word |
    """
    last_lane, lane_bits = size.lanes - 1, index_bits(size.lanes)
    last_turn, column_words = unsigned(lane_bits), unsigned(len(layer.groups) + lane_bits)
    turn_offset, group_offset = like(column_words), like(layer.groups)
    column_offset, row_address = like(layer.target_pitch), like(address)

    @always(clk.posedge)
    def settle() -> None:
        if layer.side_by_side:
            last_turn.next = last_lane
            column_words.next = layer.groups << lane_bits
        else:
            last_turn.next = 0
            column_words.next = layer.groups

    turns = loop_wires(next_word)
    groups = loop_wires(turns.wrap)
    columns = loop_wires(groups.wrap)
    rows = loop_wires(columns.wrap)
    counters = [
        loop(clk, start, last_turn, turns),
        loop(clk, start, layer.last_group, groups),
        loop(clk, start, layer.last_column, columns),
        loop(clk, start, layer.last_row, rows),
        ramp(clk, turns.step, turns.rewind, 0, layer.groups, turn_offset),
        ramp(clk, groups.step, groups.rewind, 0, 1, group_offset),
        ramp(clk, columns.step, columns.rewind, 0, column_words, column_offset),
        ramp(clk, rows.step, start, layer.target, layer.target_pitch, row_address),
    ]

    @always(clk.posedge)
    def place() -> None:
        address.next = (row_address + column_offset) + (turn_offset + group_offset)

    @always_seq(clk.posedge, reset)
    def finish() -> None:
        done.next = rows.wrap

    return instances()
