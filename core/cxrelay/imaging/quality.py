"""Whether a frame shows the whole of both lungs: none of them cut off, blank or under glare.

Each fault has a measure and two limits. Past the higher, the film is to be taken again. Past the
lower, disease may be the cause, so the film is scored and a clinician sees it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cxrelay.errors import RefusedError
from cxrelay.imaging.framing import Coverage, Frame, lung_weight

SIDE = 192  # of the grid on which blank parts are sought
LINE = 48  # points of it, further than any rib runs straight
FLAT, STEP, JUMP = 0.003, 0.05, 0.2  # as shares of the frame's range of greys
WHITE, BLACK = 0.85, 0.1
GLARE_SIDE, GLARE_RADIUS = 56, 6

Floats = NDArray[np.floating]
Mask = NDArray[np.bool]


class Fault(NamedTuple):
    doubt: float
    sure: float
    # Why the film is refused. One that is cut off is still scored: what is left can show disease.
    reason: str | None = None


_BLANK = (
    "Part of a lung is blank or covered. Send the film again from the X-ray machine. If it is "
    "still blank, take it again."
)
# Measured by the share of the lungs' width, or height, that meets that edge.
TOP = Fault(0.35, 0.6)
BOTTOM = Fault(0.1, 0.3)
LEFT = RIGHT = Fault(0.25, 0.5)
# By the share of the lungs that has no detail at all. Fluid or a poor exposure can do that in
# white or in black, but nothing in a chest does so in grey, or behind a straight edge.
FLAT_GREY = Fault(0.02, 0.05, _BLANK)
FLAT_BLACK = Fault(0.02, 0.1, _BLANK)
FLAT_WHITE = Fault(0.02, np.inf, _BLANK)
# By that edge's length, over the side of a square of the lungs' area.
BLANK_EDGE = Fault(0.15, 0.3, _BLANK)
# By how much of a line it fills. What covers a lung, such as a lead apron, has noise behind it.
SHARP_EDGE = Fault(0.92, np.inf, _BLANK)
GLARE = Fault(
    0.035,
    0.05,
    "The photograph has a bright patch over a lung, which may be glare. Take it again with no "
    "flash, lamp or window shining on the film. If the patch is on the film itself, show the film "
    "to a clinician.",
)


def check_lungs(frame: Frame, *, photograph: bool) -> Coverage:
    """Refuses a film with a blank or with glare."""
    measured = list(measures(frame, photograph=photograph))
    sure = [fault for fault, measure in measured if measure >= fault.sure]
    if reason := next((fault.reason for fault in sure if fault.reason), None):
        raise RefusedError(reason)
    if sure:
        return Coverage.CUT_OFF
    is_in_doubt = any(measure >= fault.doubt for fault, measure in measured)
    return Coverage.IN_DOUBT if is_in_doubt else Coverage.WHOLE


def measures(frame: Frame, *, photograph: bool) -> Iterator[tuple[Fault, float]]:
    yield from cut_edges(frame.lungs)
    yield from _blank_parts(frame)
    if photograph:
        yield GLARE, _brightest_patch(frame)


def cut_edges(lungs: NDArray[np.float32]) -> Iterator[tuple[Fault, float]]:
    """In the order of a box's edges."""
    weight = lung_weight(lungs)
    heights, widths = (spans / (spans.max() or 1) for spans in (weight.sum(0), weight.sum(1)))
    yield from ((LEFT, heights[0]), (TOP, widths[0]), (RIGHT, heights[-1]), (BOTTOM, widths[-1]))


