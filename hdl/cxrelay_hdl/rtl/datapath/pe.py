"""The processing element (PE): one multiplier, and the sums that it accumulates.

An operation has five stages of one cycle each: multiply, read, add, store and, if it finishes a
sum, pop. A sum that is needed again before it has been stored is forwarded.
"""

from types import SimpleNamespace

from myhdl import always, always_comb, always_seq, block, instances

from cxrelay_hdl.geometry import MAX_GROUPS, index_bits
from cxrelay_hdl.rtl.primitives.dsp import dsp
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

RESULT_SLOTS = 16
"""Finished sums that can wait for the other lanes: the depth of one distributed RAM."""


def control_wires(pop: Wire) -> Interface:
    """The control signals that all PEs of a lane share.

    | wire               | stage | meaning                                     |
    |--------------------|-------|---------------------------------------------|
    | read_group         | read  | the running sum to add to                   |
    | first              | read  | start from zero instead                     |
    | forward_to_read    | read  | take the total that is being stored instead |
    | forward_to_add     | add   | the same, a stage later                     |
    | store, store_group | store | keep the total as a running sum             |
    | finish, write_slot | store | keep it as a result too                     |
    | pop, read_slot     | pop   | put a result on the chain                   |
    """
    group_bits, slot_bits = index_bits(MAX_GROUPS), index_bits(RESULT_SLOTS)
    return SimpleNamespace(
        read_group=unsigned(group_bits),
        first=bit(),
        forward_to_read=bit(),
        forward_to_add=bit(),
        store=bit(),
        store_group=unsigned(group_bits),
        finish=bit(),
        write_slot=unsigned(slot_bits),
        pop=pop,
        read_slot=unsigned(slot_bits),
    )


@block
def pe_control(
    clk: Wire, reset: Wire, operation: Interface, control: Interface, operand_delay: int
) -> Logic:
    """Drives the control signals of one lane's PEs.

    | port      | dir | meaning                                                         |
    |-----------|-----|-----------------------------------------------------------------|
    | operation | in  | see `sequencer.operation_wires`; operands follow +operand_delay |
    | control   | out | see `control_wires`; `pop` is an input                          |
    """
    valid_1, valid_2, follows_1, follows_2 = bit(), bit(), bit(), bit()
    group_1, group_2 = like(operation.group), like(operation.group)

    @always(clk.posedge)
    def keep_history() -> None:
        valid_1.next = operation.valid
        valid_2.next = valid_1
        group_1.next = operation.group
        group_2.next = group_1

    @always_comb
    def compare() -> None:
        follows_1.next = valid_1 and group_1 == operation.group and not operation.first
        follows_2.next = valid_2 and group_2 == operation.group

    @always_seq(clk.posedge, reset)
    def advance_slots() -> None:
        if control.finish:
            control.write_slot.next = control.write_slot + 1
        if control.pop:
            control.read_slot.next = control.read_slot + 1

    read, add, store = operand_delay + 1, operand_delay + 2, operand_delay + 3
    stages = [
        delay(clk, None, operation.group, control.read_group, read),
        delay(clk, None, operation.first, control.first, read),
        delay(clk, None, follows_2, control.forward_to_read, read),
        delay(clk, None, follows_1, control.forward_to_add, add),
        delay(clk, None, operation.valid, control.store, store),
        delay(clk, None, control.read_group, control.store_group, store - read),
        delay(clk, reset, operation.finish, control.finish, store),
    ]
    return instances()


@block
def pe(
    clk: Wire,
    activation: Wire,
    weight: Wire,
    control: Interface,
    chain_in: Wire | int,
    chain_out: Wire,
    sum_bits: int,
) -> Logic:
    """Computes one output channel of every group. An adder chain joins it to the PEs of the same
    channel in the other lanes.

    | port               | dir | meaning                                                |
    |--------------------|-----|--------------------------------------------------------|
    | activation, weight | in  | the operands                                           |
    | control            | in  | see `control_wires`                                    |
    | chain_in           | in  | the total of the earlier lanes, +1 after `control.pop` |
    | chain_out          | out | the same +1, with the result added if one was popped   |
    """
    running = [signed(sum_bits) for _ in range(MAX_GROUPS)]
    results = [signed(sum_bits) for _ in range(RESULT_SLOTS)]
    product = signed(16)
    partial_sum, addend, total, popped = (signed(sum_bits) for _ in range(4))
    multiply = dsp(clk, activation, weight, product)

    @always(clk.posedge)
    def read() -> None:
        if control.first:
            partial_sum.next = 0
        elif control.forward_to_read:
            partial_sum.next = total
        else:
            partial_sum.next = running[control.read_group]

    @always_comb
    def forward() -> None:
        addend.next = total if control.forward_to_add else partial_sum

    @always(clk.posedge)
    def add() -> None:
        total.next = addend + product

    @always(clk.posedge)
    def store() -> None:
        if control.store:
            running[control.store_group].next = total
        if control.finish:
            results[control.write_slot].next = total

    @always(clk.posedge)
    def pop() -> None:
        popped.next = results[control.read_slot] if control.pop else 0
        chain_out.next = chain_in + popped

    return instances()
