"""The whole design for a board, except its clock. `link.frames` defines the serial format."""

from dataclasses import asdict
from types import SimpleNamespace

from myhdl import ResetSignal, Signal, always, always_comb, block, instances, intbv

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.link.frames import VERSION, Receipt
from cxrelay_hdl.link.self_test import self_test
from cxrelay_hdl.protocol import layout
from cxrelay_hdl.rtl.board.bist import bist
from cxrelay_hdl.rtl.board.frame_receiver import frame_receiver, request_wires
from cxrelay_hdl.rtl.board.frame_transmitter import frame_transmitter, reply_wires
from cxrelay_hdl.rtl.board.request_controller import request_controller
from cxrelay_hdl.rtl.board.uart import byte_wires, receiver, transmitter
from cxrelay_hdl.rtl.core import core, core_ports
from cxrelay_hdl.rtl.primitives.wiring import Logic, Wire, bit, concatenated, record_wires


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
    """The core behind a serial line. `frame_receiver` checks each request, `request_controller`
    feeds it to the core, and `frame_transmitter` sends the reply. `bist` drives the core during the
    self-test.

    | port       | dir | meaning                                      |
    |------------|-----|----------------------------------------------|
    | reset      | in  | at least two cycles; the self-test follows   |
    | rx, tx     |     | the serial line, from and to the host        |
    | busy       | out | testing, working or replying                 |
    | passed     | out | the self-test gave the right signature       |
    | bit_cycles |     | clock cycles in a bit on the line; 4 or more |
    """
    script, right_signature = self_test(size)
    receipt, constants = record_wires(Receipt), {"version": VERSION, **asdict(size)}
    receipt_bits = concatenated(
        [
            intbv(constants[name])[bits.width :] if name in constants else vars(receipt)[name]
            for name, bits in layout(Receipt).items()
        ]
    )
    pins = SimpleNamespace(**core_ports() | {"clk": clk})
    ready, restart, bist_done, idle = pins.s_axis_tready, bit(), bit(), bit()
    answer = SimpleNamespace(data=pins.m_axis_tdata, valid=pins.m_axis_tvalid, ready=bit())
    rx_byte, tx_byte, from_host, from_bist = (byte_wires() for _ in range(4))
    request, reply = request_wires(), reply_wires()
    parts = [
        receiver(clk, reset, rx, rx_byte, bit_cycles),
        frame_receiver(clk, reset, rx_byte, request),
        request_controller(
            clk, reset, request, reply, receipt, from_host, ready, answer, restart, bist_done
        ),
        bist(clk, pins.reset, from_bist, ready, answer, receipt.signature, bist_done, script),
        core(**vars(pins), size=size),
        frame_transmitter(clk, reset, receipt_bits, reply, idle, tx_byte),
        transmitter(clk, reset, tx_byte, idle, tx, bit_cycles),
    ]

    @always_comb
    def share_core() -> None:
        pins.s_axis_tvalid.next = from_host.valid or from_bist.valid
        pins.s_axis_tdata.next = from_host.data if bist_done else from_bist.data
        pins.m_axis_tready.next = answer.ready or not bist_done

    @always(clk.posedge)
    def drive_outputs() -> None:
        pins.reset.next = restart
        busy.next = not request.listening
        passed.next = bist_done and receipt.signature == right_signature

    return instances()
