"""A linear-feedback shift register (LFSR), for test data, the test's signature and CRCs."""

from myhdl import always, block, modbv

from cxrelay_hdl.rtl.primitives.wiring import Logic, Wire

TAPS = 0xEDB88320
"""CRC-32's polynomial. It is primitive, so the register repeats only after 2**32 - 1 shifts."""

ALL_ONES = 0xFFFFFFFF


@block
def lfsr(clk: Wire, restart: Wire, step: Wire, byte: Wire | int, state: Wire) -> Logic:
    """With zeros as input, the low byte of `state` is pseudo-random. With a message as input,
    `state` is the inverse of the message's CRC-32.

    | port    | dir | meaning                                       |
    |---------|-----|-----------------------------------------------|
    | restart | in  | go back to all ones; has priority over `step` |
    | step    | in  | shift eight times                             |
    | byte    | in  | mixed in on the way; a wire or constant       |
    | state   | out | a register of 32 bits                         |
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
