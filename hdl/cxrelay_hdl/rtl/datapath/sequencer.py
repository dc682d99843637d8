"""Turns a lane's jobs into multiplications, one a cycle."""

from types import SimpleNamespace

from myhdl import always, always_comb, always_seq, block, instances

from cxrelay_hdl.geometry import MAX_GROUPS, index_bits
from cxrelay_hdl.rtl.primitives.counters import loop_counter, loop_wires, stride_counter
from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, bit, like, signed, unsigned


def operation_wires(weight_row: Wire) -> Interface:
    """One activation times one row of weights.

    | wire          | meaning                                           |
    |---------------|---------------------------------------------------|
    | valid         | there is an operation in this cycle               |
    | activation    |                                                   |
    | weight_row    |                                                   |
    | group         | the output channels that the row belongs to       |
    | first, finish | it begins, or ends, that group's sum for a window |
    """
    return SimpleNamespace(
        valid=bit(),
        activation=signed(9),
        weight_row=like(weight_row),
        group=unsigned(index_bits(MAX_GROUPS)),
        first=bit(),
        finish=bit(),
    )


@block
def sequencer(
    clk: Wire,
    reset: Wire,
    start: Wire,
    last_group: Wire,
    job_valid: Wire,
    job: Interface,
    job_done: Wire,
    room: Wire,
    operation: Interface,
) -> Logic:
    """Multiplies an activation by each group's weights in turn, so it is fetched only once.

    | port           | dir | meaning                        |
    |----------------|-----|--------------------------------|
    | start          | in  | pulse: a layer begins          |
    | last_group     | in  | groups in the layer, less one  |
    | job_valid, job | in  | see `zero_skipper.job_wires`   |
    | job_done       | out | this cycle ends the job        |
    | room           | in  | an operation may be issued, +1 |
    | operation      | out | see `operation_wires`          |
    """
    step, on_b, first, ending, next_job = bit(), bit(), bit(), bit(), bit()
    group, offset = like(operation.group), unsigned(len(operation.group) + 1)
    groups = loop_wires(step)
    counters = [
        loop_counter(clk, start, last_group, groups),
        stride_counter(clk, step, groups.reload, 0, 1, group),
        stride_counter(clk, step, next_job, 0, 1, offset),
    ]

    @always_comb
    def control() -> None:
        step.next = job_valid and room
        ending.next = on_b or not job.has_b

    @always_comb
    def retire() -> None:
        job_done.next = groups.wrap and ending
        next_job.next = start or (groups.wrap and ending)

    @always(clk.posedge)
    def advance() -> None:
        if start:
            on_b.next = False
            first.next = True
        elif groups.wrap:
            on_b.next = not ending
            first.next = ending and job.last

    @always_seq(clk.posedge, reset)
    def issue() -> None:
        operation.valid.next = step
        operation.finish.next = step and ending and job.last

    @always(clk.posedge)
    def describe() -> None:
        operation.group.next = group
        operation.first.next = first
        operation.activation.next = job.b if on_b else job.a
        operation.weight_row.next = job.weight_row + offset

    return instances()
