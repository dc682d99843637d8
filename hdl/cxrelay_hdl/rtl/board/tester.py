"""Runs the self-test: weights and features from an LFSR, and a signature of what comes out."""

from myhdl import always, always_seq, block, instances

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.board.lfsr import lfsr
from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, like, unsigned

PREPARE_CYCLES = 3  # from a new `at` to `is_noise`


@block
def tester(
    clk: Wire,
    reset: Wire,
    command: Bundle,
    core_ready: Wire,
    answer: Bundle,
    signature: Wire,
    tested: Wire,
    script: tuple[int, ...],
) -> Logic:
    """It starts as `reset` falls.

    | port       | dir | meaning                                                  |
    |------------|-----|----------------------------------------------------------|
    | command    | out | see `uart.byte_wires`; only once `core_ready` was high   |
    | core_ready | in  | the core waits for a byte                                |
    | answer     | in  | the core's stream, which is always ready until `tested`  |
    | signature  | out | the LFSR, fed the answer to the last command             |
    | tested     | out | the signature is final                                   |
    | script     |     | see `self_test.SelfTest`                                 |
    """
    rom, length, entry_bits = (*script, 0), len(script), max(script).bit_length()
    at, fetched, entry = unsigned(index_bits(len(rom))), unsigned(entry_bits), unsigned(entry_bits)
    repeats, wait = unsigned(entry_bits - 8), unsigned(2)
    noise, given = unsigned(32), like(answer.data)
    is_noise, is_last, asked, draw, sign = (bit() for _ in range(5))
    registers = [lfsr(clk, reset, draw, 0, noise), lfsr(clk, reset, sign, given, signature)]

    @always(clk.posedge)
    def look_up() -> None:
        fetched.next = rom[int(at)]

    @always(clk.posedge)
    def prepare() -> None:
        entry.next = fetched  # the script is in a block RAM, which leaves no time for logic
        is_noise.next = entry[entry_bits:8] != 0
        is_last.next = entry[entry_bits:8] == repeats
        command.data.next = noise[8:] if is_noise else entry[8:]
        given.next = answer.data

    @always_seq(clk.posedge, reset)
    def feed() -> None:
        command.valid.next = False
        draw.next = False
        asked.next = at == length
        sign.next = answer.valid and asked and not tested
        wait.next = wait + 1
        if wait == PREPARE_CYCLES and core_ready:
            if asked:
                tested.next = True
            else:
                command.valid.next = True
                draw.next = is_noise
                if is_last:
                    repeats.next = 0
                    at.next = at + 1
                else:
                    repeats.next = repeats + 1

    return instances()
