"""The memory for feature maps. It is written a word at a time, and read from any byte address."""

from myhdl import always, always_comb, block, instances

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.primitives.ram import RAM_LATENCY, ram
from cxrelay_hdl.rtl.primitives.wiring import (
    Logic,
    Wire,
    bit,
    bit_slice,
    concatenated,
    like,
    register,
    unsigned,
)

READ_LATENCY = 1 + RAM_LATENCY + 1


@block
def feature_memory(
    clk: Wire, write: Wire, write_word: Wire, write_data: Wire, read_byte: Wire, read_data: Wire
) -> Logic:
    """One byte-wide bank for each byte of a word. Addresses wrap, so the memory is a ring.

    | port                   | dir | meaning                                                  |
    |------------------------|-----|----------------------------------------------------------|
    | write                  | in  | store `write_data` at word address `write_word`          |
    | write_word, write_data | in  |                                                          |
    | read_byte              | in  | a byte address                                           |
    | read_data              | out | a word's worth of bytes from there on, +READ_LATENCY;    |
    |                        |     | byte `a` is at position `a % banks`, so not yet in order |
    """
    bank_data = [unsigned(8) for _ in range(len(read_data) // 8)]
    banks = [
        bank(clk, write, write_word, write_data, read_byte, byte, index)
        for index, byte in enumerate(bank_data)
    ]
    return banks, register(clk, None, concatenated(bank_data), read_data)


@block
def bank(
    clk: Wire,
    write: Wire,
    write_word: Wire,
    write_data: Wire,
    read_byte: Wire,
    bank_data: Wire,
    index: int,
) -> Logic:
    """Holds byte `index` of every word, and reads the first such byte from `read_byte` on."""
    low, high = index_bits(len(write_data) // 8), len(read_byte)
    to_end_of_word = (1 << low) - 1 - index
    store, store_row, read_row = bit(), like(write_word), like(write_word)
    own_byte, store_byte, last_byte = unsigned(8), unsigned(8), like(read_byte)
    pick = bit_slice(write_data, 8 * index, own_byte)
    rows = ram(clk, store, store_row, store_byte, read_row, bank_data)

    @always_comb
    def round_up() -> None:
        last_byte.next = read_byte + to_end_of_word

    @always(clk.posedge)
    def address() -> None:
        store.next = write
        store_row.next = write_word
        store_byte.next = own_byte
        read_row.next = last_byte[high:low]

    return instances()
