"""The bytes on the accelerator's streams. The design and the driver both read these layouts.

A command is a `Header` and then its records. A record's fields are packed from its least
significant bit up, and it travels least significant byte first.
"""

from enum import IntEnum
from typing import Annotated, NamedTuple


class Bits(NamedTuple):
    width: int
    signed: bool = False

    @property
    def values(self) -> range:
        low = -(1 << self.width - 1) if self.signed else 0
        return range(low, low + (1 << self.width))


Flag = Annotated[int, Bits(1)]
Byte = Annotated[int, Bits(8)]
Int8 = Annotated[int, Bits(8, signed=True)]
Count = Annotated[int, Bits(12)]
Size = Annotated[int, Bits(16)]
Address = Annotated[int, Bits(24)]


class Opcode(IntEnum):
    WRITE_WEIGHTS = 1
    WRITE_SCALES = 2
    WRITE_FEATURES = 3
    RUN_LAYER = 4
    READ_FEATURES = 5


class Header(NamedTuple):
    opcode: Byte
    unit: Byte  # the lane or requantiser whose memory is written
    address: Address  # of the first row or word
    records: Address  # to follow, or words to read


class Scale(NamedTuple):
    """Turns one output channel's sum into a byte; see `rtl.datapath.requantiser`."""

    bias: Annotated[int, Bits(32, signed=True)]
    multiplier: Annotated[int, Bits(31)]
    left_shift: Annotated[int, Bits(4)]
    right_shift: Annotated[int, Bits(5)]


class Layer(NamedTuple):
    """One convolution, as loop limits and strides. A `last_` field is a count less one."""

    skip_zeros: Flag
    window_parallel: Flag  # each lane has its own window, instead of a share of one window
    round_once: Flag  # as LiteRT's dense layers do; see `rtl.datapath.requantiser`
    groups: Annotated[int, Bits(5)]
    last_group: Annotated[int, Bits(4)]
    last_fetch: Count  # in one row of a window
    last_kernel_row: Count
    last_column: Count  # of windows, or of runs of parallel windows
    last_row: Count

    source: Address  # the byte where the input's row -pad_rows would start
    source_pitch: Size  # bytes in an input row
    source_rows: Count
    pad_rows: Count
    pad_bytes: Size
    window_bytes: Size  # in one row of a window
    column_bytes: Size  # from one column to the next
    stride_rows: Count
    stride_bytes: Address  # stride_rows * source_pitch
    source_zero_point: Int8

    weight_row: Size
    scale_row: Size

    target: Address  # the output's first word
    target_pitch: Size  # words in an output row
    target_zero_point: Int8
    lowest: Int8
    highest: Int8


class Counters(NamedTuple):
    """The answer to `RUN_LAYER`, in the low bytes of one word."""

    cycles: Annotated[int, Bits(32)]  # from the previous write of features to this layer's last
    busy_lane_cycles: Annotated[int, Bits(32)]


type Record = tuple[int, ...]
"""A named tuple whose every field is annotated with its `Bits`."""


def layout(kind: type[Record]) -> dict[str, Bits]:
    return {name: hint.__metadata__[0] for name, hint in kind.__annotations__.items()}


def size_of(kind: type[Record]) -> int:
    """The length of a record in bytes."""
    return -(-sum(bits.width for bits in layout(kind).values()) // 8)


def pack(record: Record) -> bytes:
    """Raises `OverflowError`, naming the field, if a value does not fit."""
    number = position = 0
    for (name, bits), value in zip(layout(type(record)).items(), record, strict=True):
        if int(value) not in bits.values:
            raise OverflowError(f"{name} is {value:,} and the limit is {bits.values[-1]:,}")
        number |= value % (1 << bits.width) << position
        position += bits.width
    return number.to_bytes(size_of(type(record)), "little")


def unpack[Kind: Record](kind: type[Kind], data: bytes) -> Kind:
    """A record of unsigned fields, from the first bytes of `data`."""
    number = int.from_bytes(data[: size_of(kind)], "little")
    values = []
    for bits in layout(kind).values():
        number, value = divmod(number, 1 << bits.width)
        values.append(value)
    return tuple.__new__(kind, values)
