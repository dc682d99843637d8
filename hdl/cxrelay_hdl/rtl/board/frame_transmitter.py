"""Stores the core's answers and sends them as a frame, again if the host repeats its request."""

from types import SimpleNamespace

from myhdl import always, always_comb, always_seq, block, instances

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.link.frames import (
    ANSWER_BYTES,
    CHECK_BYTES,
    END,
    ESCAPE,
    ESCAPED_END,
    ESCAPED_ESCAPE,
)
from cxrelay_hdl.rtl.board.lfsr import lfsr
from cxrelay_hdl.rtl.primitives.ram import ram, write_port_wires
from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, bit, like, unsigned


def reply_wires() -> Interface:
    """A reply in the transmit buffer.

    | wire   | meaning                                             |
    |--------|-----------------------------------------------------|
    | store  | `write`, `row` and `data`: a byte of answer         |
    | length | how many are stored                                 |
    | send   | send them; high until `sent`                        |
    | sent   | from the transmitter; pulse: the last byte is going |
    """
    return SimpleNamespace(
        store=write_port_wires(ANSWER_BYTES, unsigned(8)),
        length=unsigned(index_bits(ANSWER_BYTES) + 1),
        send=bit(),
        sent=bit(),
    )


@block
def frame_transmitter(
    clk: Wire, reset: Wire, receipt: Wire, reply: Interface, idle: Wire, byte: Interface
) -> Logic:
    """Each byte is made ready while the one before it is on the line.

    | port    | dir | meaning                                              |
    |---------|-----|------------------------------------------------------|
    | receipt | in  | a `frames.Receipt`, which is sent before the answers |
    | reply   |     | see `reply_wires`                                    |
    | idle    | in  | the transmitter can take a byte                      |
    | byte    | out | see `uart.byte_wires`                                |
    """
    receipt_bytes, store = len(receipt) // 8, reply.store
    index_width = index_bits(receipt_bytes)
    index, crc_start, end = (like(reply.length) for _ in range(3))
    row, unsent, crc = like(store.row), like(receipt), unsigned(32)
    receipt_byte, answer, unescaped, crc_input = (unsigned(8) for _ in range(4))
    between_frames, in_frame, escaped, crc_step = bit(), bit(), bit(), bit()
    in_receipt, in_crc, at_end, needs_escape = bit(), bit(), bit(), bit()
    memory = ram(clk, store.write, store.row, store.data, row, answer)
    checksum = lfsr(clk, between_frames, crc_step, crc_input, crc)

    @always_comb
    def derive() -> None:
        unsent.next = receipt >> (8 * index[index_width:])
        between_frames.next = not in_frame

    @always(clk.posedge)
    def choose() -> None:
        row.next = index - receipt_bytes
        receipt_byte.next = unsent[8:]
        crc_start.next = reply.length + receipt_bytes
        end.next = crc_start + CHECK_BYTES
        in_receipt.next = index < receipt_bytes
        in_crc.next = index >= crc_start
        at_end.next = index == end
        needs_escape.next = unescaped == END or unescaped == ESCAPE
        if in_crc:  # fed its own low byte, the register just shifts the next one down
            unescaped.next = ~crc[8:]
            crc_input.next = crc[8:]
        else:
            unescaped.next = receipt_byte if in_receipt else answer
            crc_input.next = unescaped

    @always_seq(clk.posedge, reset)
    def send() -> None:
        byte.valid.next = idle and reply.send
        crc_step.next = False
        reply.sent.next = False
        if idle and reply.send:
            if not in_frame or at_end:
                byte.data.next = END
                index.next = 0
                in_frame.next = not in_frame
                reply.sent.next = in_frame
            elif needs_escape and not escaped:
                byte.data.next = ESCAPE
                escaped.next = True
            else:
                if escaped:
                    byte.data.next = ESCAPED_END if unescaped == END else ESCAPED_ESCAPE
                else:
                    byte.data.next = unescaped
                escaped.next = False
                crc_step.next = True
                index.next = index + 1

    return instances()
