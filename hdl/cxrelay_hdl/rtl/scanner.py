"""Walks the input map, window by window, one fetch a cycle."""

from types import SimpleNamespace

from myhdl import always, always_seq, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.loops import loop, loop_wires, ramp
from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, delay, like, unsigned

SCAN_LATENCY = 3


def fetch_wires(geometry: Geometry) -> Bundle:
    """One fetch: `fetch_bytes` consecutive bytes of the input, at positions 0, 1, and so on.

    | wire       | meaning                                                          |
    |------------|------------------------------------------------------------------|
    | valid      | there is a fetch in this cycle                                   |
    | last       | it is the last of its window                                     |
    | address    | of the byte at position 0                                        |
    | map_from   | the positions from this one ...                                  |
    | map_to     | ... to just before this one are on the map; the rest are padding |
    | wanted     | positions from here on lie beyond the window                     |
    | turn       | lane `n` gets pair number `n + turn`                             |
    | weight_row | where the weights of each lane's pair begin                      |
    """
    position_bits = index_bits(geometry.fetch_bytes + 1)
    return SimpleNamespace(
        valid=bit(),
        last=bit(),
        address=unsigned(index_bits(geometry.feature_bytes)),
        map_from=unsigned(position_bits),
        map_to=unsigned(position_bits),
        wanted=unsigned(position_bits),
        turn=unsigned(index_bits(geometry.lanes)),
        weight_row=unsigned(index_bits(geometry.weight_rows)),
    )


@block
def scanner(
    clk: Wire, reset: Wire, start: Wire, layer: Bundle, room: Wire, fetch: Bundle, size: Geometry
) -> Logic:
    """A row of a window is one run of bytes, since maps are stored channel by channel in pixels.

    | port  | dir | meaning                                                    |
    |-------|-----|------------------------------------------------------------|
    | start | in  | pulse: scan `layer`                                        |
    | layer | in  | a `protocol.Layer`, steady from two cycles before `start`  |
    | room  | in  | the lanes can take another fetch, to be made +SCAN_LATENCY |
    | fetch | out | see `fetch_wires`                                          |
    """
    span, turn_bits = size.fetch_bytes, len(fetch.turn)
    # Coordinates wrap, so one in the padding above or to the left has its top bit set.
    x_sign = max(len(layer.source_pitch) + 1, len(fetch.address) - 1)
    y_sign = len(layer.source_rows) + 1

    scanning, step = bit(), bit()
    fetches = loop_wires(step)
    kernel_rows = loop_wires(fetches.wrap)
    columns = loop_wires(kernel_rows.wrap)
    rows = loop_wires(columns.wrap)
    loops = [
        loop(clk, start, layer.last_fetch, fetches),
        loop(clk, start, layer.last_kernel_row, kernel_rows),
        loop(clk, start, layer.last_column, columns),
        loop(clk, start, layer.last_row, rows),
    ]

    @always_seq(clk.posedge, reset)
    def pace() -> None:
        scanning.next = start or (scanning and not rows.wrap)
        step.next = scanning and room and not rows.wrap

    fetch_stride, weight_stride = like(fetch.wanted), unsigned(len(layer.groups) + 1)
    left, window_x, fetch_x = (unsigned(x_sign + 1) for _ in range(3))
    top, window_y, fetch_y = (unsigned(y_sign + 1) for _ in range(3))
    window_line, fetch_line = like(fetch.address), like(fetch.address)
    weight_row, fetch_number = like(fetch.weight_row), unsigned(2 * turn_bits)

    @always(clk.posedge)
    def settle() -> None:
        fetch_stride.next = 2 if layer.side_by_side else span
        weight_stride.next = layer.groups + layer.groups
        left.next = 0 - layer.pad_bytes
        top.next = 0 - layer.pad_rows

    ramps = [
        ramp(clk, step, fetches.rewind, 0, fetch_stride, fetch_x),
        ramp(clk, step, kernel_rows.rewind, 0, 1, fetch_number),
        ramp(clk, step, kernel_rows.rewind, layer.weight_row, weight_stride, weight_row),
        ramp(clk, kernel_rows.step, kernel_rows.rewind, 0, 1, fetch_y),
        ramp(clk, kernel_rows.step, kernel_rows.rewind, 0, layer.source_pitch, fetch_line),
        ramp(clk, columns.step, columns.rewind, left, layer.column_bytes, window_x),
        ramp(clk, rows.step, start, top, layer.stride_rows, window_y),
        ramp(clk, rows.step, start, layer.source, layer.stride_bytes, window_line),
    ]

    x, y, line = like(fetch_x), like(fetch_y), like(fetch_line)
    to_window_end, turn = like(layer.window_bytes), like(fetch.turn)

    @always(clk.posedge)
    def locate() -> None:
        x.next = window_x + fetch_x
        y.next = window_y + fetch_y
        line.next = window_line + fetch_line
        to_window_end.next = layer.window_bytes - fetch_x
        # Some channels are zero far more often than others. Turning the deal at every fetch,
        # and once more at every round, shows each lane all the channels within one window.
        if layer.side_by_side:
            turn.next = 0
        else:
            turn.next = fetch_number[turn_bits:] + fetch_number[2 * turn_bits : turn_bits]

    to_left_edge, to_right_edge, on_a_row = like(x), like(x), bit()
    address, wanted = like(fetch.address), like(fetch.wanted)

    @always(clk.posedge)
    def measure() -> None:
        to_left_edge.next = 0 - x
        to_right_edge.next = layer.source_pitch - x
        on_a_row.next = y < layer.source_rows
        address.next = line + x
        wanted.next = span if to_window_end >= span else to_window_end

    @always(clk.posedge)
    def clip() -> None:
        if to_left_edge[x_sign]:
            fetch.map_from.next = 0
        else:
            fetch.map_from.next = span if to_left_edge >= span else to_left_edge
        if to_right_edge[x_sign] or not on_a_row:
            fetch.map_to.next = 0
        else:
            fetch.map_to.next = span if to_right_edge >= span else to_right_edge
        fetch.address.next = address
        fetch.wanted.next = wanted

    alongside = [
        delay(clk, reset, step, fetch.valid, SCAN_LATENCY),
        delay(clk, None, kernel_rows.wrap, fetch.last, SCAN_LATENCY),
        delay(clk, None, weight_row, fetch.weight_row, SCAN_LATENCY),
        delay(clk, None, turn, fetch.turn, SCAN_LATENCY - 1),
    ]
    return instances()
