"""A serial line: 8 data bits, no parity, one stop bit."""

from types import SimpleNamespace

from myhdl import always_seq, block, concat, instances

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, bit, delay, unsigned

SYMBOL_BITS = 10


def byte_wires() -> Interface:
    """A byte in `data`, for as long as the pulse `valid` lasts."""
    return SimpleNamespace(valid=bit(), data=unsigned(8))


@block
def receiver(clk: Wire, reset: Wire, rx: Wire, byte: Interface, bit_cycles: int) -> Logic:
    """Samples each bit in its middle. A glitch, or a byte with no stop bit, gives nothing.

    | port | dir | meaning                                                |
    |------|-----|--------------------------------------------------------|
    | rx   | in  | the line; it may change at any time                    |
    | byte | out | see `byte_wires`; `data` is there a bit before `valid` |
    """
    level, wait, bits_left = bit(), unsigned(index_bits(bit_cycles)), unsigned(4)
    half_bit, whole_bit = bit_cycles // 2 - 1, bit_cycles - 1
    synchroniser = delay(clk, None, rx, level, 2)

    @always_seq(clk.posedge, reset)
    def sample() -> None:
        byte.valid.next = False
        if bits_left == 0:
            wait.next = half_bit
            if not level:
                bits_left.next = SYMBOL_BITS
        elif wait != 0:
            wait.next = wait - 1
        else:
            wait.next = whole_bit
            bits_left.next = bits_left - 1
            if bits_left == SYMBOL_BITS and level:
                bits_left.next = 0
            elif bits_left == 1:
                byte.valid.next = level
            else:
                byte.data.next = concat(level, byte.data[8:1])

    return instances()


@block
def transmitter(
    clk: Wire, reset: Wire, byte: Interface, idle: Wire, tx: Wire, bit_cycles: int
) -> Logic:
    """
    | port | dir | meaning                                       |
    |------|-----|-----------------------------------------------|
    | byte | in  | see `byte_wires`                              |
    | idle | out | pulse: a byte may be given in the next cycle  |
    | tx   | out | the line; a register, which must reset to one |
    """
    unsent, wait, bits_left = unsigned(8), unsigned(index_bits(bit_cycles)), unsigned(4)
    whole_bit = bit_cycles - 1

    @always_seq(clk.posedge, reset)
    def shift() -> None:
        idle.next = wait == 0 and bits_left == 0 and not (idle or byte.valid)
        if wait != 0:
            wait.next = wait - 1
        elif bits_left != 0:
            tx.next = unsent[0]
            unsent.next = concat(True, unsent[8:1])
            bits_left.next = bits_left - 1
            wait.next = whole_bit
        elif byte.valid:
            tx.next = False
            unsent.next = byte.data
            bits_left.next = SYMBOL_BITS - 1
            wait.next = whole_bit

    return instances()
