"""The LFSR, and the self-test under MyHDL's own simulator."""

import zlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
from myhdl import always, block

from cxrelay_hdl.link.self_test import lfsr_bytes
from cxrelay_hdl.rtl.board.lfsr import lfsr
from cxrelay_hdl.rtl.board.top import board, board_ports
from cxrelay_hdl.rtl.datapath import pe
from cxrelay_hdl.rtl.primitives.wiring import bit, like, unsigned
from tests.hdl.testbench import SMALL, idle, simulate


def lfsr_states(message):
    clk, restart, step, byte, state, seen = bit(), bit(), bit(), unsigned(8), unsigned(32), []

    def script():
        restart.next = True
        yield
        restart.next, step.next = False, True
        for byte.next in message:
            seen.append(int(state))
            yield

    simulate(lfsr(clk, restart, step, byte, state), clk, script())
    return seen


def test_the_lfsr_makes_weights_from_zeros_and_a_checksum_from_a_message():
    noise = bytes(state % 256 for state in lfsr_states(bytes(2000)))
    assert noise == lfsr_bytes(2000).tobytes()
    assert len(set(noise)) > 250
    assert lfsr_states(b"123456789\0")[-1] ^ 0xFFFFFFFF == zlib.crc32(b"123456789")


@block
def dsp_with_a_stuck_bit(clk, a, b, product):
    early = like(product)

    @always(clk.posedge)
    def multiply():
        early.next, product.next = int(a * b) | 1 << 5, early

    return multiply


@pytest.mark.parametrize("faulty", [None, 0, 11])
def test_the_board_passes_at_power_on_unless_one_multiplier_has_a_stuck_bit(faulty, monkeypatch):
    multipliers = iter([dsp_with_a_stuck_bit if n == faulty else pe.dsp for n in range(16)])
    monkeypatch.setattr(pe, "dsp", block(lambda *wires: next(multipliers)(*wires)))
    pins, verdict = SimpleNamespace(**board_ports()), []

    def script():
        yield from idle(5)
        while pins.busy:
            yield
        verdict.append(bool(pins.passed))

    size = replace(SMALL, feature_bytes=4096, weight_rows=16)
    simulate(board(**vars(pins), size=size, bit_cycles=4), pins.clk, script())
    assert verdict == [faulty is None]
