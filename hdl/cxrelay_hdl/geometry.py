"""The size of the accelerator: the parameters that the design and its compiler share."""

from dataclasses import dataclass

MAX_GROUPS = 16
"""A processing element holds this many running sums: the depth of one distributed RAM."""


def index_bits(count: int) -> int:
    """The width of an index into `count` things."""
    return max(1, (count - 1).bit_length())


@dataclass(frozen=True)
class Geometry:
    """The sizes of the array and its memories. The defaults fill an ECP5-85F."""

    lanes: int = 8
    """Rows of multipliers. Each multiplies one activation in a cycle."""
    channels: int = 16
    """Multipliers in a lane: one group of output channels. Also the bytes in a memory word."""
    requantisers: int = 6
    """Sums turned into bytes in a cycle. A 5x5 first layer needs lanes * channels / 25."""
    feature_bytes: int = 1 << 18
    """Feature memory, which a layer's input and output share."""
    weight_rows: int = 1024
    """Words of weights in each lane."""
    scale_rows: int = 512
    """Biases and scales in each requantiser."""

    def __post_init__(self) -> None:
        for name in ("lanes", "channels", "feature_bytes", "weight_rows", "scale_rows"):
            size = getattr(self, name)
            if size < 2 or size.bit_count() != 1:
                raise ValueError(f"{name} must be a power of two from 2 up, not {size}")
        if self.channels < max(8, self.fetch_bytes):
            raise ValueError("channels must be at least 8, and at least twice the lanes")
        if not 1 <= self.requantisers < self.channels:
            raise ValueError("requantisers must be at least 1 and fewer than the channels")

    @property
    def multipliers(self) -> int:
        return self.lanes * self.channels

    @property
    def fetch_bytes(self) -> int:
        """Activations inspected in a cycle: a pair for each lane."""
        return 2 * self.lanes

    @property
    def beats(self) -> int:
        """Cycles that the requantisers spend on one group of channels."""
        return -(-self.channels // self.requantisers)

    @property
    def feature_words(self) -> int:
        return self.feature_bytes // self.channels

    @property
    def lane_sum_bits(self) -> int:
        """Enough for a 16-bit product from every row of a lane's weights."""
        return 16 + index_bits(self.weight_rows)

    @property
    def sum_bits(self) -> int:
        return self.lane_sum_bits + index_bits(self.lanes)
