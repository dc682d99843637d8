"""A data-aware processing element: if an operand is zero, none of its registers change."""

from types import SimpleNamespace

from myhdl import always, always_comb, block, instances

from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, signed

PE_LATENCY = 1
REGISTERS = ("pixel", "weight", "partial")


def pe_wires() -> Interface:
    """Every wire inside one PE.

    | wire           | meaning                                    |
    |----------------|--------------------------------------------|
    | pixel, weight  | registers: the last pair that was taken    |
    | partial        | a register: the sum of the pairs before it |
    | product, total | that pair's, and the sum with it; +1       |
    """
    held = {"pixel": signed(9), "weight": signed(8), "partial": signed(26)}
    return SimpleNamespace(**held, product=signed(17), total=signed(26))


@block
def pe(
    clk: Wire, pixel: Wire, weight: Wire, first: Wire, own: Interface, data_aware: bool = True
) -> Logic:
    """
    | port          | dir | meaning                                             |
    |---------------|-----|-----------------------------------------------------|
    | pixel, weight | in  | a pair in every cycle                               |
    | first         | in  | this pair begins a sum                              |
    | own           | out | see `pe_wires`                                      |
    | data_aware    |     | without it, the plain PE, which multiplies each one |
    """

    @always(clk.posedge)
    def take() -> None:
        if first or (pixel != 0 and weight != 0) or not data_aware:
            own.pixel.next = pixel
            own.weight.next = weight
            own.partial.next = 0 if first else own.total

    @always_comb
    def multiply() -> None:
        own.product.next = own.pixel * own.weight

    @always_comb
    def add() -> None:
        own.total.next = own.partial + own.product

    return instances()
