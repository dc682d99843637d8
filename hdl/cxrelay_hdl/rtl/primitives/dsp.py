"""A multiplier that fits one 18x18 DSP block."""

from myhdl import always, block

from cxrelay_hdl.rtl.primitives.wiring import Logic, Wire, like


@block
def dsp(clk: Wire, a: Wire, b: Wire, product: Wire) -> Logic:
    """
    | port    | dir | meaning                    |
    |---------|-----|----------------------------|
    | a, b    | in  | signed, of at most 18 bits |
    | product | out | +2                         |
    """
    early = like(product)

    @always(clk.posedge)
    def multiply() -> None:
        early.next = a * b
        # DSP blocks stand in rows of their own. This cycle is for the way back to the logic.
        product.next = early

    return multiply
