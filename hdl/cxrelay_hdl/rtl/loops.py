"""Nested `for` loops in hardware, and values that grow as a loop runs."""

from types import SimpleNamespace

from myhdl import always, always_comb, block, instances

from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, like


def loop_wires(step: Wire) -> Bundle:
    """A loop that advances on `step`. Give it an inner loop's `wrap` to nest the two."""
    return SimpleNamespace(step=step, last=bit(), wrap=bit(), rewind=bit())


@block
def loop(clk: Wire, start: Wire, limit: Wire, wires: Bundle) -> Logic:
    """Counts `limit + 1` steps, over and over.

    | port         | dir | meaning                                |
    |--------------|-----|----------------------------------------|
    | start        | in  | go back to the first turn              |
    | limit        | in  | turns in a round, less one             |
    | wires.step   | in  | this turn ends                         |
    | wires.last   | out | this is the last turn; a register      |
    | wires.wrap   | out | the last turn ends                     |
    | wires.rewind | out | the first turn is next: wrap, or start |
    """
    step, last, wrap, rewind = wires.step, wires.last, wires.wrap, wires.rewind
    remaining = like(limit)

    @always_comb
    def carry() -> None:
        wrap.next = step and last
        rewind.next = start or (step and last)

    @always(clk.posedge)
    def count() -> None:
        if rewind:
            remaining.next = limit
            last.next = limit == 0
        elif step:
            remaining.next = remaining - 1
            last.next = remaining == 1

    return instances()


@block
def ramp(
    clk: Wire, step: Wire, rewind: Wire, first: Wire | int, stride: Wire | int, value: Wire
) -> Logic:
    """`first + stride * steps`, with an adder in place of the multiplier.

    | port          | dir | meaning                           |
    |---------------|-----|-----------------------------------|
    | step          | in  | add `stride`                      |
    | rewind        | in  | go back to `first`; outranks step |
    | first, stride | in  | wires or constants                |
    | value         | out | a register; wraps around          |
    """

    @always(clk.posedge)
    def add() -> None:
        if rewind:
            value.next = first
        elif step:
            value.next = value + stride

    return add
