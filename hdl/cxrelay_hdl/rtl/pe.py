"""The processing element: one multiplier and the sums that it builds.

An operation passes through five stages, a cycle each: multiply, recall, add, store and, if it
finishes a sum, give. A sum that is wanted again before it has been stored is forwarded.
"""

from types import SimpleNamespace

from myhdl import always, always_comb, always_seq, block, instances

from cxrelay_hdl.geometry import MAX_GROUPS, index_bits
from cxrelay_hdl.rtl.dsp import dsp
from cxrelay_hdl.rtl.wiring import Bundle, Logic, Wire, bit, delay, like, signed, unsigned

RESULT_SLOTS = 16
"""Finished sums that can wait for the other lanes: the depth of one distributed RAM."""


def control_wires(give: Wire) -> Bundle:
    """What a lane tells all its elements.

    | wire               | stage  | meaning                                     |
    |--------------------|--------|---------------------------------------------|
    | recall_group       | recall | the running sum to go on with               |
    | first              | recall | start from zero instead                     |
    | recall_total       | recall | take the total that is being stored instead |
    | add_to_total       | add    | the same, a stage later                     |
    | store, store_group | store  | keep the total as a running sum             |
    | finish, write_slot | store  | keep it as a result too                     |
    | give, read_slot    | give   | put a result on the chain                   |
    """
    group_bits, slot_bits = index_bits(MAX_GROUPS), index_bits(RESULT_SLOTS)
    return SimpleNamespace(
        recall_group=unsigned(group_bits),
        first=bit(),
        recall_total=bit(),
        add_to_total=bit(),
        store=bit(),
        store_group=unsigned(group_bits),
        finish=bit(),
        write_slot=unsigned(slot_bits),
        give=give,
        read_slot=unsigned(slot_bits),
    )


@block
def pe_control(clk: Wire, reset: Wire, operation: Bundle, control: Bundle, lead: int) -> Logic:
    """Steers the elements of one lane.

    | port      | dir | meaning                                                                |
    |-----------|-----|------------------------------------------------------------------------|
    | operation | in  | see `sequencer.operation_wires`; its operands reach the elements +lead |
    | control   | out | see `control_wires`; `give` is an input                                |
    """
    valid_1, valid_2, follows_1, follows_2 = bit(), bit(), bit(), bit()
    group_1, group_2 = like(operation.group), like(operation.group)

    @always(clk.posedge)
    def remember() -> None:
        valid_1.next = operation.valid
        valid_2.next = valid_1
        group_1.next = operation.group
        group_2.next = group_1

    @always_comb
    def compare() -> None:
        follows_1.next = valid_1 and group_1 == operation.group and not operation.first
        follows_2.next = valid_2 and group_2 == operation.group

    @always_seq(clk.posedge, reset)
    def rotate() -> None:
        if control.finish:
            control.write_slot.next = control.write_slot + 1
        if control.give:
            control.read_slot.next = control.read_slot + 1

    recall, add, store = lead + 1, lead + 2, lead + 3
    stages = [
        delay(clk, None, operation.group, control.recall_group, recall),
        delay(clk, None, operation.first, control.first, recall),
        delay(clk, None, follows_2, control.recall_total, recall),
        delay(clk, None, follows_1, control.add_to_total, add),
        delay(clk, None, operation.valid, control.store, store),
        delay(clk, None, control.recall_group, control.store_group, store - recall),
        delay(clk, reset, operation.finish, control.finish, store),
    ]
    return instances()


@block
def pe(
    clk: Wire,
    activation: Wire,
    weight: Wire,
    control: Bundle,
    chain_in: Wire | int,
    chain_out: Wire,
    sum_bits: int,
) -> Logic:
    """Serves one output channel of every group. The chain joins it to its peers in other lanes.

    | port               | dir | meaning                                                         |
    |--------------------|-----|-----------------------------------------------------------------|
    | activation, weight | in  | the operands                                                    |
    | control            | in  | see `control_wires`                                             |
    | chain_in           | in  | the total of the lanes before this one, +1 after `control.give` |
    | chain_out          | out | the same +1, with the result added if one was given             |
    """
    running = [signed(sum_bits) for _ in range(MAX_GROUPS)]
    results = [signed(sum_bits) for _ in range(RESULT_SLOTS)]
    product = signed(16)
    recalled, so_far, total, given = (signed(sum_bits) for _ in range(4))
    multiply = dsp(clk, activation, weight, product)

    @always(clk.posedge)
    def recall() -> None:
        if control.first:
            recalled.next = 0
        elif control.recall_total:
            recalled.next = total
        else:
            recalled.next = running[control.recall_group]

    @always_comb
    def forward() -> None:
        so_far.next = total if control.add_to_total else recalled

    @always(clk.posedge)
    def add() -> None:
        total.next = so_far + product

    @always(clk.posedge)
    def store() -> None:
        if control.store:
            running[control.store_group].next = total
        if control.finish:
            results[control.write_slot].next = total

    @always(clk.posedge)
    def give() -> None:
        given.next = results[control.read_slot] if control.give else 0
        chain_out.next = chain_in + given

    return instances()
