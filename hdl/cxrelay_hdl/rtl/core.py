"""The whole accelerator, behind two AXI4-Stream byte ports."""

from types import SimpleNamespace

from myhdl import ResetSignal, always, always_comb, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.protocol import Counters, Layer, Opcode, size_of
from cxrelay_hdl.rtl.command_decoder import command_decoder, host_wires, write_port
from cxrelay_hdl.rtl.datapath.address_generator import fetch_wires
from cxrelay_hdl.rtl.datapath.array import array
from cxrelay_hdl.rtl.feature_memory import feature_memory
from cxrelay_hdl.rtl.performance_counters import performance_counters
from cxrelay_hdl.rtl.primitives.ram import write_port_wires
from cxrelay_hdl.rtl.primitives.wiring import (
    Logic,
    Wire,
    bit,
    concatenated,
    like,
    record_wires,
    unsigned,
)


def core_ports() -> dict[str, Wire]:
    """Fresh wires for `core`, by port name."""
    streams = {
        f"{side}_axis_t{name}": unsigned(8) if name == "data" else bit()
        for side in "sm"
        for name in ("data", "valid", "ready")
    }
    return {"clk": bit(), "reset": ResetSignal(False, active=True, isasync=False), **streams}


@block
def core(
    clk: Wire,
    reset: Wire,
    s_axis_tdata: Wire,
    s_axis_tvalid: Wire,
    s_axis_tready: Wire,
    m_axis_tdata: Wire,
    m_axis_tvalid: Wire,
    m_axis_tready: Wire,
    size: Geometry,
) -> Logic:
    """The accelerator's top level. A byte moves at a clock edge where `tvalid` and `tready` are
    both high. Either side may stall at any time. Every output comes straight from a register.

    | port     | dir | meaning                                                |
    |----------|-----|--------------------------------------------------------|
    | reset    | in  | abandons any command; the memories keep their contents |
    | s_axis_* | in  | commands; see `protocol`                               |
    | m_axis_* | out | their answers                                          |
    """
    request = SimpleNamespace(data=s_axis_tdata, valid=s_axis_tvalid, ready=s_axis_tready)
    reply = SimpleNamespace(data=m_axis_tdata, valid=m_axis_tvalid, ready=m_axis_tready)
    host, layer, fetch = host_wires(size), record_wires(Layer), fetch_wires(size)
    start, running, done, report = bit(), bit(), bit(), unsigned(8 * size_of(Counters))
    fetched = like(host.word)
    control = command_decoder(
        clk, reset, request, reply, host, fetched, layer, start, running, done, report
    )

    weight_ports = [write_port_wires(size.weight_rows, host.word) for _ in range(size.lanes)]
    scale_ports = [write_port_wires(size.scale_rows, host.scale) for _ in range(size.requantisers)]
    upload, output, store = (write_port_wires(size.feature_words, host.word) for _ in range(3))
    loaders = [
        write_port(clk, host, data, port, int(opcode), unit)
        for opcode, data, ports in [
            (Opcode.WRITE_WEIGHTS, host.word, weight_ports),
            (Opcode.WRITE_SCALES, host.scale, scale_ports),
            (Opcode.WRITE_FEATURES, host.word, [upload]),
        ]
        for unit, port in enumerate(ports)
    ]

    read_byte, word_bits = like(fetch.address), index_bits(size.channels)

    @always(clk.posedge)
    def share_features() -> None:
        store.write.next = output.write or upload.write
        store.row.next = upload.row if upload.write else output.row
        store.data.next = upload.data if upload.write else output.data

    @always_comb
    def share_reads() -> None:
        read_byte.next = fetch.address if running else host.address << word_bits

    busy = [bit() for _ in range(size.lanes)]
    features = feature_memory(clk, store.write, store.row, store.data, read_byte, fetched)
    datapath = array(
        clk,
        reset,
        start,
        layer,
        weight_ports,
        scale_ports,
        fetch,
        fetched,
        output,
        done,
        busy,
        size,
    )
    statistics = performance_counters(clk, upload.write, done, concatenated(busy), report)
    return instances()
