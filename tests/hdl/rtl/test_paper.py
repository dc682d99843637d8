"""The data-aware PE and the three schedules, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from cxrelay_hdl.report.toggles import toggles
from cxrelay_hdl.rtl.paper.pe import PE_LATENCY, pe_wires
from cxrelay_hdl.rtl.paper.tile import SCHEDULES, tile
from cxrelay_hdl.rtl.primitives.wiring import bit, unsigned
from tests.hdl.testbench import as_number, clock_and_reset, idle, simulate


def tile_ports():
    clk, reset = clock_and_reset()
    return clk, reset, bit(), unsigned(200), unsigned(72), [pe_wires() for _ in range(9)], bit()


@pytest.mark.parametrize("cycles", [25, 15, 9])
def test_each_schedule_gives_the_convolution_in_its_own_number_of_cycles(cycles):
    rng, ports, checked = np.random.default_rng(cycles), tile_ports(), []
    clk, _, start, pixels, weights, elements, done = ports

    def script():
        for zeros in (0, 0.5, 1, 0):
            image = rng.integers(-128, 128, (5, 5)) * (rng.random((5, 5)) >= zeros)
            kernel = rng.integers(-128, 128, (3, 3))
            pixels.next, weights.next = as_number(image.flat), as_number(kernel.flat)
            for waited in range(cycles + PE_LATENCY):
                assert not done
                start.next = waited == 0
                yield
            assert done
            expected = (sliding_window_view(image, (3, 3)) * kernel).sum(axis=(2, 3))
            for _ in idle(3):
                checked.append([int(each.total) for each in elements] == list(expected.flat))
                yield

    simulate(tile(*ports, cycles), clk, script())
    assert checked == [True] * 12


@pytest.mark.parametrize(("cycles", "reads"), [(25, 25), (15, 30), (9, 54)])
def test_a_shorter_schedule_reads_more_pixels(cycles, reads):
    shown = [SCHEDULES[cycles](row, column) for row in range(3) for column in range(3)]
    assert sum(len(set(at_once)) for at_once in zip(*shown, strict=True)) == reads


def test_the_tile_converts_to_verilog(tmp_path):
    tile(*tile_ports(), 9).convert(path=tmp_path, testbench=False)
    assert (tmp_path / "tile.v").read_text().count("_product = ") == 9


def test_nothing_moves_in_a_data_aware_pe_while_an_operand_is_zero():
    busy = [(100, 7), (-3, 90)]
    with_zeros = [[*busy, *[(0, -77), (201, 0), (0, 42)] * 10]]
    assert toggles(with_zeros, data_aware=True) == toggles([busy], data_aware=True)
    assert toggles(with_zeros, data_aware=False).total() > 200
