"""Carries out each request once, however often the host has to send it."""

from myhdl import Signal, always, always_comb, always_seq, block, enum, instances

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.link.frames import ANSWER_BYTES, GREETING
from cxrelay_hdl.rtl.primitives.ram import RAM_LATENCY
from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, bit, unsigned

State = enum("RESTART", "TEST", "LISTEN", "FEED", "REPLY")


@block
def request_controller(
    clk: Wire,
    reset: Wire,
    request: Interface,
    reply: Interface,
    receipt: Interface,
    command: Interface,
    core_ready: Wire,
    answer: Interface,
    restart: Wire,
    bist_done: Wire,
) -> Logic:
    """It feeds a request to the core, and stores the answers. It replies when the core waits for a
    byte that the request does not have, or when the reply buffer is full.

    | port       | dir | meaning                                                |
    |------------|-----|--------------------------------------------------------|
    | request    |     | see `frame_receiver.request_wires`                     |
    | reply      |     | see `frame_transmitter.reply_wires`                    |
    | receipt    | out | `number`, `greeted` and `taken`, of a `frames.Receipt` |
    | command    | out | see `uart.byte_wires`; only once `core_ready` was high |
    | core_ready | in  | the core waits for a byte                              |
    | answer     | in  | the core's stream: `data`, `valid`, and `ready` back   |
    | restart    | out | reset the core, and begin the self-test                |
    | bist_done  | in  | the self-test is over                                  |
    """
    state, store = Signal(State.RESTART), reply.store
    all_taken, is_greeting, is_stale = bit(), bit(), bit()
    wait, full_bit = unsigned(index_bits(RAM_LATENCY + 1)), index_bits(ANSWER_BYTES)

    @always_comb
    def decode_state() -> None:
        restart.next = state == State.RESTART
        request.listening.next = state == State.LISTEN
        reply.send.next = state == State.REPLY
        answer.ready.next = state == State.FEED and not reply.length[full_bit]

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

        if state == State.RESTART:
            if not bist_done:
                state.next = State.TEST

        elif state == State.TEST:
            if bist_done:
                state.next = State.REPLY if receipt.greeted != 0 else State.LISTEN

        elif state == State.LISTEN:
            if request.arrived:
                receipt.number.next = request.number
                if is_stale and not is_greeting:
                    state.next = State.REPLY
                else:
                    receipt.greeted.next = 1
                    receipt.taken.next = 0
                    reply.length.next = 0
                    request.row.next = 1
                    wait.next = RAM_LATENCY
                    state.next = State.RESTART if is_greeting else State.FEED

        elif state == State.FEED:
            if wait != 0:
                wait.next = wait - 1
            elif reply.length[full_bit] or (core_ready and all_taken):
                state.next = State.REPLY
            elif core_ready:
                command.valid.next = True
                receipt.taken.next = receipt.taken + 1
                request.row.next = request.row + 1
                wait.next = RAM_LATENCY

        elif reply.sent:
            state.next = State.LISTEN

    return instances()
