"""Counters that act as nested `for` loops, and counters that step by a stride."""

from types import SimpleNamespace

from myhdl import always, always_comb, block, instances

from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, bit, like


def loop_wires(step: Wire) -> Interface:
    """A loop that advances on `step`. To nest two loops, pass the inner one's `wrap`."""
    return SimpleNamespace(step=step, last=bit(), wrap=bit(), reload=bit())


@block
def loop_counter(clk: Wire, start: Wire, limit: Wire, wires: Interface) -> Logic:
    """Counts `limit + 1` iterations, and then starts again.

    | port         | dir | meaning                                     |
    |--------------|-----|---------------------------------------------|
    | start        | in  | go back to the first iteration              |
    | limit        | in  | the number of iterations, less one          |
    | wires.step   | in  | this iteration ends                         |
    | wires.last   | out | this is the last iteration; a register      |
    | wires.wrap   | out | the last iteration ends                     |
    | wires.reload | out | the first iteration is next: wrap, or start |
    """
    step, last, wrap, reload = wires.step, wires.last, wires.wrap, wires.reload
    remaining = like(limit)

    @always_comb
    def carry() -> None:
        wrap.next = step and last
        reload.next = start or (step and last)

    @always(clk.posedge)
    def count() -> None:
        if reload:
            remaining.next = limit
            last.next = limit == 0
        elif step:
            remaining.next = remaining - 1
            last.next = remaining == 1

    return instances()


@block
def stride_counter(
    clk: Wire, step: Wire, reload: Wire, first: Wire | int, stride: Wire | int, value: Wire
) -> Logic:
    """`first + stride * steps`, with an adder in place of the multiplier.

    | port          | dir | meaning                                      |
    |---------------|-----|----------------------------------------------|
    | step          | in  | add `stride`                                 |
    | reload        | in  | go back to `first`; has priority over `step` |
    | first, stride | in  | wires or constants                           |
    | value         | out | a register; wraps around                     |
    """

    @always(clk.posedge)
    def add() -> None:
        if reload:
            value.next = first
        elif step:
            value.next = value + stride

    return add