def _blank_parts(frame: Frame) -> Iterator[tuple[Fault, float]]:
    # Single pixels, as an average would smooth away the noise that tells tissue from a blank.
    grey = np.asarray(frame.detail.resize((SIDE, SIDE), Image.Resampling.NEAREST))
    low, high = np.percentile(grey[::3, ::3], (1, 99)).astype(np.float32)
    grey = (grey - low) / (high - low or 1)
    flat = _spread(_spread(grey, 3) + _spread(-grey, 3) < FLAT, 3)
    lungs = _lungs(frame, SIDE)
    area = max(1, int(lungs.sum()))
    shades = grey[flat & lungs]
    yield FLAT_BLACK, np.count_nonzero(shades < BLACK) / area
    yield FLAT_WHITE, np.count_nonzero(shades > WHITE) / area
    yield FLAT_GREY, np.count_nonzero((shades >= BLACK) & (shades <= WHITE)) / area

    near = _spread(lungs, 9)  # the finder may end a lung just short of a blank
    near[SIDE // 2 :, SIDE // 3 : -SIDE // 3] = False  # a label often lies on the spine
    both_ways = (grey, flat, near), (grey.T, flat.T, near.T)
    yield BLANK_EDGE, max(_longest_border(*each) for each in both_ways) / area**0.5
    yield SHARP_EDGE, max(_sharpest_line(shades, near) for shades, _, near in both_ways)


def _longest_border(grey: Floats, flat: Mask, near: Mask) -> int:
    """The most points in one row at which a flat part ends with a step."""
    is_step = np.abs(grey[3:] - grey[:-3]) > STEP
    return int((is_step & (flat[1:-2] != flat[2:-1]) & near[1:-2]).sum(axis=1).max())


def _sharpest_line(grey: Floats, near: Mask) -> float:
    """The greatest share of a short line at which the greys jump, and do not just slope."""
    steps = np.abs(grey[2:] - grey[:-2])
    is_sharp = (steps[3:-3] - np.maximum(steps[:-6], steps[6:]) > JUMP) & near[4:-4]
    counts = np.cumsum(is_sharp, axis=1)
    return float((counts[:, LINE:] - counts[:, :-LINE]).max() / LINE)


def _brightest_patch(frame: Frame) -> float:
    """The height of the roundest bright patch that one lung has and the other lacks."""
    side, middle = GLARE_SIDE, GLARE_SIDE // 2
    small = Image.fromarray(frame.pixels).resize((side, side), Image.Resampling.BOX)
    grey = _blurred(np.asarray(small) / 255, 1.5)
    mirror = Image.fromarray(grey[:, ::-1].astype(np.float32))
    # A photograph is seldom square on, so the chest's axis is sought.
    mirrors = (
        mirror.rotate(tilt, Image.Resampling.BILINEAR, translate=(shift, 0), fillcolor=0.5)
        for tilt in (-7, 0, 7)
        for shift in (-4, -2, 0, 2, 4)
    )
    differences = (grey - np.asarray(each) for each in mirrors)
    excess = min(differences, key=lambda each: np.abs(each[6:-6, 6:-6]).mean())
    down, across = np.gradient(_blurred(excess, GLARE_RADIUS))
    (yy, xy), xx = np.gradient(down), np.gradient(across, axis=1)
    # The weaker of the two curvatures: a patch falls away in every direction, and a rib in one.
    height = -((yy + xx) / 2 + np.hypot((yy - xx) / 2, xy)) * GLARE_RADIUS**2
    lungs = _lungs(frame, side)
    lungs[:, middle - 3 : middle + 3] = lungs[middle:, middle:] = False  # the spine and the heart
    return float(height.max(where=lungs, initial=0))


def _lungs(frame: Frame, side: int) -> Mask:
    fine = Image.fromarray(frame.lungs).resize((side, side), Image.Resampling.BILINEAR)
    return np.asarray(fine) > 0.5


def _spread(values: NDArray[Any], radius: int) -> NDArray[Any]:
    """The highest value in the square around each point."""
    for _ in ("down", "across"):
        spread = values.copy()
        for step in range(1, radius + 1):
            np.maximum(spread[step:], values[:-step], out=spread[step:])
            np.maximum(spread[:-step], values[step:], out=spread[:-step])
        values = spread.T.copy()
    return values


def _blurred(square: Floats, sigma: float) -> Floats:
    places = np.arange(len(square))
    kernel = np.exp(-(((places[:, None] - places) / sigma) ** 2) / 2)
    kernel /= kernel.sum(axis=1, keepdims=True)
    return np.asarray(kernel @ square @ kernel.T)
