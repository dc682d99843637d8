"""Generates the read addresses for the input map: window by window, one fetch a cycle."""

from types import SimpleNamespace

from myhdl import always, always_seq, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.primitives.counters import loop_counter, loop_wires, stride_counter
from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, bit, delay, like, unsigned

ADDRESS_LATENCY = 3


def fetch_wires(geometry: Geometry) -> Interface:
    """One fetch: `fetch_bytes` consecutive bytes of the input, at positions 0, 1, and so on.

    | wire       | meaning                                                        |
    |------------|----------------------------------------------------------------|
    | valid      | there is a fetch in this cycle                                 |
    | last       | it is the last of its window                                   |
    | address    | of the byte at position 0                                      |
    | map_start  | the first position inside the map; those before it are padding |
    | map_end    | positions from this one on are padding too                     |
    | window_end | positions from here on lie beyond the window                   |
    | rotation   | lane `n` gets pair number `n + rotation`                       |
    | weight_row | where the weights of each lane's pair begin                    |
    """
    position_bits = index_bits(geometry.fetch_bytes + 1)
    return SimpleNamespace(
        valid=bit(),
        last=bit(),
        address=unsigned(index_bits(geometry.feature_bytes)),
        map_start=unsigned(position_bits),
        map_end=unsigned(position_bits),
        window_end=unsigned(position_bits),
        rotation=unsigned(index_bits(geometry.lanes)),
        weight_row=unsigned(index_bits(geometry.weight_rows)),
    )


@block
def address_generator(
    clk: Wire,
    reset: Wire,
    start: Wire,
    layer: Interface,
    room: Wire,
    fetch: Interface,
    size: Geometry,
) -> Logic:
    """A map is stored by row, column and channel, so a row of a window is consecutive bytes.

    | port  | dir | meaning                                                    |
    |-------|-----|------------------------------------------------------------|
    | start | in  | pulse: scan `layer`                                        |
    | layer | in  | a `protocol.Layer`, steady from two cycles before `start`  |
    | room  | in  | the lanes can take another fetch, to be made +SCAN_LATENCY |
    | fetch | out | see `fetch_wires`                                          |
    """
    span, rotation_bits = size.fetch_bytes, len(fetch.rotation)
    # Coordinates wrap, so one in the padding above or to the left has its top bit set.
    x_sign = max(len(layer.source_pitch) + 1, len(fetch.address) - 1)
    y_sign = len(layer.source_rows) + 1

    running, step = bit(), bit()
    fetches = loop_wires(step)
    kernel_rows = loop_wires(fetches.wrap)
    columns = loop_wires(kernel_rows.wrap)
    rows = loop_wires(columns.wrap)
    loops = [
        loop_counter(clk, start, layer.last_fetch, fetches),
        loop_counter(clk, start, layer.last_kernel_row, kernel_rows),
        loop_counter(clk, start, layer.last_column, columns),
        loop_counter(clk, start, layer.last_row, rows),
    ]

    @always_seq(clk.posedge, reset)
    def control() -> None:
        running.next = start or (running and not rows.wrap)
        step.next = running and room and not rows.wrap

    fetch_stride, weight_stride = like(fetch.window_end), unsigned(len(layer.groups) + 1)
    left, window_x, fetch_x = (unsigned(x_sign + 1) for _ in range(3))
    top, window_y, fetch_y = (unsigned(y_sign + 1) for _ in range(3))
    window_line, fetch_line = like(fetch.address), like(fetch.address)
    weight_row, fetch_number = like(fetch.weight_row), unsigned(2 * rotation_bits)

    @always(clk.posedge)
    def configure() -> None:
        fetch_stride.next = 2 if layer.window_parallel else span
        weight_stride.next = layer.groups + layer.groups
        left.next = 0 - layer.pad_bytes
        top.next = 0 - layer.pad_rows

    strides = [
        stride_counter(clk, step, fetches.reload, 0, fetch_stride, fetch_x),
        stride_counter(clk, step, kernel_rows.reload, 0, 1, fetch_number),
        stride_counter(clk, step, kernel_rows.reload, layer.weight_row, weight_stride, weight_row),
        stride_counter(clk, kernel_rows.step, kernel_rows.reload, 0, 1, fetch_y),
        stride_counter(
            clk, kernel_rows.step, kernel_rows.reload, 0, layer.source_pitch, fetch_line
        ),
        stride_counter(clk, columns.step, columns.reload, left, layer.column_bytes, window_x),
        stride_counter(clk, rows.step, start, top, layer.stride_rows, window_y),
        stride_counter(clk, rows.step, start, layer.source, layer.stride_bytes, window_line),
    ]

    x, y, line = like(fetch_x), like(fetch_y), like(fetch_line)
    to_window_end, rotation = like(layer.window_bytes), like(fetch.rotation)

    @always(clk.posedge)
    def locate() -> None:
        x.next = window_x + fetch_x
        y.next = window_y + fetch_y
        line.next = window_line + fetch_line
        to_window_end.next = layer.window_bytes - fetch_x
        # Some channels are zero far more often than others. Rotating the pairs by one lane at
        # every fetch, and by one more after each full turn, gives every lane all the channels.
        if layer.window_parallel:
            rotation.next = 0
        else:
            rotation.next = (
                fetch_number[rotation_bits:] + fetch_number[2 * rotation_bits : rotation_bits]
            )

    to_left_edge, to_right_edge, row_in_map = like(x), like(x), bit()
    address, window_end = like(fetch.address), like(fetch.window_end)

    @always(clk.posedge)
    def measure() -> None:
        to_left_edge.next = 0 - x
        to_right_edge.next = layer.source_pitch - x
        row_in_map.next = y < layer.source_rows
        address.next = line + x
        window_end.next = span if to_window_end >= span else to_window_end

    @always(clk.posedge)
    def clip() -> None:
        if to_left_edge[x_sign]:
            fetch.map_start.next = 0
        else:
            fetch.map_start.next = span if to_left_edge >= span else to_left_edge
        if to_right_edge[x_sign] or not row_in_map:
            fetch.map_end.next = 0
        else:
            fetch.map_end.next = span if to_right_edge >= span else to_right_edge
        fetch.address.next = address
        fetch.window_end.next = window_end

    delays = [
        delay(clk, reset, step, fetch.valid, ADDRESS_LATENCY),
        delay(clk, None, kernel_rows.wrap, fetch.last, ADDRESS_LATENCY),
        delay(clk, None, weight_row, fetch.weight_row, ADDRESS_LATENCY),
        delay(clk, None, rotation, fetch.rotation, ADDRESS_LATENCY - 1),
    ]
    return instances()
