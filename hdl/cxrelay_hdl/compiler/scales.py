"""Turns a real scale into the integer multiplier and shifts that reproduce LiteRT's output."""

import math
from fractions import Fraction

type Parts = tuple[int, int, int]
"""A multiplier over 2**31, a left shift and a right shift."""


def fixed_point(scale: float) -> Parts:
    """The parts for a convolution, found as LiteRT finds them."""
    fraction, exponent = math.frexp(scale)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    if exponent < -31:
        return 0, 0, 0
    return multiplier, max(exponent, 0), max(-exponent, 0)


def matching_double(scale: float, steps: int) -> Parts | None:
    """The parts for a dense layer, or None if no 31-bit multiplier matches LiteRT, which is rare.

    LiteRT multiplies the sum by a double and rounds once, with ties away from zero. The output
    rises or falls at most `steps` steps from its zero point. These parts make each of those steps
    happen at the same sum as in LiteRT.
    """
    nearest, left, right = fixed_point(scale)
    if nearest == 0:
        return 0, 0, 0
    if right == 0:  # the one rounding is that of the right shift
        left, right = left + 1, 1
    unit = Fraction(2) ** (left - right - 31)
    halves = [step + 0.5 for step in range(steps)]
    firsts = [_first_to_reach(half, scale) for half in halves]
    for multiplier in (nearest, min(nearest + 1, 2**31 - 1), nearest - 1):
        # Never exactly on a tie, where the requantiser would round a negative sum the other way.
        if all(
            (first - 1) * multiplier < Fraction(half) / unit < first * multiplier
            for first, half in zip(firsts, halves, strict=True)
        ):
            return multiplier, left, right
    return None


def _first_to_reach(value: float, scale: float) -> int:
    near = math.floor(value / scale)
    return next(total for total in range(near - 1, near + 3) if total * scale >= value)
