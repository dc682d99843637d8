"""Deals the bytes of a fetch to the lanes, a pair each, and marks those worth multiplying."""

from types import SimpleNamespace

from myhdl import always, always_comb, block, instances

from cxrelay_hdl.geometry import Geometry, index_bits
from cxrelay_hdl.rtl.feature_memory import READ_LATENCY
from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, delay, like, signed, unsigned

DEAL_LATENCY = READ_LATENCY + 2


def pair_wires(geometry: Geometry) -> list[Bundle]:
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
def dealer(
    clk: Wire, reset: Wire, layer: Bundle, fetch: Bundle, word: Wire, pairs: list[Bundle]
) -> Logic:
    """
    | port  | dir | meaning                                          |
    |-------|-----|--------------------------------------------------|
    | layer | in  | a `protocol.Layer`                               |
    | fetch | in  | see `scanner.fetch_wires`                        |
    | word  | in  | the feature memory's answer to it, +READ_LATENCY |
    | pairs | out | see `pair_wires`; +DEAL_LATENCY                  |
    """
    due = SimpleNamespace(
        address=unsigned(index_bits(len(word) // 8)),
        **{name: like(vars(fetch)[name]) for name in ("map_from", "map_to", "wanted", "turn")},
    )
    waits = [
        delay(clk, None, vars(fetch)[name], wire, READ_LATENCY - 1)
        for name, wire in vars(due).items()
    ]
    pickers = [
        picker(clk, layer, due, word, value, keep, 2 * lane + half)
        for lane, pair in enumerate(pairs)
        for half, (value, keep) in enumerate([(pair.a, pair.keep_a), (pair.b, pair.keep_b)])
    ]
    alongside = [
        delay(clk, reset, fetch.valid, pairs[0].valid, DEAL_LATENCY),
        delay(clk, None, fetch.last, pairs[0].last, DEAL_LATENCY),
        delay(clk, None, fetch.weight_row, pairs[0].weight_row, DEAL_LATENCY),
    ]
    return waits, pickers, alongside


@block
def picker(
    clk: Wire, layer: Bundle, due: Bundle, word: Wire, value: Wire, keep: Wire, slot: int
) -> Logic:
    """Picks one half of one lane's pair. `due` describes the `word` of the next cycle."""
    half = slot % 2
    position, bank = unsigned(len(due.turn) + 1), like(due.address)
    on_map, wanted = bit(), bit()
    shifted, byte, byte_on_map, byte_wanted = like(word), signed(8), bit(), bit()

    @always_comb
    def turn() -> None:
        position.next = due.turn + due.turn + slot

    @always(clk.posedge)
    def locate() -> None:
        bank.next = due.address + position
        on_map.next = position >= due.map_from and position < due.map_to
        if layer.side_by_side:
            wanted.next = due.wanted > half
        else:
            wanted.next = due.wanted > position

    @always_comb
    def align() -> None:
        shifted.next = word >> (8 * bank)

    @always(clk.posedge)
    def select() -> None:
        byte.next = shifted[8:].signed()
        byte_on_map.next = on_map and wanted
        byte_wanted.next = wanted

    @always(clk.posedge)
    def judge() -> None:
        if byte_on_map:
            value.next = byte - layer.source_zero
            keep.next = byte != layer.source_zero or not layer.skip_zeros
        else:
            value.next = 0
            keep.next = byte_wanted and not layer.skip_zeros

    return instances()
