"""Straight lines of writing, fitted to the text finder's log-odds. Lengths are in its cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
LogOdds = NDArray[np.float32]

# The numbers in this file were chosen on the validation films and typefaces of `benchmarks.names`.
CLEAR = -5.0  # the log-odds of ordinary anatomy
FAINTEST = -2.0  # from which a line is looked for
HALF_HEIGHT = 7  # at most
FLANK = 2  # how far from a line its background is taken
TILTS = (2, 4, 6, 9, 12, 20, 30, 40, 50, 60, 70, 78, 84)
ANGLES = np.radians([0, 90, *TILTS, *np.negative(TILTS)])
SURE = 3.0  # a score that anatomy seldom reaches
FADED, FADED_IF_SURE = 1.5, 0.5  # a line goes on while it stands this far above its background


@dataclass(frozen=True)
class Line:
    """A rectangle, given by how far it reaches from its likeliest cell."""

    row: int
    column: int
    angle: float
    above: int
    below: int
    before: int
    after: int
    # The mean log-odds at each step, in it and on its flanks. They run a picture's side each way.
    inside: LogOdds
    beside: LogOdds

    @property
    def height(self) -> int:
        return self.above + 1 + self.below

    @property
    def length(self) -> int:
        return self.before + 1 + self.after

    @property
    def is_long(self) -> bool:
        return self.length >= 2 * self.height

    @property
    def strength(self) -> float:
        return float(self.inside[self._span].mean())

    @property
    def score(self) -> float:
        """Writing is long, thin and sharp-edged, where false alarms are soft patches.

        The weights are those of a logistic regression, rounded.
        """
        # Capped, as the flanks of one line may be other lines.
        background = min(float(self.beside[self._span].mean()), -1.5)
        shape = float(np.log(self.length**2 / self.height))
        return shape + 2.5 * self.strength - 2.2 * background - 8.5

    @property
    def _span(self) -> slice:
        middle = len(self.inside) // 2
        return slice(middle - self.before, middle + self.after + 1)

    def whole(self, scale: int = 1) -> Mask:
        """With its faint ends, as a name fades where it crosses bone, and with a margin."""
        is_sure = self.is_long and self.score > SURE
        gain = np.minimum(self.inside, 1) - self.beside.clip(-4.5, -2)
        gain -= FADED_IF_SURE if is_sure else FADED
        ends = gain[: self._span.start][::-1], gain[self._span.stop :]
        before, after = (
            1 + self.is_long * int(np.cumulative_sum(end, include_initial=True).argmax())
            for end in ends
        )
        spare = self.height if is_sure else 0
        return self.covers(before + spare, after + spare, 0.75 if is_sure else 0.4, scale)

    def covers(self, before: int = 0, after: int = 0, aside: float = 0, scale: int = 1) -> Mask:
        """With those margins, on a grid that has `scale` points to a cell's side."""
        steps = (np.arange(len(self.inside) // 2 * scale, dtype=np.float32) + 0.5) / scale - 0.5
        down, right = steps[:, None] - self.row, steps - self.column
        cos, sin = float(np.cos(self.angle)), float(np.sin(self.angle))
        along = right * cos + (down * sin - (self.after + after - self.before - before) / 2)
        across = (down * cos - (self.below - self.above) / 2) - right * sin
        is_within = abs(along) <= (self.length + before + after) / 2
        return np.asarray(is_within & (abs(across) <= self.height / 2 + aside))


def lines_in(log_odds: LogOdds, shown: Mask) -> Iterator[Line]:
    """The likeliest first. Each is fitted to what the earlier ones have left."""
    left = log_odds.copy()
    while (seeds := np.where(shown, left, CLEAR)).max() > FAINTEST:
        row, column = divmod(int(seeds.argmax()), len(left))
        level = np.clip(left[row, column] - 1.5, -2.5, 0)
        gains = np.clip(_strips(left, row, column)[:, FLANK:-FLANK] - level, -2, 2)
        turn, above, below, before, after = _best_rectangle(gains)
        strip, middle = _strips(log_odds, row, column)[turn], HALF_HEIGHT + FLANK
        top, bottom = middle - above, middle + below
        inside, beside = strip[top : bottom + 1], strip[[top - FLANK, bottom + FLANK]]
        reach = above, below, before, after
        line = Line(row, column, ANGLES[turn], *reach, inside.mean(axis=0), beside.mean(axis=0))
        left[line.covers(1, 1, 1)] = CLEAR
        yield line


def _strips(log_odds: LogOdds, row: int, column: int) -> LogOdds:
    """At each angle, a strip that has that cell in its middle and crosses the whole picture."""
    margin, offsets = _offsets(len(log_odds))
    padded = np.pad(log_odds, margin, constant_values=CLEAR)
    return np.asarray(padded.take(offsets + (row + margin) * len(padded) + column + margin))


@cache
def _offsets(side: int) -> tuple[int, NDArray[np.int_]]:
    half = HALF_HEIGHT + FLANK
    across, along = np.ogrid[-half : half + 1, -side : side + 1]
    cos, sin = np.cos(ANGLES)[:, None, None], np.sin(ANGLES)[:, None, None]
    down, right = np.rint([along * sin + across * cos, along * cos - across * sin]).astype(int)
    return side + half, down * (3 * side + 2 * half) + right


def _best_rectangle(gains: LogOdds) -> tuple[int, int, int, int, int]:
    """Of those that hold a strip's middle, the one with the highest sum: its strip and reaches."""
    up, down = _sums_outwards(gains, axis=1)
    backwards, forwards = (
        upper[:, :, None] + lower[:, None]
        for upper, lower in zip(_sums_outwards(up, 2), _sums_outwards(down, 2), strict=True)
    )
    sums = backwards.max(axis=-1) + forwards.max(axis=-1)
    sums[2:] *= 0.95  # most writing is level or upright
    # A rectangle turned by a right angle has the same sum. Its long side is the line's length.
    sums -= 0.01 * np.indices(sums.shape[1:]).sum(axis=0)
    turn, above, below = best = tuple(map(int, np.unravel_index(sums.argmax(), sums.shape)))
    return turn, above, below, int(backwards[best].argmax()), int(forwards[best].argmax())


def _sums_outwards(values: LogOdds, axis: int) -> tuple[LogOdds, LogOdds]:
    """Running sums from the middle, each way. The middle itself counts in the first alone."""
    first, second = np.split(values, [values.shape[axis] // 2 + 1], axis)
    return np.flip(first, axis).cumsum(axis), np.cumulative_sum(
        second, axis=axis, include_initial=True
    )
