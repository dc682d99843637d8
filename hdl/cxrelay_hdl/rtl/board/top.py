"""The whole design for a board, less its clock. `frames` has what travels on the line."""

from dataclasses import asdict
from types import SimpleNamespace

from myhdl import ResetSignal, Signal, always, always_comb, block, instances, intbv

from cxrelay_hdl.frames import VERSION, Receipt
from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.protocol import layout
from cxrelay_hdl.rtl.board.clerk import clerk
from cxrelay_hdl.rtl.board.inbox import inbox, request_wires
from cxrelay_hdl.rtl.board.outbox import outbox, reply_wires
from cxrelay_hdl.rtl.board.tester import tester
from cxrelay_hdl.rtl.board.uart import byte_wires, receiver, transmitter
from cxrelay_hdl.rtl.core import core, core_ports
from cxrelay_hdl.rtl.wiring import Logic, Wire, bit, fields_of, joined
from cxrelay_hdl.self_test import self_test


def board_ports() -> dict[str, Wire]:
    """Fresh wires for `board`, by port name."""
    lines = {"rx": Signal(True), "tx": Signal(True), "busy": bit(), "passed": bit()}
    return {"clk": bit(), "reset": ResetSignal(False, active=True, isasync=False), **lines}


@block
def board(
    clk: Wire,
    reset: Wire,
    rx: Wire,
    tx: Wire,
    busy: Wire,
    passed: Wire,
    size: Geometry,
    bit_cycles: int,
) -> Logic:
    """rx -> inbox -> clerk, or tester -> core -> clerk -> outbox -> tx

    | port       | dir | meaning                                      |
    |------------|-----|----------------------------------------------|
    | reset      | in  | at least two cycles; the self-test follows   |
    | rx, tx     |     | the serial line, from and to the host        |
    | busy       | out | testing, working or replying                 |
    | passed     | out | the self-test gave the right signature       |
    | bit_cycles |     | clock cycles in a bit on the line; 4 or more |
    """
    script, right_signature = self_test(size)
    receipt, constants = fields_of(Receipt), {"version": VERSION, **asdict(size)}
    receipt_bits = joined(
        [
            intbv(constants[name])[bits.width :] if name in constants else vars(receipt)[name]
            for name, bits in layout(Receipt).items()
        ]
    )
    pins = SimpleNamespace(**core_ports() | {"clk": clk})
    ready, restart, tested, idle = pins.s_axis_tready, bit(), bit(), bit()
    answer = SimpleNamespace(data=pins.m_axis_tdata, valid=pins.m_axis_tvalid, ready=bit())
    heard, said, from_host, from_test = (byte_wires() for _ in range(4))
    request, reply = request_wires(), reply_wires()
    parts = [
        receiver(clk, reset, rx, heard, bit_cycles),
        inbox(clk, reset, heard, request),
        clerk(clk, reset, request, reply, receipt, from_host, ready, answer, restart, tested),
        tester(clk, pins.reset, from_test, ready, answer, receipt.signature, tested, script),
        core(**vars(pins), size=size),
        outbox(clk, reset, receipt_bits, reply, idle, said),
        transmitter(clk, reset, said, idle, tx, bit_cycles),
    ]

    @always_comb
    def share_core() -> None:
        pins.s_axis_tvalid.next = from_host.valid or from_test.valid
        pins.s_axis_tdata.next = from_host.data if tested else from_test.data
        pins.m_axis_tready.next = answer.ready or not tested

    @always(clk.posedge)
    def show() -> None:
        pins.reset.next = restart
        busy.next = not request.listening
        passed.next = tested and receipt.signature == right_signature

    return instances()
