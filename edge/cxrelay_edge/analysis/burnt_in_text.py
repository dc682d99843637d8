"""Finding the writing on a picture, and knowing when some may have been missed."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cxrelay.runtime.litert import Model
from cxrelay_edge.analysis.text_lines import SURE, Line, LogOdds, Mask, lines_in

# It comes with this code and in no bundle, so that an upgrade protects every device.
WEIGHTS = Path(__file__).with_name("text_finder.tflite")
# The numbers in this file were chosen on the validation films and typefaces of `benchmarks.names`.
# White writing over the heart or the belly is faint, so the lightest greys are spread out.
TONE = np.interp(np.arange(256), (0, 210, 255), (0, 0.71, 1)).astype(np.float32)
MIN_SCORE, MIN_SHORT_SCORE = -0.25, 0.5  # of what is hidden
MIN_NAME = 8  # cells; a side marker or an electrode is shorter
POSSIBLE = 0.2  # a probability of writing
MAX_DOUBT = 100  # the sum of the probabilities in the possible cells that still show


class Writing(NamedTuple):
    found: Mask
    is_all_found: bool


class TextFinder:
    def __init__(self) -> None:
        self._model = Model(WEIGHTS.read_bytes())
        self.side = self._model.input_shape[0]

    def __call__(self, pixels: NDArray[np.uint8], shown: Mask) -> Writing:
        """Takes at most `side` pixels each way. Only what is `shown` can raise a doubt."""
        height, width = pixels.shape
        padding = (0, self.side - height), (0, self.side - width)
        square = TONE[np.pad(pixels, padding, "symmetric")]
        log_odds = self._model(square)[..., 0]
        cell = self.side // len(log_odds)
        middles = np.s_[cell // 2 :: cell, cell // 2 :: cell]
        shown = np.pad(shown, padding)[middles]

        lines = [line for line in lines_in(log_odds, shown) if _is_writing(line)]
        probabilities = 1 / (1 + np.exp(-log_odds))
        found = _around_sure(lines, probabilities > POSSIBLE, shown).repeat(cell, 0).repeat(cell, 1)
        for line in lines:
            found |= line.whole(cell)
        showing = shown & ~found[middles]
        is_in_doubt = (
            any(_is_large_and_faint(line, shown) for line in lines)
            or probabilities[showing & (probabilities > POSSIBLE)].sum() > MAX_DOUBT
            or _shows_a_line(self._from_afar(square), log_odds, showing)
        )
        return Writing(found[:height, :width], not is_in_doubt)

    def _from_afar(self, square: NDArray[np.float32]) -> LogOdds:
        """At half the size, for the largest letters. It is the mean of four mirror images."""
        half = np.asarray(Image.fromarray(square).reduce(2))
        four = self._model(np.pad(half, (0, len(half)), "symmetric"))[..., 0]
        mean = (four + four[::-1] + four[:, ::-1] + four[::-1, ::-1]) / 4
        corner = Image.fromarray(mean[: len(mean) // 2, : len(mean) // 2])
        return np.asarray(corner.resize(mean.shape, Image.Resampling.BILINEAR))


def _is_writing(line: Line) -> bool:
    return line.score > (MIN_SCORE if line.is_long else MIN_SHORT_SCORE)


def _around_sure(lines: list[Line], possible: Mask, shown: Mask) -> Mask:
    """All that may be writing and touches a sure line, as lines often come in a block."""
    joined = np.zeros_like(possible)
    for line in lines:
        if line.score > SURE and line.length >= MIN_NAME and _is_mostly(shown, line):
            joined |= line.covers() & possible
    while not np.array_equal(grown := dilated(joined, (2, 2)) & possible, joined):
        joined = grown
    return dilated(joined, (1, 0))


def _is_mostly(shown: Mask, line: Line) -> bool:
    """Not so the side markers, which reach in from the corners."""
    return bool(shown[line.covers()].mean() > 0.8)


def _is_large_and_faint(line: Line, shown: Mask) -> bool:
    """Such writing is found only in part, and a person can read what is left of it."""
    is_large = line.height >= 3 and line.length >= max(10, 3 * line.height)
    is_faint = line.score > 2.5 and line.strength < 2.75
    return is_large and is_faint and _is_mostly(shown, line)


def _shows_a_line(from_afar: LogOdds, from_near: LogOdds, showing: Mask) -> bool:
    """One that is plain from afar, or likely at both sizes."""
    return any(
        showing[cells := line.covers()].mean() > 0.4
        and (line.strength > 2.5 or from_near[cells].mean() > -0.5)
        for line in lines_in(from_afar, showing & (from_afar > 0))
        if line.is_long and line.strength > 0 and _is_writing(line)
    )


def dilated(mask: Mask, reach: tuple[int, int]) -> Mask:
    """By so many pixels across, and so many down."""
    return np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(reach))) > 0
