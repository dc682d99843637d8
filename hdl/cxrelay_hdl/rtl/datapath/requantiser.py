"""Bias, scale and activation function: a sum becomes a byte, as in LiteRT's reference kernels."""

from myhdl import always, always_comb, block, instances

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

REQUANTISE_LATENCY = 12


@block
def requantiser(clk: Wire, layer: Interface, total: Wire, scale: Interface, byte: Wire) -> Logic:
    """LiteRT's convolutions round twice, and so must this:

        x = (total + bias) << left_shift        in 32 bits
        y = x * multiplier / 2**31              to nearest, ties upwards
        z = y / 2**right_shift                  to nearest, ties away from zero
        byte = clip(z + target_zero, lowest, highest)

    Its dense layers round once. With `round_once`, y is rounded down, and z's ties go upwards.

    | port  | dir | meaning                                                           |
    |-------|-----|-------------------------------------------------------------------|
    | layer | in  | `round_once`, `target_zero_point`, `lowest` and `highest`; steady |
    | total | in  | a sum of products; a new one may come in every cycle              |
    | scale | in  | its `protocol.Scale`, in the same cycle                           |
    | byte  | out | +REQUANTISE_LATENCY                                               |
    """
    biased, wrapped, x = signed(max(len(total), 32) + 1), unsigned(32), unsigned(32)
    left_shift, right_shift = like(scale.left_shift), like(scale.right_shift)
    multiplier, negative, x_negative = like(scale.multiplier), bit(), bit()
    delays = [
        delay(clk, None, scale.left_shift, left_shift, 1),
        delay(clk, None, scale.multiplier, multiplier, 2),
        delay(clk, None, scale.right_shift, right_shift, 8),
        delay(clk, None, x_negative, negative, 5),
    ]

    # The product is built from halves, each pair of which fits one 18x18 DSP.
    x_high, x_low, m_high, m_low = signed(16), signed(17), signed(16), signed(17)
    high_high, high_low, low_high, low_low = signed(32), signed(33), signed(33), signed(34)

    @always_comb
    def split_operands() -> None:
        wrapped.next = biased[32:]
        x_negative.next = x[31] and not layer.round_once
        x_high.next = x[32:16].signed()
        x_low.next = x[16:]
        m_high.next = multiplier[31:16]
        m_low.next = multiplier[16:]

    @always(clk.posedge)
    def add_bias() -> None:
        biased.next = total + scale.bias  # +1
        x.next = wrapped << left_shift  # +2

    products = [
        dsp(clk, x_high, m_high, high_high),  # +4
        dsp(clk, x_high, m_low, high_low),
        dsp(clk, x_low, m_high, low_high),
        dsp(clk, x_low, m_low, low_low),
    ]

    cross, half, carry, middle = signed(34), unsigned(15), unsigned(17), signed(35)
    upper, later_upper, y = signed(33), signed(33), signed(33)

    @always(clk.posedge)
    def round_product() -> None:
        cross.next = high_low + low_high  # +5, in units of 2**16
        half.next = 0 if layer.round_once else 1 << 14
        carry.next = low_low[32:16] + half
        upper.next = high_high << 1  # in units of 2**31
        middle.next = cross + carry  # +6
        later_upper.next = upper
        y.next = later_upper + middle[35:15].signed()  # +7

    # z = (((2y - negative) >> right_shift) + 1) >> 1, which also holds for a shift of zero.
    nudged, halves, near, rounded = signed(34), signed(34), signed(11), signed(12)
    offset = signed(10)

    @always(clk.posedge)
    def round_quotient() -> None:
        nudged.next = y + y - negative  # +8
        halves.next = nudged >> right_shift  # +9
        if halves[34:10] == 0 or halves[34:10] == 0xFFFFFF:  # +10
            near.next = halves[11:].signed()
        else:  # far out of range, whatever the zero point
            near.next = -1024 if halves[33] else 1023
        offset.next = layer.target_zero_point + layer.target_zero_point + 1
        rounded.next = near + offset  # +11

    unclipped = signed(11)

    @always_comb
    def halve() -> None:
        unclipped.next = rounded[12:1].signed()

    @always(clk.posedge)
    def clip() -> None:
        if unclipped < layer.lowest:  # +12
            byte.next = layer.lowest
        elif unclipped > layer.highest:
            byte.next = layer.highest
        else:
            byte.next = unclipped

    return instances()
