"""Gives each lane two bytes of a fetch, and marks the bytes that need multiplying."""

from types import SimpleNamespace

from myhdl import always, always_comb, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.feature_memory import READ_LATENCY
from cxrelay_hdl.rtl.primitives.wiring import (
    Interface,
    Logic,
    Wire,
    bit,
    delay,
    like,
    signed,
    unsigned,
)

DISPATCH_LATENCY = READ_LATENCY + 2


def pair_wires(geometry: Geometry) -> list[Interface]:
    """Two activations for each lane. The first three wires are common to all lanes.

    | wire           | meaning                                                               |
    |----------------|-----------------------------------------------------------------------|
    | valid          | there is a pair in this cycle                                         |
    | last           | it is the last of its window                                          |
    | weight_row     | the weights of `a`, a row for each group; those of `b` follow         |
    | a, b           | the activations less their zero point; 0 in padding and when not kept |
    | keep_a, keep_b | multiply this one                                                     |
    """
    valid, last, weight_row = bit(), bit(), unsigned(index_bits(geometry.weight_rows))
    return [
        SimpleNamespace(
            valid=valid,
            last=last,
            weight_row=weight_row,
            a=signed(9),
            b=signed(9),
            keep_a=bit(),
            keep_b=bit(),
        )
        for _ in range(geometry.lanes)
    ]


@block
def dispatcher(
    clk: Wire, reset: Wire, layer: Interface, fetch: Interface, word: Wire, pairs: list[Interface]
) -> Logic:
    """
    | port  | dir | meaning                                          |
    |-------|-----|--------------------------------------------------|
    | layer | in  | a `protocol.Layer`                               |
    | fetch | in  | see `address_generator.fetch_wires`              |
    | word  | in  | the feature memory's answer to it, +READ_LATENCY |
    | pairs | out | see `pair_wires`; +DISPATCH_LATENCY              |
    """
    next_fetch = SimpleNamespace(
        address=unsigned(index_bits(len(word) // 8)),
        **{
            name: like(vars(fetch)[name])
            for name in ("map_start", "map_end", "window_end", "rotation")
        },
    )
    fetch_delays = [
        delay(clk, None, vars(fetch)[name], wire, READ_LATENCY - 1)
        for name, wire in vars(next_fetch).items()
    ]
    selectors = [
        byte_selector(clk, layer, next_fetch, word, value, keep, 2 * lane + half)
        for lane, pair in enumerate(pairs)
        for half, (value, keep) in enumerate([(pair.a, pair.keep_a), (pair.b, pair.keep_b)])
    ]
    delays = [
        delay(clk, reset, fetch.valid, pairs[0].valid, DISPATCH_LATENCY),
        delay(clk, None, fetch.last, pairs[0].last, DISPATCH_LATENCY),
        delay(clk, None, fetch.weight_row, pairs[0].weight_row, DISPATCH_LATENCY),
    ]
    return fetch_delays, selectors, delays


@block
def byte_selector(
    clk: Wire,
    layer: Interface,
    next_fetch: Interface,
    word: Wire,
    value: Wire,
    keep: Wire,
    slot: int,
) -> Logic:
    """Selects one byte of one lane's pair. `next_fetch` describes the next cycle's `word`."""
    half = slot % 2
    position, bank = unsigned(len(next_fetch.rotation) + 1), like(next_fetch.address)
    on_map, in_window = bit(), bit()
    shifted, byte, byte_on_map, byte_in_window = like(word), signed(8), bit(), bit()

    @always_comb
    def rotate() -> None:
        position.next = next_fetch.rotation + next_fetch.rotation + slot

    @always(clk.posedge)
    def locate() -> None:
        bank.next = next_fetch.address + position
        on_map.next = position >= next_fetch.map_start and position < next_fetch.map_end
        if layer.window_parallel:
            in_window.next = next_fetch.window_end > half
        else:
            in_window.next = next_fetch.window_end > position

    @always_comb
    def align() -> None:
        shifted.next = word >> (8 * bank)

    @always(clk.posedge)
    def select() -> None:
        byte.next = shifted[8:].signed()
        byte_on_map.next = on_map and in_window
        byte_in_window.next = in_window

    @always(clk.posedge)
    def mark_zero() -> None:
        if byte_on_map:
            value.next = byte - layer.source_zero_point
            keep.next = byte != layer.source_zero_point or not layer.skip_zeros
        else:
            value.next = 0
            keep.next = byte_in_window and not layer.skip_zeros

    return instances()
