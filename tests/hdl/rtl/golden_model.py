"""The arithmetic of LiteRT's reference kernels, written the slow and obvious way."""

import math
from fractions import Fraction

from cxrelay_hdl.protocol import Scale

HALF = Fraction(1, 2)


def requantise(total, scale, zero, lowest, highest):
    x = ((total + scale.bias << scale.left_shift) + 2**31) % 2**32 - 2**31
    y = math.floor(Fraction(x * scale.multiplier, 2**31) + HALF)
    z = math.floor(Fraction(abs(y), 2**scale.right_shift) + HALF) * (-1 if y < 0 else 1)
    return min(max(z + zero, lowest), highest)


def scale_for(rng, bits):
    """A scale that brings a sum of about `bits` bits to about a byte."""
    return Scale(
        bias=int(rng.integers(-(2**bits), 2**bits)),
        multiplier=int(rng.choice([2**30, 2**31 - 1, rng.integers(2**30, 2**31)])),
        left_shift=max(0, 6 - bits),
        right_shift=max(0, bits - 6),
    )
