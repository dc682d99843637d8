"""A cocotb test: commands in and answers out through cocotbext-axi, both stalling at random."""

import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource


async def answers_hold_until_taken(dut):
    offered = None
    while True:
        await RisingEdge(dut.clk)
        if offered is not None:
            assert dut.m_axis_tvalid.value
            assert dut.m_axis_tdata.value == offered
        stalled = dut.m_axis_tvalid.value and not dut.m_axis_tready.value
        offered = dut.m_axis_tdata.value if stalled else None


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def exchange(dut):
    rng, reply = random.Random(0), bytearray()
    dut.reset.value = 1
    Clock(dut.clk, 10, "ns").start(start_high=False)
    await ClockCycles(dut.clk, 2)
    source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk)
    sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.clk)
    for stream in (source, sink):
        stream.log.setLevel("WARNING")
        stream.set_pause_generator(iter(lambda: rng.random() < 0.4, None))
    dut.reset.value = 0
    cocotb.start_soon(answers_hold_until_taken(dut))

    await source.send(Path("request").read_bytes())
    while len(reply) < int(cocotb.plusargs["reply_size"]):
        reply += bytes(await sink.read())
    Path("reply").write_bytes(reply)
