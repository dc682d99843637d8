"""Carries out the commands that arrive on the byte stream; `protocol` has their layout."""

from types import SimpleNamespace

from myhdl import Signal, always, always_comb, always_seq, block, concat, enum, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.protocol import Header, Layer, Opcode, Scale, size_of
from cxrelay_hdl.rtl.feature_memory import READ_LATENCY
from cxrelay_hdl.rtl.primitives.wiring import (
    Interface,
    Logic,
    Wire,
    bit,
    bit_slice,
    delay,
    like,
    record_wires,
    split,
    unsigned,
)

# The converter takes plain integers only.
WRITE_SCALES = int(Opcode.WRITE_SCALES)
RUN_LAYER = int(Opcode.RUN_LAYER)
READ_FEATURES = int(Opcode.READ_FEATURES)

SETTLE_CYCLES = 3
"""For values that blocks derive from a new layer to be in their registers before `start`."""

State = enum("CHOOSE", "RECEIVE", "SHIFT", "ACT", "ANSWER", "SEND", "ADVANCE")


def host_wires(size: Geometry) -> Interface:
    """The host's access to the memories.

    | wire         | meaning                                               |
    |--------------|-------------------------------------------------------|
    | opcode, unit | of the current command                                |
    | address      | the row or word to write, or the feature word to read |
    | write        | pulse: store a record                                 |
    | word, scale  | the record, seen as a word and as a `protocol.Scale`  |
    """
    header = record_wires(Header)
    return SimpleNamespace(
        opcode=header.opcode,
        unit=header.unit,
        address=header.address,
        write=bit(),
        word=unsigned(8 * size.channels),
        scale=unsigned(8 * size_of(Scale)),
    )


@block
def command_decoder(
    clk: Wire,
    reset: Wire,
    request: Interface,
    reply: Interface,
    host: Interface,
    features: Wire,
    layer: Interface,
    start: Wire,
    running: Wire,
    done: Wire,
    report: Wire,
) -> Logic:
    """Runs one command at a time. It accepts no byte until the last answer has been taken.

    | port     | dir | meaning                                                |
    |----------|-----|--------------------------------------------------------|
    | request  | in  | a byte stream: `data`, `valid`, and `ready` going back |
    | reply    | out | the same                                               |
    | host     | out | see `host_wires`                                       |
    | features | in  | the word at `host.address`, +READ_LATENCY              |
    | layer    | out | the `protocol.Layer` last received                     |
    | start    | out | pulse: run it                                          |
    | running  | out | the array has the feature memory, not the host         |
    | done     | in  | pulse: the layer is finished                           |
    | report   | in  | its `protocol.Counters`, from +1                       |
    """
    header_bytes, scale_bytes, layer_bytes = size_of(Header), size_of(Scale), size_of(Layer)
    word_bytes = len(host.word) // 8
    longest = max(layer_bytes, word_bytes)

    # Bytes enter at the top, so a record of any length ends at the top.
    top, layer_low = 8 * longest, 8 * (longest - layer_bytes)
    received, header, layer_bits = unsigned(top), record_wires(Header), unsigned(8 * layer_bytes)
    views = [
        split(received, top - 8 * header_bytes, list(vars(header).values())),
        bit_slice(received, top - len(host.word), host.word),
        bit_slice(received, top - len(host.scale), host.scale),
        split(layer_bits, 0, list(vars(layer).values())),
    ]

    state, in_command, records_left = Signal(State.CHOOSE), bit(), like(header.records)
    bytes_left = unsigned(index_bits(longest + 1))
    byte_valid, byte = bit(), like(request.data)
    answer, unsent, sent = like(host.word), like(host.word), unsigned(index_bits(word_bytes) + 1)
    launch, layer_done, read, word_read, more = bit(), bit(), bit(), bit(), bit()
    timers = [
        delay(clk, reset, launch, start, SETTLE_CYCLES),
        delay(clk, reset, done, layer_done, 1),
        delay(clk, reset, read, word_read, READ_LATENCY),
    ]

    @always_comb
    def derive() -> None:
        more.next = records_left != 0
        unsent.next = answer >> (8 * sent)

    @always_seq(clk.posedge, reset)
    def control() -> None:
        host.write.next = False
        launch.next = False
        read.next = False

        if state == State.CHOOSE:
            in_command.next = more
            if more and host.opcode == READ_FEATURES:
                read.next = True
                state.next = State.ANSWER
            else:
                if not more:
                    bytes_left.next = header_bytes
                elif host.opcode == RUN_LAYER:
                    bytes_left.next = layer_bytes
                elif host.opcode == WRITE_SCALES:
                    bytes_left.next = scale_bytes
                else:
                    bytes_left.next = word_bytes
                request.ready.next = True
                state.next = State.RECEIVE

        elif state == State.RECEIVE:
            if request.valid:
                bytes_left.next = bytes_left - 1
                if bytes_left == 1:
                    request.ready.next = False
                    state.next = State.SHIFT

        elif state == State.SHIFT:  # the last byte is on its way into `received`
            state.next = State.ACT

        elif state == State.ACT:
            if not in_command:
                host.opcode.next = header.opcode
                host.unit.next = header.unit
                host.address.next = header.address
                records_left.next = header.records
                state.next = State.CHOOSE
            elif host.opcode == RUN_LAYER:
                launch.next = True
                running.next = True
                state.next = State.ANSWER
            else:
                host.write.next = True
                state.next = State.ADVANCE

        elif state == State.ANSWER:
            sent.next = 0
            if layer_done or word_read:
                running.next = False
                state.next = State.SEND

        elif state == State.SEND:
            if reply.ready or not reply.valid:
                reply.data.next = unsent[8:]
                reply.valid.next = sent != word_bytes
                sent.next = sent + 1
                if sent == word_bytes:
                    state.next = State.ADVANCE

        else:
            host.address.next = host.address + 1
            records_left.next = records_left - 1
            state.next = State.CHOOSE

    @always(clk.posedge)
    def move() -> None:
        byte_valid.next = request.valid and request.ready
        byte.next = request.data
        if byte_valid:
            received.next = concat(byte, received[top:8])
        if launch:
            layer_bits.next = received[top:layer_low]
        answer.next = report if host.opcode == RUN_LAYER else features

    return instances()


@block
def write_port(
    clk: Wire, host: Interface, data: Wire, port: Interface, opcode: int, unit: int
) -> Logic:
    """Passes on, +1, the host's writes that are meant for one memory.

    | port         | dir | meaning                                       |
    |--------------|-----|-----------------------------------------------|
    | host         | in  | see `host_wires`                              |
    | data         | in  | the view of the record that this memory holds |
    | port         | out | `write`, `row` and `data`                     |
    | opcode, unit |     | the constants that select this memory         |
    """

    @always(clk.posedge)
    def select() -> None:
        port.write.next = host.write and host.opcode == opcode and host.unit == unit
        if host.write:
            port.row.next = host.address
            port.data.next = data

    return select
