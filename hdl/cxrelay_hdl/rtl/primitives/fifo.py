"""A small first-in, first-out queue in distributed RAM."""

from myhdl import always, always_comb, always_seq, block, instances

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.primitives.wiring import Logic, Wire, bit, like, unsigned


@block
def fifo(
    clk: Wire,
    reset: Wire,
    push: Wire,
    entry: Wire,
    room: Wire,
    head_valid: Wire,
    head: Wire,
    pop: Wire,
    depth: int,
    margin: int,
) -> Logic:
    """A pipeline writes to it and cannot stop at once, so `room` falls before the queue is full.

    | port        | dir | meaning                                                       |
    |-------------|-----|---------------------------------------------------------------|
    | push, entry | in  | add `entry`                                                   |
    | room        | out | a push is safe in this cycle and in each of the next `margin` |
    | head_valid  | out | `head` is the oldest entry                                    |
    | head        | out | a register                                                    |
    | pop         | in  | drop the head; only while `head_valid`                        |
    """
    entries = [like(head) for _ in range(depth)]
    write_slot, read_slot = unsigned(index_bits(depth)), unsigned(index_bits(depth))
    level, not_empty = like(write_slot), bit()
    high_water = depth - margin - 2  # `room` lags by a cycle, and one slot always stays free

    @always_comb
    def compare() -> None:
        level.next = write_slot - read_slot
        not_empty.next = write_slot != read_slot

    @always(clk.posedge)
    def move() -> None:
        if push:
            entries[write_slot].next = entry
        if pop or not head_valid:
            head.next = entries[read_slot]

    @always_seq(clk.posedge, reset)
    def count() -> None:
        if push:
            write_slot.next = write_slot + 1
        if pop or not head_valid:
            head_valid.next = not_empty
            if not_empty:
                read_slot.next = read_slot + 1
        room.next = level < high_water

    return instances()
