"""Turns a group's sums into bytes, with fewer requantisers than the group has channels."""

from itertools import pairwise

from myhdl import always, block

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.protocol import Scale
from cxrelay_hdl.rtl.datapath.requantiser import REQUANTISE_LATENCY, requantiser
from cxrelay_hdl.rtl.primitives.counters import stride_counter
from cxrelay_hdl.rtl.primitives.ram import RAM_LATENCY, ram
from cxrelay_hdl.rtl.primitives.wiring import (
    Interface,
    Logic,
    Wire,
    concatenated,
    delay,
    like,
    record_wires,
    register,
    signed,
    split,
)


@block
def requantiser_bank(
    clk: Wire,
    reset: Wire,
    layer: Interface,
    loads: list[Interface],
    sums_valid: Wire,
    sums: list[Wire],
    scale_row: Wire,
    word_valid: Wire,
    word: Wire,
    size: Geometry,
) -> Logic:
    """A group takes `size.beats` cycles. In cycle `beat`, requantiser `n` handles the channel `beat
    * requantisers + n`.

    | port       | dir | meaning                                                       |
    |------------|-----|---------------------------------------------------------------|
    | layer      | in  | a `protocol.Layer`                                            |
    | loads      | in  | `write`, `row` and `data`: each requantiser's port for scales |
    | sums_valid | in  | pulse, at most once in `beats` cycles                         |
    | sums       | in  | one for each channel of a group                               |
    | scale_row  | in  | the scales of the first beat; later beats' follow             |
    | word_valid | out | pulse                                                         |
    | word       | out | the group's bytes                                             |
    """
    units = size.requantisers
    row = like(scale_row)
    outputs = [signed(8) for _ in range(units * size.beats)]
    latency = 1 + RAM_LATENCY + REQUANTISE_LATENCY + size.beats
    return (
        stride_counter(clk, True, sums_valid, scale_row, 1, row),
        [
            bank_slice(clk, layer, load, sums_valid, sums[index::units], row, outputs[index::units])
            for index, load in enumerate(loads)
        ],
        register(clk, None, concatenated(outputs[: size.channels]), word),
        delay(clk, reset, sums_valid, word_valid, latency),
    )


@block
def bank_slice(
    clk: Wire,
    layer: Interface,
    load: Interface,
    sums_valid: Wire,
    sums: list[Wire],
    row: Wire,
    outputs: list[Wire],
) -> Logic:
    """One requantiser, between a shift register that feeds it and one that gathers its bytes."""
    waiting = [like(total) for total in sums]
    behind = [*waiting[1:], sums[-1]]
    total, record, scale = like(sums[0]), like(load.data), record_wires(Scale)
    return (
        [stage(clk, sums_valid, *wires) for wires in zip(sums, behind, waiting, strict=True)],
        delay(clk, None, waiting[0], total, RAM_LATENCY),
        ram(clk, load.write, load.row, load.data, row, record),
        split(record, 0, list(vars(scale).values())),
        requantiser(clk, layer, total, scale, outputs[-1]),
        [register(clk, None, later, earlier) for earlier, later in pairwise(outputs)],
    )


@block
def stage(clk: Wire, load: Wire, loaded: Wire, shifted: Wire, q: Wire) -> Logic:
    @always(clk.posedge)
    def shift() -> None:
        q.next = loaded if load else shifted

    return shift
