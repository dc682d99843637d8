"""The processing element: one multiplier and the sums that it builds."""

from types import SimpleNamespace

from myhdl import always, always_comb, block, instances

from cxrelay_hdl.geometry import MAX_GROUPS, index_bits
from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, signed, unsigned

RESULT_SLOTS = 16
"""Finished sums that can wait for the other lanes: the depth of one distributed RAM."""


def control_wires() -> Bundle:
    """What a lane tells all its elements. The first five wires apply to the current product.

    | wire       | meaning                          |
    |------------|----------------------------------|
    | add        | add the product to a running sum |
    | group      | which one                        |
    | first      | that sum starts from zero        |
    | finish     | the new sum is a result; keep it |
    | write_slot | where                            |
    | give       | add a result to the chain        |
    | read_slot  | which one                        |
    """
    return SimpleNamespace(
        add=bit(),
        group=unsigned(index_bits(MAX_GROUPS)),
        first=bit(),
        finish=bit(),
        write_slot=unsigned(index_bits(RESULT_SLOTS)),
        give=bit(),
        read_slot=unsigned(index_bits(RESULT_SLOTS)),
    )


@block
def pe(
    clk: Wire,
    activation: Wire,
    weight: Wire,
    control: Bundle,
    chain_in: Wire | int,
    chain_out: Wire,
    sum_bits: int,
) -> Logic:
    """Serves one output channel of every group. The chain joins it to its peers in other lanes.

    | port               | dir | meaning                                            |
    |--------------------|-----|----------------------------------------------------|
    | activation, weight | in  | their product is the current one, +1               |
    | control            | in  | see `control_wires`                                |
    | chain_in           | in  | the total of the lanes before this one             |
    | chain_out          | out | the same +1, with a result added if `control.give` |
    """
    running = [signed(sum_bits) for _ in range(MAX_GROUPS)]
    results = [signed(sum_bits) for _ in range(RESULT_SLOTS)]
    product = signed(16)
    so_far, total, given = signed(sum_bits), signed(sum_bits), signed(sum_bits)

    @always(clk.posedge)
    def multiply() -> None:
        product.next = activation * weight

    @always_comb
    def recall() -> None:
        so_far.next = 0 if control.first else running[control.group]
        given.next = results[control.read_slot] if control.give else 0

    @always_comb
    def add() -> None:
        total.next = so_far + product

    @always(clk.posedge)
    def store() -> None:
        if control.add:
            running[control.group].next = total
        if control.finish:
            results[control.write_slot].next = total
        chain_out.next = chain_in + given

    return instances()
