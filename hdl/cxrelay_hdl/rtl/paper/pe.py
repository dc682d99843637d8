"""A data-aware processing element: on a zero operand, it holds still."""

from types import SimpleNamespace

from myhdl import always, always_comb, block, instances

from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, signed

PE_LATENCY = 2


def pe_wires() -> Bundle:
    """All that is inside one. Only `product` is not a register.

    | wire          | meaning                        |
    |---------------|--------------------------------|
    | pixel, weight | the multiplier's operands      |
    | live          | they are new, so add `product` |
    | fresh         | they begin a sum               |
    | product       |                                |
    | total         | the sum so far, +PE_LATENCY    |
    """
    operands = {"pixel": signed(9), "weight": signed(8), "live": bit(), "fresh": bit()}
    return SimpleNamespace(**operands, product=signed(17), total=signed(26))


@block
def pe(
    clk: Wire, pixel: Wire, weight: Wire, first: Wire, own: Bundle, data_aware: bool = True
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
        useful = (pixel != 0 and weight != 0) or not data_aware
        own.live.next = useful
        own.fresh.next = first
        if useful:
            own.pixel.next = pixel
            own.weight.next = weight

    @always_comb
    def multiply() -> None:
        own.product.next = own.pixel * own.weight

    @always(clk.posedge)
    def accumulate() -> None:
        if own.live:
            own.total.next = own.product if own.fresh else own.total + own.product
        elif own.fresh:
            own.total.next = 0

    return instances()
