"""A block RAM with one write port and one read port."""

from types import SimpleNamespace

from myhdl import always, block

from cxrelay_hdl.geometry import index_bits
from cxrelay_hdl.rtl.primitives.wiring import Interface, Logic, Wire, bit, like, unsigned

RAM_LATENCY = 2


def write_port_wires(rows: int, data: Wire) -> Interface:
    """The write port of a memory of `rows` rows, each as wide as `data`."""
    return SimpleNamespace(write=bit(), row=unsigned(index_bits(rows)), data=like(data))


@block
def ram(
    clk: Wire, write: Wire, write_row: Wire, write_data: Wire, read_row: Wire, read_data: Wire
) -> Logic:
    """A read of the row that is being written is undefined. The design never uses such a read.

    | port                  | dir | meaning                                  |
    |-----------------------|-----|------------------------------------------|
    | write                 | in  | store `write_data` at `write_row`        |
    | write_row, write_data | in  |                                          |
    | read_row              | in  | its width sets the depth                 |
    | read_data             | out | the contents of `read_row`, +RAM_LATENCY |
    """
    rows = [like(read_data) for _ in range(1 << len(read_row))]
    fetched = like(read_data)

    @always(clk.posedge)
    def access() -> None:
        if write:
            rows[write_row].next = write_data
        fetched.next = rows[read_row]
        # A block RAM takes most of a cycle to answer, which leaves no time for logic.
        read_data.next = fetched

    return access
