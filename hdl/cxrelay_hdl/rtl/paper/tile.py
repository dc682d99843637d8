"""A 3x3 filter over a 5x5 tile on nine PEs, one for each output, in 25, 15 or 9 cycles."""

from collections.abc import Callable
from itertools import product

from myhdl import always_comb, always_seq, block, instances

from cxrelay_hdl.rtl.paper.pe import PE_LATENCY, pe
from cxrelay_hdl.rtl.primitives.wiring import (
    Interface,
    Logic,
    Wire,
    bit,
    delay,
    like,
    signed,
    unsigned,
)

TILE, FILTER = 5, 3
NO_TAP = FILTER**2  # beyond the filter, where the weight is zero

ROWS = ((0, 1, 2), (3, 1, 2), (4, 3, 2))
"""The order in which each row of outputs reads its rows of the tile, sharing what it can."""

SCHEDULES: dict[int, Callable[[int, int], list[tuple[int, int]]]] = {
    # One pixel a cycle goes to every PE, which needs 9 of the 25.
    25: lambda row, column: list(product(range(TILE), range(TILE))),
    # Each row of PEs gets only its own three rows.
    15: lambda row, column: list(product(ROWS[row], range(TILE))),
    # Each PE gets only its own nine pixels, and is never idle.
    9: lambda row, column: list(product(ROWS[row], range(column, column + FILTER))),
}
"""By length: for the output at a row and column, the pixel that it is shown in each cycle."""


@block
def tile(
    clk: Wire,
    reset: Wire,
    start: Wire,
    pixels: Wire,
    weights: Wire,
    elements: list[Interface],
    done: Wire,
    cycles: int,
) -> Logic:
    """
    | port            | dir | meaning                                                         |
    |-----------------|-----|-----------------------------------------------------------------|
    | start           | in  | pulse                                                           |
    | pixels, weights | in  | 25 and 9 signed bytes, by row from the low end; steady          |
    | elements        | out | nine `pe.pe_wires`, whose totals are the outputs, by row        |
    | done            | out | pulse, `cycles` + PE_LATENCY after `start`: the totals are full |
    | cycles          |     | picks one of the SCHEDULES                                      |
    """
    cycle, running, first, last = unsigned(5), bit(), bit(), bit()

    @always_comb
    def mark() -> None:
        first.next = running and cycle == 0
        last.next = running and cycle == cycles - 1

    @always_seq(clk.posedge, reset)
    def control() -> None:
        running.next = start or (running and not last)
        cycle.next = cycle + 1 if running and not last else 0

    finish, parts = delay(clk, reset, last, done, PE_LATENCY), []
    for (row, column), own in zip(product(range(FILTER), repeat=2), elements, strict=True):
        shown, pixel, weight = SCHEDULES[cycles](row, column), like(own.pixel), signed(8)
        parts += [
            byte_select(running, cycle, pixels, tuple(y * TILE + x for y, x in shown), pixel),
            byte_select(
                running, cycle, weights, tuple(_tap(y - row, x - column) for y, x in shown), weight
            ),
            pe(clk, pixel, weight, first, own),
        ]
    return instances()


@block
def byte_select(
    running: Wire, cycle: Wire, word: Wire, order: tuple[int, ...], byte: Wire
) -> Logic:
    """Byte `order[cycle]` of `word`; zero beyond its end, and when not running."""
    index, shifted = unsigned(5), like(word)

    @always_comb
    def look_up() -> None:
        index.next = order[int(cycle)]

    @always_comb
    def shift() -> None:
        shifted.next = word >> (8 * index) if running else 0

    @always_comb
    def trim() -> None:
        byte.next = shifted[8:].signed()

    return instances()


def _tap(y: int, x: int) -> int:
    return y * FILTER + x if 0 <= y < FILTER and 0 <= x < FILTER else NO_TAP
