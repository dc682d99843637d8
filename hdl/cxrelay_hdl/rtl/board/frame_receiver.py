"""Receives a request into a buffer and checks its CRC, so that the core sees only good bytes."""

from types import SimpleNamespace

from myhdl import always, always_seq, block, instances

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.link.frames import CHECK_BYTES, END, ESCAPE, ESCAPED_END, REQUEST_BYTES, RESIDUE
from cxrelay_hdl.rtl.board.lfsr import lfsr
from cxrelay_hdl.rtl.primitives.ram import ram, write_port_wires
from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, bit, unsigned


def request_wires() -> Interface:
    """A request in the receive buffer. It stays there until `listening` rises again.

    | wire      | meaning                                                         |
    |-----------|-----------------------------------------------------------------|
    | listening | to the receiver: a frame that comes while this is low is missed |
    | arrived   | pulse: a whole frame came, with the right checksum              |
    | number    | its first byte                                                  |
    | last_row  | where its commands end; they begin at row 1                     |
    | row, data | to the receiver: a row to read; and its byte, +RAM_LATENCY      |
    """
    row_bits = index_bits(REQUEST_BYTES)
    return SimpleNamespace(
        listening=bit(),
        arrived=bit(),
        number=unsigned(8),
        last_row=unsigned(row_bits),
        row=unsigned(row_bits),
        data=unsigned(8),
    )


@block
def frame_receiver(clk: Wire, reset: Wire, byte: Interface, request: Interface) -> Logic:
    """
    | port    | dir | meaning              |
    |---------|-----|----------------------|
    | byte    | in  | from `uart.receiver` |
    | request |     | see `request_wires`  |
    """
    store, count = write_port_wires(REQUEST_BYTES, byte.data), unsigned(len(request.row) + 1)
    is_end, is_escape, top = bit(), bit(), len(request.row)
    ended, escaped, dropped, crc_ok, crc = bit(), bit(), bit(), bit(), unsigned(32)
    memory = ram(clk, store.write, store.row, store.data, request.row, request.data)
    checksum = lfsr(clk, ended, store.write, store.data, crc)

    @always(clk.posedge)
    def classify() -> None:
        is_end.next = byte.data == END
        is_escape.next = byte.data == ESCAPE

    @always_seq(clk.posedge, reset)
    def decode() -> None:
        ended.next = byte.valid and is_end
        store.write.next = False
        if ended:
            count.next = 0
            escaped.next = False
            dropped.next = False
        elif byte.valid and not is_end:
            escaped.next = is_escape
            if count[top] or not request.listening:
                dropped.next = True
            elif not is_escape:
                store.write.next = True
                store.row.next = count
                count.next = count + 1
                if escaped:
                    store.data.next = END if byte.data == ESCAPED_END else ESCAPE
                else:
                    store.data.next = byte.data

    @always_seq(clk.posedge, reset)
    def check_frame() -> None:
        crc_ok.next = count > CHECK_BYTES and crc == RESIDUE
        request.arrived.next = ended and crc_ok and not dropped
        if store.write:
            request.last_row.next = store.row - CHECK_BYTES
            if store.row == 0:
                request.number.next = store.data

    return instances()
