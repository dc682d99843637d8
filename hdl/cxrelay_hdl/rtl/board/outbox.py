"""Keeps the core's answers, and sends them as a frame as often as they are asked for."""

from types import SimpleNamespace

from myhdl import always, always_comb, always_seq, block, instances

from cxrelay_hdl.frames import (
    ANSWER_BYTES,
    CHECK_BYTES,
    END,
    ESCAPE,
    ESCAPED_END,
    ESCAPED_ESCAPE,
)
from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.board.lfsr import lfsr
from cxrelay_hdl.rtl.commands import port_wires
from cxrelay_hdl.rtl.ram import ram
from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, like, unsigned


def reply_wires() -> Bundle:
    """A reply in the outbox.

    | wire   | meaning                                         |
    |--------|-------------------------------------------------|
    | store  | `write`, `row` and `data`: a byte of answer     |
    | length | how many are stored                             |
    | send   | send them; high until `sent`                    |
    | sent   | from the outbox; pulse: the last byte is going  |
    """
    return SimpleNamespace(
        store=port_wires(ANSWER_BYTES, unsigned(8)),
        length=unsigned(index_bits(ANSWER_BYTES) + 1),
        send=bit(),
        sent=bit(),
    )


@block
def outbox(clk: Wire, reset: Wire, receipt: Wire, reply: Bundle, idle: Wire, byte: Bundle) -> Logic:
    """Each byte is made ready while the one before it is on the line.

    | port    | dir | meaning                                     |
    |---------|-----|---------------------------------------------|
    | receipt | in  | a `frames.Receipt`, which leads the answers |
    | reply   |     | see `reply_wires`                           |
    | idle    | in  | the transmitter can take a byte             |
    | byte    | out | see `uart.byte_wires`                       |
    """
    receipt_bytes, store = len(receipt) // 8, reply.store
    index_width = index_bits(receipt_bytes)
    at, check_from, end = (like(reply.length) for _ in range(3))
    row, unsent, check = like(store.row), like(receipt), unsigned(32)
    heading, answer, plain, checked = (unsigned(8) for _ in range(4))
    between_frames, in_frame, escaped, stepped = bit(), bit(), bit(), bit()
    in_receipt, in_check, at_end, needs_escape = bit(), bit(), bit(), bit()
    memory = ram(clk, store.write, store.row, store.data, row, answer)
    checksum = lfsr(clk, between_frames, stepped, checked, check)

    @always_comb
    def look_ahead() -> None:
        unsent.next = receipt >> (8 * at[index_width:])
        between_frames.next = not in_frame

    @always(clk.posedge)
    def choose() -> None:
        row.next = at - receipt_bytes
        heading.next = unsent[8:]
        check_from.next = reply.length + receipt_bytes
        end.next = check_from + CHECK_BYTES
        in_receipt.next = at < receipt_bytes
        in_check.next = at >= check_from
        at_end.next = at == end
        needs_escape.next = plain == END or plain == ESCAPE
        if in_check:  # fed its own low byte, the register just shifts the next one down
            plain.next = ~check[8:]
            checked.next = check[8:]
        else:
            plain.next = heading if in_receipt else answer
            checked.next = plain

    @always_seq(clk.posedge, reset)
    def send() -> None:
        byte.valid.next = idle and reply.send
        stepped.next = False
        reply.sent.next = False
        if idle and reply.send:
            if not in_frame or at_end:
                byte.data.next = END
                at.next = 0
                in_frame.next = not in_frame
                reply.sent.next = in_frame
            elif needs_escape and not escaped:
                byte.data.next = ESCAPE
                escaped.next = True
            else:
                if escaped:
                    byte.data.next = ESCAPED_END if plain == END else ESCAPED_ESCAPE
                else:
                    byte.data.next = plain
                escaped.next = False
                stepped.next = True
                at.next = at + 1

    return instances()
