"""The whole core, under simulators that have nothing in common with cosim's."""

from types import SimpleNamespace

import numpy as np
from cocotb_tools.runner import get_runner

from cxrelay_hdl.compiler.program import compile_stem
from cxrelay_hdl.flow.verilog import to_verilog
from cxrelay_hdl.link.driver import Driver
from cxrelay_hdl.rtl.core import core, core_ports
from tests.hdl.stems import ACTIVATIONS, Spec, build_stem, random_image, reference
from tests.hdl.testbench import SMALL, idle, simulate
from tests.processes import program


def check_small_stem(session):
    """`session` runs a simulator only once, so it gets all commands together."""
    rng, shape = np.random.default_rng(0), (7, 9, 1)
    specs = [Spec(9, (5, 5), (2, 2)), Spec(8, activation=ACTIVATIONS.NONE, zero_point=3, gain=3)]
    stem, image, requests = build_stem(rng, shape, specs), random_image(rng, shape), []

    def transport(request, reply_size):
        requests.append(request)
        return session(b"".join(requests), reply_size) if reply_size else b""

    features = Driver(compile_stem(stem, SMALL), transport)(image)
    np.testing.assert_array_equal(features, reference(stem, image))


def in_myhdl(request, reply_size, reset_in_first_layer):
    rng, ports, reply = np.random.default_rng(1), core_ports(), bytearray()
    pins = SimpleNamespace(**ports)

    def exchange():
        sent, offering = 0, False
        for _ in range(20_000):
            offering = sent < len(request) and (offering or rng.random() < 0.8)
            pins.s_axis_tvalid.next = offering
            pins.s_axis_tdata.next = request[sent] if offering else 0xFF
            if offering and pins.s_axis_tready:
                sent, offering = sent + 1, False
            pins.m_axis_tready.next = taking = rng.random() < 0.5
            if taking and pins.m_axis_tvalid:
                reply.append(int(pins.m_axis_tdata))
            yield
            if len(reply) == reply_size:
                return

    def script():
        if reset_in_first_layer:
            refusals = 0
            for _ in exchange():
                refusals = 0 if pins.s_axis_tready else refusals + 1
                if refusals == 150:
                    break
                yield
            assert not reply
            pins.reset.next, pins.s_axis_tvalid.next = True, False
            yield from idle(1)
            pins.reset.next = False
        yield from exchange()

    simulate(core(**ports, size=SMALL), pins.clk, script())
    return bytes(reply)


def test_myhdl_equals_litert_with_stalls_on_both_streams():
    check_small_stem(lambda *exchange: in_myhdl(*exchange, reset_in_first_layer=False))


def test_one_cycle_of_reset_in_mid_layer_leaves_nothing_behind():
    check_small_stem(lambda *exchange: in_myhdl(*exchange, reset_in_first_layer=True))


def test_cocotb_on_icarus_equals_litert_from_unknown_state_with_stalls_on_both_streams(tmp_path):
    def in_icarus(request, reply_size):
        (tmp_path / "core.v").write_text(to_verilog(SMALL))
        (tmp_path / "request").write_bytes(request)
        icarus, design = get_runner("icarus"), {"hdl_toplevel": "cxrelay_core"}
        icarus.build(sources=[tmp_path / "core.v"], build_dir=tmp_path, **design)
        icarus.test("tests.hdl.rtl.axi_testbench", plusargs=[f"+reply_size={reply_size}"], **design)
        return (tmp_path / "reply").read_bytes()

    program("iverilog")
    check_small_stem(in_icarus)
