"""Finding the writing on a picture, and knowing when some may have been missed."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cxrelay.runtime.litert import Model

# It comes with this code and in no bundle, so that an upgrade protects every device.
WEIGHTS = Path(__file__).with_name("text_finder.tflite")
# The numbers below were chosen on the films of `python -m benchmarks.names --validation`.
# White writing over the heart or the belly is faint, so the lightest greys are spread out.
TONE = np.interp(np.arange(256), (0, 210, 255), (0, 0.71, 1)).astype(np.float32)
LIKELY, POSSIBLE = 0.8, 0.2  # probabilities of writing
# A thin line of them is suspect at less, as false alarms are patches. It also costs little to hide.
LIKELY_LINE, POSSIBLE_LINE = 0.27, 0.05
MAX_DOUBT = 60  # the sum of the probabilities in the possible cells that still show

Mask = NDArray[np.bool_]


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
        log_odds = self._model(TONE[np.pad(pixels, padding, "symmetric")])[..., 0]
        chances, cell = 1 / (1 + np.exp(-log_odds)), self.side // len(log_odds)

        ridges = np.maximum(_ridges(chances), _ridges(chances.T).T)
        possible = (chances > POSSIBLE) | (np.minimum(ridges, chances) > POSSIBLE_LINE)
        likely = possible & ((chances > LIKELY) | (ridges > LIKELY_LINE))
        # A name fades where it crosses bone, so the whole of a likely line is followed. Most
        # lines run across, and reaching further that way closes the gaps between their words.
        lines = dilated(_joined(likely, possible), (1, 0))
        is_left = possible & ~lines & np.pad(shown, padding)[::cell, ::cell]
        found = dilated(lines.repeat(cell, 0).repeat(cell, 1), (cell // 4, cell // 4))
        return Writing(found[:height, :width], bool(chances[is_left].sum() <= MAX_DOUBT))


def _ridges(chances: NDArray[np.float32]) -> NDArray[np.float32]:
    """How far each run of five cells across stands above those two rows higher and lower."""
    runs = sliding_window_view(np.pad(chances, 2), 5, axis=1).mean(axis=-1)
    return np.asarray(runs[2:-2] - np.maximum(runs[:-4], runs[4:]))


def _joined(seeds: Mask, within: Mask) -> Mask:
    """The parts of `within` that reach a seed."""
    while not np.array_equal(grown := dilated(seeds, (2, 1)) & within, seeds):
        seeds = grown
    return seeds


def dilated(mask: Mask, reach: tuple[int, int]) -> Mask:
    """By so many pixels across, and so many down."""
    return np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(reach))) > 0
