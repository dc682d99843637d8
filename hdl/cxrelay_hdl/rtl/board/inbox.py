"""Takes a request off the line and holds it, so that the core sees no byte that is not checked."""

from types import SimpleNamespace

from myhdl import always, always_seq, block, instances

from cxrelay_hdl.frames import CHECK_BYTES, END, ESCAPE, ESCAPED_END, REQUEST_BYTES, RESIDUE
from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.board.lfsr import lfsr
from cxrelay_hdl.rtl.commands import port_wires
from cxrelay_hdl.rtl.ram import ram
from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, unsigned


def request_wires() -> Bundle:
    """A request in the inbox. It stays there until `listening` rises again.

    | wire      | meaning                                                      |
    |-----------|--------------------------------------------------------------|
    | listening | to the inbox: a frame that comes while this is low is missed |
    | arrived   | pulse: a whole frame came, with the right checksum           |
    | number    | its first byte                                               |
    | last_row  | where its commands end; they begin at row 1                  |
    | row, data | to the inbox: a row to read; and its byte, +RAM_LATENCY      |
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
def inbox(clk: Wire, reset: Wire, byte: Bundle, request: Bundle) -> Logic:
    """
    | port    | dir | meaning                                           |
    |---------|-----|---------------------------------------------------|
    | byte    | in  | from `uart.receiver`                              |
    | request |     | see `request_wires`                               |
    """
    store, count = port_wires(REQUEST_BYTES, byte.data), unsigned(len(request.row) + 1)
    is_end, is_escape, top = bit(), bit(), len(request.row)
    ended, escaped, spoiled, intact, check = bit(), bit(), bit(), bit(), unsigned(32)
    memory = ram(clk, store.write, store.row, store.data, request.row, request.data)
    checksum = lfsr(clk, ended, store.write, store.data, check)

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
            spoiled.next = False
        elif byte.valid and not is_end:
            escaped.next = is_escape
            if count[top] or not request.listening:
                spoiled.next = True
            elif not is_escape:
                store.write.next = True
                store.row.next = count
                count.next = count + 1
                if escaped:
                    store.data.next = END if byte.data == ESCAPED_END else ESCAPE
                else:
                    store.data.next = byte.data

    @always_seq(clk.posedge, reset)
    def judge() -> None:
        intact.next = count > CHECK_BYTES and check == RESIDUE
        request.arrived.next = ended and intact and not spoiled
        if store.write:
            request.last_row.next = store.row - CHECK_BYTES
            if store.row == 0:
                request.number.next = store.data

    return instances()
