"""Where a chart's marks go. The templates draw them as SVG."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from cxrelay.calibration.weighted import Share
from cxrelay_cloud.calibration.proposals import Row


class Mark(NamedTuple):
    week: int
    value: float
    x: float
    y: float


class Plot(NamedTuple):
    top: float  # the value at the upper edge
    step: float  # the width of a week
    marks: list[Mark]
    line: str  # an SVG path, broken where a week has no value


def plot(values: Sequence[float | None], width: int, height: int, least_top: float) -> Plot:
    top = _round_up(max(least_top, *(value or 0 for value in values)))
    step = width / len(values)
    places = [
        None
        if value is None
        else Mark(week, value, round((week + 0.5) * step, 1), round(height * (1 - value / top), 1))
        for week, value in enumerate(values)
    ]
    runs = ([mark for mark in run if mark] for _, run in groupby(places, bool))
    line = "".join(
        "M" + "L".join(f"{mark.x} {mark.y}" for mark in run) + "h0" for run in runs if run
    )
    return Plot(top, step, [mark for mark in places if mark], line)


class Point(NamedTuple):
    x: float
    y: float
    top: float  # the ends of its interval
    bottom: float
    is_known: bool


def trade_off(rows: Sequence[Row], across: str, up: str) -> list[Point]:
    """Two of each row's outcomes, on a plot of 300 x 150."""
    pairs = ((getattr(row.outcomes, across), getattr(row.outcomes, up)) for row in rows)
    return sorted(
        Point(round(300 * x.value, 1), *_heights(y), y.is_known) for x, y in pairs if x and y
    )


def _heights(share: Share) -> tuple[float, float, float]:
    value, low, high = (round(150 * (1 - each), 1) for each in share)
    return value, high, low


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(times * power for times in (1, 2, 4, 6, 8, 10) if times * power >= value - 1e-9)
