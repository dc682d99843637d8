import numpy as np
import pytest
from myhdl import Signal

from cxrelay_hdl.flow.bitstream import BIT_CYCLES, CLOCK_MHZ
from cxrelay_hdl.link.frames import BAUD
from cxrelay_hdl.rtl.board.uart import byte_wires, receiver, transmitter
from cxrelay_hdl.rtl.primitives.wiring import bit
from tests.hdl.testbench import clock_and_reset, put, simulate

MESSAGE = bytes([0, 255, 0x55, 0xAA, 0xC0, 1, 128])


def symbols(message):
    return [level for byte in message for level in (0, *(byte >> n & 1 for n in range(8)), 1)]


def received(levels):
    (clk, reset), rx, byte, heard = clock_and_reset(), Signal(True), byte_wires(), bytearray()

    def script():
        for level in [1] * 400 + levels + [1] * 400:
            rx.next = bool(level)
            yield
            heard.extend([int(byte.data)] if byte.valid else [])

    simulate(receiver(clk, reset, rx, byte, BIT_CYCLES), clk, script())
    return heard


@pytest.mark.parametrize("speed", [0.97, 1, 1.03])
def test_it_hears_a_host_whose_clock_is_off(speed):
    bits, cycles = symbols(MESSAGE), CLOCK_MHZ * 1e6 / BAUD / speed
    assert received([bits[int(n / cycles)] for n in range(int(len(bits) * cycles))]) == MESSAGE


def test_a_glitch_or_a_missing_stop_bit_is_no_byte():
    glitch, broken = [0] * 5 + [1] * 40, [0] * (10 * BIT_CYCLES - 5) + [1] * 40
    assert received([*glitch, *broken, *np.repeat(symbols(b"ok"), BIT_CYCLES)]) == b"ok"


def test_each_bit_that_it_sends_lasts_its_time():
    (clk, reset), byte, idle, tx = clock_and_reset(), byte_wires(), bit(), Signal(True)
    waiting, line = list(MESSAGE), bytearray()

    def script():
        for _ in range(12 * BIT_CYCLES * len(MESSAGE)):
            put(byte, valid=0)
            if idle and waiting:
                put(byte, valid=1, data=waiting.pop(0))
            yield
            line.append(int(tx))

    simulate(transmitter(clk, reset, byte, idle, tx, BIT_CYCLES), clk, script())
    for each in MESSAGE:
        symbol = bytes(np.repeat(symbols([each]), BIT_CYCLES).tolist())
        line = line.lstrip(b"\1")
        assert line.startswith(symbol)
        line = line[len(symbol) :]
    assert 0 not in line
