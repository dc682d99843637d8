"""Drops the zero activations from a lane's pairs, and queues the others as jobs."""

from types import SimpleNamespace

from myhdl import always, always_comb, always_seq, block, concat, instances

from cxrelay_hdl.rtl.datapath.address_generator import ADDRESS_LATENCY
from cxrelay_hdl.rtl.datapath.dispatcher import DISPATCH_LATENCY
from cxrelay_hdl.rtl.primitives.fifo import fifo
from cxrelay_hdl.rtl.primitives.wiring import (
    Interface,
    Logic,
    Wire,
    bit,
    like,
    signed,
    split,
    unsigned,
)

QUEUE_DEPTH = 32
"""Enough for a few windows, so that a lane with little to do in one window can run ahead."""

IN_FLIGHT = 2 + ADDRESS_LATENCY + DISPATCH_LATENCY + 2
"""Jobs that may still arrive after `room` falls. It takes two cycles to reach the address
generator, and this block holds two jobs itself."""


def job_wires(weight_row: Wire) -> Interface:
    """One or two activations to multiply.

    | wire       | meaning                                                       |
    |------------|---------------------------------------------------------------|
    | a          | the first activation                                          |
    | b, has_b   | the second, if there is one                                   |
    | weight_row | the weights of `a`, a row for each group; those of `b` follow |
    | last       | this job ends the lane's work on a window                     |
    """
    return SimpleNamespace(
        a=signed(9), b=signed(9), has_b=bit(), weight_row=like(weight_row), last=bit()
    )


@block
def zero_skipper(
    clk: Wire,
    reset: Wire,
    groups: Wire,
    pair: Interface,
    room: Wire,
    job_valid: Wire,
    job: Interface,
    job_done: Wire,
) -> Logic:
    """Each job is held until the next one arrives, so that a window's last job can be marked. A
    window of only zeros still takes one job, which multiplies by zero.

    | port      | dir | meaning                         |
    |-----------|-----|---------------------------------|
    | groups    | in  | weight rows for each activation |
    | pair      | in  | see `dispatcher.pair_wires`     |
    | room      | out | the queue can take more fetches |
    | job_valid | out | `job` is the oldest job         |
    | job       | out | see `job_wires`                 |
    | job_done  | in  | drop it                         |
    """
    held, holding, replace = job_wires(job.weight_row), bit(), bit()
    push, entry = bit(), unsigned(sum(len(wire) for wire in vars(job).values()))
    head = like(entry)

    @always_comb
    def decide() -> None:
        if not pair.valid:
            replace.next = False
        elif pair.keep_a or pair.keep_b:
            replace.next = True
        else:
            replace.next = pair.last and (held.last or not holding)

    @always_seq(clk.posedge, reset)
    def control() -> None:
        push.next = holding and (held.last or replace)
        holding.next = replace or (holding and not held.last)
        held.last.next = pair.valid and pair.last

    @always(clk.posedge)
    def hold() -> None:
        entry.next = concat(held.last, held.weight_row, held.has_b, held.b[9:], held.a[9:])
        if replace:
            held.b.next = pair.b
            held.has_b.next = pair.keep_a and pair.keep_b
            if pair.keep_a:
                held.a.next = pair.a
                held.weight_row.next = pair.weight_row
            else:
                held.a.next = pair.b
                held.weight_row.next = pair.weight_row + groups

    queue = fifo(clk, reset, push, entry, room, job_valid, head, job_done, QUEUE_DEPTH, IN_FLIGHT)
    fields = split(head, 0, list(vars(job).values()))
    return instances()
