"""Carries out each request once, however often the host has to send it."""

from myhdl import Signal, always, always_comb, always_seq, block, enum, instances

from cxrelay_hdl.frames import ANSWER_BYTES, GREETING
from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.ram import RAM_LATENCY
from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, unsigned

Duty = enum("RESTART", "TEST", "LISTEN", "FEED", "REPLY")


@block
def clerk(
    clk: Wire,
    reset: Wire,
    request: Bundle,
    reply: Bundle,
    receipt: Bundle,
    command: Bundle,
    core_ready: Wire,
    answer: Bundle,
    restart: Wire,
    tested: Wire,
) -> Logic:
    """A turn ends when the core waits for a byte that the request lacks, or the outbox is full.

    | port       | dir | meaning                                                 |
    |------------|-----|---------------------------------------------------------|
    | request    |     | see `inbox.request_wires`                               |
    | reply      |     | see `outbox.reply_wires`                                |
    | receipt    | out | `number`, `greeted` and `taken`, of a `frames.Receipt`  |
    | command    | out | see `uart.byte_wires`; only once `core_ready` was high  |
    | core_ready | in  | the core waits for a byte                               |
    | answer     | in  | the core's stream: `data`, `valid`, and `ready` back    |
    | restart    | out | reset the core, and begin the self-test                 |
    | tested     | in  | the self-test is over                                   |
    """
    duty, store = Signal(Duty.RESTART), reply.store
    all_taken, is_greeting, is_stale = bit(), bit(), bit()
    wait, full_bit = unsigned(index_bits(RAM_LATENCY + 1)), index_bits(ANSWER_BYTES)

    @always_comb
    def show() -> None:
        restart.next = duty == Duty.RESTART
        request.listening.next = duty == Duty.LISTEN
        reply.send.next = duty == Duty.REPLY
        answer.ready.next = duty == Duty.FEED and not reply.length[full_bit]

    @always(clk.posedge)
    def compare() -> None:
        all_taken.next = receipt.taken == request.last_row
        is_greeting.next = request.number == GREETING
        is_stale.next = request.number == receipt.number or receipt.greeted == 0

    @always_seq(clk.posedge, reset)
    def serve() -> None:
        command.valid.next = False
        command.data.next = request.data
        store.write.next = answer.valid and answer.ready
        store.row.next = reply.length
        store.data.next = answer.data
        if answer.valid and answer.ready:
            reply.length.next = reply.length + 1

        if duty == Duty.RESTART:
            if not tested:
                duty.next = Duty.TEST

        elif duty == Duty.TEST:
            if tested:
                duty.next = Duty.REPLY if receipt.greeted != 0 else Duty.LISTEN

        elif duty == Duty.LISTEN:
            if request.arrived:
                receipt.number.next = request.number
                if is_stale and not is_greeting:
                    duty.next = Duty.REPLY
                else:
                    receipt.greeted.next = 1
                    receipt.taken.next = 0
                    reply.length.next = 0
                    request.row.next = 1
                    wait.next = RAM_LATENCY
                    duty.next = Duty.RESTART if is_greeting else Duty.FEED

        elif duty == Duty.FEED:
            if wait != 0:
                wait.next = wait - 1
            elif reply.length[full_bit] or (core_ready and all_taken):
                duty.next = Duty.REPLY
            elif core_ready:
                command.valid.next = True
                receipt.taken.next = receipt.taken + 1
                request.row.next = request.row + 1
                wait.next = RAM_LATENCY

        elif reply.sent:
            duty.next = Duty.LISTEN

    return instances()
