"""A real scale as the integers with which the requantiser gives LiteRT's own bytes."""

import math
from fractions import Fraction

type Parts = tuple[int, int, int]
"""A multiplier over 2**31, a left shift and a right shift."""


def fixed_point(scale: float) -> Parts:
    """As LiteRT finds them for a convolution."""
    fraction, exponent = math.frexp(scale)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    if exponent < -31:
        return 0, 0, 0
    return multiplier, max(exponent, 0), max(-exponent, 0)


def matching_double(scale: float, steps: int) -> Parts | None:
    """LiteRT's dense layers multiply a sum by a double, and round once, ties away from zero.

    The output climbs at most `steps` steps each way from its zero point. These parts put every step
    at the same sum. For a rare scale, no multiplier of 31 bits does.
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
