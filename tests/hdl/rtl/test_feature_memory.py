import numpy as np

from cxrelay_hdl.rtl.feature_memory import READ_LATENCY, feature_memory
from cxrelay_hdl.rtl.primitives.wiring import bit, unsigned
from tests.hdl.testbench import as_number, idle, simulate


def test_reads_a_word_from_any_byte_and_around_the_end():
    contents = np.random.default_rng(0).integers(0, 256, 128)
    clk, write, write_word, read_byte = bit(), bit(), unsigned(4), unsigned(7)
    write_data, read_data, seen = unsigned(64), unsigned(64), []

    def script():
        for address, word in enumerate(contents.reshape(-1, 8)):
            write.next, write_word.next, write_data.next = True, address, as_number(word)
            yield
        write.next, write_data.next = False, 0
        yield from idle(2)
        for address in range(128 + READ_LATENCY):
            read_byte.next = address % 128
            seen.append(int(read_data))
            yield

    design = feature_memory(clk, write, write_word, write_data, read_byte, read_data)
    simulate(design, clk, script())
    assert seen[READ_LATENCY:] == [
        as_number(np.roll(np.roll(contents, -address)[:8], address)) for address in range(128)
    ]
