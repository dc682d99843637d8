"""The built-in self-test (BIST). It feeds the core from an LFSR, and hashes the output."""

from myhdl import always, always_seq, block, instances

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.board.lfsr import lfsr
from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, bit, like, unsigned

PREPARE_CYCLES = 3  # from a new `index` to `is_noise`


@block
def bist(
    clk: Wire,
    reset: Wire,
    command: Interface,
    core_ready: Wire,
    answer: Interface,
    signature: Wire,
    bist_done: Wire,
    script: tuple[int, ...],
) -> Logic:
    """The test starts when `reset` falls.

    | port       | dir | meaning                                                    |
    |------------|-----|------------------------------------------------------------|
    | command    | out | see `uart.byte_wires`; only once `core_ready` was high     |
    | core_ready | in  | the core waits for a byte                                  |
    | answer     | in  | the core's stream, which is always ready until `bist_done` |
    | signature  | out | the LFSR, fed the answer to the last command               |
    | bist_done  | out | the signature is final                                     |
    | script     |     | see `self_test.SelfTest`                                   |
    """
    rom, length, entry_bits = (*script, 0), len(script), max(script).bit_length()
    index, fetched, entry = (
        unsigned(index_bits(len(rom))),
        unsigned(entry_bits),
        unsigned(entry_bits),
    )
    repeats, wait = unsigned(entry_bits - 8), unsigned(2)
    noise, answer_byte = unsigned(32), like(answer.data)
    is_noise, is_last, script_done, step_noise, step_signature = (bit() for _ in range(5))
    registers = [
        lfsr(clk, reset, step_noise, 0, noise),
        lfsr(clk, reset, step_signature, answer_byte, signature),
    ]

    @always(clk.posedge)
    def look_up() -> None:
        fetched.next = rom[int(index)]

    @always(clk.posedge)
    def prepare() -> None:
        entry.next = fetched  # the script is in a block RAM, which leaves no time for logic
        is_noise.next = entry[entry_bits:8] != 0
        is_last.next = entry[entry_bits:8] == repeats
        command.data.next = noise[8:] if is_noise else entry[8:]
        answer_byte.next = answer.data

    @always_seq(clk.posedge, reset)
    def feed() -> None:
        command.valid.next = False
        step_noise.next = False
        script_done.next = index == length
        step_signature.next = answer.valid and script_done and not bist_done
        wait.next = wait + 1
        if wait == PREPARE_CYCLES and core_ready:
            if script_done:
                bist_done.next = True
            else:
                command.valid.next = True
                step_noise.next = is_noise
                if is_last:
                    repeats.next = 0
                    index.next = index + 1
                else:
                    repeats.next = repeats + 1

    return instances()
