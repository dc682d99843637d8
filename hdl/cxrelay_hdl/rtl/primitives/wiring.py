"""Makes signals, and has the blocks that only slice or delay them."""

from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from myhdl import ConcatSignal, Signal, always_comb, always_seq, block, intbv, modbv

from cxrelay_hdl.protocol import Record, layout

type Wire = Any
"""A MyHDL signal."""
type Interface = SimpleNamespace
"""Named wires that travel together."""
type Logic = Any
"""What a MyHDL block returns."""


def bit() -> Wire:
    return Signal(False)


def unsigned(width: int) -> Wire:
    """An unsigned wire. It wraps around, as counters and addresses do."""
    return Signal(modbv(0)[width:])


def signed(width: int) -> Wire:
    """A signed wire. It never wraps: MyHDL's simulator reports an overflow."""
    return Signal(intbv(0, min=-(1 << width - 1), max=1 << width - 1))


def like(wire: Wire) -> Wire:
    """A new wire of the same type and width."""
    return Signal(wire.val)


def concatenated(parts: list[Wire]) -> Wire:
    """One word with `parts[0]` in its least significant bits."""
    return ConcatSignal(*reversed(parts))


def record_wires(kind: type[Record]) -> Interface:
    """A wire for each field of a record."""
    return SimpleNamespace(
        **{
            name: bit() if width == 1 else signed(width) if is_signed else unsigned(width)
            for name, (width, is_signed) in layout(kind).items()
        }
    )


@block
def bit_slice(word: Wire, low: int, part: Wire) -> Logic:
    """Drives `part` with as many bits of `word` as it holds, from bit `low` up."""
    high = low + len(part)

    @always_comb
    def as_signed() -> None:
        part.next = word[high:low].signed()

    @always_comb
    def as_unsigned() -> None:
        part.next = word[high:low]

    return as_signed if part.min else as_unsigned


@block
def split(word: Wire, low: int, parts: list[Wire]) -> Logic:
    """Drives `parts` with consecutive fields of `word`, from bit `low` up."""
    slices = []
    for part in parts:
        slices.append(bit_slice(word, low, part))
        low += len(part)
    return slices


@block
def register(clk: Wire, reset: Wire | None, d: Wire, q: Wire) -> Logic:
    @always_seq(clk.posedge, reset)
    def copy() -> None:
        q.next = d

    return copy


@block
def delay(clk: Wire, reset: Wire | None, d: Wire, q: Wire, cycles: int) -> Logic:
    """`q` is `d`, +cycles. Data needs no `reset`; pass None."""
    taps = [d, *(like(q) for _ in range(cycles - 1)), q]
    return [register(clk, reset, before, after) for before, after in pairwise(taps)]
