"""One linear-feedback shift register for three jobs: weights, signatures and checksums."""

from myhdl import always, block, modbv

from cxrelay_hdl.rtl.wiring import Logic, Wire

TAPS = 0xEDB88320
"""CRC-32's polynomial. It is primitive, so the register repeats only after 2**32 - 1 shifts."""

ALL_ONES = 0xFFFFFFFF


@block
def lfsr(clk: Wire, restart: Wire, step: Wire, byte: Wire | int, state: Wire) -> Logic:
    """Fed zeros, its low byte is pseudo-random. Fed a message, it is the inverse of its CRC-32.

    | port    | dir | meaning                                 |
    |---------|-----|-----------------------------------------|
    | restart | in  | go back to all ones; outranks step      |
    | step    | in  | shift eight times                       |
    | byte    | in  | mixed in on the way; a wire or constant |
    | state   | out | a register of 32 bits                   |
    """

    @always(clk.posedge)
    def shift() -> None:
        bits = modbv(0)[32:]
        if restart:
            state.next = ALL_ONES
        elif step:
            bits[:] = state ^ byte
            for shifted in range(8):
                bits[:] = bits[32:1] ^ TAPS if bits[0] else bits[32:1]
            state.next = bits

    return shift
